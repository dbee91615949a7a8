"""Order-free features from key pixels: a relative of histograms of oriented gradients (Dalal and Triggs, 2005)."""

from collections.abc import Iterator, Mapping
from numbers import Integral
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from pfs_lib.data.dataset import check_images
from pfs_lib.pixels.base import Selector, check_number, select
from pfs_lib.pixels.controls import OrAllPixels
from pfs_lib.pixels.edges import EdgeFuseTrim
from pfs_lib.pixels.encoding import with_channels
from pfs_lib.pixels.pool_kernel import REACH, Plan, pool_votes
from pfs_lib.threads import launch

Taps = list[tuple[str, int, int, float]]  # a filter: (plane, rows down, columns right, weight)

# Weights on R, G and B, then a constant. All are exact in binary, so that a flat or grey area gives exactly zero.
PLANES = {"Y": (77 / 256, 150 / 256, 29 / 256, -127.5), "U": (1, -1, 0, 0), "V": (0.5, 0.5, -1, 0)}
FIT_IMAGES = 4096  # enough for one mean and one spread a channel
CHUNK_PIXELS = 1 << 20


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
# The library's one default for images, chosen on validation splits: edges by rank, for faint images; no border, for
# subjects off the centre; shade and hue beside the shape.
DEFAULT_SELECTOR = OrAllPixels(EdgeFuseTrim(share=0.4, border=0))
DEFAULT_DIRECTIONS = {
    "edge": 12,
    "wide_edge": 8,
    "line": 4,
    "shade": 4,
    "red_green_edge": 6,
    "yellow_blue_edge": 6,
    "hue": 6,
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


class SplinePool(TransformerMixin, BaseEstimator):
    """Pool the key pixels onto a `cells` × `cells` grid: images -> float32 (N, cells * cells * channels).

    In each field (see `FIELDS`) a key pixel votes with its vector's length. Quadratic B-splines in x and y share the
    vote among cells, and a periodic linear one shares it among directions. `directions` maps each field in use to its
    number of directions, which are its channels; grey images skip the colour fields. A field reads up to three pixels
    around a key pixel. `selector=None` takes each image's strongest edges by rank, so faint images work too.

    Fitting finds one mean and one spread for each channel, to bring the features into a KAN's grid.
    """

    def __init__(
        self,
        selector: Selector | None = None,
        cells: int = 6,
        directions: Mapping[str, int] | None = None,
    ) -> None:
        self.selector = selector
        self.cells = cells
        self.directions = directions

    def fit(self, images: np.ndarray, y: object = None) -> Self:
        images = with_channels(images)
        if not len(images):
            raise ValueError("Expected at least one image to fit on; received none.")
        chosen = np.random.default_rng(0).permutation(len(images))[:FIT_IMAGES]
        bins = self._plan(images).bins
        parts = np.array_split(chosen, min(len(chosen), 16))  # large images are never all copied at once
        roots = np.concatenate([_compress(self.histograms(images[part]), bins) for part in parts])
        spread = roots.std(axis=(0, 1, 2), dtype=np.float64)
        self.mean_ = roots.mean(axis=(0, 1, 2), dtype=np.float64).astype(np.float32)
        # The floor keeps a channel that was all but empty here from swamping the others later.
        self.scale_ = 3 * np.maximum(spread, spread.max() / 20 or 1).astype(np.float32)
        return self

    def transform(self, images: np.ndarray) -> np.ndarray:
        images, plan = self._check_fitted(images)
        grids = np.zeros((len(images), self.cells, self.cells, len(self.mean_)), np.float32)
        for rows, chunk, masks in self._chunks(images):
            roots = _compress(_vote(chunk, masks, plan, grids[rows]), plan.bins)
            roots -= self.mean_
            roots /= self.scale_
        return grids.reshape(len(images), self.cells**2 * len(self.mean_))

    def masks(self, images: np.ndarray) -> np.ndarray:
        """The key pixels: bool (N, H, W)."""
        return select(DEFAULT_SELECTOR if self.selector is None else self.selector, check_images(images))

    def histograms(self, images: np.ndarray) -> np.ndarray:
        """The summed votes, before any scaling: (N, cells, cells, channels). Needs no fitting."""
        images = with_channels(images)
        plan = self._plan(images)
        grids = np.zeros((len(images), self.cells, self.cells, plan.bins.sum()), np.float32)
        for rows, chunk, masks in self._chunks(images):
            _vote(chunk, masks, plan, grids[rows])
        return grids

    def attribute(self, images: np.ndarray, feature_weights: np.ndarray) -> np.ndarray:
        """Share each feature's weight among the key pixels, in proportion to their votes for it: (N, H, W).

        `feature_weights` has the shape of `transform(images)`. A feature that got no vote passes nothing on.
        """
        images, plan = self._check_fitted(images)
        shape = (len(images), self.cells**2 * len(self.mean_))
        weights = np.asarray(feature_weights, np.float32)
        if weights.shape != shape:
            raise ValueError(f"Expected feature weights of shape {shape}; received {weights.shape}.")
        maps = np.zeros(images.shape[:3], np.float32)
        for rows, chunk, masks in self._chunks(images):
            sums = _vote(
                chunk, masks, plan, np.zeros((len(chunk), self.cells, self.cells, len(self.mean_)), np.float32)
            )
            per_vote = np.divide(weights[rows].reshape(sums.shape), sums, out=np.zeros_like(sums), where=sums > 0)
            _vote(chunk, masks, plan, per_vote, maps[rows])
        return maps

    def _chunks(self, images: np.ndarray) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        step = max(CHUNK_PIXELS // (images.shape[1] * images.shape[2]), 2)
        for start in range(0, len(images), step):
            rows = slice(start, start + step)
            chunk = images[rows].copy()  # contiguous and writable: numba compiles anew for any other kind of array
            yield rows, chunk, self.masks(chunk[..., 0] if chunk.shape[3] == 1 else chunk).copy()

    def _check_fitted(self, images: np.ndarray) -> tuple[np.ndarray, Plan]:
        check_is_fitted(self)
        images = with_channels(images)
        plan = self._plan(images)
        if plan.bins.sum() != len(self.mean_):
            raise ValueError(
                f"Expected images like those fitted on, which pool to {len(self.mean_)} channels; received "
                f"{'grey' if images.shape[3] == 1 else 'colour'} images, which pool to {plan.bins.sum()}."
            )
        return images, plan

    def _plan(self, images: np.ndarray) -> Plan:
        _, height, width, colours = images.shape
        directions = DEFAULT_DIRECTIONS if self.directions is None else self.directions
        check_number("cells", self.cells, low=3, whole=True)
        known = FIELDS if colours == 3 else GREY_FIELDS
        names = [name for name in known if name in directions]
        if not names or not all(k in FIELDS and isinstance(n, Integral) and n > 0 for k, n in directions.items()):
            raise ValueError(
                f"Expected positive counts of directions for some of {list(known)}; received {directions}."
            )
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
            *_three_cells(height, self.cells),
            *_three_cells(width, self.cells),
        )


def _vote(
    images: np.ndarray, masks: np.ndarray, plan: Plan, grids: np.ndarray, maps: np.ndarray | None = None
) -> np.ndarray:
    maps = np.empty((0, 0, 0), np.float32) if maps is None else maps
    launch(pool_votes, 2 * masks.size * len(plan.bins), images, masks, plan, grids, maps)
    return grids


def _compress(grids: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """In place: divide each field by the root of its total in the image, which halves contrast's sway; take roots."""
    totals = np.add.reduceat(np.einsum("nyxk->nk", grids), bins.cumsum() - bins, axis=1)
    grids /= np.repeat(np.sqrt(totals + 1), bins, axis=1)[:, None, None]
    return np.sqrt(grids, out=grids)
