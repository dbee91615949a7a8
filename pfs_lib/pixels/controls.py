"""Selectors that ignore what an image shows, to measure what choosing pixels earns."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numba import njit

from pfs_lib.data.dataset import check_images
from pfs_lib.pixels.shuffle import drop_at_random, image_seeds


@dataclass(frozen=True)
class AllPixels:
    """Every pixel."""

    def __call__(self, images: np.ndarray) -> np.ndarray:
        return np.ones(check_images(images).shape[:3], bool)


@dataclass(frozen=True)
class RandomPixels:
    """Random pixels: a fixed `share` of each image, or as many as the selector `like` picks in that image."""

    share: float | None = None
    like: Callable[[np.ndarray], np.ndarray] | None = None
    seed: int = 0

    def __call__(self, images: np.ndarray) -> np.ndarray:
        images = check_images(images)
        n, height, width = images.shape[:3]
        if self.like is not None:
            counts = np.count_nonzero(self.like(images), axis=(1, 2))
        else:
            counts = np.full(n, round(self.share * height * width))
        return _scatter(counts, image_seeds(images, self.seed), height * width).reshape(n, height, width)


@njit(nogil=True, cache=True)
def _scatter(counts: np.ndarray, seeds: np.ndarray, size: int) -> np.ndarray:
    masks = np.zeros((len(counts), size), np.bool_)
    for i, count in enumerate(counts):
        pixels = np.arange(size)
        drop_at_random(pixels, size - count, seeds[i])
        masks[i][pixels[size - count :]] = True
    return masks
