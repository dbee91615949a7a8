"""What the classifier does when it is told nothing about the images. Chosen on validation splits."""

from dataclasses import dataclass

import numpy as np

from pfs_lib.pixels.augment import Augment
from pfs_lib.pixels.base import Selector, select
from pfs_lib.pixels.edges import EdgeFuseTrim
from pfs_lib.pixels.spline_pool import SplinePool
from pfs_lib.training.recipe import Recipe

# No flip: a mirrored b is a d. Warping blurs, so half of the images stay as sharp as those to be predicted.
AUGMENT = Augment(shift=0.05, rotation=10, shear=8, scale=0.1, chance=0.5)
DROPOUT = 0.1


@dataclass(frozen=True)
class OrAllPixels:
    """`selector`'s pixels or, in an image where it finds none, all of them: a flat image still has a colour."""

    selector: Selector

    def __call__(self, images: np.ndarray) -> np.ndarray:
        masks = select(self.selector, images)
        return masks | ~masks.any(axis=(1, 2), keepdims=True)


def default_features() -> SplinePool:
    """Edges by rank, for faint images; no border, for subjects off the centre; shade and hue beside the shape."""
    grey = {"edge": 12, "wide_edge": 8, "line": 4, "shade": 4}
    colour = {"red_green_edge": 6, "yellow_blue_edge": 6, "hue": 6}
    return SplinePool(OrAllPixels(EdgeFuseTrim(share=0.4, border=0)), cells=6, directions=grey | colour)


def default_recipe(n_images: int, epochs: int | None, augment: Augment | None, balanced: bool) -> Recipe:
    """Small sets get more epochs and smaller batches, so that they too see enough steps."""
    return Recipe(
        epochs=int(np.clip(1200 / n_images**0.5, 9, 100)) if epochs is None else epochs,
        batch_size=int(np.clip(n_images**0.5, 16, 256)),
        learning_rate=1e-2,
        weight_decay=0.05,
        schedule="one_cycle",
        balanced=balanced,
        augment=augment,
    )
