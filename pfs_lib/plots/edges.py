"""The learned functions of a model's KAN layers, drawn over the inputs they see."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import nn

from pfs_lib.kan.conv import KANConv
from pfs_lib.kan.network import KAN
from pfs_lib.plots.network import draw_network
from pfs_lib.plots.observed import Observed, Span, observe

MAX_NETWORK_EDGES = 30  # in one layer
MAX_KERNEL_ENTRIES = 49
MAX_COLUMNS = 9
CAPTION = "grey: the inputs (square root of the count); dashes: the ends of the grid"


class Panel(NamedTuple):
    input: int
    outputs: list[int]


@torch.no_grad()
def plot_edges(
    model: nn.Module, x: Any, n_inputs: int | None = None, n_edges: int = 5, span: Span = None, columns: int = 3
) -> Figure:
    """Draws a KAN layer, a `KAN` or any model that holds KAN layers. `x` is its input, or a tuple of its inputs.

    A small `KAN` is drawn as a network, and a convolution as its kernel. Other layers, and all if `n_inputs` is given,
    show that many inputs with the strongest edges, by mean |φ| on x. A panel has `n_edges` functions, the input's
    histogram in grey and dashes at the ends of its grid. It covers the grid and the bulk of the data, or else `span`.
    """
    if min(n_edges, columns, 1 if n_inputs is None else n_inputs) < 1:
        raise ValueError(f"expected n_inputs, n_edges and columns ≥ 1; got {n_inputs}, {n_edges} and {columns}")
    if span is not None and not -math.inf < span[0] < span[1] < math.inf:
        raise ValueError(f"expected span=(low, high), finite and with low < high; got {span}")
    layers = observe(model, x)
    if isinstance(model, KAN) and n_inputs is None and max(seen.norms.numel() for seen in layers) <= MAX_NETWORK_EDGES:
        return draw_network(layers, span)
    room = 9 if len(layers) == 1 else 3  # panels for each layer
    tables = [
        _kernel(seen, room, n_edges)
        if n_inputs is None and _has_small_kernel(seen)
        else _strongest_inputs(seen, n_inputs or room, n_edges, columns)
        for seen in layers
    ]
    heights = [2.1 * len(rows) + 0.3 * bool(seen.name) for seen, rows in zip(layers, tables, strict=True)]
    width = 3.2 * max(len(rows[0]) for rows in tables)
    figure = plt.figure(figsize=(width, sum(heights) + 0.5), layout="constrained")
    parts = figure.subfigures(len(layers), squeeze=False, height_ratios=heights)[:, 0]
    for part, seen, rows in zip(parts, layers, tables, strict=True):
        if seen.name:
            part.suptitle(f"{seen.name}: {type(seen.layer).__name__}", parse_math=False)
        for place, panel in enumerate((panel for row in rows for panel in row), 1):
            _draw_panel(part.add_subplot(len(rows), len(rows[0]), place), seen, panel, span)
    figure.supxlabel(CAPTION, size="small", wrap=True)
    return figure


def _has_small_kernel(seen: Observed) -> bool:
    return isinstance(seen.layer, KANConv) and 1 < math.prod(seen.layer.kernel_size) <= MAX_KERNEL_ENTRIES


def _strongest(norms: torch.Tensor, count: int) -> list[int]:
    return sorted(norms.argsort(descending=True, stable=True)[:count].tolist())


def _in_rows(panels: list[Panel], columns: int) -> list[list[Panel]]:
    return [panels[start : start + columns] for start in range(0, len(panels), columns)]


def _strongest_inputs(seen: Observed, n_inputs: int, n_edges: int, columns: int) -> list[list[Panel]]:
    inputs = _strongest(seen.norms.amax(0), n_inputs)
    return _in_rows([Panel(i, _strongest(seen.norms[:, i], n_edges)) for i in inputs], columns)


def _kernel(seen: Observed, room: int, n_edges: int) -> list[list[Panel]]:
    """The strongest channels' kernels, one under another, with the same outputs in all of a kernel's panels."""
    shape: Sequence[int] = seen.layer.kernel_size  # type: ignore[assignment]
    taps = math.prod(shape)
    norms = seen.norms.unflatten(1, (-1, taps)).sum(2)  # (outputs, channels)
    entries = np.arange(taps).reshape(shape)
    if entries.ndim == 3 and shape[0] * shape[2] <= MAX_COLUMNS:
        entries = np.hstack(list(entries))  # a volume's slices side by side
    panels = [
        Panel(channel * taps + int(entry), _strongest(norms[:, channel], n_edges))
        for channel in _strongest(norms.amax(0), max(1, room // taps))
        for entry in entries.flat
    ]
    return _in_rows(panels, min(entries.shape[-1], MAX_COLUMNS))


def _draw_panel(axes: Axes, seen: Observed, panel: Panel, span: Span) -> None:
    points, functions = seen.curves(panel.input, span)
    low, high = points[0], points[-1]
    counts, bins = np.histogram(seen.values(panel.input), 40, (low, high))
    heights = 0.9 * np.sqrt(counts / counts.max(initial=1))  # a background value would dwarf all the others
    axes.stairs(heights, bins, fill=True, color="0.87", linewidth=0, transform=axes.get_xaxis_transform())
    for end in seen.layer.input_grid()[:, panel.input].tolist():
        axes.axvline(end, color="0.3", linestyle="--", linewidth=0.8)
    name, first_output = f"x: input {panel.input}", 0
    if isinstance(conv := seen.layer, KANConv):
        channel, *entry = map(int, np.unravel_index(panel.input, (conv.in_channels, *conv.kernel_size)))
        name = f"x: channel {channel}, kernel entry ({', '.join(map(str, entry))})"
        first_output = channel // (conv.in_channels // conv.groups) * functions.shape[1]
    for j in panel.outputs:
        axes.plot(points, functions[:, j], label=str(first_output + j))
    margin = 0.03 * (high - low)
    axes.set(xlim=(low - margin, high + margin), xlabel=name, ylabel="φ(x)")
    axes.ticklabel_format(axis="x", scilimits=(-2, 4))
    axes.legend(title="output", ncols=3, fontsize=6, title_fontsize=6, handlelength=1, columnspacing=0.8)
