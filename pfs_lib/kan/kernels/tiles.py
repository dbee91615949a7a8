"""The CUDA kernels, in Triton. Each works on tiles of `splines.expand(x)` and `splines.fold(...)`, and stores neither.

Programs that share a sum each write a part of their own. Atomic additions would make results differ from run to run.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from pfs_lib.kan.kernels import edges

OUTPUTS, NORMS = constexpr(edges.OUTPUTS), constexpr(edges.NORMS)
PRECISION = constexpr("tf32x3")  # three products on the tensor cores, which together are as exact as float32

# A kernel would otherwise be compiled again for sizes that are 1, or multiples of 16.
kernel = triton.jit(do_not_specialize=["n_rows", "n_in", "n_out", "share"])


@triton.jit
def _expansion(
    x: tensor,
    index: tensor,
    n_in: tensor,
    grid: tensor,
    scaling: tensor,
    polynomials: tensor,
    HEIGHT: constexpr,
    TAPS: constexpr,
    PADDED: constexpr,
) -> tuple[tensor, tensor]:
    """The bases and SiLU of the values x of inputs `index`, and their slopes: twice (values, PADDED)."""
    low, high = tl.load(grid + index), tl.load(grid + n_in + index)
    centre, radius = tl.load(scaling + index), tl.load(scaling + n_in + index)
    scale = tl.div_rn(1.0 * (HEIGHT - TAPS), high - low)
    position = tl.minimum(tl.maximum((x - low) * scale, -TAPS), HEIGHT - 1)
    cell, column = tl.floor(position), tl.arange(0, PADDED)[None, :]
    u, piece = position - cell, column - cell.to(tl.int32)[:, None]
    values, slopes = tl.zeros(piece.shape, tl.float32), tl.zeros(piece.shape, tl.float32)
    for tap in tl.static_range(TAPS):
        value, slope = tl.zeros_like(u), tl.zeros_like(u)
        for power in tl.static_range(TAPS):  # Horner's rule
            slope = slope * u + value
            value = value * u + tl.load(polynomials + tap * TAPS + power)
        values = tl.where(piece == tap, value[:, None], values)
        slopes = tl.where(piece == tap, (slope * scale)[:, None], slopes)
    scaled, last = (x - centre) / radius, column == HEIGHT - 1
    gate = tl.sigmoid(scaled)
    silu, silu_slope = scaled * gate, gate * (1 + scaled * (1 - gate)) / radius
    return tl.where(last, silu[:, None], values), tl.where(last, silu_slope[:, None], slopes)


@triton.jit
def _table(
    coefficients: tensor,
    spline_weight: tensor,
    base_weight: tensor,
    index: tensor,
    output: tensor,
    n_out: tensor,
    HEIGHT: constexpr,
    PADDED: constexpr,
) -> tuple[tensor, tensor, tensor]:
    """One input's folded table (PADDED, outputs), with the coefficients and spline weights that went into it."""
    basis, edge, real = tl.arange(0, PADDED)[:, None], index * n_out + output, output < n_out
    own = tl.load(coefficients + (index * (HEIGHT - 1) + basis) * n_out + output, real & (basis < HEIGHT - 1), 0.0)
    weight = tl.load(spline_weight + edge, real, 0.0)
    return tl.where(basis == HEIGHT - 1, tl.load(base_weight + edge, real, 0.0), own * weight), own, weight


@triton.jit
def _larger(a: tensor, b: tensor) -> tensor:
    return tl.maximum(a, b, tl.PropagateNan.ALL)


@kernel
def expand(
    x: tensor,
    grid: tensor,
    scaling: tensor,
    polynomials: tensor,
    expanded: tensor,
    grad_x: tensor,
    n_rows: tensor,
    n_in: tensor,
    HEIGHT: constexpr,
    TAPS: constexpr,
    PADDED: constexpr,
    ROWS: constexpr,
) -> None:
    """Here a row is one value of x."""
    row, column = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS), tl.arange(0, PADDED)[None, :]
    own = tl.load(x + row, row < n_rows, 0.0)
    values, slopes = _expansion(own, row % n_in, n_in, grid, scaling, polynomials, HEIGHT, TAPS, PADDED)
    entries, real = expanded + row[:, None] * HEIGHT + column, (row < n_rows)[:, None] & (column < HEIGHT)
    if grad_x is None:
        tl.store(entries, values, real)
    else:
        tl.store(grad_x + row, tl.sum(slopes * tl.load(entries, real, 0.0), 1), row < n_rows)


