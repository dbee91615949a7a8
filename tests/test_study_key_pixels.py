from types import SimpleNamespace

import numpy as np
import pytest

from pfs_lib.data.dataset import Dataset
from pfs_lib.kan.network import KAN
from pfs_lib.pixels.controls import FixedPixels
from pfs_lib.training.devices import seeded
from study.key_pixels import compare_masks, key_pixel_rules
from study.remarks import remarks


@pytest.mark.parametrize(("shape", "share"), [((10, 20), 0.1473), ((10, 20, 3), 0.1382)])
def test_two_rules_keep_the_published_share(shape, share):
    images = np.random.default_rng(0).integers(256, size=(50, *shape), dtype=np.uint8)
    data = Dataset("noise", images[:40], np.arange(40) % 2, images[40:], np.arange(10) % 2, ("a", "b"))
    with seeded(0):
        rules = key_pixel_rules(KAN([2 * images[0].size, 4, 2]), data)
    overall, each = (rules[name](data.train_images).sum((1, 2)) for name in ("matched threshold", "paper's share"))
    assert overall.mean() / 200 == pytest.approx(share, abs=0.002) and overall.std() > 0
    assert (each == round(200 * share)).all()


def test_compare_masks_leaves_images_without_key_pixels_out_of_the_ratios():
    key, edges = np.array([[[1, 1, 0, 0]], [[0, 0, 0, 0]]], bool), np.array([[[0, 1, 1, 1]]] * 2, bool)
    assert compare_masks(key, edges).mean().to_dict() == {"ovr": 0.5, "rdr": 1, "key_share": 25, "edge_share": 75}


def test_fixed_pixels_are_the_same_in_every_image():
    images = np.random.default_rng(0).integers(256, size=(5, 8, 10, 3), dtype=np.uint8)
    masks = FixedPixels(0.25)(images)
    assert masks.shape == (5, 8, 10) and masks[0].sum() == 20 and (masks == masks[0]).all()
    assert (FixedPixels(0.25, seed=1)(images) != masks).any()
    with pytest.raises(ValueError, match="share"):
        FixedPixels(2)


def test_remarks_keep_names_plain_and_flag_the_sample():
    sentences = {"$a$ *b* <i>": "one", "colour_sample": "two"}
    user, stand_in = remarks(SimpleNamespace(name="paper", own_data=False), sentences).data.splitlines()
    assert "$" not in user and "<i>" not in user and user.count("*") == 4
    assert stand_in == "- **colour_sample** (a stand-in for CIFAR-10): two"
    assert "no verdict" in remarks(SimpleNamespace(name="sample", own_data=False), sentences).data
