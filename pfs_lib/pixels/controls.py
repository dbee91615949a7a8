"""Selectors that ignore what an image shows, to measure what choosing pixels earns."""

from dataclasses import dataclass

import numpy as np

from pfs_lib.data.dataset import check_images
from pfs_lib.kernel_cache import cached_kernel
from pfs_lib.pixels.base import Selector, check_number, select
from pfs_lib.pixels.shuffle import MAX_SEED, draw, image_seeds


@dataclass(frozen=True)
class AllPixels:
    """Every pixel."""

    def __call__(self, images: np.ndarray) -> np.ndarray:
        return np.ones(check_images(images).shape[:3], bool)


@dataclass(frozen=True)
class OrAllPixels:
    """`selector`'s pixels or, in an image where it finds none, all of them: a flat image still has a colour."""

    selector: Selector

    def __call__(self, images: np.ndarray) -> np.ndarray:
        masks = select(self.selector, images)
        return masks | ~masks.any(axis=(1, 2), keepdims=True)


@dataclass(frozen=True)
class RandomPixels:
    """Random pixels: a fixed `share` of each image, or as many as the selector `like` picks in that image."""

    share: float | None = None
    like: Selector | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if (self.share is None) == (self.like is None):
            raise ValueError("Expected exactly one of share and like.")
        if self.share is not None:
            check_number("share", self.share, high=1)
        check_number("seed", self.seed, high=MAX_SEED, whole=True)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        images = check_images(images)
        n, height, width = images.shape[:3]
        if self.share is not None:
            counts = np.full(n, round(self.share * height * width))
        elif self.like is not None:
            counts = np.count_nonzero(select(self.like, images), axis=(1, 2))
        return _scatter(height * width, counts, image_seeds(images, self.seed)).reshape(n, height, width)


@dataclass(frozen=True)
class FixedPixels:
    """One random choice of a `share` of the positions, the same in every image."""

    share: float
    seed: int = 0

    def __post_init__(self) -> None:
        RandomPixels(self.share, seed=self.seed)  # checks both settings

    def __call__(self, images: np.ndarray) -> np.ndarray:
        n, height, width = check_images(images).shape[:3]
        return RandomPixels(self.share, seed=self.seed)(np.zeros((1, height, width), np.uint8)).repeat(n, 0)


@cached_kernel()
def _scatter(size: int, counts: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    masks = np.empty((len(counts), size), np.bool_)
    for i in range(len(counts)):
        masks[i] = draw(size, counts[i], seeds[i])
    return masks
