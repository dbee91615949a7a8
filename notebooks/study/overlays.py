"""Masks and scores painted over images, as RGB arrays for figures and widgets."""

from collections.abc import Mapping, Sequence

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from study.style import plain

# Purple and yellow as in PFSKANs Fig. 6.
COLOURS = {"top-scored pixel": (170, 70, 220), "edge pixel": (255, 215, 0), "both": (0, 170, 130)}


def to_rgb(image: np.ndarray) -> np.ndarray:
    """A grey or colour image as a new (H, W, 3) array."""
    return np.broadcast_to(np.atleast_3d(image), (*image.shape[:2], 3)).copy()


def overlay(image: np.ndarray, key: np.ndarray | None = None, edges: np.ndarray | None = None) -> np.ndarray:
    """The image at half its brightness, under bool (H, W) masks of top-scored pixels and edge pixels."""
    picture, empty = to_rgb(image) // 2, np.zeros(image.shape[:2], bool)
    key, edges = (empty if mask is None else mask for mask in (key, edges))
    for mask, colour in zip((key, edges, key & edges), COLOURS.values(), strict=True):
        picture[mask] = colour
    return picture


def heat_map(values: np.ndarray) -> np.ndarray:
    """Non-negative (H, W) values, from black at 0 to pale yellow at their largest."""
    return mpl.colormaps["magma"](values / (values.max() or 1), bytes=True)[..., :3]


def draw_panels(rows: Sequence[Mapping[str, np.ndarray]], labels: Sequence[str] = (), legend: bool = False) -> Figure:
    """A row of pictures for each {title: image}. A title that repeats the one above it is left out."""
    columns = max(map(len, rows))
    figure = plt.figure(figsize=(1.55 * columns + 0.3, 1.6 * len(rows) + 0.3 + 0.3 * legend))
    grid = figure.add_gridspec(len(rows), columns)
    for y, row in enumerate(rows):
        for x, (title, image) in enumerate(row.items()):
            axes = figure.add_subplot(grid[y, x], xticks=[], yticks=[], frame_on=False)
            axes.imshow(to_rgb(image), interpolation="nearest")
            axes.set_title("" if y and title in rows[y - 1] else plain(title), size=8.5)
            if labels and not x:
                axes.set_ylabel(plain(labels[y]), size=8.5)
    if legend:
        patches = [Patch(color=f"#{bytes(colour).hex()}", label=name) for name, colour in COLOURS.items()]
        figure.legend(handles=patches, loc="outside lower center", ncols=len(patches), frameon=False)
    return figure
