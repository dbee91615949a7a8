"""KAN convolutions of signals, images and volumes."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pfs_lib.kan import dispatch, splines
from pfs_lib.kan.kernels import convolution
from pfs_lib.kan.layer import Device, SplineLayer

Sizes = int | tuple[int, ...]


def _margins(form: Any) -> list[int]:
    """The padding as `functional.pad` takes it: before and after each axis, the last axis first."""
    if isinstance(form.padding, str):
        reaches = [gap * (size - 1) for gap, size in zip(form.dilation, form.kernel_size, strict=True)]
        totals = [reach if form.padding == "same" else 0 for reach in reaches]
    else:
        totals = [2 * side for side in form.padding]
    return [side for total in reversed(totals) for side in (total // 2, total - total // 2)]


class KANConv(SplineLayer):
    """A convolution with a learnable function in place of each weight (Convolutional KANs Eq. 3).

    It sums over channels. Its edge inputs run over (in channel, *kernel entry), and its edge outputs over one group's
    channels.
    """

    namesake: ClassVar[Callable[..., Any]]  # torch's layer of the same rank
    axes: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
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
        # torch checks the arguments and brings all their forms to tuples.
        form = type(self).namesake(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, False, padding_mode, "meta"
        )
        taps = math.prod(form.kernel_size)
        fan_in = in_channels // groups * taps
        super().__init__(
            in_channels, taps, out_channels // groups, fan_in, grid_size, spline_order, grid_range, device, dtype
        )
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.dilation = form.kernel_size, form.stride, form.dilation
        self.padding, self.padding_mode, self._margins = form.padding, padding_mode, _margins(form)
        self.bias = nn.Parameter(self.base_weight.new_zeros(out_channels)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        table = splines.fold(self.coefficients, self.spline_weight, self.base_weight)  # (inputs, basis, out)
        padded, *_ = tensors = self._padded(x), self.grid, self.scaling, table
        form = dispatch.kernels_apply(*tensors) and self._unstrided_form()
        if form and convolution.is_faster(form, padded, table):
            y = dispatch.Convolve.apply(self._through_torch, self.polynomials, form, *tensors)
            if self.bias is not None:
                y = y + self.bias.view(-1, *[1] * len(self.axes))
        else:
            y = self._through_torch(*tensors, self.bias)
        return y if x.ndim == y.ndim else y[0]

    def _unstrided_form(self) -> convolution.Form | None:
        """As in torch, one number may stand for all axes."""
        stride, dilation = (np.resize(sizes, len(self.axes)).tolist() for sizes in (self.stride, self.dilation))
        return (tuple(self.kernel_size), tuple(dilation), self.groups) if max(stride) == 1 else None

    def _through_torch(
        self, padded: Tensor, grid: Tensor, scaling: Tensor, table: Tensor, bias: Tensor | None = None
    ) -> Tensor:
        convolve = partial(self._convolve, self._kernel(table), bias, grid, scaling)
        if dispatch.kernels_apply(padded, grid):
            return convolve(padded)
        # The plain formula holds several temporaries as large as the expanded input.
        return dispatch.in_chunks(convolve, padded, math.prod(padded.shape[1:]) * table.shape[1])

    def _convolve(self, kernel: Tensor, bias: Tensor | None, grid: Tensor, scaling: Tensor, padded: Tensor) -> Tensor:
        # Each pixel is expanded once, into G + k + 1 channels; Eq. 3 is then an ordinary convolution over those.
        pixels = padded.movedim(1, -1)  # (N, *axes, in)
        expanded = dispatch.expand(pixels, grid, scaling, self.grid_size, self.polynomials)
        channels = expanded.flatten(-2).movedim(-1, 1)  # (N, in × basis, *axes), channels last in memory
        if channels.is_mps:  # its convolution ignores a weight's strides
            channels, kernel = channels.contiguous(), kernel.contiguous()
        settings = bias, self.stride, 0, self.dilation, self.groups
        if len(self.axes) == 1:  # as an image of one row, since conv1d would first copy the channels to the front
            return functional.conv2d(channels.unsqueeze(2), kernel.unsqueeze(2), *settings).squeeze(2).contiguous()
        return getattr(functional, f"conv{len(self.axes)}d")(channels, kernel, *settings).contiguous()

    def _kernel(self, table: Tensor) -> Tensor:
        """The weights of that ordinary convolution, from (inputs, basis, out). `in` and `out` are one group's."""
        table = table.unflatten(0, (self.groups, -1, *self.kernel_size))  # (group, in, *entry, basis, out)
        table = table.movedim((-1, 1), (1, -2))  # (group, out, *entry, in, basis)
        kernel = table.flatten(-2).flatten(0, 1)  # (group × out, *entry, in × basis)
        return kernel.movedim(-1, 1)  # (group × out, in × basis, *entry), channels last in memory

    def channel_values(self, x: Tensor) -> Tensor:
        return self._padded(x).movedim(1, -1).flatten(0, -2)

    def edge_inputs(self, x: Tensor) -> Tensor:
        # torch unfolds only images, so each input becomes a volume, and each of its slabs an image.
        missing = (1,) * (3 - len(self.axes))
        size, dilation, stride = (missing + sizes for sizes in (self.kernel_size, self.dilation, self.stride))
        padded = self._padded(x)
        volumes = padded.reshape(*padded.shape[:2], *missing, *padded.shape[2:])  # (N, in, D, H, W)
        slabs = volumes.unfold(2, dilation[0] * (size[0] - 1) + 1, stride[0])[..., :: dilation[0]]
        slabs = slabs.movedim((2, -1), (1, 3))  # (N, slab, in, kernel depth, H, W)
        images = slabs.flatten(2, 3).flatten(0, 1)  # (N × slab, in × kernel depth, H, W)
        patches = functional.unfold(images, size[1:], dilation[1:], 0, stride[1:])  # (N × slab, inputs, positions)
        return patches.mT.flatten(0, 1)

    def _padded(self, x: Tensor) -> Tensor:
        """Pads the pixels rather than their bases: φ(0) is not 0."""
        batch = x.unsqueeze(0) if x.ndim == len(self.axes) + 1 else x
        if batch.ndim != len(self.axes) + 2 or batch.shape[1] != self.in_channels or not x.is_floating_point():
            expected = f"([N,] {self.in_channels}, {', '.join(self.axes)})"
            raise ValueError(f"expected floats of shape {expected}; got {x.dtype} {tuple(x.shape)}")
        mode = "constant" if self.padding_mode == "zeros" else self.padding_mode
        return functional.pad(batch, self._margins, mode) if any(self._margins) else batch

    def extra_repr(self) -> str:
        names = ("kernel_size", "stride", "padding", "dilation", "groups", "grid_size", "spline_order")
        settings = {name: getattr(self, name) for name in names}
        if self.padding_mode != "zeros":
            settings["padding_mode"] = self.padding_mode
        if self.bias is not None:
            settings["bias"] = True
        return f"{self.in_channels}, {self.out_channels}, " + ", ".join(f"{n}={v!r}" for n, v in settings.items())


class KANConv1d(KANConv):
    """`nn.Conv1d` with a learnable function in place of each weight."""

    namesake, axes = nn.Conv1d, ("L",)


class KANConv2d(KANConv):
    """`nn.Conv2d` with a learnable function in place of each weight."""

    namesake, axes = nn.Conv2d, ("H", "W")


class KANConv3d(KANConv):
    """`nn.Conv3d` with a learnable function in place of each weight."""

    namesake, axes = nn.Conv3d, ("D", "H", "W")
