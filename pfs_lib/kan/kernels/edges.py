"""CPU kernels that evaluate a layer's edges and reduce them, touching only the k + 1 non-zero bases of each input.

They take a piece of the input at a time, and outputs in strips. A strip's weights are folded into a table
that stays in cache while the rows stream past. An input's table has its SiLU weight first, and k + 1 zero rows either
side of its coefficients, so that values beyond the grid need no branch.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from pfs_lib.kan.kernels.bases import BLOCK, PLANE, TILE, Piece, locate, planes_size, zeros
from pfs_lib.kan.kernels.job import Address, Job, Taps, inlined, read_job, share
from pfs_lib.kan.kernels.lanes import (
    above,
    clear,
    copysign,
    first_lanes,
    index,
    item,
    largest,
    least,
    load,
    load_first,
    put,
    store,
    store_first,
    total,
    zeros_of,
)
from pfs_lib.kernel_cache import cached_callbacks

OUTPUTS, NORMS, STRONGEST = range(3)  # Σ φ over inputs; Σ |φ| over rows; max |φ| over outputs
STRIP = 32  # columns in a table; more would push it out of the first-level cache
FEW_ROWS = 2  # too few to repay folding
_wide_zeros, _half_zeros = zeros_of(STRIP), zeros_of(STRIP // 2)


class Workspace(NamedTuple):
    """One thread's memory, and its part of `out`. The forward pass leaves `slopes` and `sums` alone."""

    values: Address
    slopes: Address  # 0 if the input's gradient is not wanted
    table: Address  # (block, height, strip)
    sums: Address  # the gradient of the table
    each_input: int  # height × strip
    out: Address
    out_size: int


class Strip(NamedTuple):
    column: int  # its first
    n_columns: int


def work_size(n_bases: int, n_taps: int) -> int:
    return 2 * planes_size(n_taps) + 2 * BLOCK * STRIP * (n_bases + 2 * n_taps + 1)


@inlined
def _workspace(job: Job, part: int, out: Address, out_size: int, taps: Taps) -> Workspace:
    each_input, planes = STRIP * (job.n_bases + 2 * len(taps) + 1), planes_size(len(taps))
    values = job.work + 4 * part * job.work_size
    table = values + 8 * planes
    slopes = values + 4 * planes if job.grad_x else 0
    return Workspace(values, slopes, table, table + 4 * BLOCK * each_input, each_input, out, out_size)


@inlined
def _fold(job: Job, piece: Piece, strip: Strip, work: Workspace, taps: Taps) -> None:
    zero, n_bases, n_out = zeros(), job.n_bases, job.n_out
    for lane in range(piece.n_inputs):
        for offset in range(0, strip.n_columns, BLOCK):
            left, column, target = strip.n_columns - offset, strip.column + offset, lane * work.each_input + offset
            at, source = (piece.first + lane) * n_out + column, (piece.first + lane) * n_bases * n_out + column
            weight = load_first(job.spline_weight, at, left, zero)
            store(work.table, target, load_first(job.base_weight, at, left, zero))
            for n in range(n_bases):
                coefficient = load_first(job.coefficients, source + n * n_out, left, zero)
                store(work.table, target + (1 + len(taps) + n) * STRIP, coefficient * weight)


@inlined
def _edges(work: Workspace, planes: Address, at: int, lane: int, taps: Taps, zero: Any) -> Any:
    """φ, or its slope, from one input of one row to a strip."""
    start = lane * work.each_input
    window = start + (1 + len(taps) + index(work.values, at)) * STRIP
    value = load(work.table, start, zero) * item(planes, PLANE + at)
    for tap in range(len(taps)):
        value = value + load(work.table, window + tap * STRIP, zero) * item(planes, (2 + tap) * PLANE + at)
    return value


@inlined
def _add_outputs(piece: Piece, strip: Strip, n_out: int, work: Workspace, taps: Taps, zero: Any) -> None:
    apart = (STRIP + n_out - 1) // n_out  # a load that overlaps a recent store would have to wait for it
    for slot in range(apart):
        while slot < piece.n_rows:
            running = zero
            for lane in range(piece.n_inputs):
                running = running + _edges(work, work.values, slot * piece.n_inputs + lane, lane, taps, zero)
            at = (piece.top + slot) * n_out + strip.column
            room = work.out_size - at
            store_first(
                work.out, at, room, load_first(work.out, at, room, zero) + first_lanes(running, strip.n_columns)
            )
            slot += apart


