"""EdgeFuseTrim and the pixel list with their default settings, one image at a time on plain OpenCV.

It shares no code with `pfs_lib`: it is both the baseline of the timings and the reference of the tests.
"""

import math
import zlib
from functools import cache

import cv2
import numpy as np


@cache
def regions(height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Eq. 17 and 18: the border and the centre."""
    y, x = 100 * np.indices((height, width))
    border = (x <= 16 * width) | (x >= 84 * width) | (y <= 16 * height) | (y >= 84 * height)
    centre = (x >= 19 * width) & (x <= 81 * width) & (y >= 19 * height) & (y <= 81 * height)
    return border, centre


def components_touching(mask: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    count, labels = cv2.connectedComponents(mask.view(np.uint8), connectivity=8)
    kept = np.zeros(count, bool)
    kept[labels[mask & seeds]] = True
    return kept.take(labels)


def edge_fuse_trim(image: np.ndarray) -> np.ndarray:
    """Eq. 14–19 for one image, (H, W) or (H, W, 3)."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.ndim == 3 else image
    dx, dy = cv2.Sobel(grey, cv2.CV_32F, 1, 0), cv2.Sobel(grey, cv2.CV_32F, 0, 1)
    sobel = dx * dx + dy * dy > 250**2
    hybrid = sobel | components_touching(cv2.Canny(grey, 100, 200) > 0, sobel)
    border, centre = regions(*grey.shape)
    return hybrid & ~border | components_touching(hybrid, centre)


def kept_at_random(size: int, n_kept: int, state: int) -> np.ndarray:
    """Remove all but `n_kept` of `size` items by Floyd's sampling, on Knuth's MMIX generator."""
    kept = np.ones(size, bool)
    for last in range(n_kept, size):
        state = (state * 6364136223846793005 + 1442695040888963407) % 2**64
        pick = (state >> 32) % (last + 1)
        kept[pick if kept[pick] else last] = False
    return kept


def pixel_list(image: np.ndarray, mask: np.ndarray, n_pixels: int) -> np.ndarray:
    """§2.3 and Eq. 1 for one image."""
    scale = math.sqrt(n_pixels / (np.count_nonzero(mask) or n_pixels))
    height, width = (max(1, round(side * scale)) for side in mask.shape)
    resized = cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR_EXACT).reshape(height, width, -1)
    y, x = np.nonzero(cv2.resize(mask * np.uint8(255), (width, height), interpolation=cv2.INTER_LINEAR_EXACT) > 127)
    if len(y) > n_pixels:
        kept = kept_at_random(len(y), n_pixels, zlib.crc32(image))
        y, x = y[kept], x[kept]
    low, high = float(image.min()), float(image.max())
    intensity = (resized[y, x] - low) / max(high - low, 1)
    features = np.full((n_pixels, resized.shape[2], 2), 1e-7 - 1, np.float32)
    features[: len(y), :, 0] = intensity + x[:, None] / max(width - 1, 1) - 1
    features[: len(y), :, 1] = intensity + y[:, None] / max(height - 1, 1) - 1
    return features.ravel()


def extract(images: np.ndarray, n_pixels: int) -> np.ndarray:
    """The same array as `PixelList(n_pixels).transform(images)`."""
    return np.stack([pixel_list(image, edge_fuse_trim(image), n_pixels) for image in np.ascontiguousarray(images)])
