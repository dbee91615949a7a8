"""A KAN layer's learned functions, drawn over the inputs they see."""

import math

import matplotlib.pyplot as plt
import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from pfs_lib.kan.conv import KANConv2d
from pfs_lib.kan.layer import SplineLayer

MAX_VALUES = 2**20  # of x; a larger batch is sampled


@torch.no_grad()
def plot_edges(
    layer: SplineLayer,
    x: Tensor | np.ndarray,
    n_inputs: int = 9,
    n_edges: int = 5,
    span: tuple[float, float] | None = None,
    columns: int = 3,
) -> Figure:
    """Draws the `n_inputs` inputs with the strongest edges, each with its `n_edges` strongest: by mean |φ| on x.

    A panel shows the input's histogram in grey and dashes at the ends of its grid. It covers the grid and the data,
    or else `span`.
    """
    if min(n_inputs, n_edges, columns) < 1:
        raise ValueError(f"expected n_inputs, n_edges and columns ≥ 1; got {n_inputs}, {n_edges} and {columns}")
    if span is not None and not -math.inf < span[0] < span[1] < math.inf:
        raise ValueError(f"expected span=(low, high), finite and with low < high; got {span}")
    x = _sample(torch.as_tensor(x), 3 if isinstance(layer, KANConv2d) else 1)
    x = x.to(layer.grid) if x.is_floating_point() else x  # integers are raw pixels, which the layer refuses
    if not x.numel() or not x.isfinite().all():
        raise ValueError("plot_edges needs at least one input, and finite ones, to measure the edges on")
    values, norms, grid = layer.edge_inputs(x), layer.edge_norms(x), layer.input_grid()
    inputs = _strongest(norms.amax(0), n_inputs)
    columns = min(columns, len(inputs))
    rows = math.ceil(len(inputs) / columns)
    figure = plt.figure(figsize=(3.2 * columns, 2.1 * rows + 0.5), layout="constrained")
    for panel, i in enumerate(inputs, 1):
        axes, seen, ends = figure.add_subplot(rows, columns, panel), values[:, i].float().cpu(), grid[:, i].tolist()
        low, high = span or (min(ends[0], seen.min().item()), max(ends[1], seen.max().item()))
        counts, bins = np.histogram(seen.numpy(), 40, (low, high))
        heights = 0.9 * np.sqrt(counts / max(counts.max(), 1))  # a background value would dwarf all the others
        axes.stairs(heights, bins, fill=True, color="0.87", linewidth=0, transform=axes.get_xaxis_transform())
        for end in ends:
            axes.axvline(end, color="0.3", linestyle="--", linewidth=0.8)
        points = torch.linspace(low, high, 200).to(grid)
        functions = layer.edge_functions(i, points).float().cpu()
        for j in _strongest(norms[:, i], n_edges):
            axes.plot(points.float().cpu(), functions[:, j], label=str(j))
        margin = 0.03 * (high - low)
        axes.set(xlim=(low - margin, high + margin), xlabel=_input_name(layer, i), ylabel="φ(x)")
        axes.legend(title="output", ncols=3, fontsize=6, title_fontsize=6, handlelength=1, columnspacing=0.8)
    figure.supxlabel("grey: the inputs (square root of the count); dashes: the ends of the grid", size="small")
    return figure


def _sample(x: Tensor, sample_dims: int) -> Tensor:
    if x.ndim <= sample_dims or x.numel() <= MAX_VALUES:
        return x
    x = x.flatten(0, -sample_dims - 1)
    return x[np.random.default_rng(0).permutation(len(x))[: max(1, MAX_VALUES // x[0].numel())]]


def _strongest(norms: Tensor, count: int) -> list[int]:
    return sorted(norms.argsort(descending=True, stable=True)[:count].tolist())


def _input_name(layer: SplineLayer, i: int) -> str:
    if isinstance(layer, KANConv2d):
        channel, row, column = np.unravel_index(i, (layer.in_channels, *layer.kernel_size))
        return f"x: channel {channel}, kernel entry ({row}, {column})"
    return f"x: input {i}"
