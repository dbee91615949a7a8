"""The KAN convolution."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pfs_lib.kan import dispatch, splines
from pfs_lib.kan.layer import Device, SplineLayer

Pair = int | tuple[int, int]


def _margins(form: nn.Conv2d) -> list[int]:
    """The padding as `functional.pad` takes it: before and after each axis, the last axis first."""
    if isinstance(form.padding, str):
        reaches = [gap * (size - 1) for gap, size in zip(form.dilation, form.kernel_size, strict=True)]
        totals = [reach if form.padding == "same" else 0 for reach in reaches]
    else:
        totals = [2 * side for side in form.padding]
    return [side for total in reversed(totals) for side in (total // 2, total - total // 2)]


class KANConv2d(SplineLayer):
    """`nn.Conv2d` with a learnable function in place of each weight (Convolutional KANs Eq. 3), summed over channels.

    Its edge inputs run over (in channel, kernel row, kernel column), and its edge outputs over one group's channels.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair | str = 0,
        dilation: Pair = 1,
        groups: int = 1,
        bias: bool = False,
        padding_mode: Any = "zeros",
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        grid_size: int = 5,
        spline_order: int = 3,
        grid_range: tuple[float, float] = (-1, 1),
    ) -> None:
        # torch checks the arguments and brings all their forms to pairs.
        form = nn.Conv2d(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, False, padding_mode, "meta"
        )
        taps = form.kernel_size[0] * form.kernel_size[1]
        fan_in = in_channels // groups * taps
        super().__init__(
            in_channels, taps, out_channels // groups, fan_in, grid_size, spline_order, grid_range, device, dtype
        )
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.dilation = form.kernel_size, form.stride, form.dilation
        self.padding, self.padding_mode, self._margins = form.padding, padding_mode, _margins(form)
        self.bias = nn.Parameter(self.base_weight.new_zeros(out_channels)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        # Each pixel is expanded once, into G + k + 1 channels; Eq. 3 is then an ordinary convolution over those.
        pixels = self._padded(x).movedim(1, -1)  # (N, H, W, in)
        expanded = dispatch.expand(pixels, self.grid, self.grid_size, self.polynomials)  # (N, H, W, in, basis)
        channels = expanded.flatten(-2).movedim(-1, 1)  # (N, in × basis, H, W), channels last in memory
        y = functional.conv2d(channels, self._kernel(), self.bias, self.stride, 0, self.dilation, self.groups)
        return y.contiguous() if x.ndim == 4 else y[0].contiguous()

    def _kernel(self) -> Tensor:
        """The weights of that ordinary convolution. Here `in` and `out` count one group's channels."""
        table = splines.fold(self.coefficients, self.spline_weight, self.base_weight)  # (inputs, basis, out)
        table = table.unflatten(0, (self.groups, -1, *self.kernel_size))  # (group, in, row, column, basis, out)
        table = table.movedim((-1, 1), (1, -2))  # (group, out, row, column, in, basis)
        kernel = table.flatten(-2).flatten(0, 1)  # (group × out, row, column, in × basis)
        return kernel.movedim(-1, 1)  # (group × out, in × basis, row, column), channels last in memory

    def channel_values(self, x: Tensor) -> Tensor:
        return self._padded(x).movedim(1, -1).flatten(0, 2)

    def edge_inputs(self, x: Tensor) -> Tensor:
        patches = functional.unfold(self._padded(x), self.kernel_size, self.dilation, 0, self.stride)
        return patches.mT.flatten(0, 1)  # (N, inputs, positions) -> (N × positions, inputs)

    def _padded(self, x: Tensor) -> Tensor:
        """Pads the pixels rather than their bases: φ(0) is not 0."""
        if x.ndim not in (3, 4) or x.shape[-3] != self.in_channels or not x.is_floating_point():
            raise ValueError(
                f"expected floats of shape ([N,] {self.in_channels}, H, W); got {x.dtype} {tuple(x.shape)}"
            )
        batch = x if x.ndim == 4 else x.unsqueeze(0)
        mode = "constant" if self.padding_mode == "zeros" else self.padding_mode
        return functional.pad(batch, self._margins, mode) if any(self._margins) else batch

    def extra_repr(self) -> str:
        names = ("kernel_size", "stride", "padding", "dilation", "groups", "grid_size", "spline_order")
        return f"{self.in_channels}, {self.out_channels}, " + ", ".join(f"{n}={getattr(self, n)!r}" for n in names)
