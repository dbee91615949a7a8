"""Random choices that depend on an image and a seed alone, never on the batch.

The stream is SplitMix64 (Steele, Lea and Flood, 2014), started from the seed and the CRC-32 of the image.
"""

import zlib

import numpy as np
from numba import njit


def image_seeds(images: np.ndarray, seed: int) -> np.ndarray:
    """One 64-bit seed for each image."""
    checksums = np.array([zlib.crc32(image) for image in np.ascontiguousarray(images)], np.uint64)
    return checksums | np.uint64(seed) << np.uint64(32)


@njit(nogil=True, cache=True)
def drop_at_random(items: np.ndarray, n_kept: int, seed: np.uint64) -> None:
    """Swap all but `n_kept` of `items` to its end: the first steps of a Fisher–Yates shuffle."""
    for last in range(len(items) - 1, n_kept - 1, -1):
        seed += np.uint64(0x9E3779B97F4A7C15)
        bits = (seed ^ seed >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        pick = (bits ^ bits >> np.uint64(31)) % np.uint64(last + 1)
        items[pick], items[last] = items[last], items[pick]
