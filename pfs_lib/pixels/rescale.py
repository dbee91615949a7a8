"""Bilinear rescaling of a batch in which every image gets its own size, computed only at the pixels that matter.

The arithmetic is that of OpenCV's `INTER_LINEAR_EXACT`, which gives the same bits on every processor.
"""

import numpy as np

from pfs_lib.kernel_cache import cached_kernel
from pfs_lib.pixels.shuffle import draw

ONE = 256  # weights are fixed-point


@cached_kernel()
def _taps(old: int, new: int) -> np.ndarray:
    """For each of `new` positions along an axis: the two old positions that it blends, and the second one's weight."""
    taps, step = np.empty((new, 3), np.uint32), 1 / (new / old)
    for i in range(new):
        position = min(max(step * (i + 0.5) - 0.5, 0.0), old - 1.0)
        first = int(position)
        taps[i, 0], taps[i, 1], taps[i, 2] = first, min(first + 1, old - 1), np.rint((position - first) * ONE)
    return taps


@cached_kernel()
def _rescaled_points(mask: np.ndarray, height: int, width: int) -> np.ndarray:
    """(row, column) of the pixels where the rescaled `mask` reaches one half, in raster order."""
    old_height, old_width = mask.shape
    rows, columns = _taps(old_height, height), _taps(old_width, width)
    reach = (2 * height // old_height + 2) * (2 * width // old_width + 2)  # the most new pixels that read an old one
    points = np.empty((min(height * width, np.count_nonzero(mask) * reach) + 1, 2), np.int32)
    line, count = np.empty(old_width, np.uint16), 0
    for y in range(height):
        top, bottom, down, filled = rows[y, 0], rows[y, 1], rows[y, 2], False
        for x in range(old_width):
            line[x] = mask[top, x] * (ONE - down) + mask[bottom, x] * down
            filled |= line[x] > 0
        for x in range(width if filled else 0):  # a few pixels are enlarged a long way, and most rows are then empty
            left, right, across = columns[x, 0], columns[x, 1], columns[x, 2]
            points[np.uint64(count), 0], points[np.uint64(count), 1] = y, x
            count += line[left] * (ONE - across) + line[right] * across >= ONE * ONE // 2
    return points[:count]


@cached_kernel()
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
        slot = 0
        for p in range(len(points)):
            if not removed[p]:
                out[i, slot, 0], out[i, slot, 1] = points[p, 0], points[p, 1]
                slot += 1
    return out


@cached_kernel()
def sample(images: np.ndarray, sizes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The values (n, P, C) at `points` (n, P, 2) of each image, rescaled to its size."""
    n, height, width, channels = images.shape
    values = np.zeros((n, points.shape[1], channels), np.uint8)
    for i in range(n):
        image, rows, columns = images[i], _taps(height, sizes[i, 0]), _taps(width, sizes[i, 1])
        for p in range(points.shape[1]):
            y, x = points[i, p, 0], points[i, p, 1]
            if y < 0:
                break
            top, bottom, down = rows[y, 0], rows[y, 1], rows[y, 2]
            left, right, across = columns[x, 0], columns[x, 1], columns[x, 2]
            for c in range(channels):
                upper = image[top, left, c] * (ONE - across) + image[top, right, c] * across
                lower = image[bottom, left, c] * (ONE - across) + image[bottom, right, c] * across
                values[i, p, c] = (upper * (ONE - down) + lower * down + ONE * ONE // 2) // (ONE * ONE)
    return values
