"""The layout that all the models of both papers share. docs/readings.md says how it was inferred."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from torch import nn

from pfs_lib.kan.network import KAN
from pfs_lib.models.blocks import SharedKANConv2d, channel_count, mlp


@dataclass(frozen=True)
class Architecture:
    """An optional body of two 3×3 convolutions, each with a 2×2 max-pool, under a KAN or MLP head."""

    head: Literal["kan", "mlp", "linear"]  # "linear" has no activation between its layers
    hidden: tuple[int, ...] = ()
    grid_size: int = 5
    grid_range: tuple[float, float] = (-1, 1)
    channels: tuple[int, ...] = ()  # ordinary convolutions, with ReLU
    padding: Literal["same", "valid"] = "valid"
    kan_grids: tuple[int, ...] = ()  # KAN convolutions of five shared kernels, by grid size
    batch_norm: bool = False

    def on_features(self, n_features: int, n_classes: int) -> nn.Module:
        """The head alone."""
        widths = [n_features, *self.hidden, n_classes]
        if self.head == "kan":
            return KAN(widths, self.grid_size, grid_range=self.grid_range)
        return mlp(widths, relu=self.head == "mlp")

    def on_images(self, image_shape: Sequence[int], n_classes: int) -> nn.Module:
        channels, size = channel_count(image_shape), list(image_shape[:2])
        body: OrderedDict[str, nn.Module] = OrderedDict()
        for stage, setting in enumerate(self.kan_grids or self.channels, 1):
            if self.kan_grids:
                body[f"conv{stage}"], channels = SharedKANConv2d(5, setting), 5 * channels
            else:
                body[f"conv{stage}"], channels = nn.Conv2d(channels, setting, 3, padding=self.padding), setting
            if self.batch_norm:
                body[f"norm{stage}"] = nn.BatchNorm2d(channels)
            if not self.kan_grids:
                body[f"relu{stage}"] = nn.ReLU()
            body[f"pool{stage}"] = nn.MaxPool2d(2)
            size = [(side if self.padding == "same" else side - 2) // 2 for side in size]
        if min(size) < 1:
            raise ValueError(f"images of shape {tuple(image_shape)} are too small for two convolutions and pools")
        body.update(flatten=nn.Flatten(), head=self.on_features(channels * size[0] * size[1], n_classes))
        return nn.Sequential(body)
