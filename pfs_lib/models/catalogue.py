"""Every model by its name: those of both papers, PFSKAN-Pool and its controls."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from torch import nn

from pfs_lib.models.blocks import channel_count
from pfs_lib.models.papers import Architecture
from pfs_lib.models.pooled import PooledHead, SmallCNN

PIXEL_BUDGET = {1: 122, 3: 142}  # PFSKANs §2.3, by number of channels

Layout = Architecture | PooledHead | SmallCNN


@dataclass(frozen=True)
class Model:
    family: str
    inputs: Literal["pixel list", "features", "images"]  # features are any flat ones
    layout: Layout
    size: str = ""  # S, M or L in PFSKANs' tables, where the large models are for colour images alone
    in_colour: Layout | None = None  # where it differs


def _kan(*hidden: int, **settings: Any) -> Architecture:
    return Architecture("kan", hidden, **settings)


def _mlp(*hidden: int, **settings: Any) -> Architecture:
    return Architecture("mlp", hidden, **settings)


_SMALL: dict[str, Any] = {"channels": (5, 5), "padding": "same"}
_MEDIUM: dict[str, Any] = {"channels": (5, 25)}
_LARGE: dict[str, Any] = {"channels": (50, 100)}
_FINE_GRID: dict[str, Any] = {"grid_size": 10, "grid_range": (0, 1)}

MODELS = {
    "KAN": Model("KAN", "features", _kan()),
    "MLP": Model("MLP", "features", _mlp()),
    # PFSKANs, Tables 4 and 6
    "1-Layer MLP": Model("MLP", "images", _mlp()),
    "1-Layer KAN": Model("KAN", "images", _kan()),
    "PFSMLP (S)": Model("PFSMLP", "pixel list", _mlp(), "S"),
    "PFSMLP (M)": Model("PFSMLP", "pixel list", _mlp(128), "M", in_colour=_mlp(360)),
    "PFSMLP (L)": Model("PFSMLP", "pixel list", _mlp(420, 208), "L"),
    "PFSKAN (S)": Model("PFSKAN", "pixel list", _kan(), "S"),
    "PFSKAN (M)": Model("PFSKAN", "pixel list", _kan(24), "M", in_colour=_kan(42)),
    "PFSKAN (L)": Model("PFSKAN", "pixel list", _kan(128), "L"),
    "ConvKAN (S)": Model("ConvKAN", "images", _kan(**_SMALL), "S", in_colour=_kan(**_SMALL, batch_norm=True)),
    "ConvKAN (M)": Model("ConvKAN", "images", _kan(**_MEDIUM), "M", in_colour=_kan(64, 25, **_SMALL, batch_norm=True)),
    "ConvKAN (L)": Model("ConvKAN", "images", _kan(108, **_LARGE), "L"),
    "ConvMLP (S)": Model("ConvMLP", "images", _mlp(**_SMALL), "S"),
    "ConvMLP (M)": Model(
        "ConvMLP", "images", _mlp(245, **_MEDIUM), "M", in_colour=_mlp(128, 128, **_MEDIUM, padding="same")
    ),
    "ConvMLP (L)": Model("ConvMLP", "images", _mlp(300, **_LARGE), "L"),
    # Convolutional KANs, Tables 1 and 2
    "KKAN (Small)": Model("KKAN", "images", _kan(**_FINE_GRID, kan_grids=(5, 10))),
    "Conv & KAN": Model("ConvKAN", "images", _kan(**_FINE_GRID, **_MEDIUM)),
    "KAN Conv & 1 Layer MLP": Model("KAN Conv", "images", Architecture("linear", kan_grids=(5, 10))),
    "KAN Conv & 2 Layer MLP": Model("KAN Conv", "images", Architecture("linear", (256,), kan_grids=(5, 10))),
    "KAN Conv BN & 2 Layer MLP": Model(
        "KAN Conv", "images", Architecture("linear", (256,), kan_grids=(5, 5), batch_norm=True)
    ),
    "CNN (Medium)": Model("ConvMLP", "images", _mlp(245, **_MEDIUM)),
    "CNN (Small)": Model("ConvMLP", "images", _mlp(**_SMALL)),
    "1 Layer MLP": Model("MLP", "images", _mlp()),
    # Ours, whose layers come as options, and its controls
    "PFSKAN-Pool (half)": Model("PFSKAN-Pool", "features", PooledHead()),
    "PFSKAN-Pool (full)": Model("PFSKAN-Pool", "features", PooledHead()),
    "Pool + ordinary layers": Model("Pool + ordinary layers", "features", PooledHead(kan=False)),
    "CNN (equal size)": Model("ConvMLP", "images", SmallCNN()),
}


def models_for(image_shape: Sequence[int]) -> dict[str, Model]:
    colour = channel_count(image_shape) == 3
    return {name: model for name, model in MODELS.items() if colour or model.size != "L"}


def model_layout(name: str, image_shape: Sequence[int], **options: Any) -> Layout:
    """The layers that `build_model` would build."""
    models, colour = models_for(image_shape), channel_count(image_shape) == 3
    if name not in models:
        kind = "colour" if colour else "grey"
        raise ValueError(f"there is no model {name!r} for {kind} images; try {', '.join(models)}")
    model = models[name]
    return replace(model.in_colour if colour and model.in_colour else model.layout, **options)


def build_model(
    name: str, image_shape: Sequence[int] = (28, 28), n_classes: int = 10, n_features: int | None = None, **options: Any
) -> nn.Module:
    """A new, untrained model. `options` replace fields of its layout, such as `hidden` or `grid_size`.

    Models of images read (N, C, H, W) in [-1, 1]. The others read flat features, of which `n_features` is the number:
    by default the paper's pixel list, or else one for each pixel and channel.
    """
    layout: Any = model_layout(name, image_shape, **options)
    inputs, channels = MODELS[name].inputs, channel_count(image_shape)
    if inputs == "images":
        return layout.on_images(image_shape, n_classes)
    per_channel = 2 * PIXEL_BUDGET[channels] if inputs == "pixel list" else image_shape[0] * image_shape[1]
    return layout.on_features(n_features or channels * per_channel, n_classes)
