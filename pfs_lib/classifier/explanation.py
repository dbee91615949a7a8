"""Each key pixel's part in a prediction: integrated gradients (Sundararajan et al., 2017), passed on to the pixels."""

from collections.abc import Callable
from copy import copy

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from pfs_lib.pixels.controls import RandomPixels
from pfs_lib.pixels.encoding import with_channels
from pfs_lib.pixels.pixel_list import PixelList
from pfs_lib.pixels.spline_pool import SplinePool

STEPS = 16
PATCH_SPREAD = 1.5  # in pixels: the spread of a patch of five


def explain_pixels(
    network: nn.Module, features: SplinePool | PixelList, images: np.ndarray, targets: np.ndarray, temperature: float
) -> np.ndarray:
    """(N, H, W). A map sums to its target class's log-odds, less those in an image with no key pixels."""
    if not isinstance(features, SplinePool | PixelList):
        raise ValueError(f"explain needs SplinePool or PixelList features; received {type(features).__name__}.")
    blank = copy(features).set_params(selector=RandomPixels(share=0)).transform(images[:1])
    weights = _integrated_gradients(
        lambda inputs: network(inputs) / temperature, blank, features.transform(images), targets
    )
    if isinstance(features, SplinePool) and features.levels > 1:
        return _spread_over_patches(features.attribute(images, weights))
    if isinstance(features, SplinePool):
        return _credit_the_ink(features.attribute(images, weights), images, features.masks(images))
    maps = np.zeros(images.shape[:3], np.float32)
    for image, row, out in zip(images, weights, maps, strict=True):
        _place_list(features, image, row, out)
    return maps


@torch.inference_mode(False)
@torch.enable_grad()
def _integrated_gradients(
    logits: Callable[[Tensor], Tensor], start: np.ndarray, end: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    origin, path = torch.from_numpy(start), torch.from_numpy(end - start)
    chosen = torch.tensor(targets)[:, None]
    total = torch.zeros_like(path)
    for step in range(STEPS):
        point = (origin + (step + 0.5) / STEPS * path).requires_grad_()
        total += torch.autograd.grad(_score(logits(point), chosen).sum(), point)[0]
    return (path * total / STEPS).numpy()


def _score(logits: Tensor, chosen: Tensor) -> Tensor:
    """The log-odds of the chosen classes, which unlike their probabilities never level off."""
    return logits.gather(1, chosen)[:, 0] - logits.scatter(1, chosen, -torch.inf).logsumexp(1)


def _spread_over_patches(maps: np.ndarray) -> np.ndarray:
    """Key pixels are sparse in a large image, and each speaks for the patch that it reads. Sums are kept."""
    return np.stack([cv2.GaussianBlur(each, (0, 0), PATCH_SPREAD, borderType=cv2.BORDER_REFLECT) for each in maps])


def _credit_the_ink(maps: np.ndarray, images: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """Pass each vote's credit to the key pixels around it, in proportion to their contrast with the background.

    Both sides of an edge vote, but the edge is there because of the side that stands out: erase that, and it goes.
    """
    images = with_channels(images)
    rim = np.concatenate([images[:, 0], images[:, -1], images[:, :, 0], images[:, :, -1]], axis=1)
    background = np.median(rim, axis=1).astype(np.float32)[:, None, None]
    ink = masks * (np.abs(images - background).mean(3) + 1)
    return ink * _sum_3x3(maps / np.maximum(_sum_3x3(ink), 1))


def _sum_3x3(values: np.ndarray) -> np.ndarray:
    return nn.functional.avg_pool2d(torch.from_numpy(values)[:, None], 3, 1, 1, divisor_override=1)[:, 0].numpy()


def _place_list(features: PixelList, image: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """The list is drawn from a rescaled image, so each entry's weight goes to the key pixel nearest to it."""
    steps = features.steps(image)
    if len(steps.points):
        keys = np.argwhere(steps.mask)
        places = (steps.points + 0.5) * steps.mask.shape / steps.rescaled_mask.shape - 0.5
        nearest = keys[np.square(places[:, None] - keys).sum(2).argmin(1)]
        np.add.at(out, tuple(nearest.T), weights.reshape(features.n_pixels, -1).sum(1)[: len(nearest)])
