"""The parts that the models are assembled from."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from pfs_lib.kan.conv import KANConv2d


class SharedKANConv2d(nn.Module):
    """The Convolutional KANs paper's layer: the same 3×3 kernels on each channel, with no sum over channels."""

    def __init__(self, kernels: int, grid_size: int) -> None:
        super().__init__()
        self.kernels = KANConv2d(1, kernels, 3, grid_size=grid_size)

    def forward(self, x: Tensor) -> Tensor:
        maps = self.kernels(x.flatten(0, 1).unsqueeze(1))  # (N·C, kernels, H, W)
        return maps.unflatten(0, x.shape[:2]).flatten(1, 2)


def mlp(widths: Sequence[int], relu: bool = True) -> nn.Sequential:
    layers: list[nn.Module] = []
    for pair in pairwise(widths):
        if layers and relu:
            layers.append(nn.ReLU())
        layers.append(nn.Linear(*pair))
    return nn.Sequential(*layers)


def count_parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def channel_count(image_shape: Sequence[int]) -> int:
    if len(image_shape) < 2 or tuple(image_shape[2:]) not in ((), (1,), (3,)):
        raise ValueError(f"expected image_shape (H, W) or (H, W, 3); got {tuple(image_shape)}")
    return image_shape[2] if len(image_shape) == 3 else 1
