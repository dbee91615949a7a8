"""The loops behind `SplinePool`. Indices are unsigned so that numba adds no wrap-around test and can vectorise."""

from typing import Any, NamedTuple

import numpy as np
from numba import float32, njit, uint64

from pfs_lib.kernel_cache import cached_kernel

REACH = 3  # how far from a key pixel any field reads, smoothing included
SPARSE = 8  # reading a pixel out of order costs about as much as reading this many in a row
# To compile sooner, helpers go into their caller first, and arrays come from NumPy.
_inlined = njit(inline="always")


class Plan(NamedTuple):
    """What to compute, for one image shape. Planes are flat and carry a margin of `REACH` on every side."""

    mix: np.ndarray  # (planes, colours + 1): each plane's weights on the colours, then its constant
    tap_starts: np.ndarray  # (2 * fields + 1,): the taps of a field's first component, then of its second
    tap_offsets: np.ndarray  # (taps,): into the planes, followed by their smoothed copies
    tap_weights: np.ndarray  # (taps,)
    bins: np.ndarray  # (fields,)
    row_cells: np.ndarray  # (H,): the first of the three cells that a row adds to
    row_weights: np.ndarray  # (H, 3)
    column_cells: np.ndarray  # (W,)
    column_weights: np.ndarray  # (W, 3)