@kernel
def forward(
    x: tensor,
    grid: tensor,
    scaling: tensor,
    coefficients: tensor,
    spline_weight: tensor,
    base_weight: tensor,
    polynomials: tensor,
    parts: tensor,
    n_rows: tensor,
    n_in: tensor,
    n_out: tensor,
    share: tensor,
    MODE: constexpr,
    HEIGHT: constexpr,
    TAPS: constexpr,
    PADDED: constexpr,
    ROWS: constexpr,
    COLUMNS: constexpr,
) -> None:
    """A program takes a tile of rows, a tile of outputs and a `share` of the inputs."""
    row_tile, output_tile, part = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    row, output = row_tile * ROWS + tl.arange(0, ROWS), output_tile * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    real, total = (row < n_rows)[:, None] & (output < n_out), tl.zeros((ROWS, COLUMNS), tl.float32)
    for index in range(part * share, tl.minimum((part + 1) * share, n_in)):
        own = tl.load(x + row * n_in + index, row < n_rows, 0.0)
        values, _ = _expansion(own, index, n_in, grid, scaling, polynomials, HEIGHT, TAPS, PADDED)
        table, _own, _weight = _table(coefficients, spline_weight, base_weight, index, output, n_out, HEIGHT, PADDED)
        if MODE == OUTPUTS:
            total = tl.dot(values, table, total, input_precision=PRECISION)
        else:
            sizes = tl.where(real, tl.abs(tl.dot(values, table, input_precision=PRECISION)), 0.0)
            if MODE == NORMS:
                tl.store(parts + (row_tile * n_in + index) * n_out + output, tl.sum(sizes, 0)[None, :], output < n_out)
            else:
                tl.store(
                    parts + (output_tile * n_rows + row) * n_in + index, tl.reduce(sizes, 1, _larger), row < n_rows
                )
    if MODE == OUTPUTS:
        tl.store(parts + (part * n_rows + row[:, None]) * n_out + output, total, real)


@kernel
def backward(
    x: tensor,
    grid: tensor,
    scaling: tensor,
    coefficients: tensor,
    spline_weight: tensor,
    base_weight: tensor,
    polynomials: tensor,
    upstream: tensor,
    grad_x: tensor,
    grad_coefficients: tensor,
    grad_spline_weight: tensor,
    grad_base_weight: tensor,
    n_rows: tensor,
    n_in: tensor,
    n_out: tensor,
    share: tensor,
    MODE: constexpr,
    HEIGHT: constexpr,
    TAPS: constexpr,
    PADDED: constexpr,
    ROWS: constexpr,
    COLUMNS: constexpr,
) -> None:
    """A program takes one input, a tile of outputs and a `share` of the rows, which is a multiple of ROWS."""
    index, output_tile, part = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    basis, output = tl.arange(0, PADDED)[:, None], output_tile * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    table, own, weight = _table(coefficients, spline_weight, base_weight, index, output, n_out, HEIGHT, PADDED)
    grad_table, real_output = tl.zeros((PADDED, COLUMNS), tl.float32), output < n_out
    for top in range(part * share, tl.minimum((part + 1) * share, n_rows), ROWS):
        row = top + tl.arange(0, ROWS)
        inputs, real = tl.load(x + row * n_in + index, row < n_rows, 0.0), (row < n_rows)[:, None] & real_output
        values, slopes = _expansion(inputs, index, n_in, grid, scaling, polynomials, HEIGHT, TAPS, PADDED)
        if MODE == OUTPUTS:
            grad = tl.load(upstream + row[:, None] * n_out + output, real, 0.0)
        else:
            edge = tl.where(real, tl.dot(values, table, input_precision=PRECISION), 0.0)
            grad = tl.load(upstream + index * n_out + output, real_output, 0.0)
            grad = tl.where(edge > 0, grad, tl.where(edge < 0, -grad, 0.0))
        grad_table = tl.dot(tl.trans(values), grad, grad_table, input_precision=PRECISION)
        if grad_x is not None:
            terms = slopes * tl.dot(grad, tl.trans(table), input_precision=PRECISION)
            tl.store(grad_x + (output_tile * n_rows + row) * n_in + index, tl.sum(terms, 1), row < n_rows)
    slot, is_basis = part * n_in + index, basis < HEIGHT - 1
    entries = (slot * (HEIGHT - 1) + basis) * n_out + output
    tl.store(grad_coefficients + entries, grad_table * weight, is_basis & real_output)
    by_spline, by_silu = tl.where(is_basis, grad_table * own, 0.0), tl.where(basis == HEIGHT - 1, grad_table, 0.0)
    tl.store(grad_spline_weight + slot * n_out + output, tl.sum(by_spline, 0)[None, :], real_output)
    tl.store(grad_base_weight + slot * n_out + output, tl.sum(by_silu, 0)[None, :], real_output)


@kernel
def penalty(
    norms: tensor, value: tensor, slopes: tensor, n_rows: tensor, l1: tensor, entropy: tensor, ROWS: constexpr
) -> None:
    """Here a row is one edge's norm."""
    row, sums, terms = tl.arange(0, ROWS), tl.zeros((ROWS,), tl.float32), tl.zeros((ROWS,), tl.float32)
    for top in range(0, n_rows, ROWS):
        sums += tl.load(norms + top + row, top + row < n_rows, 0.0)
    total = tl.sum(sums)
    divisor = tl.where(total > 1e-12, total, 1.0)
    for top in range(0, n_rows, ROWS):
        shares = tl.load(norms + top + row, top + row < n_rows, 0.0) / divisor
        terms -= shares * tl.log(tl.maximum(shares, 1e-30))
    spread = tl.sum(terms)
    tl.store(value, l1 * total + entropy * spread)
    through_total = tl.where(total > 1e-12, spread - 1, 0.0)
    for top in range(0, n_rows, ROWS):
        shares = tl.load(norms + top + row, top + row < n_rows, 0.0) / divisor
        own = tl.log(tl.maximum(shares, 1e-30)) + (shares >= 1e-30).to(tl.float32)
        tl.store(slopes + top + row, l1 - entropy * (own + through_total) / divisor, top + row < n_rows)
