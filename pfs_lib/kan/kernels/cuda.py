"""Hands CUDA tensors to the Triton kernels. `cpu.py` has the same functions, and describes them."""

from functools import cache, lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from pfs_lib.kan.kernels import tiles
from pfs_lib.kan.kernels.edges import NORMS, OUTPUTS, STRONGEST
from pfs_lib.kan.splines import Polynomials

ROWS = 64  # of a tile
WIDEST = 64  # outputs in a tile
TALLEST = 32  # functions of an input, G + k + 1, that fit in registers
PROGRAMS = 1024  # enough to fill a large card
LEAST_INPUTS, LEAST_ROWS = 4, 256  # a smaller share gains less than adding up its part costs
LARGEST_WORK = 2**27  # edges × rows; beyond it, `expand` and torch's matrix product win. It also keeps indices in int32
EXPANDED_TILE = 2048  # entries
MOST_NORMS = 2**16  # one program reads them all


def suits(x: Tensor, coefficients: Tensor) -> bool:
    n_in, n_bases, n_out = coefficients.shape
    return n_bases < TALLEST and x.numel() > 0 and max(x.shape[0], ROWS) * n_in * max(n_out, 16) <= LARGEST_WORK


def reduce_edges(mode: int, polynomials: Polynomials, *tensors: Tensor) -> Tensor:
    x, coefficients = tensors[0], tensors[3]
    (n_rows, n_in), (_, n_bases, n_out) = x.shape, coefficients.shape
    (row_tiles, output_tiles, shares), sizes, constants = _plan(n_rows, n_in, n_bases, n_out, len(polynomials))[0]
    if mode == OUTPUTS:
        parts = _parts(x, shares, n_rows, n_out)
    else:
        parts = _parts(x, row_tiles, n_in, n_out) if mode == NORMS else _parts(x, output_tiles, n_rows, n_in)
    with torch.cuda.device(x.get_device()):
        launch = tiles.forward[row_tiles, output_tiles, shares]
        launch(*map(Tensor.contiguous, tensors), _powers(polynomials, x.device), parts, *sizes, mode, *constants)
    return parts if parts.ndim == 2 else parts.amax(0) if mode == STRONGEST else parts.sum(0)


def edge_gradients(
    mode: int, polynomials: Polynomials, upstream: Tensor, needs_grad_x: bool, *tensors: Tensor
) -> list[Tensor | None]:
    x, _, _, *weights = tensors
    (n_rows, n_in), (_, n_bases, n_out) = x.shape, weights[0].shape
    (_, output_tiles, shares), sizes, constants = _plan(n_rows, n_in, n_bases, n_out, len(polynomials))[1]
    grad_x = _parts(x, output_tiles, n_rows, n_in) if needs_grad_x else None
    grads = [_parts(x, shares, *weight.shape) for weight in weights]
    inputs = *map(Tensor.contiguous, tensors), _powers(polynomials, x.device), upstream.contiguous()
    with torch.cuda.device(x.get_device()):
        tiles.backward[n_in, output_tiles, shares](*inputs, grad_x, *grads, *sizes, mode, *constants)
    if grad_x is not None and output_tiles > 1:
        grad_x = grad_x.sum(0)
    return [grad_x, *(grads if shares == 1 else (grad.sum(0) for grad in grads))]


def expand(
    x: Tensor, grid: Tensor, scaling: Tensor, polynomials: Polynomials, expanded: Tensor, grad_x: Tensor | None = None
) -> None:
    height, count = expanded.shape[-1], x.numel()
    padded = _padded(height, 1)
    rows = max(1, EXPANDED_TILE // padded)
    inputs = x.contiguous(), grid.contiguous(), scaling.contiguous(), _powers(polynomials, x.device)
    with torch.cuda.device(x.get_device()):
        launch = tiles.expand[(_needed(count, rows),)]
        launch(*inputs, expanded.contiguous(), grad_x, count, grid.shape[1], height, len(polynomials), padded, rows)


def penalty(l1: float, entropy: float, norms: Tensor) -> tuple[Tensor, Tensor]:
    """`splines.penalty`, and its gradient."""
    stored = norms.T.contiguous()  # no copy, as `edge_norms` lays them out
    value, slopes = norms.new_empty(()), torch.empty_like(stored)
    with torch.cuda.device(norms.get_device()):
        tiles.penalty[(1,)](stored, value, slopes, stored.numel(), float(l1), float(entropy), 4096, num_warps=16)
    return value, slopes.T


class _Launch(NamedTuple):
    programs: tuple[int, int, int]
    sizes: tuple[int, ...]
    constants: tuple[int, ...]


@lru_cache(256)
def _plan(n_rows: int, n_in: int, n_bases: int, n_out: int, taps: int) -> tuple[_Launch, _Launch]:
    """Of `tiles.forward` and `tiles.backward`. Each shares out its loop until the card is full."""
    columns = min(_padded(n_out, 16), WIDEST)
    row_tiles, output_tiles = _needed(n_rows, ROWS), _needed(n_out, columns)
    inputs = max(LEAST_INPUTS, _needed(n_in * row_tiles * output_tiles, PROGRAMS))
    rows = max(LEAST_ROWS, ROWS * _needed(n_in * row_tiles * output_tiles, PROGRAMS))
    constants = n_bases + 1, taps, _padded(n_bases + 1, 16), ROWS, columns
    return (
        _Launch((row_tiles, output_tiles, _needed(n_in, inputs)), (n_rows, n_in, n_out, inputs), constants),
        _Launch((n_in, output_tiles, _needed(n_rows, rows)), (n_rows, n_in, n_out, rows), constants),
    )


def _needed(count: int, each: int) -> int:
    return -(-count // each)


def _padded(count: int, least: int) -> int:
    """A tile's sides are powers of two, and at least 16 in a matrix product."""
    return max(least, 1 << (count - 1).bit_length())


def _parts(like: Tensor, count: int, *shape: int) -> Tensor:
    """A single part is the result itself: autograd would not let anyone change a view of it in place."""
    return like.new_empty(shape if count == 1 else (count, *shape))


@cache
def _powers(polynomials: Polynomials, device: torch.device) -> Tensor:
    return torch.tensor(polynomials, dtype=torch.float32, device=device)
