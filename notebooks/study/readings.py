"""Two further readings of how key pixels reach the network (PFSKANs §2.3)."""

import math

import cv2
import numpy as np

from pfs_lib.pixels.base import ImageFeatures
from pfs_lib.pixels.edges import EdgeFuseTrim
from pfs_lib.pixels.encoding import encode_pixels, with_channels
from pfs_lib.pixels.pixel_list import PixelList


class EdgeMapList(PixelList):
    """The list takes its intensities from the resized mask, and not from the image."""

    def _encode(self, images: np.ndarray, masks: np.ndarray) -> np.ndarray:
        return super()._encode(np.full_like(images, 255) * masks[..., None], masks)


class KeyPixelsInPlace(ImageFeatures):
    """No list: all but the key pixels turn black, and the image is shrunk to a square of about `n_pixels`."""

    def __init__(self, n_pixels: int) -> None:
        self.n_pixels = n_pixels

    def transform(self, images: np.ndarray) -> np.ndarray:
        kept, side = with_channels(images) * EdgeFuseTrim()(images)[..., None], round(math.sqrt(self.n_pixels))
        return encode_pixels(np.array([cv2.resize(each, (side, side), interpolation=cv2.INTER_AREA) for each in kept]))
