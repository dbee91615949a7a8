"""How well edge pixels match key pixels (PFSKANs Eq. 12–13).

Both ratios take two bool (N, H, W) arrays and give (N,). An image with no key pixels gives NaN.
"""

import numpy as np


def overlap_ratio(key_pixels: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Eq. 12, OvR: the share of each image's key pixels that are edges."""
    key_pixels, edges = _check_masks(key_pixels, edges)
    return _per_key_pixel(edges & key_pixels, key_pixels)


def redundancy_ratio(key_pixels: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Eq. 13, RdR: the edges that are not key pixels, over the number of key pixels. It can exceed 1."""
    key_pixels, edges = _check_masks(key_pixels, edges)
    return _per_key_pixel(edges & ~key_pixels, key_pixels)


def _check_masks(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    first, second = np.asarray(first), np.asarray(second)
    if not (first.dtype == second.dtype == bool and first.ndim == 3 and first.shape == second.shape):
        received = " and ".join(f"{mask.dtype} of shape {mask.shape}" for mask in (first, second))
        raise ValueError(f"Expected two bool arrays of one shape (N, H, W); received {received}.")
    return first, second


def _per_key_pixel(pixels: np.ndarray, key_pixels: np.ndarray) -> np.ndarray:
    counts = key_pixels.sum((1, 2))
    return pixels.sum((1, 2)) / np.where(counts > 0, counts, np.nan)
