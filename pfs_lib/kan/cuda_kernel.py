"""`splines.expand` and its gradient as one Triton kernel, where the plain formula launches about a hundred."""

from functools import cache

import torch
import triton
import triton.language as tl
from torch import Tensor

from pfs_lib.kan.splines import Polynomials

TILE = 1024  # entries of the expansion for each program


def launch(x: Tensor, grid: Tensor, polynomials: Polynomials, expanded: Tensor, grad_x: Tensor | None) -> None:
    """Fills `expanded`; or, given `grad_x`, reads `expanded` as the upstream gradient and fills that."""
    height = expanded.shape[-1]
    columns = 1 << (height - 1).bit_length()
    rows = max(1, TILE // columns)
    with torch.cuda.device(x.get_device()):
        _expand[(-(-x.numel() // rows),)](
            x.contiguous(), grid.contiguous(), _table(polynomials, x.device), expanded.contiguous(), grad_x,
            x.numel(), grid.shape[1], height, len(polynomials), rows, columns,
        )  # fmt: skip


@cache
def _table(polynomials: Polynomials, device: torch.device) -> Tensor:
    return torch.tensor(polynomials, dtype=torch.float32, device="cpu").to(device, non_blocking=True)


@triton.jit(do_not_specialize=["count", "channels"])
def _expand(
    x: tl.tensor, grid: tl.tensor, polynomials: tl.tensor, expanded: tl.tensor, grad_x: tl.tensor, count: tl.tensor,
    channels: tl.tensor, HEIGHT: tl.constexpr, TAPS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    column = tl.arange(0, COLUMNS)[None, :]
    value = tl.load(x + row, row < count, 0.0)[:, None]
    low, high = tl.load(grid + row % channels)[:, None], tl.load(grid + channels + row % channels)[:, None]
    scale = tl.div_rn(tl.full(low.shape, HEIGHT - TAPS, tl.float32), high - low)
    position = tl.minimum(tl.maximum((value - low) * scale, -TAPS), HEIGHT - 1)
    cell = tl.floor(position)
    u, piece = position - cell, column - cell.to(tl.int32)

    # Horner's rule for the basis and its slope; a basis that is zero in this cell loads zeros.
    basis, slope = tl.zeros((ROWS, COLUMNS), tl.float32), tl.zeros((ROWS, COLUMNS), tl.float32)
    for power in tl.static_range(TAPS):
        slope = slope * u + basis
        basis = basis * u + tl.load(polynomials + piece * TAPS + power, (piece >= 0) & (piece < TAPS), 0.0)

    sigmoid, last = tl.sigmoid(value), column == HEIGHT - 1
    entries, inside = expanded + row[:, None] * HEIGHT + column, (row < count)[:, None] & (column < HEIGHT)
    if grad_x is None:
        tl.store(entries, tl.where(last, value * sigmoid, basis), inside)
    else:
        slopes = tl.where(last, sigmoid * (1 + value * (1 - sigmoid)), slope * scale)
        tl.store(grad_x + row, tl.sum(slopes * tl.load(entries, inside, 0.0), 1), row < count)
