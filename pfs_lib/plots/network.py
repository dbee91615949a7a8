"""A small KAN as a diagram, with each function on its edge."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from pfs_lib.plots.observed import Observed, Span

BOX, STOREY = 0.62, 2.2  # inches: the side of an edge's box, and the height of a layer


def draw_network(layers: list[Observed], span: Span) -> Figure:
    """Inputs at the bottom. An edge fades with its norm, beside the strongest of its layer."""
    width = max(5, 1.15 * BOX * max(seen.norms.numel() for seen in layers))
    figure = plt.figure(figsize=(width, STOREY * len(layers) + 0.9), layout="constrained")
    axes = figure.add_subplot(xlim=(0, width), ylim=(-0.3, STOREY * len(layers) + 0.3))
    axes.set_axis_off()

    def across(count: int) -> np.ndarray:
        return width * (np.arange(count) + 0.5) / count

    for depth, seen in enumerate(layers):
        norms, floor = seen.norms.cpu().double().numpy(), STOREY * depth
        (n_out, n_in), bottom = norms.shape, floor + (STOREY - BOX) / 2
        for i, centres in enumerate(across(norms.size).reshape(n_in, n_out)):
            points, functions = seen.curves(i, span)
            for j, centre in enumerate(centres):
                alpha = np.interp(norms[j, i], (0, norms.max() or 1), (0.1, 1))
                path = (
                    [across(n_in)[i], centre, centre, across(n_out)[j]],
                    [floor, bottom, bottom + BOX, floor + STOREY],
                )
                axes.plot(*path, color="black", linewidth=1, alpha=alpha)
                box = axes.inset_axes((centre - BOX / 2, bottom, BOX, BOX), transform=axes.transData)
                box.plot(points, functions[:, j], alpha=alpha)
                box.set(xticks=[], yticks=[])
                box.spines[:].set(alpha=alpha, visible=True)
        axes.plot(across(n_out), np.full(n_out, floor + STOREY), "o", color="black")
    for letter, count, level, offset in (("x", layers[0].norms.shape[1], 0, -0.25), ("y", n_out, floor + STOREY, 0.15)):
        axes.plot(across(count), np.full(count, level), "o", color="black")
        for index, place in enumerate(across(count)):
            axes.text(place, level + offset, f"{letter}{index}", ha="center")
    figure.supxlabel("each box: φ(x), on its own scale; fainter: a smaller mean |φ|", size="small")
    return figure
