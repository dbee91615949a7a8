"""CPU kernels for `splines.expand`, a block of inputs at a time.

`taps` is a tuple of k + 1 items: its length fixes the spline order at compile time, so the loops over it unroll.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit, prange

from pfs_lib.kan.kernels import lanes
from pfs_lib.kan.kernels.lanes import above, at_least, at_most, floor, item, load_first, power_of_two, store
from pfs_lib.kernel_cache import cached_kernel

Array = np.ndarray
Taps = tuple[int, ...]
BLOCK = lanes.WIDTH  # inputs
zeros = lanes.zeros_of(BLOCK)

# These allocate nothing, so they can do without reference counts, which are atomic and would dominate.
inlined = njit(_nrt=False, forceinline=True, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
serial = njit(_nrt=False, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
threaded = cached_kernel(parallel=True)


class Placement(NamedTuple):
    """The grids and the scalings of a block of inputs, as vectors."""

    low: Any
    density: Any  # cells in a unit of x
    centre: Any
    gain: Any  # 1 / radius


class Located(NamedTuple):
    """What `locate` writes. Both arrays are flat, with a slot for each block of inputs."""

    cells: Array  # (slots, block): the index of each input's first non-zero basis
    local: Array  # (slots, k + 2, block): its k + 1 non-zero bases and then SiLU, or their slopes


@njit
def scratch(size: int) -> Array:
    """Zeros that start on a cache line: a vector that straddles two costs double."""
    array = np.zeros(size + 16, np.float32)
    return array[(64 - np.intp(array.ctypes.data) % 64) // 4 :]


@inlined
def share(size: int, part: int, parts: int) -> range:
    return range(size * part // parts, size * (part + 1) // parts)


@inlined
def _sigmoid(x: Any) -> Any:
    # exp(-x) = 2^n · exp(r) with |r| ≤ ln(2)/2, where seven Taylor terms reach float32 precision.
    power = at_most(at_least(0 - x, -80), 80)
    n = floor(power * 1.4426950408889634 + 0.5)
    r = power - n * 0.693359375 + n * 2.12194440e-4  # ln 2 in two parts, the first of which multiplies exactly
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return above(x, -80) / (1 + series * power_of_two(n))


@inlined
def place(grid: Array, scaling: Array, first: int, count: int, grid_size: int) -> Placement:
    zero, second_row = zeros(), grid.shape[1] + first
    low, high = load_first(grid, first, count, zero), load_first(grid, second_row, count, zero + 1)
    centre, radius = load_first(scaling, first, count, zero), load_first(scaling, second_row, count, zero + 1)
    return Placement(low, grid_size / (high - low), centre, 1 / radius)


@inlined
def locate(
    x: Any, placement: Placement, n_bases: int, polynomials: Array, slopes: bool, into: Located, slot: int, taps: Taps
) -> None:
    """Fill one slot from a block of inputs."""
    low, density, centre, gain = placement
    order = len(taps) - 1
    position = at_most(at_least((x - low) * density, -order - 1), n_bases)
    cell = floor(position)
    u = position - cell
    store(into.cells, slot * BLOCK, cell)
    at = slot * (order + 2) * BLOCK
    for tap in range(order + 1):
        slope = zeros()
        value = slope + item(polynomials, tap * (order + 1))
        for power in range(1, order + 1):
            slope = slope * u + value
            value = value * u + item(polynomials, tap * (order + 1) + power)
        store(into.local, at + tap * BLOCK, slope * density if slopes else value)
    scaled = (x - centre) * gain
    gate = _sigmoid(scaled)
    store(into.local, at + (order + 1) * BLOCK, gate * (1 + scaled * (1 - gate)) * gain if slopes else scaled * gate)


@serial
def _expand(
    span: range, x: Array, grid: Array, polynomials: Array, expanded: Array, grad_x: Array, located: Located, taps: Taps
) -> None:
    n_bases, channels, zero = expanded.shape[1] - 1, grid.shape[1] - BLOCK, zeros()
    (cells, local), ends, scaling = located, grid[:2], grid[2:]
    for start in range(span.start, span.stop, BLOCK):
        count = min(BLOCK, span.stop - start)
        placement = place(ends, scaling, start % channels, BLOCK, n_bases - len(taps) + 1)
        values = load_first(x, start, count, zero)
        locate(values, placement, n_bases, polynomials, grad_x.size > 0, located, 0, taps)
        if not grad_x.size:
            expanded[start : start + count] = 0
        for lane in range(count):
            cell, row, silu = cells[lane], expanded[start + lane], local[len(taps) * BLOCK + lane]
            if grad_x.size:
                gradient = row[n_bases] * silu
                for tap in range(len(taps)):
                    if 0 <= cell + tap < n_bases:
                        gradient += row[cell + tap] * local[tap * BLOCK + lane]
                grad_x[start + lane] = gradient
            else:
                row[n_bases] = silu
                for tap in range(len(taps)):
                    if 0 <= cell + tap < n_bases:
                        row[cell + tap] = local[tap * BLOCK + lane]


@njit
def _expand_part(
    part: int, parts: int, x: Array, grid: Array, polynomials: Array, expanded: Array, grad_x: Array, taps: Taps
) -> None:
    located = Located(np.empty(BLOCK, np.int32), scratch((len(taps) + 1) * BLOCK))
    _expand(share(x.size, part, parts), x, grid, polynomials, expanded, grad_x, located, taps)


@threaded
def expand(parts: int, x: Array, grid: Array, polynomials: Array, expanded: Array, grad_x: Array, taps: Taps) -> None:
    """Fill `expanded` (values, G + k + 1) from flat `x`; or, given a non-empty `grad_x`, fill that from its gradient.

    Channels vary fastest in `x`. `grid` has the scaling's two rows under its own, and continues cyclically for a
    block more, so that any block of channels is adjacent.
    """
    if parts == 1:
        _expand_part(np.intp(0), parts, x, grid, polynomials, expanded, grad_x, taps)
    else:
        for part in prange(parts):
            _expand_part(np.intp(part), parts, x, grid, polynomials, expanded, grad_x, taps)
