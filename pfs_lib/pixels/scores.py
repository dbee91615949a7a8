"""Key pixels as a trained KAN sees them (PFSKANs §2.1)."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from pfs_lib.kan.network import KAN
from pfs_lib.pixels.base import check_number
from pfs_lib.pixels.encoding import encode_pixels, with_channels
from pfs_lib.pixels.mosaic import map_chunks

CHUNK_INPUTS = 1 << 22  # 16 MB of encoded pixels at a time


def contribution_scores(net: KAN, images: np.ndarray) -> np.ndarray:
    """Eq. 9–11: the largest |φ| on the first-layer edges that leave each pixel's inputs, as float32 (N, H, W).

    `net` takes `encode_pixels(images)`, and may be on any device.
    """
    images = with_channels(images)
    n_inputs = 2 * math.prod(images.shape[1:])
    if net.widths[0] != n_inputs:
        raise ValueError(
            f"Expected a KAN with {n_inputs} inputs, two for each pixel and channel of images of shape "
            f"{images.shape[1:]}; received one with {net.widths[0]}. Train it on encode_pixels(images)."
        )
    layer, step = net.layers[0], max(1, CHUNK_INPUTS // n_inputs)
    scores = np.empty(images.shape[:3], np.float32)
    for start in range(0, len(images), step):
        inputs = torch.from_numpy(encode_pixels(images[start : start + step])).to(next(layer.parameters()))
        strongest = layer.strongest_edges(inputs).reshape(len(inputs), *images.shape[1:3], -1)
        scores[start : start + step] = strongest.amax(-1).float().cpu().numpy()
    return scores


@dataclass(frozen=True)
class ScoreThreshold:
    """The paper's key pixels: those whose contribution score is above `threshold`."""

    net: KAN
    threshold: float = 0.01

    def __post_init__(self) -> None:
        check_number("threshold", self.threshold)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        return contribution_scores(self.net, images) > self.threshold


@dataclass(frozen=True)
class TopScores:
    """The `share` of each image's pixels with the highest contribution scores; a tie goes to the earlier pixel."""

    net: KAN
    share: float

    def __post_init__(self) -> None:
        check_number("share", self.share, high=1)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        scores = contribution_scores(self.net, images)
        return map_chunks(self._top, scores, np.empty(scores.shape, bool))

    def _top(self, scores: np.ndarray) -> np.ndarray:
        flat = scores.reshape(len(scores), -1)
        masks = np.zeros(flat.shape, bool)
        best = np.argsort(-flat, kind="stable")[:, : round(self.share * flat.shape[1])]
        np.put_along_axis(masks, best, True, axis=1)
        return masks.reshape(scores.shape)
