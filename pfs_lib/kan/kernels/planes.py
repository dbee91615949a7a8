"""CPU kernels for convolutions with few channels, where torch's would leave most of each vector idle.

Vectors here run along the image. The batch's pixels form one long line, in raster order, and each kernel entry is a
distance along it. A thread expands a tile of that line into a plane for each basis, which stay in cache, and sums
shifted planes. Sums that straddle the end of a row are dropped.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from pfs_lib.kan.kernels.bases import BLOCK, PLANE, evaluate, place, planes_size, zeros
from pfs_lib.kan.kernels.job import Address, Taps, inlined, reader_of
from pfs_lib.kan.kernels.lanes import (
    add_products,
    clear,
    equal,
    index,
    item,
    least,
    load,
    load_first,
    put,
    store,
    store_first,
    total,
)
from pfs_lib.kernel_cache import cached_callbacks

SPAN = 3 * BLOCK  # pixels at a time: with four outputs, their sums fill twelve of AVX2's sixteen registers


class Layout(NamedTuple):
    """How a tensor (images, channels, …) lies along the line."""

    channels: int
    row: int  # pixels of the line
    kept: int  # how many of them the tensor has
    n_rows: int  # in an image
    starts: Address  # int32: where each row starts in a channel of the tensor, or -1 if it has no such row
    size: int  # of a channel


class Convolution(NamedTuple):
    """Fields that a kernel does not use are 0."""

    work: Address  # `work_size` values for each thread
    work_size: int
    polynomials: Address
    groups: int
    n_in: int  # channels, over all groups
    n_out: int
    n_bases: int
    n_entries: int
    n_pixels: int  # on the line
    tile: int  # a multiple of SPAN
    reach: int  # from the kernel's first entry to its last, rounded up to whole vectors
    pitch: int  # from one plane to the next
    terms: Address  # int32 pairs, for one output: the place in the bases' planes, and that of the weight in `table`
    back_terms: Address  # the same for the gradient of one basis, from the outputs' planes
    image: int  # pixels
    row: int
    kept: int
    starts: Address  # these three as in the output's `Layout`, and then one 0 for the input's
    out_size: int
    out: Address  # the result or, in a backward pass, its gradient
    x: Address
    grid: Address
    scaling: Address
    table: Address  # (channels × entries, G + k + 1, a group's outputs)
    grad_x: Address
    grad_table: Address  # zeros, with a copy for each thread


class Planes(NamedTuple):
    """One thread's memory."""

    values: Address  # for `evaluate`
    slopes: Address
    pixels: Address  # one channel's
    bases: Address  # (a group's channels, G + k + 1, pitch)
    outputs: Address  # (a group's outputs, pitch)


read_convolution = reader_of(Convolution)


def work_size(n_taps: int, pitch: int, n_planes: int) -> int:
    return 2 * planes_size(n_taps) + (1 + n_planes) * pitch


