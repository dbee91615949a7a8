"""Settings that differ from one dataset to the next. PFSKAN-Pool's were all chosen on validation splits."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from sklearn.base import clone

from pfs_lib.models.pooled import Step
from pfs_lib.pixels.augment import Augment
from pfs_lib.pixels.base import check_choice
from pfs_lib.pixels.edges import EdgeFuseTrim
from pfs_lib.pixels.spline_pool import DEFAULT_SELECTOR, SplinePool
from pfs_lib.training.recipe import Recipe


class Preset(NamedTuple):
    features: SplinePool
    options: dict[str, Any]  # for `build_model`
    recipe: Recipe


class Head(NamedTuple):
    epochs: int
    cells: int
    body: tuple[Step, ...]
    hidden: tuple[int, ...] = ()


@dataclass(frozen=True)
class Tuning:
    features: SplinePool
    recipe: Recipe
    half: Head
    full: Head
    aim: float | None = None  # the test accuracy that the full size was set, before it was trained
    stretch: int = 1  # PFSKANs gives a small dataset this many times the epochs

    def pool_preset(self, size: str) -> Preset:
        """The settings of `PFSKAN-Pool (half)` or `PFSKAN-Pool (full)`."""
        check_choice("size", size, ("half", "full"))
        head = self.half if size == "half" else self.full
        options = {"cells": head.cells, "body": head.body, "hidden": head.hidden}
        features = clone(self.features).set_params(cells=head.cells)
        return Preset(features, options, replace(self.recipe, epochs=head.epochs))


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

# Canny adds to a selector's `share`; these shares keep the total under 40%.
MNIST = Tuning(
    SplinePool(EdgeFuseTrim(), directions={"edge": 8, "line": 4}),
    replace(_RECIPE, weight_decay=0.05, augment=Augment(shift=0.04, rotation=10, shear=8, scale=0.1, chance=0.8)),
    Head(10, 7, (("conv", 16, 3), ("conv", 16, 3), ("max", 2, 1))),
    Head(24, 8, (("conv", 32, 2), ("max", 3, 2), ("conv", 32, 2)), (32,)),
    aim=99.56,
)
FASHION_MNIST = Tuning(
    SplinePool(EdgeFuseTrim(share=0.37), directions={"edge": 8, "line": 4, "shade": 4}),
    replace(_RECIPE, augment=Augment(shift=0.04, chance=0.4)),
    Head(6, 8, (("conv", 16, 1), ("conv", 20, 3), ("max", 2, 2))),
    Head(20, 8, (("conv", 16, 1), ("conv", 40, 3), ("max", 2, 2))),
    aim=92.5,
)
CIFAR10 = Tuning(
    SplinePool(EdgeFuseTrim(share=0.34), directions=_COLOUR),
    replace(_RECIPE, batch_size=256, augment=Augment(shift=0.06, flip=True)),
    Head(5, 6, *_COLOUR_HALF),
    Head(12, 6, *_COLOUR_FULL),
    aim=83,
)
CIFAR100_10 = Tuning(
    SplinePool(EdgeFuseTrim(share=0.34), directions=_COLOUR),
    replace(_RECIPE, augment=Augment(shift=0.1, flip=True)),
    Head(15, 6, *_COLOUR_HALF),
    Head(40, 6, *_COLOUR_FULL),
    aim=83,
    stretch=5,
)
# For images that we know nothing about: the library's own features. No flip, as a mirrored b is a d.
GENERAL = Tuning(
    SplinePool(DEFAULT_SELECTOR),
    replace(_RECIPE, batch_size=64, augment=Augment(shift=0.06)),
    Head(15, 6, (("conv", 16, 1), ("conv", 24, 3), ("max", 2, 2))),
    Head(30, 6, (("conv", 24, 1), ("conv", 32, 3), ("max", 2, 2))),
)
