"""The paper's features: a list of key pixels, brought to a fixed length (PFSKANs §2.3)."""

import warnings
from typing import Any, NamedTuple, Self

import cv2
import numpy as np

from pfs_lib.data.dataset import check_images
from pfs_lib.pixels.base import ImageFeatures, Selector, check_choice, check_number, select
from pfs_lib.pixels.edges import EdgeFuseTrim
from pfs_lib.pixels.encoding import encode_points, intensity_ranges, with_channels
from pfs_lib.pixels.mosaic import map_chunks
from pfs_lib.pixels.rescale import list_points, sample
from pfs_lib.pixels.shuffle import MAX_SEED, image_seeds

MAX_EMPTY = 0.05  # the share of empty masks that `fit` passes in silence; the papers' datasets have fewer
CHECKED_IMAGES = 1000  # about; checking them all would double the time of `fit_transform`


class PixelListSteps(NamedTuple):
    """One image on its way into the list."""

    mask: np.ndarray
    rescaled_image: np.ndarray
    rescaled_mask: np.ndarray
    points: np.ndarray  # (row, column) of the kept pixels in the rescaled image, in list order, without padding


class PixelList(ImageFeatures):
    """Eq. 1 of `n_pixels` key pixels from each image, as (N, n_pixels * 2C); a short list ends in `PADDING`.

    selector: picks the key pixels; None is `EdgeFuseTrim()`.
    method: "rescale" resizes image and mask by √(n_pixels / key pixels), then removes any excess at random.
        "random" only removes at random, and "peripheral" removes the pixels farthest from the centre.
    order: "raster" (row by row), "column", "angular" (clockwise about the image's centre, from nine o'clock)
        or "contour" (along each outline as OpenCV traces it, then the inner pixels).
    scaling: Eq. 1's minimum and maximum are those of each "image" before resizing, or the "global" 0 and 255.
    random_state: with the image itself, decides which pixels are removed.
    """

    def __init__(
        self,
        n_pixels: int = 122,
        selector: Selector | None = None,
        method: str = "rescale",
        order: str = "raster",
        scaling: str = "image",
        random_state: int = 0,
    ) -> None:
        self.n_pixels = n_pixels
        self.selector = selector
        self.method = method
        self.order = order
        self.scaling = scaling
        self.random_state = random_state

    def fit(self, images: np.ndarray, y: Any = None) -> Self:
        """Check the settings, and warn if the selector finds nothing in many of the images."""
        super().fit(images)
        checked = images[:: max(1, len(images) // CHECKED_IMAGES)]
        if (n_empty := (~self._masks(checked).any((1, 2))).sum()) > MAX_EMPTY * len(checked):
            warnings.warn(
                f"The selector finds no key pixel in {n_empty:,} of {len(checked):,} images tried, so their lists are "
                "all alike. For faint images, pass selector=EdgeFuseTrim(share=0.3), or use SplinePool().",
                stacklevel=2,
            )
        return self

    def transform(self, images: np.ndarray) -> np.ndarray:
        masks, images = self._masks(images), with_channels(images)
        out = np.empty((len(images), int(self.n_pixels) * 2 * images.shape[3]), np.float32)
        return map_chunks(self._encode, images, out, masks)

    def steps(self, image: np.ndarray) -> PixelListSteps:
        """What `transform` does to one image, (H, W) or (H, W, 3)."""
        images = np.ascontiguousarray(image)[None]
        masks = np.ascontiguousarray(self._masks(images))
        (size,), (points,) = self._points(images, masks)
        return PixelListSteps(
            masks[0], _resize(images[0], size), _resize_mask(masks[0], size), points[points[:, 0] >= 0]
        )

    def _masks(self, images: np.ndarray) -> np.ndarray:
        check_number("n_pixels", self.n_pixels, low=1, whole=True)
        check_choice("method", self.method, ("rescale", "random", "peripheral"))
        check_choice("order", self.order, ("raster", "column", "contour", "angular"))
        check_choice("scaling", self.scaling, ("image", "global"))
        check_number("random_state", self.random_state, high=MAX_SEED, whole=True)
        return select(EdgeFuseTrim() if self.selector is None else self.selector, check_images(images))

    def _encode(self, images: np.ndarray, masks: np.ndarray) -> np.ndarray:
        sizes, points = self._points(images, masks)
        ranges = intensity_ranges(images) if self.scaling == "image" else np.tile((0, 255), (len(images), 1))
        return encode_points(sample(images, sizes, points), points, sizes, ranges)

    def _points(self, images: np.ndarray, masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each image's new (height, width), and its kept points in list order."""
        sizes = np.tile(masks.shape[1:], (len(masks), 1))
        if self.method == "rescale":
            counts = masks.sum((1, 2), dtype=np.int32)[:, None]
            scales = np.sqrt(self.n_pixels / np.where(counts > 0, counts, self.n_pixels))
            sizes = np.rint(sizes * scales).clip(min=1).astype(np.int64)
        seeds = image_seeds(images, self.random_state)
        points = list_points(masks, sizes, int(self.n_pixels), seeds, self.method == "peripheral")
        if self.order == "raster":
            return sizes, points
        rows, columns = points[..., 0], points[..., 1]
        if self.order == "column":
            keys = columns
        elif self.order == "angular":
            keys = np.arctan2(rows - (sizes[:, :1] - 1) / 2, columns - (sizes[:, 1:] - 1) / 2).round(9)
        else:
            keys = np.array([_contour_ranks(*each) for each in zip(masks, sizes, points, strict=True)])
        order = np.argsort(np.where(rows >= 0, keys, np.inf), kind="stable")
        return sizes, np.take_along_axis(points, order[..., None], axis=1)


def _resize(image: np.ndarray, size: np.ndarray) -> np.ndarray:
    return cv2.resize(image, size[::-1].tolist(), interpolation=cv2.INTER_LINEAR_EXACT)


def _resize_mask(mask: np.ndarray, size: np.ndarray) -> np.ndarray:
    return _resize(mask * np.uint8(255), size) > 127


def _contour_ranks(mask: np.ndarray, size: np.ndarray, points: np.ndarray) -> np.ndarray:
    """When a walk along the outlines of the rescaled mask first reaches each point; inner points come last."""
    contours, _ = cv2.findContours(_resize_mask(mask, size).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    walk = np.concatenate([np.empty((0, 1, 2), np.int32), *contours[::-1]])[:, 0]  # OpenCV lists the topmost last
    ranks = np.full(size, len(walk), np.int32)
    np.minimum.at(ranks, (walk[:, 1], walk[:, 0]), np.arange(len(walk), dtype=np.int32))
    return ranks[points[:, 0], points[:, 1]]
