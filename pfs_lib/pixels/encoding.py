"""Pixels as network inputs: PFSKANs Eq. 1, and the plain features it is compared with."""

import cv2
import numpy as np

from pfs_lib.data.dataset import check_images
from pfs_lib.kernel_cache import cached_kernel
from pfs_lib.pixels.base import ImageFeatures, Selector, check_number, select
from pfs_lib.pixels.mosaic import map_chunks

PADDING = 1e-7 - 1  # §2.3: the input that stands for "no pixel"


def encode_pixels(images: np.ndarray) -> np.ndarray:
    """Eq. 1: (N, H * W * 2C) in [-1, 1]. Pixels are in raster order, each as (I_x, I_y) of one channel after another.

    Intensities are scaled by each image's minimum and maximum over all channels; a constant image counts as black.
    """
    return EncodedPixels().transform(images)


def with_channels(images: np.ndarray) -> np.ndarray:
    """Checked images as (N, H, W, C)."""
    images = check_images(images)
    return images if images.ndim == 4 else images[..., None]


def intensity_ranges(images: np.ndarray) -> np.ndarray:
    """Each image's (minimum, maximum)."""
    flat = images.reshape(len(images), -1)
    return np.stack([flat.min(1), flat.max(1)], 1).astype(np.int64)


@cached_kernel(error_model="numpy")
def encode_points(values: np.ndarray, points: np.ndarray, sizes: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """Eq. 1 for `values` (n, P, C) at `points` (n, P, 2) of images whose `sizes` and intensity `ranges` are (n, 2).

    Points are (row, column); a negative row gives padding.
    """
    n, n_points, channels = values.shape
    out = np.full((n, n_points, channels, 2), PADDING, np.float32)
    for i in range(n):
        low, span = ranges[i, 0], max(ranges[i, 1] - ranges[i, 0], 1)
        y_max, x_max = max(sizes[i, 0] - 1, 1), max(sizes[i, 1] - 1, 1)
        for p in range(n_points):
            if points[i, p, 0] >= 0:
                y, x = points[i, p, 0] / y_max, points[i, p, 1] / x_max
                for c in range(channels):
                    intensity = (values[i, p, c] - low) / span
                    out[i, p, c, 0], out[i, p, c, 1] = intensity + x - 1, intensity + y - 1
    return out.reshape(n, n_points * channels * 2)


class EncodedPixels(ImageFeatures):
    """`encode_pixels`, with `PADDING` in place of the pixels that `selector` leaves out. None keeps them all."""

    def __init__(self, selector: Selector | None = None) -> None:
        self.selector = selector

    def transform(self, images: np.ndarray) -> np.ndarray:
        images = check_images(images)
        masks = np.broadcast_to(True, images.shape[:3]) if self.selector is None else select(self.selector, images)
        n, height, width, channels = with_channels(images).shape
        grid = np.argwhere(np.ones((height, width), bool)).astype(np.int32, order="C")

        def encode(chunk: np.ndarray, masks: np.ndarray) -> np.ndarray:
            points, sizes = np.tile(grid, (len(chunk), 1, 1)), np.tile((height, width), (len(chunk), 1))
            points[..., 0][~masks.reshape(len(chunk), -1)] = -1
            return encode_points(chunk.reshape(len(chunk), -1, channels), points, sizes, intensity_ranges(chunk))

        return map_chunks(encode, images, np.empty((n, height * width * 2 * channels), np.float32), masks)


class RawPixels(ImageFeatures):
    """Intensities as (N, C, H, W), from 0–255 to [-1, 1]."""

    def transform(self, images: np.ndarray) -> np.ndarray:
        pixels = with_channels(images).transpose(0, 3, 1, 2).astype(np.float32, order="C")
        pixels /= 127.5
        pixels -= 1
        return pixels


class Downsample(ImageFeatures):
    """The control for a pixel budget: the whole image shrunk to about `n_pixels`, as (N, C * h * w) in [-1, 1].

    The aspect ratio stays and each side is rounded, so 122 pixels give 11×11 and 142 give 12×12. It never enlarges.
    """

    def __init__(self, n_pixels: int) -> None:
        self.n_pixels = n_pixels

    def transform(self, images: np.ndarray) -> np.ndarray:
        check_number("n_pixels", self.n_pixels, low=1, whole=True)
        images = with_channels(images)
        n, height, width, channels = images.shape
        scale = min(1, (self.n_pixels / (height * width)) ** 0.5)
        height, width = max(1, round(height * scale)), max(1, round(width * scale))
        small = np.empty((n, height, width, channels), np.uint8)
        for image, out in zip(images, small, strict=True):
            out[:] = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA).reshape(out.shape)
        return RawPixels().transform(small).reshape(n, channels * height * width)
