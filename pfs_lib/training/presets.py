"""PFSKAN-Pool's settings for each dataset and size, all chosen on validation splits."""

from dataclasses import replace
from typing import Any, NamedTuple

from sklearn.base import clone

from pfs_lib.data.dataset import Dataset
from pfs_lib.models.pooled import Step
from pfs_lib.pixels.augment import Augment
from pfs_lib.pixels.base import check_choice
from pfs_lib.pixels.edges import EdgeFuseTrim
from pfs_lib.pixels.spline_pool import SplinePool
from pfs_lib.training.recipe import Recipe


class Preset(NamedTuple):
    features: SplinePool
    options: dict[str, Any]  # for `build_model`
    recipe: Recipe


class _Head(NamedTuple):
    epochs: int
    cells: int
    body: tuple[Step, ...]
    hidden: tuple[int, ...] = ()


_RECIPE = Recipe(1, batch_size=128, learning_rate=1e-2, weight_decay=0.1, schedule="one_cycle", label_smoothing=0.1)
_COLOUR = {
    "edge": 12,
    "wide_edge": 8,
    "line": 8,
    "spot": 6,
    "shade": 6,
    "red_green_edge": 8,
    "yellow_blue_edge": 8,
    "hue": 8,
}
_COLOUR_HALF = (("conv", 48, 1), ("conv", 48, 3), ("max", 2, 2)), (96,)
_COLOUR_FULL = (("conv", 64, 1), ("conv", 64, 3), ("max", 2, 2)), (128,)

# For each dataset: the features and the recipe, then the half and the full head with their epochs and cells.
# Canny adds to a selector's `share`; these shares keep the total under 40%.
_PRESETS = {
    "mnist": (
        SplinePool(EdgeFuseTrim(), directions={"edge": 8, "line": 4}),
        replace(_RECIPE, weight_decay=0.05, augment=Augment(shift=0.04, rotation=10, shear=8, scale=0.1, chance=0.8)),
        _Head(10, 7, (("conv", 16, 3), ("conv", 16, 3), ("max", 2, 1))),
        _Head(24, 8, (("conv", 32, 2), ("max", 3, 2), ("conv", 32, 2)), (32,)),
    ),
    "fashion_mnist": (
        SplinePool(EdgeFuseTrim(share=0.37), directions={"edge": 8, "line": 4, "shade": 4}),
        replace(_RECIPE, augment=Augment(shift=0.04, chance=0.4)),
        _Head(6, 8, (("conv", 16, 1), ("conv", 20, 3), ("max", 2, 2))),
        _Head(20, 8, (("conv", 16, 1), ("conv", 40, 3), ("max", 2, 2))),
    ),
    "cifar10": (
        SplinePool(EdgeFuseTrim(share=0.34), directions=_COLOUR),
        replace(_RECIPE, batch_size=256, augment=Augment(shift=0.06, flip=True)),
        _Head(5, 6, *_COLOUR_HALF),
        _Head(12, 6, *_COLOUR_FULL),
    ),
    "cifar100_10": (
        SplinePool(EdgeFuseTrim(share=0.34), directions=_COLOUR),
        replace(_RECIPE, augment=Augment(shift=0.1, flip=True)),
        _Head(15, 6, *_COLOUR_HALF),
        _Head(40, 6, *_COLOUR_FULL),
    ),
}
# For images we know nothing about. No flip, as a mirrored b is a d, and no trimmed border.
_GENERAL = (
    SplinePool(EdgeFuseTrim(share=0.34, border=0)),
    replace(_RECIPE, batch_size=64, augment=Augment(shift=0.06)),
    _Head(15, 6, (("conv", 16, 1), ("conv", 24, 3), ("max", 2, 2))),
    _Head(30, 6, (("conv", 24, 1), ("conv", 32, 3), ("max", 2, 2))),
)


def pool_preset(data: Dataset, size: str) -> Preset:
    """The settings of `PFSKAN-Pool (half)` or `PFSKAN-Pool (full)` on `data`, found by its name."""
    check_choice("size", size, ("half", "full"))
    features, recipe, half, full = _PRESETS.get(data.name, _GENERAL)
    head = half if size == "half" else full
    options = {"cells": head.cells, "body": head.body, "hidden": head.hidden}
    return Preset(clone(features).set_params(cells=head.cells), options, replace(recipe, epochs=head.epochs))
