"""Bilinear rescaling of a batch in which every image gets its own size, computed only at the pixels that matter.

The arithmetic is that of OpenCV's `INTER_LINEAR_EXACT`, which gives the same bits on every processor.
"""

import numpy as np
from numba import njit

from pfs_lib.pixels.shuffle import draw

ONE = 256  # weights are fixed-point


@njit(nogil=True, cache=True)
def _taps(old: int, new: int) -> np.ndarray:
    """For each of `new` positions along an axis: the two old positions that it blends, and the second one's weight."""
    taps, step = np.empty((new, 3), np.uint32), 1 / (new / old)
    for i in range(new):
        position = min(max(step * (i + 0.5) - 0.5, 0.0), old - 1.0)
        first = int(position)
        taps[i, 0], taps[i, 1], taps[i, 2] = first, min(first + 1, old - 1), np.rint((position - first) * ONE)
    return taps


@njit(nogil=True, cache=True, inline="always")
def _blend(image: np.ndarray, channel: int, rows: np.ndarray, y: int, columns: np.ndarray, x: int) -> int:
    """Pixel (y, x) of the rescaled `image`, times ONE²."""
    top, bottom, down = rows[y, 0], rows[y, 1], rows[y, 2]
    left, right, across = columns[x, 0], columns[x, 1], columns[x, 2]
    upper = image[top, left, channel] * (ONE - across) + image[top, right, channel] * across
    lower = image[bottom, left, channel] * (ONE - across) + image[bottom, right, channel] * across
    return upper * (ONE - down) + lower * down


@njit(nogil=True, cache=True)
def _rescaled_points(mask: np.ndarray, height: int, width: int) -> np.ndarray:
    """(row, column) of the pixels where the rescaled `mask` (H, W, 1) reaches one half, in raster order."""
    rows, columns = _taps(mask.shape[0], height), _taps(mask.shape[1], width)
    filled = [mask[y].any() for y in range(len(mask))]
    # A few pixels are enlarged a long way, so look only at the rows near them.
    near = [y for y in range(height) if filled[rows[y, 0]] or filled[rows[y, 1]]]
    points, count = np.empty((len(near) * width, 2), np.int32), 0
    for y in near:
        for x in range(width):
            points[count, 0], points[count, 1] = y, x
            count += 2 * _blend(mask, 0, rows, y, columns, x) >= ONE * ONE
    return points[:count]


@njit(nogil=True, cache=True)
def list_points(masks: np.ndarray, sizes: np.ndarray, budget: int, seeds: np.ndarray, central: bool) -> np.ndarray:
    """At most `budget` points of each mask, rescaled to its size: (n, budget, 2), in raster order and then -1.

    The excess is removed at random or, if `central`, farthest from the centre first.
    """
    out = np.full((len(masks), budget, 2), -1, np.int32)
    for i in range(len(masks)):
        height, width = sizes[i]
        points = _rescaled_points(masks[i], height, width)
        if central:
            distances = (2 * points[:, 0] - (height - 1)) ** 2 + (2 * points[:, 1] - (width - 1)) ** 2
            removed = np.zeros(len(points), np.bool_)
            removed[np.argsort(distances, kind="mergesort")[budget:]] = True
        else:
            removed = draw(len(points), max(len(points) - budget, 0), seeds[i])
        for slot, p in enumerate(np.flatnonzero(~removed)):
            out[i, slot, 0], out[i, slot, 1] = points[p, 0], points[p, 1]
    return out


@njit(nogil=True, cache=True)
def sample(images: np.ndarray, sizes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The values (n, P, C) at `points` (n, P, 2) of each image, rescaled to its size."""
    n, height, width, channels = images.shape
    values = np.zeros((n, points.shape[1], channels), np.uint8)
    for i in range(n):
        image, rows, columns = images[i], _taps(height, sizes[i, 0]), _taps(width, sizes[i, 1])
        for p in range(points.shape[1]):
            y, x = points[i, p, 0], points[i, p, 1]
            for c in range(channels if y >= 0 else 0):
                values[i, p, c] = (_blend(image, c, rows, y, columns, x) + ONE * ONE // 2) // (ONE * ONE)
    return values
