"""Box-and-arrow diagrams of pipelines and of built models."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import matplotlib.pyplot as plt
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor, nn

from pfs_lib.kan.layer import SplineLayer
from pfs_lib.models.blocks import SharedKANConv2d, count_parameters
from study.style import plain

FILLS = {"data": "white", "fixed": "#ececec", "learned": "#fbe5c0", "kan": "#c9e2f2"}

Box = tuple[float, float, str, str]  # x, y, label, and a key of FILLS


def draw_boxes(axes: Axes, boxes: Mapping[Any, Box], arrows: Iterable[Sequence[Any]]) -> None:
    """Draws each box centred on its (x, y), with y growing downward, and an arrow for each (from, to) pair of keys."""
    drawn = {}
    for key, (x, y, label, kind) in boxes.items():
        frame = {"boxstyle": "round,pad=0.45", "facecolor": FILLS[kind], "edgecolor": "0.35"}
        drawn[key] = axes.text(x, y, plain(label), ha="center", va="center", size=8, bbox=frame)
    for start, end in arrows:
        ends = {"patchA": drawn[start].get_bbox_patch(), "patchB": drawn[end].get_bbox_patch()}
        axes.annotate("", boxes[end][:2], boxes[start][:2], arrowprops={"arrowstyle": "-|>", "color": "0.35"} | ends)
    xs, ys = [box[0] for box in boxes.values()], [box[1] for box in boxes.values()]
    axes.set(xlim=(min(xs) - 0.5, max(xs) + 0.5), ylim=(max(ys) + 0.5, min(ys) - 0.5))
    axes.set_axis_off()


def trace_layers(model: nn.Module, shape: Sequence[int]) -> list[tuple[nn.Module, tuple[int, ...]]]:
    """A copy's layers in the order that they run, each with its output's shape for one input of `shape`."""
    model = copy.deepcopy(model).cpu().eval()
    layers: list[tuple[nn.Module, tuple[int, ...]]] = []

    def record(layer: nn.Module, _: object, output: Tensor) -> None:
        layers.append((layer, tuple(output.shape[1:])))

    def hook(module: nn.Module) -> None:
        if isinstance(module, SharedKANConv2d) or not list(module.children()):
            module.register_forward_hook(record)
        else:
            for child in module.children():
                hook(child)

    hook(model)
    with torch.no_grad():
        model(torch.zeros(1, *shape))
    return layers


def draw_architectures(models: Mapping[str, nn.Module], inputs: Mapping[str, Sequence[int]]) -> Figure:
    """A row for each model: its layers, output shapes and parameter counts. `inputs` are shapes without the batch."""
    rows = {name: _layer_boxes(model, inputs[name]) for name, model in models.items()}
    longest = max(4, *map(len, rows.values()))
    figure, axes = plt.subplots(len(rows), figsize=(1.3 * longest, 0.95 * len(rows)), squeeze=False)
    for ax, (name, row) in zip(axes[:, 0], rows.items(), strict=True):
        draw_boxes(ax, {x: (x, 0, *box) for x, box in enumerate(row)}, pairwise(range(len(row))))
        ax.set_xlim(-0.5, longest - 0.5)
        ax.set_title(f"{plain(name)}: {count_parameters(models[name]):,} parameters", loc="left", weight="bold", pad=0)
    return figure


def _layer_boxes(model: nn.Module, shape: Sequence[int]) -> list[tuple[str, str]]:
    steps = [("input", tuple(shape), 0, "data")]
    for layer, output in trace_layers(model, shape):
        name, count = type(layer).__name__.removeprefix("Shared").removesuffix("2d"), count_parameters(layer)
        if isinstance(layer, nn.ReLU):  # shares its layer's box, to keep the row short
            steps[-1] = (f"{steps[-1][0]}, ReLU".replace("BatchNorm", "Norm"), *steps[-1][1:])
        elif any(isinstance(part, SplineLayer) for part in layer.modules()):
            steps.append((name, output, count, "kan"))
        else:
            steps.append((name, output, count, "learned" if count else "fixed"))
    return [
        (f"{name}\n{'×'.join(map(str, output))}" + (f"\n{count:,} par." if count else ""), kind)
        for name, output, count, kind in steps
    ]
