"""Key pixels as a trained KAN sees them (PFSKANs §2.1)."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from pfs_lib.kan.linear import KANLinear
from pfs_lib.kan.network import KAN
from pfs_lib.pixels.base import check_number
from pfs_lib.pixels.encoding import encode_pixels, with_channels
from pfs_lib.pixels.mosaic import map_chunks

CHUNK_INPUTS = 1 << 22  # 16 MB of encoded pixels at a time


def contribution_scores(net: KAN, images: np.ndarray, baseline: float | None = None) -> np.ndarray:
    """Eq. 9–11: the largest |φ| on the first-layer edges that leave each pixel's inputs, as float32 (N, H, W).

    `net` takes `encode_pixels(images)`, and may be on any device. With a `baseline` intensity, from 0 for black to 1
    for white, the score is centred: |φ(I) − φ(baseline)|, how much the pixel changes an edge's output.
    """
    images = with_channels(images)
    n_inputs = 2 * math.prod(images.shape[1:])
    if net.widths[0] != n_inputs:
        raise ValueError(
            f"Expected a KAN with {n_inputs} inputs, two for each pixel and channel of images of shape "
            f"{images.shape[1:]}; received one with {net.widths[0]}. Train it on encode_pixels(images)."
        )
    layer, step = net.layers[0], max(1, CHUNK_INPUTS // n_inputs)
    if baseline is not None:
        check_number("baseline", baseline, high=1)
        layer = _centred(layer, encode_pixels(np.zeros((1, *images.shape[1:]), np.uint8)) + baseline)
    scores = np.empty(images.shape[:3], np.float32)
    for start in range(0, len(images), step):
        inputs = torch.from_numpy(encode_pixels(images[start : start + step])).to(next(layer.parameters()))
        strongest = layer.strongest_edges(inputs).reshape(len(inputs), *images.shape[1:3], -1)
        scores[start : start + step] = strongest.amax(-1).float().cpu().numpy()
    return scores


@torch.no_grad()
def _centred(layer: KANLinear, inputs: np.ndarray) -> KANLinear:
    """A layer of the edges φ(x) − φ(inputs). On the grid the bases sum to 1, so they can carry the constant."""
    if layer.grid[0].max() > -1 or layer.grid[1].min() < 1 or not layer.spline_order:
        raise ValueError("Centred scores need a first layer with grids that cover [-1, 1] and spline_order ≥ 1.")
    constants = layer.edge_activations(torch.from_numpy(inputs[0]).to(layer.grid)).T  # (inputs, outputs)
    coefficients = layer.coefficients * layer.spline_weight.unsqueeze(1) - constants.unsqueeze(1)
    weights = {
        "coefficients": coefficients,
        "spline_weight": torch.ones_like(constants),
        "base_weight": layer.base_weight.clone(),
    }
    return KANLinear.from_state(weights | {"grid": layer.grid, "scaling": layer.scaling, "order": layer.order})


@dataclass(frozen=True)
class ScoreThreshold:
    """The paper's key pixels: those whose contribution score is above `threshold`."""

    net: KAN
    threshold: float = 0.01
    baseline: float | None = None

    def __post_init__(self) -> None:
        check_number("threshold", self.threshold)
        check_number("baseline", self.baseline or 0, high=1)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        return contribution_scores(self.net, images, self.baseline) > self.threshold


@dataclass(frozen=True)
class TopScores:
    """The `share` of each image's pixels with the highest contribution scores; a tie goes to the earlier pixel."""

    net: KAN
    share: float
    baseline: float | None = None

    def __post_init__(self) -> None:
        check_number("share", self.share, high=1)
        check_number("baseline", self.baseline or 0, high=1)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        scores = contribution_scores(self.net, images, self.baseline)
        return map_chunks(self._top, scores, np.empty(scores.shape, bool))

    def _top(self, scores: np.ndarray) -> np.ndarray:
        flat = scores.reshape(len(scores), -1)
        masks = np.zeros(flat.shape, bool)
        best = np.argsort(-flat, kind="stable")[:, : round(self.share * flat.shape[1])]
        np.put_along_axis(masks, best, True, axis=1)
        return masks.reshape(scores.shape)
