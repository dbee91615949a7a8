"""Explanations, drawn over the photographs that they explain."""

import math
from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

COLUMNS = 4
FULL_COLOUR = 0.99  # the quantile of a map's sizes from which it is drawn at full strength


def plot_explanations(
    photographs: Sequence[np.ndarray], maps: Sequence[np.ndarray], titles: Sequence[str], explained: str
) -> Figure:
    """Each photograph, and under it its map over a grey copy. A map is NaN where its photograph was cropped."""
    columns = min(len(maps), COLUMNS)
    rows = math.ceil(len(maps) / columns)
    figure, axes = plt.subplots(
        2 * rows, columns, figsize=(2.7 * columns + 1, 4.8 * rows), squeeze=False, layout="constrained"
    )
    for ax in axes.flat:
        ax.set_axis_off()
    for photograph, parts, title, above, below in zip(
        photographs, maps, titles, axes[::2].flat, axes[1::2].flat, strict=False
    ):
        extent = (0, photograph.shape[1], photograph.shape[0], 0)
        above.imshow(photograph, cmap="gray", vmin=0, vmax=255)
        above.set_title(title, fontsize=9, parse_math=False, usetex=False)
        above.set_anchor("S")
        # Paler than the photograph, so that both colours show on it.
        below.imshow(np.atleast_3d(photograph).mean(axis=2), cmap="gray", vmin=-200, vmax=280, extent=extent)
        unread, parts = np.isnan(parts), np.nan_to_num(parts)
        if unread.any():
            below.contourf(unread, [0.5, 1.5], colors="none", hatches=["//"], extent=extent, origin="lower")
        strength = np.quantile(np.abs(parts[parts != 0]), FULL_COLOUR) if parts.any() else 1
        shares = np.clip(parts / strength, -1, 1)
        shown = below.imshow(shares, cmap="RdBu_r", vmin=-1, vmax=1, alpha=np.abs(shares) ** 0.7, extent=extent)
        below.set_anchor("N")
    label = f"part in the log-odds of {explained},\nrelative to the image's strongest"
    bar = figure.colorbar(plt.cm.ScalarMappable(shown.norm, shown.cmap), ax=axes, shrink=0.8 / rows)
    bar.set_label(label, parse_math=False, usetex=False)
    bar.set_ticks([-1, 0, 1], labels=["−1 against", "0", "+1 for"])
    return figure
