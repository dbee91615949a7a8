"""Order-free features from key pixels: a relative of histograms of oriented gradients (Dalal and Triggs, 2005)."""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import NamedTuple, Self

import cv2
import numpy as np
import torch
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from pfs_lib.data.dataset import check_images
from pfs_lib.pixels import textures
from pfs_lib.pixels.base import Selector, check_number, select
from pfs_lib.pixels.controls import OrAllPixels
from pfs_lib.pixels.edges import EdgeFuseTrim
from pfs_lib.pixels.encoding import with_channels
from pfs_lib.pixels.fields import make_plan
from pfs_lib.pixels.pool_kernel import Plan, pool_votes
from pfs_lib.threads import in_threads

FIT_IMAGES, FIT_LARGE_IMAGES = 4096, 512  # enough for one mean and one spread a channel
FILTER_IMAGES = 256  # whose patches the texture filters are learned from
CHUNK_PIXELS = 1 << 20
VALUES_FOR_A_THREAD = 1 << 16  # fewer would not repay starting one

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


class Level(NamedTuple):
    """A few images at one size of the pyramid."""

    images: np.ndarray  # (n, H, W, C)
    masks: np.ndarray  # (n, H, W)
    plan: Plan


class SplinePool(TransformerMixin, BaseEstimator):
    """Pool the key pixels onto a `cells` × `cells` grid: images -> float32 (N, cells * cells * channels).

    In each field (see `fields.py`) a key pixel votes with its vector's length. Quadratic B-splines in x and y share
    the vote among cells, and a periodic linear one shares it among directions. `directions` maps each field in use to
    its number of directions, which are its channels; grey images skip the colour fields. A field reads up to three
    pixels around a key pixel. `selector=None` takes each image's strongest edges by rank, so faint images work too.

    With more `levels`, the image is halved again and again, and each size adds its own key pixels and channels.
    `filters` is the number of texture filters learned for each level. Each adds six features after the grid's.

    Fitting learns those filters, and one mean and one spread for each channel, to bring the features into a KAN's grid.
    """

    def __init__(
        self,
        selector: Selector | None = None,
        cells: int = 6,
        directions: Mapping[str, int] | None = None,
        levels: int = 1,
        filters: int = 0,
    ) -> None:
        self.selector = selector
        self.cells = cells
        self.directions = directions
        self.levels = levels
        self.filters = filters

    def fit(self, images: np.ndarray, y: object = None) -> Self:
        images = with_channels(images)
        if not len(images):
            raise ValueError("Expected at least one image to fit on; received none.")
        plans = self._plans(images)
        chosen = np.random.default_rng(0).permutation(len(images))[
            : FIT_LARGE_IMAGES if self.levels > 1 else FIT_IMAGES
        ]
        if self.filters:
            levels = self._pyramid(images[chosen[:FILTER_IMAGES]], plans)
            self.filters_ = np.stack([textures.learn_filters(each.images, each.masks, self.filters) for each in levels])
        roots = self._map(lambda _, levels: self._roots(levels), images, plans, chosen)
        grids, sums = map(np.concatenate, zip(*roots, strict=True))
        self.mean_, self.scale_ = _mean_and_scale(grids, axis=(0, 1, 2))
        if self.filters:
            self.texture_mean_, self.texture_scale_ = _mean_and_scale(sums, axis=(0,))
            self.texture_scale_ /= textures.EMPHASIS
            self.scale_ /= textures.EMPHASIS[0, 0]
        return self

    def transform(self, images: np.ndarray) -> np.ndarray:
        images, plans = self._check_fitted(images)
        features = np.empty((len(images), self._n_features()), np.float32)

        def fill(rows: slice, levels: list[Level]) -> None:
            grids, sums = self._roots(levels)
            on_grid, of_textures = self._parts(features[rows])
            np.divide(grids - self.mean_, self.scale_, out=on_grid)
            if self.filters:
                np.divide(sums - self.texture_mean_, self.texture_scale_, out=of_textures)

        self._map(fill, images, plans)
        return features

    def masks(self, images: np.ndarray) -> np.ndarray:
        """The key pixels of the images at the size that they have: bool (N, H, W)."""
        return select(DEFAULT_SELECTOR if self.selector is None else self.selector, check_images(images))

    def pyramid(self, images: np.ndarray) -> list[Level]:
        """The images and their key pixels at each level, largest first."""
        images = with_channels(images)
        return self._pyramid(images, self._plans(images))

    def histograms(self, images: np.ndarray) -> np.ndarray:
        """The summed votes, before any scaling: (N, cells, cells, channels). Needs no fitting."""
        images = with_channels(images)
        plans = self._plans(images)
        grids = np.empty((len(images), self.cells, self.cells, _count_channels(plans)), np.float32)

        def fill(rows: slice, levels: list[Level]) -> None:
            grids[rows] = np.concatenate([self._histograms(level) for level in levels], axis=3)

        self._map(fill, images, plans)
        return grids

    def attribute(self, images: np.ndarray, feature_weights: np.ndarray) -> np.ndarray:
        """Share each feature's weight among the key pixels, in proportion to their votes for it: (N, H, W).

        `feature_weights` has the shape of `transform(images)`. A feature that got no vote passes nothing on. A key
        pixel of a smaller level shares its part evenly among the pixels that it covers.
        """
        images, plans = self._check_fitted(images)
        weights, shape = np.asarray(feature_weights, np.float32), (len(images), self._n_features())
        if weights.shape != shape:
            raise ValueError(f"Expected feature weights of shape {shape}; received {weights.shape}.")
        maps = np.zeros(images.shape[:3], np.float32)

        def fill(rows: slice, levels: list[Level]) -> None:
            on_grid, of_textures = self._parts(weights[rows])
            for number, (level, part) in enumerate(zip(levels, np.split(on_grid, self.levels, axis=3), strict=True)):
                credit = np.zeros(level.masks.shape, np.float32)
                pool_votes(*level, _per_vote(part, self._histograms(level)), credit)
                if self.filters:
                    patches = level.images, level.masks, self.filters_[number]
                    gains = _per_vote(of_textures[:, number], textures.texture_sums(*patches))
                    credit += textures.share_out(*patches, gains)
                enlarged = credit.repeat(2**number, axis=1).repeat(2**number, axis=2)
                maps[rows, : enlarged.shape[1], : enlarged.shape[2]] += enlarged / 4**number

        self._map(fill, images, plans)
        return maps

    def _histograms(self, level: Level) -> np.ndarray:
        grids = np.zeros((len(level.images), self.cells, self.cells, level.plan.bins.sum()), np.float32)
        pool_votes(*level, grids, np.empty((0, 0, 0), np.float32))
        return grids

    def _roots(self, levels: list[Level]) -> tuple[np.ndarray, np.ndarray]:
        """The features before they are standardised, in the shapes of `_parts`."""
        grids = np.concatenate([_compress(self._histograms(level), level.plan.bins) for level in levels], axis=3)
        sums = np.empty((len(grids), *self._texture_shape()), np.float32)
        for number, level in enumerate(levels if self.filters else ()):
            sums[:, number] = textures.texture_sums(level.images, level.masks, self.filters_[number]) ** textures.ROOTS
        return grids, sums

    def _parts(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Views of flat features: (N, cells, cells, channels), and (N, levels, sums, signs, filters)."""
        grid_shape = self.cells, self.cells, len(self.mean_)
        on_grid, of_textures = np.split(features, [np.prod(grid_shape)], axis=1)
        return on_grid.reshape(len(features), *grid_shape), of_textures.reshape(len(features), *self._texture_shape())

    def _texture_shape(self) -> tuple[int, ...]:
        return self.levels, len(textures.ROOTS), 2, self.filters

    def _n_features(self) -> int:
        return self.cells**2 * len(self.mean_) + int(np.prod(self._texture_shape()))

    def _map[Result](
        self,
        function: Callable[[slice, list[Level]], Result],
        images: np.ndarray,
        plans: list[Plan],
        chosen: np.ndarray | None = None,
    ) -> list[Result]:
        """`function(rows, their pyramid)` for a few of the images, or of those `chosen`, at a time, on torch's threads.

        The selector runs on the caller's thread, since a user's own may not be safe on several.
        """
        step, results = _chunk_size(images), []
        for start in range(0, len(images if chosen is None else chosen), step):
            chunk = images[start : start + step] if chosen is None else images[chosen[start : start + step]]
            levels, tasks = self._pyramid(chunk, plans), []
            parts = min(torch.get_num_threads(), len(chunk), 1 + chunk.size // VALUES_FOR_A_THREAD)
            for low, high in pairwise(len(chunk) * part // parts for part in range(parts + 1)):
                own = [Level(level.images[low:high], level.masks[low:high], level.plan) for level in levels]
                tasks.append((slice(start + low, start + high), own))
            results += in_threads(lambda task: function(*task), tasks)
        return results

    def _pyramid(self, images: np.ndarray, plans: list[Plan]) -> list[Level]:
        levels: list[Level] = []
        for plan in plans:
            # Contiguous and writable: numba compiles anew for any other kind of array.
            images = _halved(images) if levels else np.require(images, requirements=["C", "W"])
            masks = self.masks(images[..., 0] if images.shape[3] == 1 else images)
            levels.append(Level(images, np.require(masks, requirements=["C", "W"]), plan))
        return levels

    def _check_fitted(self, images: np.ndarray) -> tuple[np.ndarray, list[Plan]]:
        check_is_fitted(self)
        images = with_channels(images)
        plans = self._plans(images)
        filters_shape = self.levels, textures.SIDE**2 * images.shape[3] + 1, self.filters
        has_other_filters = self.filters and self.filters_.shape != filters_shape
        if _count_channels(plans) != len(self.mean_) or has_other_filters:
            raise ValueError(
                f"Expected images like those fitted on, which pool to {len(self.mean_)} channels; received "
                f"{'grey' if images.shape[3] == 1 else 'colour'} images, which pool to {_count_channels(plans)}."
            )
        return images, plans

    def _plans(self, images: np.ndarray) -> list[Plan]:
        _, height, width, colours = images.shape
        check_number("levels", self.levels, low=1, high=16, whole=True)
        check_number("filters", self.filters, high=1024, whole=True)
        least = (textures.SIDE if self.filters else 1) << (self.levels - 1)
        if min(height, width) < least:
            raise ValueError(
                f"Expected at least {least} pixels a side for levels={self.levels} and filters={self.filters}; "
                f"received images of {height}×{width}."
            )
        directions = DEFAULT_DIRECTIONS if self.directions is None else self.directions
        return [make_plan((height >> n, width >> n, colours), self.cells, directions) for n in range(self.levels)]


def _chunk_size(images: np.ndarray) -> int:
    return max(CHUNK_PIXELS // (images.shape[1] * images.shape[2]), 2)


def _count_channels(plans: list[Plan]) -> int:
    return sum(plan.bins.sum() for plan in plans)


def _halved(images: np.ndarray) -> np.ndarray:
    """The mean of each 2×2 block. An odd last row or column is dropped."""
    n, height, width, colours = images.shape
    column = images[:, : height // 2 * 2, : width // 2 * 2].reshape(-1, width // 2 * 2, colours)  # one above the other
    halved = cv2.resize(column, (width // 2, len(column) // 2), interpolation=cv2.INTER_AREA)
    return halved.reshape(n, height // 2, width // 2, colours)


def _per_vote(weights: np.ndarray, sums: np.ndarray) -> np.ndarray:
    return np.divide(weights, sums, out=np.zeros_like(sums), where=sums > 1e-20)


def _mean_and_scale(roots: np.ndarray, axis: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    spread = roots.std(axis=axis, dtype=np.float64)
    # The floor keeps a channel that was all but empty here from swamping the others later.
    scale = 3 * np.maximum(spread, spread.max() / 20 or 1).astype(np.float32)
    return roots.mean(axis=axis, dtype=np.float64).astype(np.float32), scale


def _compress(grids: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """In place: divide each field by the root of its total in the image, which halves contrast's sway; take roots."""
    totals = np.add.reduceat(np.einsum("nyxk->nk", grids), bins.cumsum() - bins, axis=1)
    grids /= np.repeat(np.sqrt(totals + 1), bins, axis=1)[:, None, None]
    return np.sqrt(grids, out=grids)
