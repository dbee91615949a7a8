"""CPU kernels for the non-zero bases of each input, and for `splines.expand`, which writes them all out."""

from collections.abc import Callable
from typing import Any, NamedTuple

from numba.extending import register_jitable

from pfs_lib.kan.kernels import lanes
from pfs_lib.kan.kernels.job import Address, Job, Taps, inlined, read_job, share
from pfs_lib.kan.kernels.lanes import (
    above,
    at_least,
    at_most,
    cycled,
    floor,
    index,
    item,
    least,
    load_first,
    power_of_two,
    put,
    store,
    store_indices,
)
from pfs_lib.kernel_cache import cached_callbacks

BLOCK = lanes.WIDTH  # inputs at a time
TILE = 512  # rows at a time
# `evaluate` fills k + 3 planes: each input's first non-zero basis, SiLU, and the k + 1 bases. With one line to spare,
# the planes do not compete for the same sets of the cache.
PLANE = TILE * BLOCK + 16
zeros = lanes.zeros_of(BLOCK)


class Piece(NamedTuple):
    """The rows and the inputs that are being worked on. In a plane, each row takes `n_inputs` places."""

    top: int
    n_rows: int
    first: int
    n_inputs: int


class Placement(NamedTuple):
    """The grids and the scalings of a block of inputs, as vectors."""

    low: Any
    density: Any  # cells in a unit of x
    centre: Any
    gain: Any  # 1 / radius


@register_jitable(forceinline=True)
def planes_size(n_taps: int) -> int:
    return (n_taps + 2) * PLANE


@inlined
def _sigmoid(x: Any) -> Any:
    # exp(-x) = 2^n · exp(r) with |r| ≤ ln(2)/2, where seven Taylor terms reach float32 precision.
    power = at_most(at_least(0 - x, -80), 80)
    n = floor(power * 1.4426950408889634 + 0.5)
    r = power - n * 0.693359375 + n * 2.12194440e-4  # ln 2 in two parts, the first of which multiplies exactly
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return above(x, -80) / (1 + series * power_of_two(n))


@inlined
def place(grid: Address, scaling: Address, n_in: int, first: int, count: int, grid_size: int) -> Placement:
    """That of `count` inputs, repeated to fill the vectors."""
    zero = zeros()
    low, high = cycled(grid, first, count, zero), cycled(grid, n_in + first, count, zero)
    centre, radius = cycled(scaling, first, count, zero), cycled(scaling, n_in + first, count, zero)
    return Placement(low, grid_size / (high - low), centre, 1 / radius)


@inlined
def evaluate(
    x: Any,
    placement: Placement,
    n_bases: int,
    polynomials: Address,
    values: Address,
    slopes: Address,
    at: int,
    taps: Taps,
) -> Any:
    """Write a vector's place in the planes of `values` and, unless that is 0, of `slopes`. Returns its cells."""
    (low, density, centre, gain), zero = placement, zeros()
    position = at_most(at_least((x - low) * density, -len(taps)), n_bases)
    cell = floor(position)
    u = position - cell
    store_indices(values, at, cell)
    scaled = (x - centre) * gain
    gate = _sigmoid(scaled)
    store(values, PLANE + at, scaled * gate)
    if slopes:
        store(slopes, PLANE + at, gate * (1 + scaled * (1 - gate)) * gain)
    for tap in range(len(taps)):
        slope, value = zero, zero + item(polynomials, tap * len(taps))
        for power in range(1, len(taps)):
            slope = slope * u + value
            value = value * u + item(polynomials, tap * len(taps) + power)
        store(values, (2 + tap) * PLANE + at, value)
        if slopes:
            store(slopes, (2 + tap) * PLANE + at, slope * density)
    return cell


@inlined
def locate(job: Job, piece: Piece, values: Address, slopes: Address, taps: Taps) -> None:
    """`evaluate` a whole piece."""
    top, n_rows, first, n_inputs = piece
    placement = place(job.grid, job.scaling, job.n_in, first, n_inputs, job.n_bases - len(taps) + 1)
    slot, step = 0, BLOCK // n_inputs if n_inputs == job.n_in else 1  # several short rows fill one vector
    while slot < n_rows:
        start = (top + slot) * job.n_in + first
        x = load_first(job.x, start, job.n_rows * job.n_in - start, zeros())
        evaluate(x, placement, job.n_bases, job.polynomials, values, slopes, slot * n_inputs, taps)
        slot += step


@inlined
def _expand_piece(job: Job, piece: Piece, values: Address, slopes: Address, taps: Taps) -> None:
    height = job.n_bases + 1
    for slot in range(piece.n_rows):
        start = (piece.top + slot) * job.n_in + piece.first
        if not slopes:
            lanes.clear(job.out, start * height, piece.n_inputs * height)
        for lane in range(piece.n_inputs):
            at, row = slot * piece.n_inputs + lane, (start + lane) * height
            cell = index(values, at)
            if slopes:
                gradient = item(job.out, row + job.n_bases) * item(slopes, PLANE + at)
                for tap in range(len(taps)):
                    if 0 <= cell + tap < job.n_bases:
                        gradient += item(job.out, row + cell + tap) * item(slopes, (2 + tap) * PLANE + at)
                put(job.grad_x, start + lane, gradient)
            else:
                put(job.out, row + job.n_bases, item(values, PLANE + at))
                for tap in range(len(taps)):
                    if 0 <= cell + tap < job.n_bases:
                        put(job.out, row + cell + tap, item(values, (2 + tap) * PLANE + at))


@cached_callbacks
def expand(taps: Taps) -> Callable[[int, int, Any], None]:
    """Fills `out` (rows, inputs, G + k + 1); or, given `grad_x`, fills that from the gradient in `out`."""
    planes = 4 * planes_size(len(taps))  # bytes

    def kernel(part: int, parts: int, address: Any) -> None:
        job = read_job(address)
        values = job.work + 4 * part * job.work_size
        slopes = values + planes if job.grad_x else 0
        start, stop, _, _ = share(job, part, parts)
        for top in range(start, stop, TILE):
            for first in range(0, job.n_in, BLOCK):
                piece = Piece(top, least(TILE, stop - top), first, least(BLOCK, job.n_in - first))
                locate(job, piece, values, slopes, taps)
                _expand_piece(job, piece, values, slopes, taps)

    return kernel
