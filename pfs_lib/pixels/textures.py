"""Learned filters at the key pixels: k-means on whitened patches (Coates, Lee and Ng, 2011), with no labels."""

import numpy as np

from pfs_lib.pixels.texture_kernel import FLOOR_LEVELS, FLOOR_SHARE, SIDE, STRIP, texture_votes

PATCHES, ROUNDS = 20_000, 8  # for k-means
WHITENING_FLOOR = 0.1  # on each variance, so that noise is not blown up
# What is kept of each filter's votes: their mean, their mean where contrast is high, and nearly their largest.
ROOTS = np.array([1 / 2, 1 / 2, 1 / 8], np.float32)[:, None, None]  # which bring each sum to an even spread
EMPHASIS = np.array([0.5, 0.5, 1.5], np.float32)[:, None, None]  # on the largest: a mean hides a small defect


def normalised_patches(images: np.ndarray, places: np.ndarray) -> np.ndarray:
    """(places, patch values), around each (image, y, x). A patch at the border is moved inside the image."""
    windows = np.lib.stride_tricks.sliding_window_view(images, (SIDE, SIDE), axis=(1, 2))
    tops, lefts = np.clip(places[:, 1:] - SIDE // 2, 0, np.subtract(windows.shape[1:3], 1)).T
    patches = np.moveaxis(windows[places[:, 0], tops, lefts], 1, -1).reshape(len(places), -1)  # (row, column, colour)
    mean = patches.mean(1, keepdims=True)
    return (patches - mean) / np.hypot(patches.std(1, keepdims=True), FLOOR_SHARE * mean + FLOOR_LEVELS)


def learn_filters(images: np.ndarray, masks: np.ndarray, count: int) -> np.ndarray:
    """(patch values + 1, count): each filter's weights on a patch, then its bias. Images are (N, H, W, C)."""
    rng = np.random.default_rng(0)
    places = np.argwhere(masks) if masks.any() else np.argwhere(~masks)
    patches = normalised_patches(images, rng.choice(places, PATCHES))
    mean = patches.mean(0)
    variances, axes = np.linalg.eigh(np.cov(patches.T))
    whitening = axes / np.sqrt(variances + WHITENING_FLOOR) @ axes.T
    white = (patches - mean) @ whitening
    centres = _unit(white[:count] + rng.normal(0, 1e-3, (count, len(mean))))  # the noise parts equal patches
    for _ in range(ROUNDS):
        matches = white @ centres.T  # (patches, count); a filter stands for its negative too
        is_best = np.abs(matches).argmax(1)[:, None] == np.arange(count)
        centres = _unit(centres + (matches * is_best).T @ white)
    weights = whitening @ centres.T
    weights -= weights.mean(0)  # no change for a normalised patch, and the kernel need not subtract the patch's mean
    return np.vstack([weights, -mean @ weights]).astype(np.float32)


def texture_sums(images: np.ndarray, masks: np.ndarray, filters: np.ndarray) -> np.ndarray:
    """(N, 3, 2, filters): the three sums of the votes for each filter, and for its negative."""
    sums = _in_strips(np.zeros((len(images), len(ROOTS), 2, filters.shape[1]), np.float32))
    texture_votes(images, masks, _in_strips(filters), sums, np.empty((len(images), 0), np.float32))
    return sums[..., : filters.shape[1]]


def share_out(images: np.ndarray, masks: np.ndarray, filters: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """(N, H, W): each key pixel's part in `texture_sums`, weighted by `gains`."""
    maps = np.zeros((len(masks), masks[0].size), np.float32)
    texture_votes(images, masks, _in_strips(filters), _in_strips(gains), maps)
    return maps.reshape(masks.shape)


def _in_strips(values: np.ndarray) -> np.ndarray:
    """A copy whose last axis has zeros up to a whole number of the kernel's strips."""
    count = values.shape[-1]
    padded = np.zeros((*values.shape[:-1], count + -count % STRIP), np.float32)
    padded[..., :count] = values
    return padded


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)
