"""The loops behind `textures.py`, on a strip of filters at a time."""

from typing import Any

import numpy as np
from numba import float32, njit

from pfs_lib.kan.kernels.lanes import at_least, item, load, load_first, store, total, zeros_of
from pfs_lib.kernel_cache import cached_kernel
from pfs_lib.pixels.pool_kernel import find_key_places, flat_masks

SIDE = 5  # of a patch, whose row of RGB values then fits a vector of 16
STRIP = 64
# A patch is divided by its contrast, or by about this much if it has less: faint defects stay faint, at any exposure.
FLOOR_SHARE, FLOOR_LEVELS = 0.1, 3  # a share of its brightness, plus a few grey levels
_row_of_zeros, _strip_of_zeros = zeros_of(16), zeros_of(STRIP)


@njit(inline="always")
def _measure(
    values: np.ndarray,
    starts: np.ndarray,
    stride: int,
    colours: int,
    green: np.ndarray,
    gains: np.ndarray,
    strengths: np.ndarray,
) -> None:
    """For each patch: one over its floored contrast, and its share of the cubed contrast of them all."""
    nothing, size, strength = _row_of_zeros(), float32(SIDE * SIDE * colours), float32(0)
    is_green = load(green, 0, nothing)
    for i, start in enumerate(starts):
        sums = squares = nothing
        for row in range(SIDE):
            run = load_first(values, start + row * stride, SIDE * colours, nothing)
            sums, squares = sums + run, squares + run * run
        mean = total(sums) / size
        floor = float32(FLOOR_SHARE) * mean + float32(FLOOR_LEVELS)
        gains[i] = float32(1) / np.sqrt(total(squares) / size - mean * mean + floor * floor)
        variance = total(squares * is_green) / SIDE**2 - (total(sums * is_green) / SIDE**2) ** 2
        variance = max(variance, 0.0)
        strengths[i] = variance * np.sqrt(variance)
        strength += strengths[i]
    for i in range(len(starts)):
        strengths[i] /= strength + float32(1)


@njit(inline="always")
def _respond(values: np.ndarray, start: int, stride: int, filters: np.ndarray, first: int) -> Any:
    """A patch's products with a strip of filters."""
    run, products = (len(filters) - 1) // SIDE, _strip_of_zeros()
    for row in range(SIDE):
        for j in range(run):
            weights = load(filters, (row * run + j) * filters.shape[1] + first, products)
            products = products + item(values, start + row * stride + j) * weights
    return products


@cached_kernel(error_model="numpy", _nrt=False)
def _vote_in_image(
    values: np.ndarray, shape: Any, mask: Any, filters: np.ndarray, sums: np.ndarray, out: np.ndarray, memory: Any
) -> None:
    (height, width, colours), count, (green, room, gains, strengths) = shape, filters.shape[1], memory
    flat, words, found = mask
    n_places = find_key_places(flat, words, found)
    places, starts = found[:n_places], room[:n_places]
    for i, place in enumerate(places):
        y, x = divmod(place, np.uint32(width))
        top, left = min(max(y - SIDE // 2, 0), height - SIDE), min(max(x - SIDE // 2, 0), width - SIDE)
        starts[i] = (top * width + left) * colours
    _measure(values, starts, width * colours, colours, green, gains, strengths)
    even = float32(1 / max(len(places), 1))
    for first in range(0, count, STRIP):
        for i, start in enumerate(starts):
            products = _respond(values, start, width * colours, filters, first)
            responses = products * gains[i] + load(filters, (len(filters) - 1) * count + first, products)
            for sign in range(2):
                positive = at_least(responses * (1 - 2 * sign), 0)
                vote, power = at_least(positive - 1, 0), positive * positive
                power = power * power
                for kind, part in enumerate((vote * even, vote * strengths[i], power * power * even)):
                    at = (2 * kind + sign) * count + first
                    if out.size:
                        out[places[i]] += total(part * load(sums, at, part))
                    else:
                        store(sums, at, part + load(sums, at, part))


def texture_votes(
    images: np.ndarray, masks: np.ndarray, filters: np.ndarray, sums: np.ndarray, maps: np.ndarray
) -> None:
    """With `maps` (N, 0), add the key pixels' votes to `sums` (N, 3, 2, filters).

    Otherwise run backward: add to `maps` (N, H × W) each key pixel's votes, weighted by `sums`.
    """
    (flat, words, places), colours = flat_masks(masks), images.shape[3]
    green = np.float32(np.arange(16) % colours == colours // 2)  # strength goes by it alone, or a flat red would count
    memory = green, np.empty(len(places), np.int64), *np.empty((2, len(places)), np.float32)
    for i, image in enumerate(images):
        mask = flat[i], words[i], places
        _vote_in_image(image.ravel().astype(np.float32), image.shape, mask, filters, sums[i], maps[i], memory)
