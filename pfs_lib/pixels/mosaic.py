"""Many small images as one wide image, so that one OpenCV call serves them all.

Tiles are (H, n, W + 2 * gutter): the images side by side, each between gutter columns of its own.
"""

from collections.abc import Callable

import cv2
import numpy as np
import torch

from pfs_lib.kernel_cache import cached_kernel
from pfs_lib.threads import in_threads

CHUNK_PIXELS = 1 << 18  # enough to hide the cost of a call, and few enough to stay in the processor's cache


def map_chunks(function: Callable, images: np.ndarray, out: np.ndarray, *rows: np.ndarray) -> np.ndarray:
    """Fill `out` with `function` of a few images, and their part of each of `rows`, at a time, on torch's threads."""
    step = max(1, CHUNK_PIXELS // (images.shape[1] * images.shape[2]))
    starts = range(0, len(images), step)
    threads = min(torch.get_num_threads(), len(starts))

    def work(thread: int) -> None:
        for start in starts[thread::threads]:
            chunk = slice(start, start + step)
            out[chunk] = function(*(np.ascontiguousarray(array[chunk]) for array in (images, *rows)))

    in_threads(work, range(threads))
    return out


def to_grey(images: np.ndarray) -> np.ndarray:
    """(n, H, W) or (n, H, W, C) -> (n, H, W), with OpenCV's luma weights."""
    if images.shape[3:] == (3,):
        return cv2.cvtColor(images.reshape(len(images), -1, 3), cv2.COLOR_RGB2GRAY).reshape(images.shape[:3])
    return images.reshape(images.shape[:3])


def tile(grey: np.ndarray, border: int, gutter: int = 1) -> np.ndarray:
    """(n, H, W) -> tiles, whose gutters hold what OpenCV's `border` rule puts beside a lone image."""
    n, height, width = grey.shape
    tiles = np.empty((height, n, width + 2 * gutter), np.uint8)
    untile(tiles, gutter)[:] = grey
    for x in [*range(-gutter, 0), *range(width, width + gutter)]:
        tiles[:, :, gutter + x] = tiles[:, :, gutter + cv2.borderInterpolate(x, width, border)]
    return tiles


def untile(tiles: np.ndarray, gutter: int = 1) -> np.ndarray:
    """Tiles -> a view (n, H, W)."""
    return tiles[:, :, gutter:-gutter].transpose(1, 0, 2)


def mosaic(tiles: np.ndarray) -> np.ndarray:
    """Tiles -> a view as one 2-D image."""
    return tiles.reshape(len(tiles), -1)


def gradients(grey: np.ndarray, border: int) -> tuple[np.ndarray, np.ndarray]:
    """3×3 Sobel derivatives as int16 tiles. The gutters are zero, so no edge joins two images."""
    tiles = tile(grey, border)
    dx, dy = (d.reshape(tiles.shape) for d in cv2.spatialGradient(mosaic(tiles), borderType=border))
    dx[:, :, 0] = dx[:, :, -1] = dy[:, :, 0] = dy[:, :, -1] = 0
    return dx, dy


def touching(mask: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """The 8-connected components of `mask` that hold a pixel of `seeds`. All three are bool tiles."""
    count, labels = cv2.connectedComponentsWithAlgorithm(mosaic(mask).view(np.uint8), 8, cv2.CV_32S, cv2.CCL_SAUF)
    return _seeded(labels.ravel().view(np.uint32), count, seeds.ravel()).reshape(mask.shape)


@cached_kernel()
def _seeded(labels: np.ndarray, count: int, seeds: np.ndarray) -> np.ndarray:
    kept, out = np.zeros(count, np.bool_), np.empty(len(labels), np.bool_)
    for i in range(len(labels)):
        kept[labels[i] * np.uint64(seeds[i])] = True  # no branch to mispredict: other pixels mark the background
    kept[0] = False
    for i in range(len(labels)):
        out[i] = kept[labels[i]]
    return out
