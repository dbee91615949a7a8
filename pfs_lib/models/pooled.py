"""PFSKAN-Pool's head, which reads `SplinePool` features, and the controls that it is compared with."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from pfs_lib.kan.conv import KANConv2d
from pfs_lib.kan.linear import KANLinear
from pfs_lib.models.blocks import count_parameters

Step = tuple[str, int, int]  # ("conv", channels, kernel size) or ("max", window, stride); neither pads

# Six parameters an edge, where the papers' cubic splines have ten. Inputs have unit spread, so the grid covers most.
SPLINES: dict[str, Any] = {"grid_size": 2, "spline_order": 2, "grid_range": (-2, 2)}
SPLINE_WEIGHT = 0.5  # Adam moves a spline in proportion to this; the usual 1/√fan-in is slow for short runs


class AsGrid(nn.Module):
    """`SplinePool`'s flat features as (N, channels, cells, cells) with unit spread."""

    def __init__(self, cells: int) -> None:
        super().__init__()
        self.cells = cells

    def forward(self, x: Tensor) -> Tensor:
        return (3 * x).unflatten(1, (self.cells, self.cells, -1)).permute(0, 3, 1, 2)


class ChannelsLast(nn.Module):
    """The memory layout in which batch norm and max-pooling are fast on small grids."""

    def forward(self, x: Tensor) -> Tensor:
        return x.contiguous(memory_format=torch.channels_last)


def pooled_head(
    image_shape: Sequence[int], n_classes: int, n_features: int | None, *, cells: int, body: Sequence[Step] = (),
    hidden: Sequence[int] = (), kan: bool = True, width: float = 1.0,
) -> nn.Sequential:  # fmt: skip
    """Convolutions over the pooled grid, then full layers. `width` scales every hidden layer.

    With `kan`, each trained weight belongs to a KAN edge: the batch norms learn nothing. Without it the layers are
    ordinary ones, each followed by batch norm and ReLU.
    """
    if not n_features or n_features % cells**2:
        raise ValueError(f"expected n_features from a SplinePool of {cells}×{cells} cells; got {n_features}")
    convolution: Any = partial(KANConv2d, **SPLINES) if kan else partial(nn.Conv2d, bias=False)
    full: Any = partial(KANLinear, **SPLINES) if kan else nn.Linear
    activation = [] if kan else [nn.ReLU()]
    layers: list[nn.Module] = [AsGrid(cells)]
    channels, side = n_features // cells**2, cells
    for kind, first, second in body:
        if kind == "conv":
            out = max(1, round(width * first))
            layers += [convolution(channels, out, second), ChannelsLast(), nn.BatchNorm2d(out, affine=not kan)]
            layers += activation
            channels, side = out, side - second + 1
        elif kind == "max":
            layers.append(nn.MaxPool2d(first, second))
            side = (side - first) // second + 1
        else:
            raise ValueError(f"expected steps of the kind 'conv' or 'max'; got {kind!r}")
        if side < 1:
            raise ValueError(f"{cells}×{cells} cells are too few for the steps {body}")
    layers.append(nn.Flatten())
    inputs = channels * side**2
    for out in (max(1, round(width * size)) for size in hidden):
        layers += [full(inputs, out), nn.BatchNorm1d(out, affine=not kan), *activation]
        inputs = out
    model = nn.Sequential(*layers, full(inputs, n_classes))
    for layer in model:
        if isinstance(layer, KANConv2d | KANLinear):  # the same starting function, under a larger spline weight
            layer.coefficients.data *= layer.spline_weight.data.unsqueeze(1) / SPLINE_WEIGHT
            layer.spline_weight.data.fill_(SPLINE_WEIGHT)
    return model


def small_cnn(image_shape: Sequence[int], n_classes: int, n_features: int | None, *, width: float = 1.0) -> nn.Module:
    """On raw pixels: three 3×3 convolutions, each with a max-pool, batch norm and ReLU, then one hidden layer."""
    channels, (rows, columns) = (*image_shape, 1)[2], image_shape[:2]
    layers: list[nn.Module] = []
    for out in (max(1, round(width * size)) for size in (16, 32, 64)):
        layers += [nn.Conv2d(channels, out, 3, padding=1, bias=False), nn.MaxPool2d(2, ceil_mode=True)]
        layers += [nn.BatchNorm2d(out), nn.ReLU()]
        channels, rows, columns = out, -(-rows // 2), -(-columns // 2)
    hidden = max(1, round(width * 96))
    layers += [nn.Flatten(), nn.Linear(channels * rows * columns, hidden), nn.BatchNorm1d(hidden), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(hidden, n_classes))


def _sized(builder: Callable[..., nn.Module], *args: Any, parameters: int | None = None, **options: Any) -> nn.Module:
    """Given `parameters`, the widest model from `builder` that has at most that many."""
    if parameters is None:
        return builder(*args, **options)
    low, high = 0.0, 64.0
    for _ in range(16):
        middle = (low + high) / 2
        with torch.device("meta"):
            fits = count_parameters(builder(*args, width=middle, **options)) <= parameters
        low, high = (middle, high) if fits else (low, middle)
    return builder(*args, width=low, **options)


def count_statistics(model: nn.Module) -> int:
    """The fitted numbers that are not trained weights: each batch norm's running means and variances."""
    return sum(
        2 * layer.num_features for layer in model.modules() if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d)
    )


POOLED_MODELS: dict[str, Callable[..., nn.Module]] = {
    "PFSKAN-Pool (half)": partial(_sized, pooled_head),
    "PFSKAN-Pool (full)": partial(_sized, pooled_head),
    "Pool + ordinary layers": partial(_sized, pooled_head, kan=False),
    "CNN (equal size)": partial(_sized, small_cnn),
}
