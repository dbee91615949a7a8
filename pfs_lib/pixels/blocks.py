"""Selectors with a budget, for large images: one key pixel in each block of a grid."""

from dataclasses import dataclass

import cv2
import numpy as np
from numba import uint64

from pfs_lib.data.dataset import check_images
from pfs_lib.kernel_cache import cached_kernel
from pfs_lib.pixels.base import check_number
from pfs_lib.pixels.mosaic import map_chunks, to_grey


@dataclass(frozen=True)
class StrongestEdges:
    """The pixel with the largest Sobel gradient, |dx| + |dy|, in each of at most `budget` blocks of 2×2 or more."""

    budget: int = 529

    def __post_init__(self) -> None:
        check_number("budget", self.budget, low=1, whole=True)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        images = check_images(images)
        return map_chunks(self._pick, images, np.empty(images.shape[:3], bool))

    def _pick(self, images: np.ndarray) -> np.ndarray:
        masks, (rows, columns) = np.zeros(images.shape[:3], bool), _block_bounds(images, self.budget)
        for grey, mask in zip(to_grey(images), masks, strict=True):
            _mark_strongest(*cv2.spatialGradient(grey), rows, columns, mask)
        return masks


@dataclass(frozen=True)
class Lattice(StrongestEdges):
    """A control: the middle pixel of each of the same blocks."""

    def _pick(self, images: np.ndarray) -> np.ndarray:
        masks = np.zeros(images.shape[:3], bool)
        rows, columns = ((bounds[:-1] + bounds[1:]) // 2 for bounds in _block_bounds(images, self.budget))
        masks[:, rows[:, None], columns] = True
        return masks


def _block_bounds(images: np.ndarray, budget: int) -> tuple[np.ndarray, np.ndarray]:
    """Where the nearly square blocks begin and end, down and across."""
    height, width = images.shape[1:3]
    rows = int(np.clip(round(np.sqrt(budget * height / width)), 1, max(min(height // 2, budget), 1)))
    columns = int(np.clip(budget // rows, 1, max(width // 2, 1)))
    return np.arange(rows + 1) * height // rows, np.arange(columns + 1) * width // columns


@cached_kernel()
def _mark_strongest(dx: np.ndarray, dy: np.ndarray, rows: np.ndarray, columns: np.ndarray, mask: np.ndarray) -> None:
    """A tie goes to the leftmost pixel, and then to the highest."""
    best, best_row = np.empty((2, mask.shape[1]), np.int32)  # for each column, within one row of blocks
    for band in range(len(rows) - 1):
        best[:] = -1
        for y in range(rows[band], rows[band + 1]):
            across, down = dx[y], dy[y]
            for x in range(len(best)):
                strength = np.int32(abs(across[x]) + abs(down[x]))
                best_row[x] = y if strength > best[x] else best_row[x]
                best[x] = max(best[x], strength)
        for block in range(len(columns) - 1):
            chosen = uint64(columns[block])
            for column in range(chosen, uint64(columns[block + 1])):
                chosen = column if best[column] > best[chosen] else chosen
            mask[best_row[chosen], chosen] = True
