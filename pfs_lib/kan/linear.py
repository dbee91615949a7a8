"""The fully connected KAN layer."""

import torch
from torch import Tensor

from pfs_lib.kan import splines
from pfs_lib.kan.dispatch import OUTPUTS, STRONGEST
from pfs_lib.kan.layer import Device, SplineLayer


class KANLinear(SplineLayer):
    """y_j = Σ_i φ_ji(x_i), with G + k + 2 parameters an edge and no bias: (..., in) -> (..., out)."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        grid_size: int = 5,
        spline_order: int = 3,
        grid_range: tuple[float, float] = (-1, 1),
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_features, 1, out_features, in_features, grid_size, spline_order, grid_range, device, dtype)
        self.in_features, self.out_features = in_features, out_features

    def forward(self, x: Tensor) -> Tensor:
        y = self._reduce(OUTPUTS, self.channel_values(x), self.grid)
        return y if x.ndim == 2 else y.reshape(*x.shape[:-1], self.out_features)

    def edge_activations(self, x: Tensor) -> Tensor:
        """Every φ_ji(x_i): (..., in) -> (..., out, in). Summing the last axis gives the layer's output."""
        expanded = splines.expand(self.channel_values(x), self.grid, self.grid_size, self.polynomials)
        table = splines.fold(self.coefficients, self.spline_weight, self.base_weight)
        return torch.einsum("rin,ino->roi", expanded, table).reshape(*x.shape[:-1], self.out_features, self.in_features)

    @torch.no_grad()
    def strongest_edges(self, x: Tensor) -> Tensor:
        """max_j |φ_ji(x_i)| (PFSKANs Eq. 10–11), without holding every edge: (..., in) -> (..., in)."""
        return self._reduce(STRONGEST, self.channel_values(x), self.grid).reshape(x.shape)

    def channel_values(self, x: Tensor) -> Tensor:
        if x.ndim == 0 or x.shape[-1] != self.in_features or not x.is_floating_point():
            raise ValueError(f"expected floats of shape (..., {self.in_features}); got {x.dtype} {tuple(x.shape)}")
        return x if x.ndim == 2 else x.reshape(-1, self.in_features)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, grid_size={self.grid_size}, spline_order={self.spline_order}"
