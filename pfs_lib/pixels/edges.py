"""Edge detectors as pixel selectors (PFSKANs §2.2): images -> bool (N, H, W). All work on the grey image."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from pfs_lib.data.dataset import check_images
from pfs_lib.kernel_cache import cached_kernel
from pfs_lib.pixels.base import check_number
from pfs_lib.pixels.mosaic import gradients, map_chunks, mosaic, tile, to_grey, touching, untile

STAGES = ("sobel", "canny", "hybrid", "border", "centre", "filtered")  # Eq. 14 to 19
MAX_GAIN = 16  # larger gradients would overflow OpenCV's Canny


@dataclass(frozen=True)
class SobelEdges:
    """Eq. 14: pixels whose 3×3 Sobel gradient is longer than `threshold`."""

    threshold: float = 250

    def __post_init__(self) -> None:
        check_number("threshold", self.threshold)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        return _detect(lambda grey: untile(_longer(_squared_gradient(grey), self.threshold)), images)


@dataclass(frozen=True)
class CannyEdges:
    """Eq. 15: OpenCV's Canny detector with (low, high) `thresholds`."""

    thresholds: tuple[float, float] = (100, 200)

    def __post_init__(self) -> None:
        object.__setattr__(self, "thresholds", _low_and_high(self.thresholds))

    def __call__(self, images: np.ndarray) -> np.ndarray:
        return _detect(lambda grey: untile(_canny(grey, self.thresholds)), images)


@dataclass(frozen=True)
class LogEdges:
    """Zero crossings of the Laplacian after a 5×5 Gaussian blur.

    A pixel is an edge if its 3×3 neighbourhood lies inside the image and holds both signs, more than `threshold` apart.
    """

    threshold: float = 0

    def __post_init__(self) -> None:
        check_number("threshold", self.threshold)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        return _detect(self._crossings, images)

    def _crossings(self, grey: np.ndarray) -> np.ndarray:
        gutter = 3  # the blur reads two pixels to each side, the Laplacian one more
        tiles, square = tile(grey, cv2.BORDER_REFLECT_101, gutter), np.ones((3, 3), np.uint8)
        laplacian = cv2.Laplacian(cv2.GaussianBlur(mosaic(tiles), (5, 5), 0), cv2.CV_16S)
        low, high = cv2.erode(laplacian, square), cv2.dilate(laplacian, square)
        edges = untile(((low < 0) & (high > 0) & (high - low > self.threshold)).reshape(tiles.shape), gutter)
        edges[:, [0, -1]] = edges[:, :, [0, -1]] = False
        return edges


@dataclass(frozen=True)
class EdgeFuseTrim:
    """Eq. 14–19: Sobel plus the Canny edges that touch it, less border edges with no path to the centre.

    `border` and `centre` are shares of the width and height. `printed=True` takes Eq. 16 as printed, without the
    Sobel pixels. `share` is our option for faint images: each image's Sobel threshold becomes the one that passes
    this share of its pixels (ties included, flat pixels never), and its Canny thresholds move in proportion, down
    to a sixteenth.
    """

    sobel_threshold: float = 250
    canny_thresholds: tuple[float, float] = (100, 200)
    border: float = 0.16
    centre: float = 0.62
    printed: bool = False
    share: float | None = None

    def __post_init__(self) -> None:
        check_number("sobel_threshold", self.sobel_threshold)
        object.__setattr__(self, "canny_thresholds", _low_and_high(self.canny_thresholds))
        check_number("border", self.border, high=0.5)
        check_number("centre", self.centre, high=1)
        if self.share is not None:
            check_number("share", self.share, high=1)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        return _detect(lambda grey: untile(self._stages(grey)[-1]), images)

    def stages(self, images: np.ndarray) -> dict[str, np.ndarray]:
        """The masks of Eq. 14 to 19, in order: sobel, canny, hybrid, border, centre and filtered (the result)."""
        masks = _detect(lambda grey: np.stack([untile(t) for t in self._stages(grey)], -1), images, len(STAGES))
        return {name: masks[..., i].copy() for i, name in enumerate(STAGES)}

    def _stages(self, grey: np.ndarray) -> tuple[np.ndarray, ...]:
        squared = _squared_gradient(grey)
        if self.share is None:
            sobel, gains = _longer(squared, self.sobel_threshold), None
        else:
            limits = _weakest_of_strongest(squared, self.share)[:, None]
            sobel, gains = squared >= limits, np.minimum(self.sobel_threshold / np.sqrt(limits), MAX_GAIN)
        canny = _canny(grey, self.canny_thresholds, gains)
        hybrid = touching(canny, sobel) if self.printed else touching(canny, sobel) | sobel
        border, centre = _regions(grey.shape, self.border, self.centre)
        return sobel, canny, hybrid, border, centre, hybrid & ~border | touching(hybrid, centre)


