"""Uniform B-splines as plain torch formulas: any dtype, any device, differentiable to any order.

A grid is a (2, inputs) tensor: each input's low and high end. It is cut into G cells and continued by k cells on
either side, as in pykan, so G + k bases sum to 1 inside it and fade to 0 over those extra cells.
A scaling is (2, inputs) too: each input's centre and radius. SiLU is applied to (x − centre) / radius.
"""

import operator
from functools import cache, partial
from math import factorial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn import functional

Polynomials = tuple[tuple[float, ...], ...]


def comb(n: int, k: int) -> int:
    """`torch.compile` cannot trace `math.comb`."""
    return comb(n, k - 1) * (n - k + 1) // k if k else 1


@cache
def cell_polynomials(order: int) -> Polynomials:
    """The k + 1 bases that are non-zero in a cell, as polynomials in the position u there, highest power first."""

    def coefficient(piece: int, power: int) -> float:
        # The cardinal B-spline is a sum of truncated powers; integers keep its cancellations exact.
        terms = ((-1) ** j * comb(order + 1, j) * (piece - j) ** (order - power) for j in range(piece + 1))
        return comb(order, power) * sum(terms) / factorial(order)

    descending = range(order, -1, -1)
    return tuple(tuple(coefficient(piece, power) for power in descending) for piece in descending)


@cache
def derivatives(polynomials: Polynomials) -> Polynomials:
    """Their derivatives by u, in the same form."""
    powers = range(len(polynomials) - 1, 0, -1)
    return tuple((0.0, *map(operator.mul, powers, polynomial, strict=False)) for polynomial in polynomials)


def transformed() -> bool:
    """Whether torch is compiling, tracing, vectorising or forward-differentiating."""
    return (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()  # torch has no public test for this
        or forward_ad._current_level >= 0  # the public `unpack_dual` would take a call for each tensor
    )


class _Tables(NamedTuple):
    """The constants of `local_bases`. Copying them to a GPU in each step would make the host wait for it."""

    margin: Tensor  # k + 1 cells before the grid: no basis reaches the first
    shifts: Tensor  # (k + 1, 1)
    weights: Tensor  # (shifts, k + 1 bases)
    bases_of_cell: Tensor  # (cells, k + 1 bases)
    spare: Tensor  # the index G + k
    zero: Tensor


def _weight(polynomial: tuple[float, ...], shift: int, shifts: range) -> float:
    """The factor of (u + shift)ᵏ when the polynomial is written as a sum of such powers, one for each of `shifts`."""
    moments = [coefficient / comb(len(shifts) - 1, power) for power, coefficient in enumerate(polynomial)]
    for other in shifts:  # moments[m] = Σ factor · shiftᵐ, and each pass eliminates one other factor
        if other != shift:
            moments = [(moments[m + 1] - other * moments[m]) / (shift - other) for m in range(len(moments) - 1)]
    return moments[0]


def _tables(polynomials: Polynomials, grid_size: int, dtype: torch.dtype, device: torch.device) -> _Tables:
    taps, n_bases = len(polynomials), grid_size + len(polynomials) - 1
    shifts = range(-(taps // 2), taps - taps // 2)  # to the nearest knots on both sides, which keeps the powers small
    precise = torch.float64 if dtype == torch.float64 else torch.float32  # half would misplace x within its cell
    floats = partial(torch.tensor, dtype=precise, device=device)
    index = torch.arange(-taps, n_bases + taps, device=device).unfold(0, taps, 1)
    return _Tables(
        margin=floats(taps),
        shifts=floats([[shift] for shift in shifts]),
        weights=floats([[_weight(polynomial, shift, shifts) for polynomial in polynomials] for shift in shifts]),
        bases_of_cell=index.where((index >= 0) & (index < n_bases), n_bases),
        spare=index.new_full((), n_bases),
        zero=index.new_zeros((), dtype=dtype),
    )


_kept_tables = cache(torch.inference_mode(False)(_tables))


def _tables_for(x: Tensor, grid_size: int, polynomials: Polynomials) -> _Tables:
    traced = transformed() or type(x) is not Tensor  # a tracer's or a fake tensor's constants must not outlive it
    return (_tables if traced else _kept_tables)(polynomials, grid_size, x.dtype, x.device)


def local_bases(x: Tensor, grid: Tensor, grid_size: int, polynomials: Polynomials) -> tuple[Tensor, Tensor]:
    """The indices and the values of the bases that can be non-zero: (..., inputs) -> twice (..., inputs, k + 1).

    Near and beyond the ends of the grid some of them do not exist. Those get the spare index G + k, and any value.
    """
    margin, shifts, weights, bases_of_cell, _, _ = _tables_for(x, grid_size, polynomials)
    low, high = grid.to(margin.dtype)
    position = margin.addcdiv(x.to(margin.dtype) - low, high - low, value=grid_size).flatten()  # in cells
    cell = position.long().clamp(0, len(bases_of_cell) - 1)
    # One power and one product give all k + 1 polynomials, in far fewer operations than Horner's rule and its gradient.
    values = ((position.frac() + shifts) ** (len(polynomials) - 1)).T @ weights
    shape = *x.shape, len(polynomials)
    return bases_of_cell.index_select(0, cell).view(shape), values.view(shape).to(x.dtype)


def bases(x: Tensor, grid: Tensor, grid_size: int, polynomials: Polynomials) -> Tensor:
    """B_n(x) of PFSKANs Eq. 4: (..., inputs) -> (..., inputs, G + k)."""
    return expand(x, grid, torch.ones_like(grid), grid_size, polynomials)[..., :-1]


def silu(x: Tensor, scaling: Tensor) -> Tensor:
    """PFSKANs Eq. 3, on scaled inputs."""
    centre, radius = scaling
    return functional.silu((x - centre) / radius).to(x.dtype)


def expand(x: Tensor, grid: Tensor, scaling: Tensor, grid_size: int, polynomials: Polynomials) -> Tensor:
    """The bases, then SiLU: (..., inputs) -> (..., inputs, G + k + 1)."""
    tables, (index, values) = _tables_for(x, grid_size, polynomials), local_bases(x, grid, grid_size, polynomials)
    expanded = tables.zero.expand(*x.shape, grid_size + len(polynomials)).scatter(-1, index, values)
    scatter = torch.scatter if transformed() else Tensor.scatter_  # in place saves a copy, but `vmap` would loop
    return scatter(expanded, -1, tables.spare.expand(*x.shape, 1), silu(x, scaling).unsqueeze(-1))


def fold(coefficients: Tensor, spline_weight: Tensor, base_weight: Tensor) -> Tensor:
    """What multiplies `expand(x)` in φ (Convolutional KANs Eq. 1): (inputs, G + k + 1, outputs)."""
    return torch.cat([coefficients * spline_weight.unsqueeze(1), base_weight.unsqueeze(1)], 1)
