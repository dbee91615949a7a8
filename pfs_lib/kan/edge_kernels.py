"""CPU kernels that evaluate a layer's edges and reduce them, touching only the k + 1 non-zero bases of each input.

They take 16 inputs at a time, and outputs in strips of one vector (16 lanes for each item of `strip`). A strip's
weights are folded into a table that stays in cache while the rows stream past. An input's table has k + 1 zero rows
either side of its coefficients, so that values beyond the grid need no branch, and its SiLU weight last.
"""

from typing import Any

import numpy as np
from numba import njit, prange

from pfs_lib.kan.basis_kernels import BLOCK, Array, Taps, inlined, locate, scratch, serial, threaded
from pfs_lib.kan.lanes import above, copysign, item, largest, load, load_first, store, store_first, total, zeros

OUTPUTS, NORMS, STRONGEST = range(3)  # Σ φ over inputs; Σ |φ| over rows; max |φ| over outputs
TILE = 512  # rows for each fold of the weights

Layer = tuple[Array, ...]  # grid, polynomials, coefficients, spline_weight, base_weight


@inlined
def _locate_tile(
    x: Array, layer: Layer, rows: range, first: int, count: int, slopes: bool, cells: Array, local: Array, taps: Taps
) -> None:
    (n_in, n_bases, _), zero = layer[2].shape, zeros((0,))
    low = load_first(layer[0], first, count, zero)
    density = (n_bases - len(taps) + 1) / (load_first(layer[0], n_in + first, count, zero + 1) - low)
    for row in rows:
        values = load_first(x, row * n_in + first, count, zero)
        locate(values, low, density, n_bases, layer[1], slopes, cells, local, row - rows.start, taps)


@inlined
def _fold(
    layer: Layer, rows: range, first: int, count: int, column: int, cells: Array, table: Array, taps: Taps, strip: Taps
) -> None:
    (_, n_bases, n_out), zero, width = layer[2].shape, zeros(strip), 16 * len(strip)
    height = n_bases + 2 * len(taps) + 1
    for lane in range(count):
        at = (first + lane) * n_out + column
        weight = load_first(layer[3], at, n_out - column, zero)
        store(table, (lane * height + height - 1) * width, load_first(layer[4], at, n_out - column, zero))
        needed = range(n_bases)
        if len(rows) == 1:
            needed = range(max(item(cells, lane), 0), min(item(cells, lane) + len(taps), n_bases))
        for n in needed:
            coefficient = load_first(layer[2], ((first + lane) * n_bases + n) * n_out + column, n_out - column, zero)
            store(table, (lane * height + len(taps) + n) * width, coefficient * weight)


@inlined
def _edges(table: Array, height: int, cells: Array, local: Array, slot: int, lane: int, taps: Taps, strip: Taps) -> Any:
    """φ from one input of one row to a strip of outputs."""
    zero, width, at = zeros(strip), 16 * len(strip), slot * (len(taps) + 1) * BLOCK + lane
    window = (lane * height + len(taps) + item(cells, slot * BLOCK + lane)) * width
    value = load(table, (lane * height + height - 1) * width, zero) * item(local, at + len(taps) * BLOCK)
    for tap in range(len(taps)):
        value = value + load(table, window + tap * width, zero) * item(local, at + tap * BLOCK)
    return value


@serial
def _forward(
    mode: int, x: Array, layer: Layer, span: range, inputs: range, out: Array, cells: Array, local: Array, table: Array,
    taps: Taps, strip: Taps,
) -> None:  # fmt: skip
    (n_in, n_bases, n_out), zero = layer[2].shape, zeros(strip)
    height = n_bases + 2 * len(taps) + 1
    for top in range(span.start, span.stop, TILE):
        rows = range(top, min(top + TILE, span.stop))
        for first in range(inputs.start, inputs.stop, BLOCK):
            count = min(BLOCK, inputs.stop - first)
            _locate_tile(x, layer, rows, first, count, False, cells, local, taps)
            for column in range(0, n_out, 16 * len(strip)):
                _fold(layer, rows, first, count, column, cells, table, taps, strip)
                if mode == OUTPUTS:
                    for row in rows:
                        running = zero
                        for lane in range(count):
                            running = running + _edges(table, height, cells, local, row - top, lane, taps, strip)
                        _add(out, row * n_out + column, n_out - column, running)
                    continue
                for lane in range(count):
                    running = zero
                    for row in rows:
                        size = copysign(_edges(table, height, cells, local, row - top, lane, taps, strip), 1)
                        running = running + size
                        if mode == STRONGEST:
                            out[row, first + lane] = np.maximum(item(out, row * n_in + first + lane), largest(size))
                    if mode == NORMS:
                        _add(out, (first + lane) * n_out + column, n_out - column, running)


