"""KKAN as its authors' code trains it: with their initial weights, and their rule for moving a grid."""

from typing import Any

import numpy as np
import torch
from scipy.interpolate import BSpline
from torch import Tensor, nn
from torch.nn import functional

from pfs_lib.kan import dispatch, splines
from pfs_lib.kan.conv import KANConv2d
from pfs_lib.kan.layer import SplineLayer

ORDER, TAPS = 3, 4
EVENNESS = 0.02  # how far each new knot is pulled from its quantile toward even spacing
MARGIN = 0.01


def as_its_authors_train_it(kkan: Any) -> nn.Module:
    for layer, noise in (kkan.conv1.kernels, 0.1), (kkan.conv2.kernels, 0.1), (kkan.head.layers[0], 0.01):
        initialise(layer, noise)
    kkan.conv2.kernels = QuantileConv(kkan.conv2.kernels)
    return kkan


@torch.no_grad()
def initialise(layer: SplineLayer, noise: float) -> None:
    """Both weights are random, and each spline passes through a small random value at every knot of its range."""
    (n_in, _, n_out), size = layer.coefficients.shape, layer.grid_size
    layer.spline_weight.uniform_(-(n_in**-0.5), n_in**-0.5)
    knots = torch.linspace(layer.grid[0, 0], layer.grid[1, 0], size + 1).unsqueeze(1)
    bases = splines.bases(knots, layer.grid[:, :1], size, layer.polynomials)[:, 0]  # (knots, bases)
    values = (torch.rand(n_in, size + 1, n_out) - 0.5) * noise / size
    layer.coefficients.copy_(torch.linalg.pinv(bases) @ values)


def uneven_bases(knots: np.ndarray, x: np.ndarray) -> np.ndarray:
    """(points, bases), for one kernel entry's knots."""
    supports = np.lib.stride_tricks.sliding_window_view(knots, TAPS + 1)
    return np.nan_to_num(np.stack([BSpline.basis_element(each, extrapolate=False)(x) for each in supports], -1))


class QuantileConv(nn.Module):
    """A one-channel 3×3 KAN convolution. When a training input passes its outermost knot, the knots go to quantiles.

    Our layers need even knots. So each uneven cell is mapped onto every fourth cell of an even grid, where it has
    four control points to itself, and these can draw any cubic exactly.
    """

    knots: Tensor  # (entries, G + 2k + 1)
    to_even: Tensor  # (entries, even bases, uneven bases)

    def __init__(self, start: KANConv2d) -> None:
        super().__init__()
        self.coefficients, self.spline_weight = start.coefficients, start.spline_weight
        self.base_weight, self.grid_size = start.base_weight, start.grid_size
        low, high = start.grid[:, 0].tolist()
        knots = low + (high - low) / self.grid_size * np.arange(-ORDER, self.grid_size + ORDER + 1)
        self._set_knots(np.tile(knots, (9, 1)))

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[2] - 2, x.shape[3] - 2
        shifted = [x[:, 0, row : row + height, column : column + width] for row, column in np.ndindex(3, 3)]
        patches = torch.stack(shifted).flatten(1)  # (entries, positions)
        if self.training and (x.min() < self.knots[0, 0] or x.max() > self.knots[0, -1]):
            self._move_knots(patches.detach().cpu().double().numpy())
        through_splines = self._splines(patches).view(len(x), height, width, -1).movedim(-1, 1)
        return through_splines + functional.conv2d(functional.silu(x), self.base_weight.T.reshape(-1, 1, 3, 3))

    def _splines(self, patches: Tensor) -> Tensor:
        inner = self.knots[:, 1:-1].contiguous()
        cell = torch.searchsorted(inner, patches.detach())
        within = (patches - self.knots.gather(1, cell)) / self.knots.diff().gather(1, cell)
        position = (TAPS * cell + within.clamp(0, 1)).T
        grid = position.new_tensor([[0], [self.to_even.shape[1] - ORDER]]).repeat(1, 9)
        weights = self.to_even @ self.coefficients, self.spline_weight, torch.zeros_like(self.base_weight)
        return dispatch.reduce_edges(dispatch.OUTPUTS, splines.cell_polynomials(ORDER), position, grid, grid, *weights)

    @torch.no_grad()
    def _move_knots(self, patches: np.ndarray) -> None:
        weighted = (self.coefficients * self.spline_weight.unsqueeze(1)).cpu().numpy()
        moved = np.array([self._quantile_knots(x) for x in patches])
        for entry, (x, old, new) in enumerate(zip(patches, self.knots.cpu().double().numpy(), moved, strict=True)):
            # As in their code, the fit is to the weighted spline, so each move applies the spline's weight once more.
            fitted, *_ = np.linalg.lstsq(uneven_bases(new, x), uneven_bases(old, x) @ weighted[entry], rcond=1e-4)
            self.coefficients[entry] = torch.from_numpy(fitted)
        self._set_knots(moved)

    def _quantile_knots(self, x: np.ndarray) -> np.ndarray:
        even, step = np.linspace(x.min() - MARGIN, x.max() + MARGIN, self.grid_size + 1, retstep=True)
        quantiles = np.quantile(x, np.linspace(0, 1, self.grid_size + 1), method="lower")
        inner, beyond = EVENNESS * even + (1 - EVENNESS) * quantiles, step * np.arange(1, ORDER + 1)
        return np.concatenate([inner[0] - beyond[::-1], inner, inner[-1] + beyond])

    def _set_knots(self, knots: np.ndarray) -> None:
        within = np.linspace(0.125, 0.875, TAPS)
        even = np.stack([np.polyval(polynomial, within) for polynomial in splines.cell_polynomials(ORDER)], 1)
        points = knots[:, :-1, None] + np.diff(knots)[..., None] * within  # (entries, cells, 4)
        uneven = np.array([uneven_bases(*entry) for entry in zip(knots, points, strict=True)])
        to_even = np.linalg.solve(even, uneven).reshape(len(knots), -1, uneven.shape[-1])
        for name, values in {"knots": knots, "to_even": to_even}.items():
            self.register_buffer(name, torch.from_numpy(values).to(self.coefficients))
