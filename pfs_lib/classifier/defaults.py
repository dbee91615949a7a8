"""What the classifier does when it is told nothing about the images. Chosen on validation splits."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from torch import nn

from pfs_lib.models.pooled import SPLINES, PooledHead, Step
from pfs_lib.pixels.augment import Augment
from pfs_lib.pixels.blocks import StrongestEdges
from pfs_lib.pixels.spline_pool import SplinePool
from pfs_lib.training.recipe import Recipe

SMALL_SIDE = 64  # images with no more pixels than such a square need no pyramid
COARSEST_SIDE, USUAL_LEVELS = 24, 4  # so photographs are prepared at 192² pixels
PYRAMID_DIRECTIONS = {
    "edge": 12,
    "wide_edge": 8,
    "line": 6,
    "wide_line": 6,
    "spot": 6,
    "shade": 6,
    "red_green_edge": 6,
    "yellow_blue_edge": 6,
    "hue": 12,
}
# Warping blurs, so half of the images stay as sharp as those to be predicted.
AUGMENT = Augment(shift=0.05, rotation=10, shear=8, scale=0.1, chance=0.5)


@dataclass(frozen=True)
class Training:
    """The network and the recipe that suit one kind of features."""

    convolutions: tuple[Step, ...] = ()
    splines: dict[str, Any] = field(default_factory=dict)  # the KAN's grid
    dropout: float = 0.1
    learning_rate: float = 1e-2
    label_smoothing: float = 0.0
    augment: Augment | None = AUGMENT
    effort: int = 1200  # epochs, times the root of the number of images

    def recipe(self, n_images: int) -> Recipe:
        """Small sets get more epochs and smaller batches, so that they too see enough steps."""
        return Recipe(
            epochs=int(np.clip(self.effort / n_images**0.5, 9, 100)),
            batch_size=int(np.clip(n_images**0.5, 16, 256)),
            learning_rate=self.learning_rate,
            weight_decay=0.05,
            schedule="one_cycle",
            label_smoothing=self.label_smoothing,
        )


FLAT = Training()
SMALL_IN_COLOUR = Training((("conv", 64, 1), ("conv", 64, 3), ("max", 2, 2)), SPLINES, dropout=0, label_smoothing=0.1)
# No warps: they blur the fine texture that a pyramid is there to see.
PYRAMID = Training((), {"grid_size": 2, "spline_order": 2}, 0, 3e-3, label_smoothing=0.1, augment=None, effort=650)


def default_training(features: BaseEstimator, image_shape: tuple[int, ...]) -> Training:
    if not isinstance(features, SplinePool):
        return FLAT
    if features.levels > 1:
        return PYRAMID
    return SMALL_IN_COLOUR if len(image_shape) == 3 and features.cells >= 4 and not features.filters else FLAT


def build_convolutions(pool: SplinePool, steps: tuple[Step, ...]) -> nn.Sequential:
    if not steps:
        return nn.Sequential()
    return PooledHead(pool.cells, steps).convolutions(pool.cells**2 * len(pool.mean_)).float()


def open_pool() -> SplinePool:
    """Features whose every setting is left to `default_pool`."""
    return SplinePool().set_params(cells=None, levels=None, filters=None)


def default_pool(image_shape: tuple[int, ...]) -> SplinePool:
    """As many levels as halve the images to about `COARSEST_SIDE`."""
    height, width = image_shape[:2]
    side = math.sqrt(height * width)
    levels = 1 + min(round(math.log2(side / COARSEST_SIDE)), int(math.log2(min(height, width) / 8)))
    if side <= SMALL_SIDE or levels < 2:
        return SplinePool()
    return SplinePool(StrongestEdges(), cells=3, directions=PYRAMID_DIRECTIONS, levels=levels, filters=64)


def default_size(features: BaseEstimator, shapes: np.ndarray) -> tuple[int, int]:
    """The median of the images' (height, width), shrunk in proportion to what the features' levels can take in."""
    levels = (features.levels or USUAL_LEVELS) if isinstance(features, SplinePool) else 1
    side, median = COARSEST_SIDE << max(levels - 1, 1), np.median(shapes, axis=0)
    height, width = median * min(side / np.sqrt(median.prod()), 1)
    return max(round(height), 1), max(round(width), 1)
