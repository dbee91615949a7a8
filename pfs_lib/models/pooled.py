"""PFSKAN-Pool's head, which reads `SplinePool` features, and the controls that it is compared with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from pfs_lib.kan.conv import KANConv2d
from pfs_lib.kan.linear import KANLinear
from pfs_lib.models.blocks import channel_count, count_parameters

Step = tuple[str, int, int]  # ("conv", channels, kernel size) or ("max", window, stride); neither pads

# Six parameters an edge, where the papers' cubic splines have ten. Inputs have unit spread, so the grid covers most.
SPLINES: dict[str, Any] = {"grid_size": 2, "spline_order": 2, "grid_range": (-2, 2)}
SPLINE_WEIGHT = 0.5  # Adam moves a spline in proportion to this; the usual 1/√fan-in is slow for short runs


def layout(device: torch.device) -> torch.memory_format:
    """Channels last, except on MPS, which gives batch norm wrong gradients then and ignores a weight's strides."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


class AsGrid(nn.Module):
    """`SplinePool`'s flat features as (N, channels, cells, cells) with unit spread."""

    def __init__(self, cells: int) -> None:
        super().__init__()
        self.cells = cells

    def forward(self, x: Tensor) -> Tensor:
        grid = (3 * x).unflatten(1, (self.cells, self.cells, -1))  # (N, cells, cells, channels)
        return grid.movedim(3, 1).contiguous(memory_format=layout(x.device))


class ChannelsLast(nn.Module):
    """The memory layout in which batch norm and max-pooling are fast on small grids."""

    def forward(self, x: Tensor) -> Tensor:
        return x.contiguous(memory_format=layout(x.device))


@dataclass(frozen=True)
class PooledHead:
    """Convolutions over the pooled grid, then full layers.

    With `kan`, each trained weight belongs to a KAN edge: the batch norms learn nothing. Without it the layers are
    ordinary ones, each followed by batch norm and ReLU. Given `parameters`, the hidden layers are scaled to fill that.
    """

    cells: int = 6
    body: tuple[Step, ...] = ()
    hidden: tuple[int, ...] = ()
    kan: bool = True
    parameters: int | None = None

    def on_features(self, n_features: int, n_classes: int) -> nn.Module:
        if n_features % self.cells**2:
            cells = f"{self.cells}×{self.cells}"
            raise ValueError(f"expected n_features from a SplinePool of {cells} cells; got {n_features}")
        return _widest(partial(self._build, n_features, n_classes), self.parameters)

    def convolutions(self, n_features: int) -> nn.Sequential:
        """The body alone, from flat features to flat outputs."""
        return self._build(n_features, 1, 1.0)[: -1 - (2 if self.kan else 3) * len(self.hidden)]

    def _build(self, n_features: int, n_classes: int, width: float) -> Any:
        convolution: Any = partial(KANConv2d, **SPLINES) if self.kan else partial(nn.Conv2d, bias=False)
        full: Any = partial(KANLinear, **SPLINES) if self.kan else nn.Linear
        activation = [] if self.kan else [nn.ReLU()]
        layers: list[nn.Module] = [AsGrid(self.cells)]
        channels, side = n_features // self.cells**2, self.cells
        for kind, first, second in self.body:
            if kind == "conv":
                out = max(1, round(width * first))
                layers += [convolution(channels, out, second), ChannelsLast(), nn.BatchNorm2d(out, affine=not self.kan)]
                layers += activation
                channels, side = out, side - second + 1
            elif kind == "max":
                layers.append(nn.MaxPool2d(first, second))
                side = (side - first) // second + 1
            else:
                raise ValueError(f"expected steps of the kind 'conv' or 'max'; got {kind!r}")
            if side < 1:
                raise ValueError(f"{self.cells}×{self.cells} cells are too few for the steps {self.body}")
        layers.append(nn.Flatten())
        inputs = channels * side**2
        for out in (max(1, round(width * size)) for size in self.hidden):
            layers += [full(inputs, out), nn.BatchNorm1d(out, affine=not self.kan), *activation]
            inputs = out
        model = nn.Sequential(*layers, full(inputs, n_classes))
        for layer in model:
            if isinstance(layer, KANConv2d | KANLinear):  # the same starting function, under a larger spline weight
                layer.coefficients.data *= layer.spline_weight.data.unsqueeze(1) / SPLINE_WEIGHT
                layer.spline_weight.data.fill_(SPLINE_WEIGHT)
        return model


@dataclass(frozen=True)
class SmallCNN:
    """Three 3×3 convolutions, each with a max-pool, batch norm and ReLU, then one hidden layer."""

    parameters: int | None = None

    def on_images(self, image_shape: Sequence[int], n_classes: int) -> nn.Module:
        return _widest(partial(self._build, image_shape, n_classes), self.parameters)

    def _build(self, image_shape: Sequence[int], n_classes: int, width: float) -> nn.Module:
        channels, (rows, columns) = channel_count(image_shape), image_shape[:2]
        layers: list[nn.Module] = []
        for out in (max(1, round(width * size)) for size in (16, 32, 64)):
            layers += [nn.Conv2d(channels, out, 3, padding=1, bias=False), nn.MaxPool2d(2, ceil_mode=True)]
            layers += [nn.BatchNorm2d(out), nn.ReLU()]
            channels, rows, columns = out, -(-rows // 2), -(-columns // 2)
        hidden = max(1, round(width * 96))
        layers += [nn.Flatten(), nn.Linear(channels * rows * columns, hidden), nn.BatchNorm1d(hidden), nn.ReLU()]
        return nn.Sequential(*layers, nn.Linear(hidden, n_classes))


def _widest(build: Callable[[float], nn.Module], parameters: int | None) -> nn.Module:
    """`build(width)` at the largest width that has at most this many parameters; with no limit, at width 1."""
    if parameters is None:
        return build(1.0)
    low, high = 0.0, 64.0
    for _ in range(16):
        middle = (low + high) / 2
        with torch.device("meta"):
            fits = count_parameters(build(middle)) <= parameters
        low, high = (middle, high) if fits else (low, middle)
    return build(low)


def count_statistics(model: nn.Module) -> int:
    """The fitted numbers that are not trained weights: each batch norm's running means and variances."""
    return sum(
        2 * layer.num_features for layer in model.modules() if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d)
    )
