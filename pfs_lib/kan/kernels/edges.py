"""CPU kernels that evaluate a layer's edges and reduce them, touching only the k + 1 non-zero bases of each input.

They take 16 inputs at a time, and outputs in strips of one vector (16 lanes for each item of `strip`). A strip's
weights are folded into a table that stays in cache while the rows stream past. An input's table has k + 1 zero rows
either side of its coefficients, so that values beyond the grid need no branch, and its SiLU weight last.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit, prange

from pfs_lib.kan.kernels import bases
from pfs_lib.kan.kernels.bases import BLOCK, Array, Located, Taps, inlined, scratch, serial, share, threaded
from pfs_lib.kan.kernels.lanes import above, copysign, item, largest, load, load_first, store, store_first, total, zeros

OUTPUTS, NORMS, STRONGEST = range(3)  # Σ φ over inputs; Σ |φ| over rows; max |φ| over outputs
TILE = 512  # rows for each fold of the weights

# Python passes the fields of a `Layer` or of `Gradients` as a plain tuple, which numba types far faster in each call.
Fields = tuple[Array, ...]


class Layer(NamedTuple):
    grid: Array  # (2, inputs)
    scaling: Array  # (2, inputs)
    polynomials: Array  # (k + 1, k + 1)
    coefficients: Array  # (inputs, G + k, outputs)
    spline_weight: Array  # (inputs, outputs)
    base_weight: Array  # (inputs, outputs)


class Gradients(NamedTuple):
    x: Array  # empty if it is not wanted
    coefficients: Array
    spline_weight: Array
    base_weight: Array


class Workspace(NamedTuple):
    """One thread's memory. The forward pass leaves the last two empty."""

    values: Located
    table: Array  # (16 inputs, height, strip), flat
    slopes: Located
    sums: Array  # the gradient of the table, for each strip in turn


@inlined
def _locate_tile(
    x: Array, layer: Layer, rows: range, first: int, count: int, slopes: bool, into: Located, taps: Taps
) -> None:
    (n_in, n_bases, _), zero = layer.coefficients.shape, zeros((0,))
    placement = bases.place(layer.grid, layer.scaling, first, count, n_bases - len(taps) + 1)
    for row in rows:
        values = load_first(x, row * n_in + first, count, zero)
        bases.locate(values, placement, n_bases, layer.polynomials, slopes, into, row - rows.start, taps)


@inlined
def _fold(
    layer: Layer, rows: range, first: int, count: int, column: int, work: Workspace, taps: Taps, strip: Taps
) -> None:
    (_, n_bases, n_out), zero, width = layer.coefficients.shape, zeros(strip), 16 * len(strip)
    height, left = n_bases + 2 * len(taps) + 1, n_out - column
    for lane in range(count):
        at = (first + lane) * n_out + column
        weight = load_first(layer.spline_weight, at, left, zero)
        store(work.table, (lane * height + height - 1) * width, load_first(layer.base_weight, at, left, zero))
        needed = range(n_bases)
        if len(rows) == 1:
            cell = item(work.values.cells, lane)
            needed = range(max(cell, 0), min(cell + len(taps), n_bases))
        for n in needed:
            coefficient = load_first(layer.coefficients, ((first + lane) * n_bases + n) * n_out + column, left, zero)
            store(work.table, (lane * height + len(taps) + n) * width, coefficient * weight)


@inlined
def _edges(table: Array, height: int, located: Located, slot: int, lane: int, taps: Taps, strip: Taps) -> Any:
    """φ from one input of one row to a strip of outputs."""
    zero, width, at = zeros(strip), 16 * len(strip), slot * (len(taps) + 1) * BLOCK + lane
    window = (lane * height + len(taps) + item(located.cells, slot * BLOCK + lane)) * width
    value = load(table, (lane * height + height - 1) * width, zero) * item(located.local, at + len(taps) * BLOCK)
    for tap in range(len(taps)):
        value = value + load(table, window + tap * width, zero) * item(located.local, at + tap * BLOCK)
    return value


