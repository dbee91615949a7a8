"""CPU kernels that evaluate a layer's edges and reduce them, touching only the k + 1 non-zero bases of each input.

They take a block of inputs at a time, and outputs in strips; a narrow last strip takes a single register. A strip's
weights are folded into a table that stays in cache while the rows stream past. An input's table has k + 1 zero rows
either side of its coefficients, so that values beyond the grid need no branch, and its SiLU weight last.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit, prange

from pfs_lib.kan.kernels import bases
from pfs_lib.kan.kernels.bases import BLOCK, Array, Located, Taps, inlined, scratch, serial, share, threaded, zeros
from pfs_lib.kan.kernels.lanes import (
    above,
    copysign,
    item,
    largest,
    load,
    load_first,
    store,
    store_first,
    total,
    zeros_of,
)

OUTPUTS, NORMS, STRONGEST = range(3)  # Σ φ over inputs; Σ |φ| over rows; max |φ| over outputs
TILE = 512  # rows for each fold of the weights
STRIP = 32  # outputs in a table; more would push it out of the first-level cache
_wide_zeros = zeros_of(STRIP)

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

    height: int
    values: Located
    table: Array  # (block, height, strip), flat
    slopes: Located
    sums: Array  # the gradient of the table, for each strip in turn


class Piece(NamedTuple):
    """The edges and the rows that are being worked on."""

    top: int
    n_rows: int
    first: int  # input
    n_inputs: int


@inlined
def _locate(x: Array, layer: Layer, piece: Piece, slopes: bool, into: Located, taps: Taps) -> None:
    n_in, n_bases, _ = layer.coefficients.shape
    placement = bases.place(layer.grid, layer.scaling, piece.first, piece.n_inputs, n_bases - len(taps) + 1)
    for slot in range(piece.n_rows):
        values = load_first(x, (piece.top + slot) * n_in + piece.first, piece.n_inputs, zeros())
        bases.locate(values, placement, n_bases, layer.polynomials, slopes, into, slot, taps)


@inlined
def _fold(layer: Layer, piece: Piece, column: int, needed_only: bool, work: Workspace, taps: Taps) -> None:
    (_, n_bases, n_out), zero = layer.coefficients.shape, zeros()
    for lane in range(piece.n_inputs):
        needed = range(n_bases)
        if needed_only:
            cell = item(work.values.cells, lane)
            needed = range(max(cell, 0), min(cell + len(taps), n_bases))
        for offset in range(0, min(STRIP, n_out - column), BLOCK):
            left, at = n_out - column - offset, (piece.first + lane) * n_out + column + offset
            weight, target = load_first(layer.spline_weight, at, left, zero), lane * work.height * STRIP + offset
            store(work.table, target + (work.height - 1) * STRIP, load_first(layer.base_weight, at, left, zero))
            for n in needed:
                source = ((piece.first + lane) * n_bases + n) * n_out + column + offset
                coefficient = load_first(layer.coefficients, source, left, zero)
                store(work.table, target + (len(taps) + n) * STRIP, coefficient * weight)


@inlined
def _edges(work: Workspace, located: Located, slot: int, lane: int, taps: Taps, zero: Any) -> Any:
    """φ from one input of one row to a strip of outputs."""
    start, at = lane * work.height * STRIP, slot * (len(taps) + 1) * BLOCK + lane
    window = start + (len(taps) + item(located.cells, slot * BLOCK + lane)) * STRIP
    value = load(work.table, start + (work.height - 1) * STRIP, zero) * item(located.local, at + len(taps) * BLOCK)
    for tap in range(len(taps)):
        value = value + load(work.table, window + tap * STRIP, zero) * item(located.local, at + tap * BLOCK)
    return value


@inlined
def _forward_strip(
    mode: int, piece: Piece, column: int, n_out: int, fresh: bool, out: Array, work: Workspace, taps: Taps, zero: Any
) -> None:
    left = n_out - column
    if mode == OUTPUTS:
        for slot in range(piece.n_rows):
            at = (piece.top + slot) * n_out + column
            running = zero if fresh else load_first(out, at, left, zero)
            for lane in range(piece.n_inputs):
                running = running + _edges(work, work.values, slot, lane, taps, zero)
            store_first(out, at, left, running)
        return
    for lane in range(piece.n_inputs):
        running = zero
        for slot in range(piece.n_rows):
            size = copysign(_edges(work, work.values, slot, lane, taps, zero), 1)
            running = running + size
            if mode == STRONGEST:  # a spare lane may hold 0 · ∞
                place = piece.top + slot, piece.first + lane
                out[place] = np.maximum(out[place], largest(size, left))
        if mode == NORMS:
            at = (piece.first + lane) * n_out + column
            store_first(out, at, left, load_first(out, at, left, zero) + running)


@serial
def _forward(
    mode: int, x: Array, layer: Layer, rows: range, inputs: range, out: Array, work: Workspace, taps: Taps
) -> None:
    n_out = layer.coefficients.shape[2]
    for top in range(rows.start, rows.stop, TILE):
        for first in range(inputs.start, inputs.stop, BLOCK):
            piece = Piece(top, min(TILE, rows.stop - top), first, min(BLOCK, inputs.stop - first))
            _locate(x, layer, piece, False, work.values, taps)
            for column in range(0, n_out, STRIP):
                _fold(layer, piece, column, piece.n_rows == 1, work, taps)
                if n_out - column > BLOCK:
                    _forward_strip(mode, piece, column, n_out, first == inputs.start, out, work, taps, _wide_zeros())
                else:
                    _forward_strip(mode, piece, column, n_out, first == inputs.start, out, work, taps, zeros())


@njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)
def _workspace(x: Array, layer: Layer, taps: Taps) -> Workspace:
    slots, height = min(len(x), TILE) * BLOCK, layer.coefficients.shape[1] + 2 * len(taps) + 1
    values = Located(np.empty(slots, np.int32), scratch(slots * (len(taps) + 1)))
    table = scratch(BLOCK * height * STRIP)
    return Workspace(height, values, table, Located(values.cells, table[:0]), table[:0])


@njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)
def _forward_part(part: int, parts: int, mode: int, x: Array, fields: Fields, out: Array, taps: Taps) -> None:
    layer = Layer(*fields)
    rows, inputs = range(len(x)), share(x.shape[1], part, parts)
    if mode != NORMS and len(out) == 1:
        rows, inputs = share(len(x), part, parts), range(x.shape[1])
    _forward(mode, x, layer, rows, inputs, out[part % len(out)], _workspace(x, layer, taps), taps)


@njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)
def _zeroed_output(parts: int, mode: int, x: Array, n_out: int) -> Array:
    # With few rows the weights dominate, so threads share out the inputs, each summing into a copy of its own.
    copies = parts if mode == OUTPUTS and len(x) < TILE * parts else 1
    n_rows, n_in = x.shape
    return np.zeros((copies, n_in if mode == NORMS else n_rows, n_in if mode == STRONGEST else n_out), np.float32)


@njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)
def _summed(copies: Array) -> Array:
    flat = copies.reshape(len(copies), copies[0].size)
    for copy in range(1, len(flat)):
        for at in range(flat.shape[1]):
            flat[0, at] += flat[copy, at]
    return copies[0]


@threaded
def forward(parts: int, mode: int, x: Array, layer: Fields, taps: Taps) -> Array:
    out = _zeroed_output(parts, mode, x, Layer(*layer).coefficients.shape[2])
    if parts == 1:
        _forward_part(np.intp(0), parts, mode, x, layer, out, taps)
    else:
        for part in prange(parts):
            _forward_part(np.intp(part), parts, mode, x, layer, out, taps)
    return _summed(out)


@inlined
def _scatter(upstream: Any, work: Workspace, column: int, slot: int, lane: int, taps: Taps) -> None:
    """The transpose of `_edges`: add one input of one row to the gradient of the table."""
    start, at = (column * BLOCK + lane * STRIP) * work.height, slot * (len(taps) + 1) * BLOCK + lane
    window = start + (len(taps) + item(work.values.cells, slot * BLOCK + lane)) * STRIP
    for tap in range(len(taps) + 1):
        to = window + tap * STRIP if tap < len(taps) else start + (work.height - 1) * STRIP
        store(work.sums, to, load(work.sums, to, upstream) + upstream * item(work.values.local, at + tap * BLOCK))


@inlined
def _unfold(layer: Layer, grads: Gradients, first: int, count: int, work: Workspace, taps: Taps) -> None:
    """The transpose of `_fold`. Leaves the table's gradient at zero for the next inputs."""
    (_, n_bases, n_out), zero, sums = layer.coefficients.shape, zeros(), work.sums
    for lane in range(count):
        for column in range(0, n_out, BLOCK):
            left, at, offset = n_out - column, (first + lane) * n_out + column, column % STRIP
            start = ((column - offset) * BLOCK + lane * STRIP) * work.height + offset
            weight, grad_weight = load_first(layer.spline_weight, at, left, zero), zero
            for n in range(n_bases):
                source, target = start + (len(taps) + n) * STRIP, ((first + lane) * n_bases + n) * n_out + column
                grad = load(sums, source, zero)
                grad_weight = grad_weight + grad * load_first(layer.coefficients, target, left, zero)
                store_first(grads.coefficients, target, left, grad * weight)
                store(sums, source, zero)
            source = start + (work.height - 1) * STRIP
            store_first(grads.spline_weight, at, left, grad_weight)
            store_first(grads.base_weight, at, left, load(sums, source, zero))
            store(sums, source, zero)


