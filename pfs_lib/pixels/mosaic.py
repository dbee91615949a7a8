"""Many small images as one wide image, so that one OpenCV call serves them all.

A mosaic is (H, n * (W + 2)): the images side by side, each between two gutter columns of its own.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import torch

CHUNK_PIXELS = 1 << 16  # a chunk's gradients and labels stay in the processor's cache


def map_chunks(function: Callable[[np.ndarray], np.ndarray], images: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Fill `out` with `function` of a few images at a time, on torch's thread count."""
    step = max(1, CHUNK_PIXELS // (images.shape[1] * images.shape[2]))
    starts = range(0, len(images), step)
    threads = min(torch.get_num_threads(), len(starts))

    def work(thread: int) -> None:
        for start in starts[thread::threads]:
            out[start : start + step] = function(images[start : start + step])

    if threads == 1:
        work(0)
    elif threads > 1:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(work, range(threads)))
    return out


def to_grey(images: np.ndarray) -> np.ndarray:
    """(n, H, W) or (n, H, W, C) -> (n, H, W), with OpenCV's luma weights."""
    if images.shape[3:] == (3,):
        return cv2.cvtColor(images.reshape(len(images), -1, 3), cv2.COLOR_RGB2GRAY).reshape(images.shape[:3])
    return images.reshape(images.shape[:3])


def gradients(grey: np.ndarray, border: int) -> tuple[np.ndarray, np.ndarray]:
    """3×3 Sobel derivatives as int16 tiles (H, n, W + 2), as if each image stood alone; gutters are zero."""
    n, height, width = grey.shape
    tiles = np.empty((height, n, width + 2), np.uint8)
    tiles[:, :, 1:-1] = grey.transpose(1, 0, 2)
    tiles[:, :, 0] = tiles[:, :, 1 + cv2.borderInterpolate(-1, width, border)]
    tiles[:, :, -1] = tiles[:, :, 1 + cv2.borderInterpolate(width, width, border)]
    dx, dy = (d.reshape(tiles.shape) for d in cv2.spatialGradient(tiles.reshape(height, -1), borderType=border))
    dx[:, :, 0] = dx[:, :, -1] = dy[:, :, 0] = dy[:, :, -1] = 0
    return dx, dy


def untile(tiles: np.ndarray) -> np.ndarray:
    """(H, n, W + 2) -> a view (n, H, W)."""
    return tiles[:, :, 1:-1].transpose(1, 0, 2)