def flat_masks(masks: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For `find_key_places`: each mask as a row, the same in words of eight pixels, and room for the places."""
    flat = masks.reshape(len(masks), masks[0].size if len(masks) else 0)
    words = np.array(flat[:, : flat.shape[1] // 8 * 8], order="C").view(np.uint64)
    return flat, words, np.empty(flat.shape[1] + 1, np.uint32)


@_inlined
def find_key_places(flat: np.ndarray, words: np.ndarray, places: np.ndarray) -> np.int64:
    """Like `np.flatnonzero`, but returns their number. It skips eight pixels at once where none is a key pixel."""
    count = uint64(0)
    for word in range(len(words) + 1):
        if word == len(words) or words[word]:
            for i in range(uint64(8 * word), uint64(min(8 * word + 8, len(flat)))):
                places[count] = i
                count += uint64(flat[i] != 0)
    return np.int64(count)


@_inlined
def _fill_planes(
    values: np.ndarray, shape: tuple[int, int, int], mix: np.ndarray, planes: np.ndarray, scratch: np.ndarray
) -> None:
    """Mix the colours into planes with a repeated border, and smooth a copy of each by [1, 2, 1] both ways."""
    height, width, colours = shape
    stride, one, two = width + 2 * REACH, uint64(1), uint64(2)
    for p in range(len(mix)):
        plane, smooth, constant = planes[p], planes[len(mix) + p], mix[p, colours]
        for y in range(height + 2 * REACH):
            source, start = uint64(min(max(y - REACH, 0), height - 1)), uint64(y * stride + REACH)
            row = values[source * uint64(width * colours) :]  # flat, so that the compiler knows the step
            if colours == 1:
                for x in range(uint64(width)):
                    plane[start + x] = row[x] + constant
            else:
                r, g, b = mix[p, 0], mix[p, 1], mix[p, 2]
                for x in range(uint64(width)):
                    at = uint64(3) * x
                    plane[start + x] = r * row[at] + g * row[at + one] + b * row[at + two] + constant
            for x in range(REACH):
                plane[y * stride + x] = plane[start]
                plane[y * stride + REACH + width + x] = plane[y * stride + REACH + width - 1]
        for i in range(uint64(len(plane) - 2)):
            scratch[i + one] = plane[i] + float32(2) * plane[i + one] + plane[i + two]
        down = uint64(stride)
        for i in range(uint64(len(plane) - 2 * stride)):
            smooth[i + down] = (scratch[i] + float32(2) * scratch[i + down] + scratch[i + two * down]) / float32(16)


@_inlined
def _filter(planes: np.ndarray, plan: Plan, number: int, at: np.ndarray, whole: np.ndarray, out: np.ndarray) -> None:
    """One filter's values at the places `at`. Where those are many, filtering the `whole` image is faster."""
    is_sparse = len(at) * SPARSE < len(whole)
    sums = out if is_sparse else whole
    for j in range(len(sums)):
        sums[j] = 0
    for tap in range(plan.tap_starts[number], plan.tap_starts[number + 1]):
        source, weight = planes[plan.tap_offsets[tap] :], plan.tap_weights[tap]
        if is_sparse:
            for j in range(len(at)):
                sums[j] += weight * source[at[j]]
        else:
            for j in range(len(whole)):
                sums[j] += weight * source[j]
    if not is_sparse:
        for j in range(len(at)):
            out[j] = whole[at[j]]


@_inlined
def _split_votes(low: np.ndarray, high: np.ndarray, bins: int, low_bin: np.ndarray) -> None:
    """Turn vectors (low, high), in place, into their lengths shared between the two nearest of `bins` directions."""
    for i in range(len(low)):
        a, b = low[i], high[i]
        # A polynomial arctangent (Abramowitz and Stegun 4.4.47, error 1e-5): libm's does not vectorise.
        z = min(abs(a), abs(b)) / max(abs(a), abs(b), float32(1e-12))
        zz = z * z
        series = float32(0.1801410) + zz * (float32(-0.0851330) + zz * float32(0.0208351))
        turn = z * (float32(0.9998660) + zz * (float32(-0.3302995) + zz * series)) * float32(0.5 / np.pi)
        turn = float32(0.25) - turn if abs(b) > abs(a) else turn
        turn = float32(0.5) - turn if a < 0 else turn
        position = (float32(1) - turn if b < 0 else turn) * float32(bins)
        below = min(np.floor(position), float32(bins - 1))
        length = np.sqrt(a * a + b * b)
        high[i] = length * (position - below)
        low[i] = max(length - high[i], float32(0))
        low_bin[i] = np.int32(below)


@_inlined
def _mix_columns(columns: np.ndarray, grid: np.ndarray, plan: Plan, backward: bool) -> None:
    """Add image columns (cells, W, K) into the grid (cells, cells, K) or, backward, the grid into the columns."""
    for row in range(len(grid)):
        for x in range(columns.shape[1]):
            for step in range(3):
                weight, cell = plan.column_weights[x, step], uint64(plan.column_cells[x] + step)
                if backward:
                    for k in range(grid.shape[2]):
                        columns[row, x, k] += weight * grid[row, cell, k]
                else:
                    for k in range(grid.shape[2]):
                        grid[row, cell, k] += weight * columns[row, x, k]


def pool_votes(images: np.ndarray, masks: np.ndarray, plan: Plan, grids: np.ndarray, maps: np.ndarray) -> None:
    """With `maps` empty, add the key pixels' votes to `grids` (N, cells, cells, K).

    Otherwise run backward: add to `maps` (N, H, W) each key pixel's votes, weighted by `grids`.
    """
    (n, height, width, colours), (_, cells, _, channels) = images.shape, grids.shape
    stride = width + 2 * REACH
    planes = np.zeros((2 * len(plan.mix), (height + 2 * REACH) * stride), np.float32)
    columns = np.empty((cells, width, channels), np.float32)
    lines = np.zeros(planes.shape[1], np.float32), np.empty((height - 1) * stride + width, np.float32)
    by_key_pixel = np.empty((2, height * width), np.float32), *np.empty((5, height * width), np.uint32)
    memory = planes, planes.ravel(), columns, columns.ravel(), *lines, *by_key_pixel
    fields = tuple(plan)  # numba is slow to find the type of a named tuple
    _pool(images.reshape(n, height * width * colours), images.shape[1:], flat_masks(masks), fields, grids, maps, memory)


@cached_kernel(fastmath=True, error_model="numpy", _nrt=False)
def _pool(
    images: np.ndarray, shape: Any, masks: Any, fields: Any, grids: np.ndarray, maps: np.ndarray, memory: Any
) -> None:
    planes, flat_planes, columns, flat_columns, scratch, filtered, votes, ys, xs, at, slots, low_bin = memory
    (flat, words, places), width, channels, backward = masks, shape[1], grids.shape[3], maps.size > 0
    plan = Plan(*fields)
    stride, next_row = width + 2 * REACH, uint64(width * channels)
    for i in range(len(images)):
        _fill_planes(images[i], shape, plan.mix, planes, scratch)
        count = find_key_places(flat[i], words[i], places)
        for j in range(count):
            ys[j], xs[j] = divmod(places[j], np.uint32(width))
            at[j], slots[j] = ys[j] * stride + xs[j], (plan.row_cells[ys[j]] * width + xs[j]) * channels
        for j in range(len(flat_columns)):
            flat_columns[j] = 0
        if backward:
            _mix_columns(columns, grids[i], plan, backward)
        first = uint64(0)
        for field, bins in enumerate(plan.bins):
            for component in range(2):
                _filter(flat_planes, plan, 2 * field + component, at[:count], filtered, votes[component, :count])
            _split_votes(votes[0, :count], votes[1, :count], bins, low_bin)
            for j in range(count):
                low, high, y = votes[0, j], votes[1, j], ys[j]
                low_slot = first + slots[j] + low_bin[j]
                high_slot = low_slot + uint64(1) if low_bin[j] < bins - 1 else first + slots[j]
                for step in range(3):
                    weight, row = plan.row_weights[y, step], uint64(step) * next_row
                    if backward:
                        gain = low * flat_columns[low_slot + row] + high * flat_columns[high_slot + row]
                        maps[i, y, xs[j]] += weight * gain
                    else:
                        flat_columns[low_slot + row] += weight * low
                        flat_columns[high_slot + row] += weight * high
            first += uint64(bins)
        if not backward:
            _mix_columns(columns, grids[i], plan, backward)
