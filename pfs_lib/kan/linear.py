"""The fully connected KAN layer."""

from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from pfs_lib.kan import splines
from pfs_lib.kan.dispatch import OUTPUTS, STRONGEST
from pfs_lib.kan.layer import Device, SplineLayer


class _NoWeight:
    """torch's transformers read `linear1.weight` for a fused shortcut, which a `__torch_function__` turns them from."""

    MESSAGE = "a KANLinear has no weight matrix: its parameters are coefficients, spline_weight and base_weight"

    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(cls.MESSAGE)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(self.MESSAGE)


class KANLinear(SplineLayer):
    """y_j = Σ_i φ_ji(x_i), with G + k + 2 parameters an edge and by default no bias: (..., in) -> (..., out)."""

    weight = _NoWeight()

    def __init__(
        self,
        in_features: int,
        out_features: int,
        grid_size: int = 5,
        spline_order: int = 3,
        grid_range: tuple[float, float] = (-1, 1),
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        bias: bool = False,
    ) -> None:
        super().__init__(in_features, 1, out_features, in_features, grid_size, spline_order, grid_range, device, dtype)
        self.in_features, self.out_features = in_features, out_features
        self.bias = nn.Parameter(self.base_weight.new_zeros(out_features)) if bias else None

    @classmethod
    def from_state(cls, state: dict[str, Tensor]) -> KANLinear:
        """The layer that has these very tensors as its `state_dict`. It draws no random numbers."""
        (n_in, n_bases, n_out), order = state["coefficients"].shape, round(float(state["order"]))
        layer = cls(n_in, n_out, n_bases - order, order, device="meta", bias="bias" in state)
        layer.load_state_dict(state, assign=True)
        return layer

    def forward(self, x: Tensor) -> Tensor:
        if x.is_nested:  # as `nn.TransformerEncoder` passes padded sequences
            return torch.nested.as_nested_tensor([self.forward(rows) for rows in x.unbind()], layout=x.layout)
        y = self._reduce(OUTPUTS, self.channel_values(x))
        if self.bias is not None:
            y = y + self.bias.to(y.dtype)
        return y if x.ndim == 2 else y.reshape(*x.shape[:-1], self.out_features)

    def edge_activations(self, x: Tensor) -> Tensor:
        """Every φ_ji(x_i): (..., in) -> (..., out, in). Summing the last axis gives the output, less any bias."""
        expanded = splines.expand(self.channel_values(x), self.grid, self.scaling, self.grid_size, self.polynomials)
        table = splines.fold(self.coefficients, self.spline_weight, self.base_weight)
        return torch.einsum("rin,ino->roi", expanded, table).reshape(*x.shape[:-1], self.out_features, self.in_features)

    @torch.no_grad()
    def strongest_edges(self, x: Tensor) -> Tensor:
        """max_j |φ_ji(x_i)| (PFSKANs Eq. 10–11), without holding every edge: (..., in) -> (..., in)."""
        return self._reduce(STRONGEST, self.channel_values(x)).reshape(x.shape)

    def channel_values(self, x: Tensor) -> Tensor:
        if x.ndim == 0 or x.shape[-1] != self.in_features or not x.is_floating_point():
            raise ValueError(f"expected floats of shape (..., {self.in_features}); got {x.dtype} {tuple(x.shape)}")
        return x if x.ndim == 2 else x.reshape(-1, self.in_features)

    def extra_repr(self) -> str:
        settings = f"grid_size={self.grid_size}, spline_order={self.spline_order}"
        return f"{self.in_features}, {self.out_features}, {settings}" + ("" if self.bias is None else ", bias=True")
