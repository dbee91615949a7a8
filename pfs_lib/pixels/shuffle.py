"""Random choices that depend on an image and a seed alone, never on the batch."""

import zlib

import numpy as np

from pfs_lib.kernel_cache import cached_kernel

MAX_SEED = 2**32 - 1


def image_seeds(images: np.ndarray, seed: int) -> np.ndarray:
    """One seed for each image: the CRC-32 of its bytes, started from `seed`."""
    return np.array([zlib.crc32(image, seed) for image in np.ascontiguousarray(images)], np.uint64)


@cached_kernel()
def draw(size: int, count: int, state: np.uint64) -> np.ndarray:
    """A bool array with `count` of its `size` entries set at random: Floyd's sampling, on Knuth's MMIX generator."""
    drawn = np.zeros(size, np.bool_)
    for last in range(size - count, size):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        pick = np.int64((state >> np.uint64(32)) % np.uint64(last + 1))
        drawn[last if drawn[pick] else pick] = True
    return drawn