@inlined
def _add(array: Array, offset: int, count: int, vector: Any) -> None:
    store_first(array, offset, count, load_first(array, offset, count, vector) + vector)


@njit
def _workspace(x: Array, layer: Layer, taps: Taps, strip: Taps) -> tuple[Array, Array, Array]:
    slots, height = min(len(x), TILE) * BLOCK, layer[2].shape[1] + 2 * len(taps) + 1
    return np.empty(slots, np.int32), scratch(slots * (len(taps) + 1)), scratch(BLOCK * height * 16 * len(strip))


@inlined
def _share(size: int, part: int, parts: int) -> range:
    return range(size * part // parts, size * (part + 1) // parts)


@njit
def _forward_part(
    part: int, parts: int, mode: int, x: Array, layer: Layer, out: Array, taps: Taps, strip: Taps
) -> None:
    rows, inputs = range(len(x)), _share(x.shape[1], part, parts)
    if mode != NORMS and len(out) == 1:
        rows, inputs = _share(len(x), part, parts), range(x.shape[1])
    cells, local, table = _workspace(x, layer, taps, strip)
    _forward(mode, x, layer, rows, inputs, out[part % len(out)], cells, local, table, taps, strip)


@njit
def _zeroed_output(parts: int, mode: int, x: Array, n_out: int) -> Array:
    # With few rows the weights dominate, so threads share out the inputs, each summing into a copy of its own.
    copies = parts if mode == OUTPUTS and len(x) < TILE * parts else 1
    n_rows, n_in = x.shape
    return np.zeros((copies, n_in if mode == NORMS else n_rows, n_in if mode == STRONGEST else n_out), np.float32)


@njit
def _summed(copies: Array) -> Array:
    flat = copies.reshape(len(copies), copies[0].size)
    for copy in range(1, len(flat)):
        for at in range(flat.shape[1]):
            flat[0, at] += flat[copy, at]
    return copies[0]


@threaded
def forward(parts: int, mode: int, x: Array, layer: Layer, taps: Taps, strip: Taps) -> Array:
    out = _zeroed_output(parts, mode, x, layer[2].shape[2])
    if parts == 1:
        _forward_part(np.intp(0), parts, mode, x, layer, out, taps, strip)
    else:
        for part in prange(parts):
            _forward_part(np.intp(part), parts, mode, x, layer, out, taps, strip)
    return _summed(out)


@inlined
def _scatter(
    upstream: Any, sums: Array, base: int, height: int, cells: Array, local: Array, slot: int, lane: int, taps: Taps,
    strip: Taps,
) -> None:  # fmt: skip
    """The transpose of `_edges`: add one input of one row to the gradient of the table."""
    width, at = 16 * len(strip), slot * (len(taps) + 1) * BLOCK + lane
    window = base + (lane * height + len(taps) + item(cells, slot * BLOCK + lane)) * width
    for tap in range(len(taps) + 1):
        to = window + tap * width if tap < len(taps) else base + (lane * height + height - 1) * width
        store(sums, to, load(sums, to, upstream) + upstream * item(local, at + tap * BLOCK))


@inlined
def _unfold(
    layer: Layer, grads: Layer, first: int, count: int, column: int, sums: Array, base: int, taps: Taps, strip: Taps
) -> None:
    """The transpose of `_fold`. Leaves the table's gradient at zero for the next inputs."""
    (_, n_bases, n_out), zero, width = layer[2].shape, zeros(strip), 16 * len(strip)
    height, left = n_bases + 2 * len(taps) + 1, n_out - column
    for lane in range(count):
        at = (first + lane) * n_out + column
        weight, grad_weight = load_first(layer[3], at, left, zero), zero
        for n in range(n_bases):
            source = base + (lane * height + len(taps) + n) * width
            target = ((first + lane) * n_bases + n) * n_out + column
            store_first(grads[1], target, left, load(sums, source, zero) * weight)
            grad_weight = grad_weight + load(sums, source, zero) * load_first(layer[2], target, left, zero)
            store(sums, source, zero)
        source = base + (lane * height + height - 1) * width
        store_first(grads[2], at, left, grad_weight)
        store_first(grads[3], at, left, load(sums, source, zero))
        store(sums, source, zero)


@serial
def _backward(
    mode: int, x: Array, layer: Layer, upstream: Array, inputs: range, grads: Layer, cells: Array, local: Array,
    slopes: Array, table: Array, sums: Array, taps: Taps, strip: Taps,
) -> None:  # fmt: skip
    (n_in, n_bases, n_out), zero, grad_x = layer[2].shape, zeros(strip), grads[0]
    height = n_bases + 2 * len(taps) + 1
    for first in range(inputs.start, inputs.stop, BLOCK):
        count = min(BLOCK, inputs.stop - first)
        for top in range(0, len(x), TILE):
            rows = range(top, min(top + TILE, len(x)))
            _locate_tile(x, layer, rows, first, count, False, cells, local, taps)
            if grad_x.size:
                _locate_tile(x, layer, rows, first, count, True, cells, slopes, taps)
            for column in range(0, n_out, 16 * len(strip)):
                base = column * BLOCK * height
                if grad_x.size or mode == NORMS:
                    _fold(layer, rows, first, count, column, cells, table, taps, strip)
                else:  # a first layer, where most of the time goes
                    for row in rows:
                        grad = load_first(upstream, row * n_out + column, n_out - column, zero)
                        for lane in range(count):
                            _scatter(grad, sums, base, height, cells, local, row - top, lane, taps, strip)
                    continue
                for row in rows:
                    for lane in range(count):
                        source = first + lane if mode == NORMS else row
                        grad = load_first(upstream, source * n_out + column, n_out - column, zero)
                        if mode == NORMS:
                            value = _edges(table, height, cells, local, row - top, lane, taps, strip)
                            grad = grad * (above(value, 0) - above(0, value))
                        _scatter(grad, sums, base, height, cells, local, row - top, lane, taps, strip)
                        if grad_x.size:
                            part = total(grad * _edges(table, height, cells, slopes, row - top, lane, taps, strip))
                            grad_x[row, first + lane] = (
                                part + item(grad_x, row * n_in + first + lane) if column else part
                            )
        for column in range(0, n_out, 16 * len(strip)):
            _unfold(layer, grads, first, count, column, sums, column * BLOCK * height, taps, strip)


@njit
def _backward_part(
    part: int, parts: int, mode: int, x: Array, layer: Layer, upstream: Array, grads: Layer, taps: Taps, strip: Taps
) -> None:
    cells, local, table = _workspace(x, layer, taps, strip)
    slopes = scratch(local.size if grads[0].size else 0)
    sums = scratch(table.size * -(-upstream.shape[1] // (16 * len(strip))))
    inputs = _share(x.shape[1], part, parts)
    _backward(mode, x, layer, upstream, inputs, grads, cells, local, slopes, table, sums, taps, strip)


@threaded
def backward(
    parts: int, mode: int, x: Array, layer: Layer, upstream: Array, grads: Layer, taps: Taps, strip: Taps
) -> None:
    """Fill `grads`: those of x, which is skipped if empty, and of the three weights."""
    if parts == 1:
        _backward_part(np.intp(0), parts, mode, x, layer, upstream, grads, taps, strip)
    else:
        for part in prange(parts):
            _backward_part(np.intp(part), parts, mode, x, layer, upstream, grads, taps, strip)
