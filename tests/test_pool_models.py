import numpy as np
import pytest
import torch

from pfs_lib.data.load import load_dataset
from pfs_lib.kan.layer import SplineLayer
from pfs_lib.models.blocks import count_parameters
from pfs_lib.models.catalogue import build_model
from pfs_lib.models.pooled import AsGrid, count_statistics
from pfs_lib.pixels.spline_pool import SplinePool
from pfs_lib.training.devices import seeded
from pfs_lib.training.evaluation import predict_logits
from pfs_lib.training.loop import fit
from study.presets import GENERAL
from study.profiles import PROFILES

PAPER_SIZES = {"mnist": 60_960, "fashion_mnist": 60_960, "cifar10": 1_103_360, "cifar100_10": 1_103_360}


@pytest.mark.parametrize("name", PAPER_SIZES)
@pytest.mark.parametrize(("size", "share"), [("half", 0.5), ("full", 1)])
def test_presets_are_all_kan_and_within_budget_with_their_statistics(name, size, share):
    shape = (32, 32, 3) if name.startswith("cifar") else (28, 28)
    images = np.random.default_rng(0).integers(0, 256, (2, *shape), np.uint8)
    features, options, _ = PROFILES["paper"].tunings[name].pool_preset(size)
    inputs = features.fit_transform(images)
    model = build_model(f"PFSKAN-Pool ({size})", shape, 10, inputs.shape[1], **options)
    assert model(torch.from_numpy(inputs)).shape == (2, 10)
    assert count_parameters(model) == sum(count_parameters(each) for each in model if isinstance(each, SplineLayer))
    assert count_statistics(model) == sum(value.numel() for key, value in model.named_buffers() if "running" in key)
    statistics = count_statistics(model) + features.mean_.size + features.scale_.size
    assert count_parameters(model) + statistics <= share * PAPER_SIZES[name]


def test_the_head_sees_votes_where_they_were_cast():
    images = np.zeros((1, 30, 30), np.uint8)
    images[0, 2:5, 25:28] = 255  # top right
    grid = AsGrid(5)(torch.from_numpy(SplinePool(cells=5, directions={"edge": 4}).fit_transform(images)))
    assert grid.shape == (1, 4, 5, 5)
    assert divmod(int(grid.sum(1).argmax()), 5) == (0, 4)


@pytest.mark.parametrize(
    ("name", "options"),
    [("CNN (equal size)", {}), ("Pool + ordinary layers", {"cells": 6, "body": [("conv", 16, 3)], "hidden": [16]})],
)
def test_controls_fill_a_given_size(name, options):
    assert 28_000 < count_parameters(build_model(name, (20, 31, 3), 4, 288, parameters=30_000, **options)) <= 30_000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cells": 5}, "5×5 cells"),
        ({"cells": 6, "body": [("conv", 4, 7)]}, "too few"),
        ({"cells": 6, "body": [("mean", 2, 2)]}, "mean"),
    ],
)
def test_a_head_that_does_not_fit_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        build_model("PFSKAN-Pool (half)", (28, 28), 10, 288, **options)


def test_the_general_preset_learns_faint_digits():
    data = load_dataset("mnist_sample").subset(600, 300)
    features, options, recipe = GENERAL.pool_preset("half")
    train, test = data.train_images // 16, data.test_images // 16
    with seeded(0):
        model = build_model("PFSKAN-Pool (half)", (28, 28), 10, features.fit_transform(train).shape[1], **options)
    fit(model, features, train, data.train_labels, recipe, progress=False)
    assert (predict_logits(model, features.transform(test)).argmax(1).numpy() == data.test_labels).mean() > 0.92
