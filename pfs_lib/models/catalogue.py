"""Every model of both papers by its published name. docs/readings.md says how the layers were inferred."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from torch import nn

from pfs_lib.kan.network import KAN
from pfs_lib.models.blocks import SharedKANConv2d, mlp
from pfs_lib.models.pooled import POOLED_MODELS

PIXEL_BUDGET = {1: 122, 3: 142}  # PFSKANs §2.3, by number of channels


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


_A = Architecture
_ANY_IMAGES = {
    "KAN": _A("kan"),
    "MLP": _A("mlp"),
    # PFSKANs, Tables 4 and 6
    "1-Layer MLP": _A("mlp"),
    "1-Layer KAN": _A("kan"),
    "PFSMLP (S)": _A("mlp"),
    "PFSKAN (S)": _A("kan"),
    "ConvMLP (S)": _A("mlp", channels=(5, 5), padding="same"),
    # Convolutional KANs, Tables 1 and 2
    "KKAN (Small)": _A("kan", grid_size=10, grid_range=(0, 1), kan_grids=(5, 10)),
    "Conv & KAN": _A("kan", grid_size=10, grid_range=(0, 1), channels=(5, 25)),
    "KAN Conv & 1 Layer MLP": _A("linear", kan_grids=(5, 10)),
    "KAN Conv & 2 Layer MLP": _A("linear", (256,), kan_grids=(5, 10)),
    "KAN Conv BN & 2 Layer MLP": _A("linear", (256,), kan_grids=(5, 5), batch_norm=True),
    "CNN (Medium)": _A("mlp", (245,), channels=(5, 25)),
    "CNN (Small)": _A("mlp", channels=(5, 5), padding="same"),
    "1 Layer MLP": _A("mlp"),
}
ARCHITECTURES = {
    1: _ANY_IMAGES
    | {
        "PFSMLP (M)": _A("mlp", (128,)),
        "PFSKAN (M)": _A("kan", (24,)),
        "ConvKAN (S)": _A("kan", channels=(5, 5), padding="same"),
        "ConvKAN (M)": _A("kan", channels=(5, 25)),
        "ConvMLP (M)": _A("mlp", (245,), channels=(5, 25)),
    },
    3: _ANY_IMAGES
    | {
        "PFSMLP (M)": _A("mlp", (360,)),
        "PFSMLP (L)": _A("mlp", (420, 208)),
        "PFSKAN (M)": _A("kan", (42,)),
        "PFSKAN (L)": _A("kan", (128,)),
        "ConvKAN (S)": _A("kan", channels=(5, 5), padding="same", batch_norm=True),
        "ConvKAN (M)": _A("kan", (64, 25), channels=(5, 5), padding="same", batch_norm=True),
        "ConvKAN (L)": _A("kan", (108,), channels=(50, 100)),
        "ConvMLP (M)": _A("mlp", (128, 128), channels=(5, 25), padding="same"),
        "ConvMLP (L)": _A("mlp", (300,), channels=(50, 100)),
    },
}


def channel_count(image_shape: Sequence[int]) -> int:
    if len(image_shape) < 2 or tuple(image_shape[2:]) not in ((), (1,), (3,)):
        raise ValueError(f"expected image_shape (H, W) or (H, W, 3); got {tuple(image_shape)}")
    return image_shape[2] if len(image_shape) == 3 else 1


def reads_pixel_list(name: str) -> bool:
    return name.startswith(("PFSKAN (", "PFSMLP ("))


def build_model(
    name: str, image_shape: Sequence[int] = (28, 28), n_classes: int = 10, n_features: int | None = None, **options: Any
) -> nn.Module:
    """A new, untrained model. `options` replace fields of its `Architecture`, such as `hidden` or `grid_size`.

    PFSKAN and PFSMLP read `PixelList` features, and "KAN" and "MLP" any flat ones; `n_features` overrides the width.
    The others read (N, C, H, W) images in [-1, 1].
    """
    if name in POOLED_MODELS:
        return POOLED_MODELS[name](image_shape, n_classes, n_features, **options)
    channels, size = channel_count(image_shape), list(image_shape[:2])
    if name not in ARCHITECTURES[channels]:
        known = ", ".join([*ARCHITECTURES[channels], *POOLED_MODELS])
        raise ValueError(f"there is no model {name!r} for {'grey' if channels == 1 else 'colour'} images; try {known}")
    plan = replace(ARCHITECTURES[channels][name], **options)
    if reads_pixel_list(name):
        return _head(plan, n_features or PIXEL_BUDGET[channels] * 2 * channels, n_classes)
    if name in ("KAN", "MLP"):
        return _head(plan, n_features or channels * size[0] * size[1], n_classes)

    body: OrderedDict[str, nn.Module] = OrderedDict()
    for stage, setting in enumerate(plan.kan_grids or plan.channels, 1):
        if plan.kan_grids:
            body[f"conv{stage}"], channels = SharedKANConv2d(5, setting), 5 * channels
        else:
            body[f"conv{stage}"], channels = nn.Conv2d(channels, setting, 3, padding=plan.padding), setting
        if plan.batch_norm:
            body[f"norm{stage}"] = nn.BatchNorm2d(channels)
        if not plan.kan_grids:
            body[f"relu{stage}"] = nn.ReLU()
        body[f"pool{stage}"] = nn.MaxPool2d(2)
        size = [(side if plan.padding == "same" else side - 2) // 2 for side in size]
    if min(size) < 1:
        raise ValueError(f"images of shape {tuple(image_shape)} are too small for {name}'s convolutions and pools")
    body.update(flatten=nn.Flatten(), head=_head(plan, channels * size[0] * size[1], n_classes))
    return nn.Sequential(body)


def _head(plan: Architecture, n_features: int, n_classes: int) -> nn.Module:
    widths = [n_features, *plan.hidden, n_classes]
    if plan.head == "kan":
        return KAN(widths, plan.grid_size, grid_range=plan.grid_range)
    return mlp(widths, relu=plan.head == "mlp")