@serial
def _forward(
    mode: int, x: Array, layer: Layer, span: range, inputs: range, out: Array, work: Workspace, taps: Taps, strip: Taps
) -> None:
    (n_in, n_bases, n_out), zero = layer.coefficients.shape, zeros(strip)
    height = n_bases + 2 * len(taps) + 1
    for top in range(span.start, span.stop, TILE):
        rows = range(top, min(top + TILE, span.stop))
        for first in range(inputs.start, inputs.stop, BLOCK):
            count = min(BLOCK, inputs.stop - first)
            _locate_tile(x, layer, rows, first, count, False, work.values, taps)
            for column in range(0, n_out, 16 * len(strip)):
                _fold(layer, rows, first, count, column, work, taps, strip)
                if mode == OUTPUTS:
                    for row in rows:
                        running = zero
                        for lane in range(count):
                            running = running + _edges(work.table, height, work.values, row - top, lane, taps, strip)
                        _add(out, row * n_out + column, n_out - column, running)
                    continue
                for lane in range(count):
                    running = zero
                    for row in rows:
                        size = copysign(_edges(work.table, height, work.values, row - top, lane, taps, strip), 1)
                        running = running + size
                        if mode == STRONGEST:
                            best = largest(size, n_out - column)  # a spare lane may hold 0 · ∞
                            out[row, first + lane] = np.maximum(item(out, row * n_in + first + lane), best)
                    if mode == NORMS:
                        _add(out, (first + lane) * n_out + column, n_out - column, running)


@inlined
def _add(array: Array, offset: int, count: int, vector: Any) -> None:
    store_first(array, offset, count, load_first(array, offset, count, vector) + vector)


@njit
def _workspace(x: Array, layer: Layer, taps: Taps, strip: Taps) -> Workspace:
    slots, height = min(len(x), TILE) * BLOCK, layer.coefficients.shape[1] + 2 * len(taps) + 1
    values = Located(np.empty(slots, np.int32), scratch(slots * (len(taps) + 1)))
    table = scratch(BLOCK * height * 16 * len(strip))
    return Workspace(values, table, Located(values.cells, table[:0]), table[:0])


@njit
def _forward_part(
    part: int, parts: int, mode: int, x: Array, fields: Fields, out: Array, taps: Taps, strip: Taps
) -> None:
    layer = Layer(*fields)
    rows, inputs = range(len(x)), share(x.shape[1], part, parts)
    if mode != NORMS and len(out) == 1:
        rows, inputs = share(len(x), part, parts), range(x.shape[1])
    _forward(mode, x, layer, rows, inputs, out[part % len(out)], _workspace(x, layer, taps, strip), taps, strip)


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
def forward(parts: int, mode: int, x: Array, layer: Fields, taps: Taps, strip: Taps) -> Array:
    out = _zeroed_output(parts, mode, x, Layer(*layer).coefficients.shape[2])
    if parts == 1:
        _forward_part(np.intp(0), parts, mode, x, layer, out, taps, strip)
    else:
        for part in prange(parts):
            _forward_part(np.intp(part), parts, mode, x, layer, out, taps, strip)
    return _summed(out)


@inlined
def _scatter(
    upstream: Any, work: Workspace, base: int, height: int, slot: int, lane: int, taps: Taps, strip: Taps
) -> None:
    """The transpose of `_edges`: add one input of one row to the gradient of the table."""
    width, at = 16 * len(strip), slot * (len(taps) + 1) * BLOCK + lane
    window = base + (lane * height + len(taps) + item(work.values.cells, slot * BLOCK + lane)) * width
    for tap in range(len(taps) + 1):
        to = window + tap * width if tap < len(taps) else base + (lane * height + height - 1) * width
        store(work.sums, to, load(work.sums, to, upstream) + upstream * item(work.values.local, at + tap * BLOCK))