@inlined
def _add_outputs_unfolded(job: Job, piece: Piece, work: Workspace, taps: Taps) -> None:
    zero, n_out = zeros(), job.n_out
    for slot in range(piece.n_rows):
        for column in range(0, n_out, BLOCK):
            left, place = n_out - column, (piece.top + slot) * n_out + column
            running = load_first(work.out, place, left, zero)
            for lane in range(piece.n_inputs):
                at, edge = slot * piece.n_inputs + lane, (piece.first + lane) * n_out + column
                cell, spline = index(work.values, at), zero
                source = ((piece.first + lane) * job.n_bases + cell) * n_out + column
                for tap in range(len(taps)):
                    if 0 <= cell + tap < job.n_bases:
                        basis = item(work.values, (2 + tap) * PLANE + at)
                        spline = spline + load_first(job.coefficients, source + tap * n_out, left, zero) * basis
                silu = load_first(job.base_weight, edge, left, zero) * item(work.values, PLANE + at)
                running = running + (silu + load_first(job.spline_weight, edge, left, zero) * spline)
            store_first(work.out, place, left, running)


@inlined
def _add_sizes(mode: int, job: Job, piece: Piece, strip: Strip, work: Workspace, taps: Taps, zero: Any) -> None:
    for lane in range(piece.n_inputs):
        running = zero
        for slot in range(piece.n_rows):
            size = copysign(_edges(work, work.values, slot * piece.n_inputs + lane, lane, taps, zero), 1)
            running = running + size
            if mode == STRONGEST:  # a spare lane may hold 0 · ∞
                place = (piece.top + slot) * job.n_in + piece.first + lane
                put(work.out, place, largest(size, strip.n_columns, item(work.out, place)))
        if mode == NORMS:
            at = (piece.first + lane) * job.n_out + strip.column
            store_first(work.out, at, strip.n_columns, load_first(work.out, at, strip.n_columns, zero) + running)


@cached_callbacks
def forward(mode: int, taps: Taps) -> Callable[[int, int, Any], None]:
    """Fills `out` with outputs, a copy for each thread if they share out the inputs; or adds sizes to zeros there."""

    def kernel(part: int, parts: int, address: Any) -> None:
        job = read_job(address)
        start, stop, low, high = share(job, part, parts)
        copy = part * job.n_rows * job.n_out if job.by_inputs and mode == OUTPUTS else 0
        work = _workspace(job, part, job.out + 4 * copy, stop * job.n_out, taps)
        if mode == OUTPUTS:
            clear(work.out, start * job.n_out, (stop - start) * job.n_out)
        unfolded = mode == OUTPUTS and job.n_rows <= FEW_ROWS
        clear(work.table, 0, 0 if unfolded else least(BLOCK, job.n_in) * work.each_input)
        for top in range(start, stop, TILE):
            for first in range(low, high, BLOCK):
                piece = Piece(top, least(TILE, stop - top), first, least(BLOCK, high - first))
                locate(job, piece, work.values, 0, taps)
                if mode == OUTPUTS and unfolded:  # the first test keeps this out of the other modes' code
                    _add_outputs_unfolded(job, piece, work, taps)
                    continue
                for column in range(0, job.n_out, STRIP):
                    strip = Strip(column, least(STRIP, job.n_out - column))
                    _fold(job, piece, strip, work, taps)
                    if mode != OUTPUTS:
                        _add_sizes(mode, job, piece, strip, work, taps, _wide_zeros())
                    elif strip.n_columns > STRIP // 2:
                        _add_outputs(piece, strip, job.n_out, work, taps, _wide_zeros())
                    elif strip.n_columns > BLOCK:
                        _add_outputs(piece, strip, job.n_out, work, taps, _half_zeros())
                    else:
                        _add_outputs(piece, strip, job.n_out, work, taps, zeros())

    return kernel


@inlined
def _scatter(upstream: Any, work: Workspace, at: int, lane: int, taps: Taps) -> None:
    """The transpose of `_edges`: add one input of one row to the gradient of the table."""
    start = lane * work.each_input
    window = start + (1 + len(taps) + index(work.values, at)) * STRIP
    store(work.sums, start, load(work.sums, start, upstream) + upstream * item(work.values, PLANE + at))
    for tap in range(len(taps)):
        to = window + tap * STRIP
        store(work.sums, to, load(work.sums, to, upstream) + upstream * item(work.values, (2 + tap) * PLANE + at))


