"""The models against the papers' parameter counts."""

from pathlib import Path

import pandas as pd
import pytest
import torch

from pfs_lib import build_model
from pfs_lib.models.blocks import count_parameters
from pfs_lib.models.catalogue import MODELS

PUBLISHED = Path(__file__).parents[1] / "notebooks" / "study" / "published"
GREY, COLOUR = (28, 28), (32, 32, 3)
NO_MATCH = {("PFSMLP (S)", GREY): 2450, ("ConvKAN (L)", COLOUR): 3_945_300}  # see docs/readings.md
ROWS = [
    (row.model, shape, row.parameters)
    for table, shape in (("pfskan_table4", GREY), ("pfskan_table6", COLOUR), ("convkan_table2", GREY))
    for row in pd.read_csv(PUBLISHED / f"{table}.csv").drop_duplicates("model").itertuples()
]


@pytest.mark.parametrize(("name", "shape", "published"), ROWS)
def test_parameter_counts_and_shapes(name, shape, published):
    assert count_parameters(build_model(name, shape, 10)) == NO_MATCH.get((name, shape), published)
    channels = 3 if shape == COLOUR else 1
    x = torch.rand(2, *{"pixel list": [{1: 244, 3: 852}[channels]], "images": [channels, 21, 13]}[MODELS[name].inputs])
    assert build_model(name, (21, 13, channels), n_classes=7)(x).shape == (2, 7)


def test_options_change_the_head():
    net = build_model("PFSKAN (M)", n_features=50, hidden=(128,), grid_size=9)
    assert (net.widths, net.layers[0].grid_size) == ([50, 128, 10], 9)


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("PFSKAN (L)", GREY, r"grey images; try .*PFSKAN \(M\)"),
        ("KKAN (Small)", (8, 8), "too small"),
        ("KAN", (3, 32, 32), "image_shape"),
    ],
)
def test_impossible_models_say_why(name, shape, message):
    with pytest.raises(ValueError, match=message):
        build_model(name, shape)