@inlined
def _unfold(
    layer: Layer, grads: Gradients, first: int, count: int, column: int, sums: Array, base: int, taps: Taps, strip: Taps
) -> None:
    """The transpose of `_fold`. Leaves the table's gradient at zero for the next inputs."""
    (_, n_bases, n_out), zero, width = layer.coefficients.shape, zeros(strip), 16 * len(strip)
    height, left = n_bases + 2 * len(taps) + 1, n_out - column
    for lane in range(count):
        at = (first + lane) * n_out + column
        weight, grad_weight = load_first(layer.spline_weight, at, left, zero), zero
        for n in range(n_bases):
            source = base + (lane * height + len(taps) + n) * width
            target = ((first + lane) * n_bases + n) * n_out + column
            store_first(grads.coefficients, target, left, load(sums, source, zero) * weight)
            grad_weight = grad_weight + load(sums, source, zero) * load_first(layer.coefficients, target, left, zero)
            store(sums, source, zero)
        source = base + (lane * height + height - 1) * width
        store_first(grads.spline_weight, at, left, grad_weight)
        store_first(grads.base_weight, at, left, load(sums, source, zero))
        store(sums, source, zero)


@inlined
def _add_up(grad_x: Array, row: int, index: int, terms: Any, column: int) -> None:
    part = total(terms)
    grad_x[row, index] = part + item(grad_x, row * grad_x.shape[1] + index) if column else part


@serial
def _backward(
    mode: int,
    x: Array,
    layer: Layer,
    upstream: Array,
    inputs: range,
    grads: Gradients,
    work: Workspace,
    taps: Taps,
    strip: Taps,
) -> None:
    (_, n_bases, n_out), zero = layer.coefficients.shape, zeros(strip)
    height = n_bases + 2 * len(taps) + 1
    for first in range(inputs.start, inputs.stop, BLOCK):
        count = min(BLOCK, inputs.stop - first)
        for top in range(0, len(x), TILE):
            rows = range(top, min(top + TILE, len(x)))
            _locate_tile(x, layer, rows, first, count, False, work.values, taps)
            if grads.x.size:
                _locate_tile(x, layer, rows, first, count, True, work.slopes, taps)
            for column in range(0, n_out, 16 * len(strip)):
                base = column * BLOCK * height
                if grads.x.size or mode == NORMS:
                    _fold(layer, rows, first, count, column, work, taps, strip)
                for row in rows:
                    if mode == OUTPUTS:  # where most of the time goes
                        grad = load_first(upstream, row * n_out + column, n_out - column, zero)
                        for lane in range(count):
                            _scatter(grad, work, base, height, row - top, lane, taps, strip)
                        for lane in range(count if grads.x.size else 0):
                            slope = _edges(work.table, height, work.slopes, row - top, lane, taps, strip)
                            _add_up(grads.x, row, first + lane, grad * slope, column)
                        continue
                    for lane in range(count):
                        value = _edges(work.table, height, work.values, row - top, lane, taps, strip)
                        grad = load_first(upstream, (first + lane) * n_out + column, n_out - column, zero)
                        grad = grad * (above(value, 0) - above(0, value))
                        _scatter(grad, work, base, height, row - top, lane, taps, strip)
                        if grads.x.size:
                            slope = _edges(work.table, height, work.slopes, row - top, lane, taps, strip)
                            _add_up(grads.x, row, first + lane, grad * slope, column)
        for column in range(0, n_out, 16 * len(strip)):
            _unfold(layer, grads, first, count, column, work.sums, column * BLOCK * height, taps, strip)


@njit
def _backward_part(
    part: int, parts: int, mode: int, x: Array, fields: Fields, upstream: Array, out: Fields, taps: Taps, strip: Taps
) -> None:
    layer, grads = Layer(*fields), Gradients(*out)
    values, table, _, _ = _workspace(x, layer, taps, strip)
    slopes = Located(values.cells, scratch(values.local.size if grads.x.size else 0))
    sums = scratch(table.size * -(-upstream.shape[1] // (16 * len(strip))))
    inputs = share(x.shape[1], part, parts)
    _backward(mode, x, layer, upstream, inputs, grads, Workspace(values, table, slopes, sums), taps, strip)


@threaded
def backward(
    parts: int, mode: int, x: Array, layer: Fields, upstream: Array, grads: Fields, taps: Taps, strip: Taps
) -> None:
    """Fill `grads`."""
    if parts == 1:
        _backward_part(np.intp(0), parts, mode, x, layer, upstream, grads, taps, strip)
    else:
        for part in prange(parts):
            _backward_part(np.intp(part), parts, mode, x, layer, upstream, grads, taps, strip)
