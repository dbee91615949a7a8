"""What the classifier does when it is told nothing about the images. Chosen on validation splits."""

import numpy as np

from pfs_lib.pixels.augment import Augment
from pfs_lib.training.recipe import Recipe

# No flip: a mirrored b is a d. Warping blurs, so half of the images stay as sharp as those to be predicted.
AUGMENT = Augment(shift=0.05, rotation=10, shear=8, scale=0.1, chance=0.5)
DROPOUT = 0.1
WORKING_PIXELS = 48 * 48  # the most that a prepared image has


def default_size(shapes: np.ndarray) -> tuple[int, int]:
    """The median of the images' (height, width), shrunk in proportion to `WORKING_PIXELS` if it has more."""
    median = np.median(shapes, axis=0)
    height, width = median * min(np.sqrt(WORKING_PIXELS / median.prod()), 1)
    return max(round(height), 1), max(round(width), 1)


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
