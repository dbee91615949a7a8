"""The fixed fields that key pixels vote in, and their translation into a plan for the kernel."""

from collections.abc import Mapping
from numbers import Integral

import numpy as np

from pfs_lib.pixels.base import check_number
from pfs_lib.pixels.pool_kernel import REACH, Plan

Taps = list[tuple[str, int, int, float]]  # a filter: (plane, rows down, columns right, weight)

# Weights on R, G and B, then a constant. All are exact in binary, so that a flat or grey area gives exactly zero.
PLANES = {"Y": (77 / 256, 150 / 256, 29 / 256, -127.5), "U": (1, -1, 0, 0), "V": (0.5, 0.5, -1, 0)}


def _gradient(plane: str, step: int) -> tuple[Taps, Taps]:
    return [(plane, 0, step, 1), (plane, 0, -step, -1)], [(plane, step, 0, 1), (plane, -step, 0, -1)]


def _bend(plane: str, step: int) -> tuple[Taps, Taps]:
    """(Ixx − Iyy, 2 Ixy), which turns twice as fast as the line that it lies on."""
    straight: Taps = [(plane, 0, step, 1), (plane, 0, -step, 1), (plane, step, 0, -1), (plane, -step, 0, -1)]
    return straight, [(plane, y * step, x * step, y * x / 2) for y in (-1, 1) for x in (-1, 1)]


def _peak(plane: str, step: int, gain: float = 1) -> Taps:
    """The negated Laplacian."""
    return [(plane, 0, 0, 4 * gain)] + [(plane, y, x, -gain) for y, x in ((0, step), (0, -step), (step, 0), (-step, 0))]


# A field gives every pixel a vector, from two fixed filters. Lower case names a plane's smoothed copy.
GREY_FIELDS: dict[str, tuple[Taps, Taps]] = {
    "edge": _gradient("Y", 1),
    "wide_edge": _gradient("y", 2),
    "line": _bend("Y", 1),
    "wide_line": _bend("y", 2),
    "spot": (_peak("Y", 1), _peak("y", 2)),
    "shade": ([("Y", 0, 0, 1)], _peak("y", 2, gain=0.5)),
}
FIELDS: dict[str, tuple[Taps, Taps]] = GREY_FIELDS | {
    "red_green_edge": _gradient("u", 1),
    "yellow_blue_edge": _gradient("v", 1),
    "hue": ([("U", 0, 0, 1)], [("V", 0, 0, 1)]),
}


def cell_weights(size: int, cells: int) -> np.ndarray:
    """(size, cells): the quadratic B-spline centred on each cell, at the centre of each pixel."""
    distance = np.abs((np.arange(size)[:, None] + 0.5) * cells / size - (np.arange(cells) + 0.5))
    return np.where(distance < 0.5, 0.75 - distance**2, np.maximum(1.5 - distance, 0) ** 2 / 2)


def _three_cells(size: int, cells: int) -> tuple[np.ndarray, np.ndarray]:
    """`cell_weights` without its zeros, over the width of a cell, so that sums do not grow with the image."""
    weights = cell_weights(size, cells) * cells / size
    first = np.clip(weights.argmax(axis=1) - 1, 0, cells - 3)
    return first, np.take_along_axis(weights, first[:, None] + np.arange(3), axis=1).astype(np.float32)


def make_plan(shape: tuple[int, ...], cells: int, directions: Mapping[str, int]) -> Plan:
    """For images of `shape`, (H, W, C)."""
    height, width, colours = shape
    check_number("cells", cells, low=3, whole=True)
    known = FIELDS if colours == 3 else GREY_FIELDS
    names = [name for name in known if name in directions]
    if not names or not all(k in FIELDS and isinstance(n, Integral) and n > 0 for k, n in directions.items()):
        raise ValueError(f"Expected positive counts of directions for some of {list(known)}; received {directions}.")
    filters = [taps for name in names for taps in FIELDS[name]]
    planes, stride = "YUVyuv" if colours == 3 else "Yy", width + 2 * REACH
    offsets = [
        (planes.index(plane) * (height + 2 * REACH) + REACH + y) * stride + REACH + x
        for taps in filters
        for plane, y, x, _ in taps
    ]
    return Plan(
        np.array(list(PLANES.values()) if colours == 3 else [(1, PLANES["Y"][3])], np.float32),
        np.cumsum([0, *map(len, filters)]),
        np.array(offsets),
        np.array([tap[3] for taps in filters for tap in taps], np.float32),
        np.array([directions[name] for name in names], np.int64),
        *_three_cells(height, cells),
        *_three_cells(width, cells),
    )
