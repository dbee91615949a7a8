"""Shapes drawn from seeded ranges, so that the timings are not those of a few sizes that the kernels were tuned to."""

import math
from typing import NamedTuple

import numpy as np

Range = tuple[int, int]


class Network(NamedTuple):
    widths: list[int]
    rows: int

    def __str__(self) -> str:
        return f"{'→'.join(map(str, self.widths))}, batch {self.rows:,}"


class Convolution(NamedTuple):
    """With a kernel of 3 along each axis."""

    rank: int
    in_channels: int
    out_channels: int
    side: int
    rows: int

    def __str__(self) -> str:
        size = "×".join([str(self.side)] * self.rank)
        return f"{self.in_channels}→{self.out_channels} channels of {size}, batch {self.rows}"


# Inputs, hidden nodes, outputs and rows.
NETWORKS = {
    "tiny, with large batches": ((2, 8), (3, 16), (1, 3), (2000, 20_000)),
    "middling": ((50, 1000), (9, 100), (2, 20), (32, 512)),
    "wide outputs": ((16, 256), (64, 256), (200, 1000), (32, 256)),
    "small batches": ((100, 2000), (16, 128), (2, 20), (2, 16)),
    "wide inputs": ((1000, 4000), (32, 128), (2, 20), (256, 1024)),
}
# The rank, then input channels, output channels, the side and rows.
CONVOLUTIONS = {
    "signals": ((1, 1), (4, 32), (8, 64), (128, 1024), (16, 64)),
    "a first layer": ((2, 2), (1, 3), (4, 32), (24, 64), (16, 64)),
    "an inner layer": ((2, 2), (4, 64), (8, 64), (8, 24), (16, 64)),
    "volumes": ((3, 3), (1, 8), (4, 16), (8, 20), (2, 8)),
}


def networks(seed: int, each: int = 2) -> list[Network]:
    return [Network(widths, rows) for *widths, rows in _draw(list(NETWORKS.values()), seed, each)]


def convolutions(seed: int, each: int = 2) -> list[Convolution]:
    return [Convolution(*sizes) for sizes in _draw(list(CONVOLUTIONS.values()), seed, each)]


def _draw(kinds: list[tuple[Range, ...]], seed: int, each: int) -> list[list[int]]:
    """Each size is uniform in its logarithm."""
    rng = np.random.default_rng(seed)
    return [[round(math.exp(rng.uniform(*np.log(ends)))) for ends in kind] for _ in range(each) for kind in kinds]
