"""Uniform B-splines as plain torch formulas: any dtype, any device, differentiable to any order.

A grid is a (2, inputs) tensor: each input's low and high end. It is cut into G cells and continued by k cells on
either side, as in pykan, so G + k bases sum to 1 inside it and fade to 0 over those extra cells.
A scaling is (2, inputs) too: each input's centre and radius. SiLU is applied to (x − centre) / radius.
"""

from functools import cache
from math import comb, factorial

import torch
from torch import Tensor
from torch.nn import functional

Polynomials = tuple[tuple[float, ...], ...]


@cache
def cell_polynomials(order: int) -> Polynomials:
    """The k + 1 bases that are non-zero in a cell, as polynomials in the position u there, highest power first."""

    def coefficient(piece: int, power: int) -> float:
        # The cardinal B-spline is a sum of truncated powers; integers keep its cancellations exact.
        terms = ((-1) ** j * comb(order + 1, j) * (piece - j) ** (order - power) for j in range(piece + 1))
        return comb(order, power) * sum(terms) / factorial(order)

    descending = range(order, -1, -1)
    return tuple(tuple(coefficient(piece, power) for power in descending) for piece in descending)


def local_bases(x: Tensor, grid: Tensor, grid_size: int, polynomials: Polynomials) -> tuple[Tensor, Tensor]:
    """The indices and the values of the bases that can be non-zero: (..., inputs) -> twice (..., inputs, k + 1)."""
    order = len(polynomials) - 1
    precise = torch.promote_types(x.dtype, torch.float32)  # half precision would misplace x within its cell
    low, high = grid.to(precise)
    position = ((x.to(precise) - low) * (grid_size / (high - low))).clamp(-order - 1, grid_size + order)
    cell = position.detach().floor().nan_to_num().unsqueeze(-1)
    u = position.unsqueeze(-1) - cell
    local = []
    for polynomial in polynomials:
        value = torch.full_like(u, polynomial[0])
        for coefficient in polynomial[1:]:
            value = value * u + coefficient
        local.append(value)
    index = cell.long() + torch.arange(order + 1, device=x.device)
    kept = index.clamp(0, grid_size + order - 1)
    return kept, (torch.cat(local, -1) * (kept == index)).to(x.dtype)


def bases(x: Tensor, grid: Tensor, grid_size: int, polynomials: Polynomials) -> Tensor:
    """B_n(x) of PFSKANs Eq. 4: (..., inputs) -> (..., inputs, G + k)."""
    index, values = local_bases(x, grid, grid_size, polynomials)
    return values.new_zeros(*x.shape, grid_size + len(polynomials) - 1).scatter_add(-1, index, values)


def silu(x: Tensor, scaling: Tensor) -> Tensor:
    """PFSKANs Eq. 3, on scaled inputs."""
    centre, radius = scaling
    return functional.silu((x - centre) / radius).to(x.dtype)


def expand(x: Tensor, grid: Tensor, scaling: Tensor, grid_size: int, polynomials: Polynomials) -> Tensor:
    """The bases, then SiLU: (..., inputs) -> (..., inputs, G + k + 1)."""
    return torch.cat([bases(x, grid, grid_size, polynomials), silu(x, scaling).unsqueeze(-1)], -1)


def fold(coefficients: Tensor, spline_weight: Tensor, base_weight: Tensor) -> Tensor:
    """What multiplies `expand(x)` in φ (Convolutional KANs Eq. 1): (inputs, G + k + 1, outputs)."""
    return torch.cat([coefficients * spline_weight.unsqueeze(1), base_weight.unsqueeze(1)], 1)