def _detect(detector: Callable[[np.ndarray], np.ndarray], images: np.ndarray, *depth: int) -> np.ndarray:
    images = check_images(images)
    return map_chunks(lambda chunk: detector(to_grey(chunk)), images, np.empty((*images.shape[:3], *depth), bool))


def _low_and_high(thresholds: tuple[float, float]) -> tuple[float, float]:
    if np.shape(thresholds) != (2,):
        raise ValueError(f"Expected Canny thresholds (low, high); received {thresholds!r}.")
    low, high = thresholds
    check_number("the low Canny threshold", low, high=2**15 - 1)  # gradients are int16
    check_number("the high Canny threshold", high, low=low, high=2**15 - 1)
    return low, high


def _squared_gradient(grey: np.ndarray) -> np.ndarray:
    return _sum_of_squares(*gradients(grey, cv2.BORDER_REFLECT_101))  # cv2.Sobel's border rule


@cached_kernel()
def _sum_of_squares(dx: np.ndarray, dy: np.ndarray) -> np.ndarray:
    out, x, y = np.empty(dx.size, np.int32), dx.ravel(), dy.ravel()
    for i in range(len(out)):
        out[i] = x[i] * x[i] + y[i] * y[i]
    return out.reshape(dx.shape)


def _longer(squared: np.ndarray, length: float) -> np.ndarray:
    return squared > int(min(float(length), 2**15) ** 2)  # comparing with a float would convert the whole array


def _weakest_of_strongest(squared: np.ndarray, share: float) -> np.ndarray:
    """For each image, the least squared gradient among its strongest `share` of pixels; never zero."""
    values = untile(squared).reshape(squared.shape[1], -1)
    rank = values.shape[1] - max(1, round(share * values.shape[1]))
    return np.maximum(np.partition(values, rank)[:, rank], 1)


def _canny(grey: np.ndarray, thresholds: tuple[float, float], gains: np.ndarray | None = None) -> np.ndarray:
    dx, dy = gradients(grey, cv2.BORDER_REPLICATE)  # cv2.Canny's border rule
    if gains is not None:  # one call takes one pair of thresholds, so each image's gradients are scaled instead
        dx, dy = (np.rint(d * gains.astype(np.float32)).astype(np.int16) for d in (dx, dy))
    return cv2.Canny(mosaic(dx), mosaic(dy), float(thresholds[0]), float(thresholds[1])).reshape(dx.shape) > 0


@lru_cache(maxsize=4)
def _regions(shape: tuple[int, int, int], border: float, centre: float) -> tuple[np.ndarray, np.ndarray]:
    """Eq. 17 and 18 as tiles."""
    n, height, width = shape
    x, y = np.tile(np.arange(-1, width + 1), (n, 1)), np.arange(height)[:, None, None]
    # Twice the distance from the middle, as a share of the side; rounded, so that pixels on a bound stay on it.
    x, y = np.abs(2 * x / width - 1).round(9), np.abs(2 * y / height - 1).round(9)
    inner = round(1 - 2 * border, 9)
    return (x >= inner) | (y >= inner), (x <= centre) & (y <= centre)