@inlined
def _backward_strip(
    mode: int, piece: Piece, column: int, upstream: Array, grad_x: Array, work: Workspace, taps: Taps, zero: Any
) -> None:
    n_out = upstream.shape[1]
    for slot in range(piece.n_rows):
        row = piece.top + slot
        grad = load_first(upstream, row * n_out + column, n_out - column, zero) if mode == OUTPUTS else zero
        for lane in range(piece.n_inputs):
            index = piece.first + lane
            if mode == NORMS:
                value = _edges(work, work.values, slot, lane, taps, zero)
                grad = load_first(upstream, index * n_out + column, n_out - column, zero)
                grad = grad * (above(value, 0) - above(0, value))
            if grad_x.size:
                part = total(grad * _edges(work, work.slopes, slot, lane, taps, zero))
                grad_x[row, index] = part + item(grad_x, row * grad_x.shape[1] + index) if column else part
            _scatter(grad, work, column, slot, lane, taps)


@serial
def _backward(
    mode: int, x: Array, layer: Layer, upstream: Array, inputs: range, grads: Gradients, work: Workspace, taps: Taps
) -> None:
    n_out = layer.coefficients.shape[2]
    for first in range(inputs.start, inputs.stop, BLOCK):
        count = min(BLOCK, inputs.stop - first)
        for top in range(0, len(x), TILE):
            piece = Piece(top, min(TILE, len(x) - top), first, count)
            _locate(x, layer, piece, False, work.values, taps)
            if grads.x.size:
                _locate(x, layer, piece, True, work.slopes, taps)
            for column in range(0, n_out, STRIP):
                if grads.x.size or mode == NORMS:
                    _fold(layer, piece, column, piece.n_rows == 1, work, taps)
                if n_out - column > BLOCK:
                    _backward_strip(mode, piece, column, upstream, grads.x, work, taps, _wide_zeros())
                else:
                    _backward_strip(mode, piece, column, upstream, grads.x, work, taps, zeros())
        _unfold(layer, grads, first, count, work, taps)


@njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)
def _backward_part(
    part: int, parts: int, mode: int, x: Array, fields: Fields, upstream: Array, out: Fields, taps: Taps
) -> None:
    layer, grads = Layer(*fields), Gradients(*out)
    height, values, table, _, _ = _workspace(x, layer, taps)
    slopes = Located(values.cells, scratch(values.local.size if grads.x.size else 0))
    sums = scratch(table.size * -(-upstream.shape[1] // STRIP))
    inputs = share(x.shape[1], part, parts)
    _backward(mode, x, layer, upstream, inputs, grads, Workspace(height, values, table, slopes, sums), taps)


@threaded
def backward(parts: int, mode: int, x: Array, layer: Fields, upstream: Array, grads: Fields, taps: Taps) -> None:
    """Fill `grads`."""
    if parts == 1:
        _backward_part(np.intp(0), parts, mode, x, layer, upstream, grads, taps)
    else:
        for part in prange(parts):
            _backward_part(np.intp(part), parts, mode, x, layer, upstream, grads, taps)
