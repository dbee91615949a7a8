"""Edge detectors as pixel selectors (PFSKANs §2.2). All work on the grey image."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from pfs_lib.data.dataset import check_images
from pfs_lib.pixels.mosaic import gradients, map_chunks, to_grey, untile


def _select(detect: Callable[[np.ndarray], np.ndarray], images: np.ndarray) -> np.ndarray:
    images = check_images(images)
    return map_chunks(lambda chunk: detect(to_grey(chunk)), images, np.empty(images.shape[:3], bool))


def _sobel(grey: np.ndarray, threshold: float) -> np.ndarray:
    dx, dy = gradients(grey, cv2.BORDER_REFLECT_101)
    return np.square(dx, dtype=np.int32) + np.square(dy, dtype=np.int32) > threshold**2


def _canny(grey: np.ndarray, thresholds: tuple[float, float]) -> np.ndarray:
    dx, dy = gradients(grey, cv2.BORDER_REPLICATE)
    return cv2.Canny(dx.reshape(len(dx), -1), dy.reshape(len(dy), -1), *thresholds).reshape(dx.shape) > 0


def _touching(mask: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    count, labels = cv2.connectedComponents(mask.reshape(len(mask), -1).view(np.uint8), connectivity=8)
    labels = labels.reshape(mask.shape)
    keep = np.zeros(count, bool)
    keep[labels[seeds & mask]] = True
    return keep[labels]


@dataclass(frozen=True)
class SobelEdges:
    """Eq. 14: pixels whose 3×3 Sobel gradient is longer than `threshold`."""

    threshold: float = 250

    def __call__(self, images: np.ndarray) -> np.ndarray:
        return _select(lambda grey: untile(_sobel(grey, self.threshold)), images)


@dataclass(frozen=True)
class CannyEdges:
    """Eq. 15: OpenCV's Canny detector."""

    thresholds: tuple[float, float] = (100, 200)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        return _select(lambda grey: untile(_canny(grey, self.thresholds)), images)


@dataclass(frozen=True)
class EdgeFuseTrim:
    """Eq. 14–19: Sobel fused with the Canny edges that touch it, less stray edges near the border."""

    sobel_threshold: float = 250
    canny_thresholds: tuple[float, float] = (100, 200)
    border: float = 0.16
    centre: float = 0.62
    printed: bool = False

    def __call__(self, images: np.ndarray) -> np.ndarray:
        return _select(lambda grey: untile(self._stages(grey)["filtered"]), images)

    def stages(self, images: np.ndarray) -> dict[str, np.ndarray]:
        return {name: untile(tiles) for name, tiles in self._stages(to_grey(check_images(images))).items()}

    def _stages(self, grey: np.ndarray) -> dict[str, np.ndarray]:
        _, h, w = grey.shape
        sobel, canny = _sobel(grey, self.sobel_threshold), _canny(grey, self.canny_thresholds)
        hybrid = _touching(canny, sobel)
        if not self.printed:
            hybrid |= sobel
        y, x = np.arange(h)[:, None, None], np.arange(-1, w + 1)
        b, m = self.border, (1 - self.centre) / 2
        border = (x <= b * w) | (x >= (1 - b) * w) | (y <= b * h) | (y >= (1 - b) * h)
        centre = (x >= m * w) & (x <= (1 - m) * w) & (y >= m * h) & (y <= (1 - m) * h)
        border, centre = np.broadcast_to(border, sobel.shape), np.broadcast_to(centre, sobel.shape)
        filtered = hybrid & ~border | _touching(hybrid, centre)
        return dict(sobel=sobel, canny=canny, hybrid=hybrid, border=border, centre=centre, filtered=filtered)
