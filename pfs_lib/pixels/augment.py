"""Random changes to training images, made before their key pixels are chosen."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
lazy import cv2  # training without warps needs no OpenCV

from pfs_lib.data.dataset import check_images
from pfs_lib.pixels.base import check_number


def mirrorings(axes: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Every choice of these axes, starting with none."""
    return [chosen for count in range(len(axes) + 1) for chosen in combinations(axes, count)]


def mirrored(images: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """Upside down for axis 0, and left to right for axis 1. A copy of `np.flip` is many times slower in colour."""
    if not axes:
        return images
    code, flipped = {(0,): 0, (1,): 1, (0, 1): -1}[tuple(sorted(axes))], np.empty(images.shape, images.dtype)
    for image, out in zip(images, flipped, strict=True):
        cv2.flip(image, code, out)
    return flipped


@dataclass(frozen=True)
class Augment:
    """Move each image at random; every setting is the largest change, and 0 turns it off.

    `shift` is a share of each side, rounded to whole pixels so that it blurs nothing. `rotation` and `shear` are in
    degrees. `scale` stretches each axis by up to that share. `flip` mirrors half of the images left to right.
    Each image is moved with probability `chance`. Whatever comes into view repeats the image's border.
    """

    shift: float = 0.0
    rotation: float = 0.0
    shear: float = 0.0
    scale: float = 0.0
    flip: bool = False
    chance: float = 1.0

    def __post_init__(self) -> None:
        for name, limit in {"shift": 0.5, "rotation": 180, "shear": 45, "scale": 0.5, "chance": 1}.items():
            check_number(name, getattr(self, name), high=limit)

    def __call__(self, images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        images = np.ascontiguousarray(check_images(images))
        size = images.shape[2], images.shape[1]
        moved = np.empty_like(images)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        for image, matrix, out in zip(images, self._matrices(len(images), np.array(size), rng), moved, strict=True):
            cv2.warpAffine(image, matrix, size, out, flags, cv2.BORDER_REPLICATE)
        return moved

    def _matrices(self, n: int, size: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """(n, 2, 3) maps from a pixel's (x, y) in the result to its place in the original."""
        turn, lean = np.radians(rng.uniform(-1, 1, (2, n)) * [[self.rotation], [self.shear]])
        linear = np.array([[np.cos(turn), -np.sin(turn + lean)], [np.sin(turn), np.cos(turn + lean)]])
        linear = linear.transpose(2, 0, 1) * (1 + self.scale * rng.uniform(-1, 1, (n, 1, 2)))
        if self.flip:
            linear[:, :, 0] *= rng.choice([-1, 1], (n, 1))
        reach, centre = np.rint(self.shift * size).astype(int), (size - 1) / 2
        offset = centre - linear @ centre + rng.integers(-reach, reach + 1, (n, 2))
        moves = np.concatenate([linear, offset[:, :, None]], axis=2)
        return np.where(rng.random((n, 1, 1)) < self.chance, moves, np.eye(2, 3))