@inlined
def _write(address: Address, at: int, count: int, vector: Any, fresh: bool) -> None:
    store_first(address, at, count, vector if fresh else vector + load_first(address, at, count, vector))


@inlined
def _unfold(job: Job, piece: Piece, strip: Strip, copy: int, fresh: bool, work: Workspace, taps: Taps) -> None:
    """The transpose of `_fold`. Leaves the table's gradient at zero for the next strip."""
    zero, n_bases, n_out = zeros(), job.n_bases, job.n_out
    for lane in range(piece.n_inputs):
        for offset in range(0, strip.n_columns, BLOCK):
            left, column, start = strip.n_columns - offset, strip.column + offset, lane * work.each_input + offset
            at, first = (piece.first + lane) * n_out + column, (piece.first + lane) * n_bases * n_out + column
            weight, grad_weight = load_first(job.spline_weight, at, left, zero), zero
            for n in range(n_bases):
                source, target = start + (1 + len(taps) + n) * STRIP, first + n * n_out
                grad = load(work.sums, source, zero)
                grad_weight = grad_weight + grad * load_first(job.coefficients, target, left, zero)
                _write(job.grad_coefficients, copy * n_bases + target, left, grad * weight, fresh)
                store(work.sums, source, zero)
            _write(job.grad_spline_weight, copy + at, left, grad_weight, fresh)
            _write(job.grad_base_weight, copy + at, left, load(work.sums, start, zero), fresh)
            store(work.sums, start, zero)


@inlined
def _backward_strip(mode: int, job: Job, piece: Piece, strip: Strip, work: Workspace, taps: Taps, zero: Any) -> None:
    for slot in range(piece.n_rows):
        row, grad = piece.top + slot, zero
        if mode == OUTPUTS:
            grad = load_first(work.out, row * job.n_out + strip.column, strip.n_columns, zero)
        for lane in range(piece.n_inputs):
            at = slot * piece.n_inputs + lane
            if mode == NORMS:
                value = _edges(work, work.values, at, lane, taps, zero)
                grad = load_first(work.out, (piece.first + lane) * job.n_out + strip.column, strip.n_columns, zero)
                grad = grad * (above(value, 0) - above(0, value))
            if work.slopes:
                place = row * job.n_in + piece.first + lane
                slope = total(grad * _edges(work, work.slopes, at, lane, taps, zero))
                put(job.grad_x, place, slope + item(job.grad_x, place) if strip.column else slope)
            _scatter(grad, work, at, lane, taps)


@cached_callbacks
def backward(mode: int, taps: Taps) -> Callable[[int, int, Any], None]:
    """Fills the gradients, unless a thread gets no rows."""

    def kernel(part: int, parts: int, address: Any) -> None:
        job = read_job(address)
        start, stop, low, high = share(job, part, parts)
        copy = 0 if job.by_inputs else part * job.n_in * job.n_out
        work = _workspace(job, part, job.out, stop * job.n_out, taps)
        clear(work.table, 0, 2 * BLOCK * work.each_input)
        for first in range(low, high, BLOCK):
            for top in range(start, stop, TILE):
                piece = Piece(top, least(TILE, stop - top), first, least(BLOCK, high - first))
                locate(job, piece, work.values, work.slopes, taps)
                for column in range(0, job.n_out, STRIP):
                    strip = Strip(column, least(STRIP, job.n_out - column))
                    if work.slopes or mode == NORMS:
                        _fold(job, piece, strip, work, taps)
                    if strip.n_columns > STRIP // 2 or mode == NORMS:
                        _backward_strip(mode, job, piece, strip, work, taps, _wide_zeros())
                    elif strip.n_columns > BLOCK:
                        _backward_strip(mode, job, piece, strip, work, taps, _half_zeros())
                    else:
                        _backward_strip(mode, job, piece, strip, work, taps, zeros())
                    _unfold(job, piece, strip, copy, top == start, work, taps)
                    if strip.n_columns <= STRIP - BLOCK and (strip.n_columns > STRIP // 2 or mode == NORMS):
                        clear(work.sums, 0, piece.n_inputs * work.each_input)  # a spare vector may hold 0 · NaN

    return kernel