@inlined
def _open(job: Convolution, part: int, taps: Taps) -> tuple[Planes, Layout, Layout]:
    values, located = job.work + 4 * part * job.work_size, 4 * planes_size(len(taps))
    bases = values + 2 * located + 4 * job.pitch
    outputs = bases + 4 * job.pitch * (job.n_in // job.groups) * (job.n_bases + 1)
    n_rows = job.image // job.row
    return (
        Planes(values, values + located, values + 2 * located, bases, outputs),
        Layout(job.n_in, job.image, job.image, 1, job.starts + 4 * n_rows, job.image),
        Layout(job.n_out, job.row, job.kept, n_rows, job.starts, job.out_size),
    )


@inlined
def _copy(
    tensor: Address,
    layout: Layout,
    first: int,
    count: int,
    planes: Address,
    pitch: int,
    start: int,
    stop: int,
    read: bool,
) -> None:
    """The line from `start` to `stop` in `count` channels: from the tensor into planes, or the other way."""
    zero, row = zeros(), max(start, 0) // layout.row
    image, within = row // layout.n_rows, row % layout.n_rows
    while row * layout.row < stop:
        begin, end = max(start, row * layout.row), least(stop, row * layout.row + layout.kept)
        if index(layout.starts, within) >= 0:
            there = (image * layout.channels + first) * layout.size + index(layout.starts, within) - row * layout.row
            for channel in range(count):
                for at in range(begin, end, BLOCK):
                    outside, inside = there + channel * layout.size + at, channel * pitch + at - start
                    if read:
                        store(planes, inside, load_first(tensor, outside, end - at, zero))
                    else:
                        store_first(tensor, outside, end - at, load(planes, inside, zero))
        row, within = row + 1, within + 1
        if within == layout.n_rows:
            image, within = image + 1, 0


@inlined
def _read_pixels(job: Convolution, inputs: Layout, channel: int, start: int, planes: Planes) -> None:
    clear(planes.pixels, 0, job.pitch)
    _copy(job.x, inputs, channel, 1, planes.pixels, 0, start, least(start + job.tile + job.reach, job.n_pixels), True)


@inlined
def _basis(n: int, cell: Any, evaluated: Address, taps: Taps) -> Any:
    """Basis n, or its slope, from the k + 1 that `evaluate` wrote. It is zero where it is not one of those."""
    basis = zeros()
    for tap in range(len(taps)):
        basis = equal(cell, n - tap, load(evaluated, (2 + tap) * PLANE, basis), basis)
    return basis


@inlined
def _expand(job: Convolution, channel: int, into: Address, planes: Planes, taps: Taps) -> None:
    zero, placement = zeros(), place(job.grid, job.scaling, job.n_in, channel, 1, job.n_bases - len(taps) + 1)
    for at in range(0, job.tile + job.reach, BLOCK):
        x = load(planes.pixels, at, zero)
        cell = evaluate(x, placement, job.n_bases, job.polynomials, planes.values, 0, 0, taps)
        store(into, job.n_bases * job.pitch + at, load(planes.values, PLANE, zero))
        for n in range(job.n_bases):
            store(into, n * job.pitch + at, _basis(n, cell, planes.values, taps))


@inlined
def _contract(job: Convolution, channel: int, planes: Planes, taps: Taps) -> None:
    """The transpose of `_expand`: turns the pixels into their gradients, from those in the first planes of `bases`."""
    zero, placement = zeros(), place(job.grid, job.scaling, job.n_in, channel, 1, job.n_bases - len(taps) + 1)
    for at in range(0, job.tile, BLOCK):
        x = load(planes.pixels, at, zero)
        cell = evaluate(x, placement, job.n_bases, job.polynomials, planes.values, planes.slopes, 0, taps)
        gradient = load(planes.bases, job.n_bases * job.pitch + at, zero) * load(planes.slopes, PLANE, zero)
        for n in range(job.n_bases):
            slope = _basis(n, cell, planes.slopes, taps)
            gradient = gradient + slope * load(planes.bases, n * job.pitch + at, zero)
        store(planes.pixels, at, gradient)


@inlined
def _three(planes: Address, at: int) -> Any:
    zero = zeros()
    return load(planes, at, zero), load(planes, at + BLOCK, zero), load(planes, at + 2 * BLOCK, zero)


@inlined
def _sum_shifted(
    job: Convolution,
    source: Address,
    terms: Address,
    n_terms: int,
    weights: Address,
    step: int,
    into: Address,
    count: int,
) -> None:
    """Fill `count` planes with weighted sums of shifted planes. Their weights lie `step` apart."""
    zero = zeros()
    for at in range(0, job.tile, SPAN):
        done = 0
        while count >= 4 and count - done >= 2:
            first, sums = (
                least(done, count - 4),
                (zero, zero, zero, zero, zero, zero, zero, zero, zero, zero, zero, zero),
            )
            for term in range(n_terms):
                w = index(terms, 2 * term + 1) + first * step
                four = (
                    item(weights, w),
                    item(weights, w + step),
                    item(weights, w + 2 * step),
                    item(weights, w + 3 * step),
                )
                sums = add_products(sums, four, _three(source, index(terms, 2 * term) + at))
            for i in range(12):
                store(into, (first + i // 3) * job.pitch + at + i % 3 * BLOCK, sums[i])
            done = first + 4
        for plane in range(done, count):
            few = zero, zero, zero
            for term in range(n_terms):
                one = (item(weights, index(terms, 2 * term + 1) + plane * step),)
                few = add_products(few, one, _three(source, index(terms, 2 * term) + at))
            for i in range(3):
                store(into, plane * job.pitch + at + i * BLOCK, few[i])


@inlined
def _add_weight_gradients(job: Convolution, planes: Planes, n_terms: int, count: int, into: Address) -> None:
    """Each is the product of a shifted plane of a basis with that of an output's gradient."""
    zero, pitch, grads = zeros(), job.pitch, planes.outputs + 4 * job.reach
    for term in range(0, n_terms, 3):
        here, last = least(3, n_terms - term), 2 * (n_terms - 1)
        a, b, c = (
            index(job.terms, 2 * term),
            index(job.terms, least(2 * term + 2, last)),
            index(job.terms, least(2 * term + 4, last)),
        )
        done = 0
        while count >= 4 and count - done >= 2:
            first, sums = (
                least(done, count - 4),
                (zero, zero, zero, zero, zero, zero, zero, zero, zero, zero, zero, zero),
            )
            for at in range(0, job.tile, BLOCK):
                g = first * pitch + at
                four = (
                    load(grads, g, zero),
                    load(grads, g + pitch, zero),
                    load(grads, g + 2 * pitch, zero),
                    load(grads, g + 3 * pitch, zero),
                )
                three = (
                    load(planes.bases, a + at, zero),
                    load(planes.bases, b + at, zero),
                    load(planes.bases, c + at, zero),
                )
                sums = add_products(sums, four, three)
            for i in range(12):
                if first + i // 3 >= done and i % 3 < here:
                    w = index(job.terms, 2 * (term + i % 3) + 1) + first + i // 3
                    put(into, w, item(into, w) + total(sums[i]))
            done = first + 4
        for output in range(done, count):
            few = zero, zero, zero
            for at in range(0, job.tile, BLOCK):
                three = (
                    load(planes.bases, a + at, zero),
                    load(planes.bases, b + at, zero),
                    load(planes.bases, c + at, zero),
                )
                few = add_products(few, (load(grads, output * pitch + at, zero),), three)
            for i in range(here):
                w = index(job.terms, 2 * (term + i) + 1) + output
                put(into, w, item(into, w) + total(few[i]))


@cached_callbacks
def convolve(backward: bool, taps: Taps) -> Callable[[int, int, Any], None]:
    """Fills `out`; or, from the gradient there, the other gradients."""

    def kernel(part: int, parts: int, address: Any) -> None:
        job = read_convolution(address)
        planes, inputs, outputs = _open(job, part, taps)
        n_in, n_out, height, pitch = job.n_in // job.groups, job.n_out // job.groups, job.n_bases + 1, job.pitch
        n_terms, n_tiles = n_in * height * job.n_entries, (job.n_pixels + job.tile - 1) // job.tile
        for piece in range(job.groups * n_tiles * part // parts, job.groups * n_tiles * (part + 1) // parts):
            group, start = piece % job.groups, piece // job.groups * job.tile
            stop, weights = least(start + job.tile, job.n_pixels), 4 * group * n_terms * n_out
            for channel in range(n_in):
                _read_pixels(job, inputs, group * n_in + channel, start, planes)
                _expand(job, group * n_in + channel, planes.bases + 4 * channel * height * pitch, planes, taps)
            if not backward:
                _sum_shifted(job, planes.bases, job.terms, n_terms, job.table + weights, 1, planes.outputs, n_out)
                _copy(job.out, outputs, group * n_out, n_out, planes.outputs, pitch, start, stop, False)
                continue
            clear(planes.outputs, 0, n_out * pitch)
            _copy(job.out, outputs, group * n_out, n_out, planes.outputs, pitch, start - job.reach, stop, True)
            _add_weight_gradients(
                job, planes, n_terms, n_out, job.grad_table + weights + 4 * part * n_terms * job.n_out
            )
            for channel in range(group * n_in, (group + 1) * n_in if job.grad_x else 0):
                table = job.table + 4 * channel * job.n_entries * height * n_out
                _sum_shifted(
                    job, planes.outputs, job.back_terms, n_out * job.n_entries, table, n_out, planes.bases, height
                )
                _read_pixels(job, inputs, channel, start, planes)
                _contract(job, channel, planes, taps)
                _copy(job.grad_x, inputs, channel, 1, planes.pixels, 0, start, stop, False)

    return kernel
