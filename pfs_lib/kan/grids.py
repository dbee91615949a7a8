"""Placing grids on data, and moving splines between grids: Convolutional KANs Eq. 5, with its missing square.

Everything here works in float64 on the CPU.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy import linalg, sparse
from torch import Tensor

from pfs_lib.kan import splines
from pfs_lib.kan.splines import Polynomials

# Evenly spread points always count for this much of one sample. They settle what the samples leave open (a constant
# input, fewer rows than bases, a gap), where a spline would otherwise swing wildly, and hardly move the fit elsewhere.
TIE_BREAK = 0.1
FEW_FUNCTIONS = 64  # of a channel, old and new together
CHUNK = 2**16  # samples × channels expanded at once


class Grid(NamedTuple):
    ends: Tensor  # (2, channels): low and high
    size: int  # cells
    scaling: Tensor  # (2, channels): SiLU's centre and radius

    def of(self, channels: Tensor) -> Grid:
        return Grid(self.ends.cpu().double()[:, channels], self.size, self.scaling.cpu().double()[:, channels])


def bulk(values: np.ndarray) -> tuple[float, float]:
    """The least and the greatest value that is no outlier."""
    distinct = np.unique(values)  # so that neither a common background nor a common "missing" code decides
    if len(distinct) >= 5:
        low, high = np.quantile(distinct, 0.1, method="higher"), np.quantile(distinct, 0.9, method="lower")
        fence = 1.5 * (high - low)
        distinct = distinct[(low - fence <= distinct) & (distinct <= high + fence)]
    return float(distinct[0]), float(distinct[-1])


def placed_on(samples: Tensor, size: int) -> Grid:
    """Grids over the bulk of `samples` (rows, channels), which SiLU sees as −1 to 1 unless there are far outliers."""
    precision, samples = torch.finfo(samples.dtype), samples.cpu()
    low, high = torch.tensor([bulk(column.double().numpy()) for column in samples.T], dtype=torch.float64).T
    centre, radius = (low + high) / 2, (high - low) / 2
    constant = radius <= precision.eps * centre.abs() + size * precision.tiny
    radius = radius.where(~constant, centre.abs().clamp_min(1))
    ends = torch.stack([low, high]).where(~constant, torch.stack([centre - radius, centre + radius]))
    farthest = torch.maximum(samples.amax(0) - centre, centre - samples.amin(0))
    return Grid(ends, size, torch.stack([centre, radius.clamp_min(farthest / 2)]))


def refit(
    old: Grid, new: Grid, polynomials: Polynomials, table: Tensor, samples: Tensor | None, keep_shape: float
) -> tuple[Tensor, Tensor]:
    """The coefficients on `new` that best keep each edge, and each edge's mean squared change: (channels, edges).

    `table` is (channels, old bases + 1, edges). Its last row multiplies what SiLU loses by its new scaling, which the
    splines make up. The fit is on `samples` (rows, channels), if any, and on the new range at the weight `keep_shape`.
    """
    (channels, _, edges), (low, high) = table.shape, new.ends
    count = 4 * len(polynomials) * max(old.size, new.size)
    across = (torch.arange(count).double().unsqueeze(1) + 0.5) / count
    even = _moments(low + (high - low) * across, old, new, polynomials)
    seen, weight = even, 0.0
    if samples is not None:
        seen, weight = _moments(samples, old, new, polynomials), max(keep_shape, TIE_BREAK / len(samples))
    n_new = channels * (new.size + len(polynomials) - 1)
    normal, before = (seen + weight * even)[:n_new], table.flatten(0, 1).numpy()
    # A basis overlaps only k others on each side, so all the channels' equations make one banded system.
    bands = [np.pad(normal[:, :n_new].diagonal(-band), (0, band)) for band in range(len(polynomials))]
    after = linalg.cho_solve_banded(
        (linalg.cholesky_banded(bands, lower=True), True), normal[:, n_new:] @ before, check_finite=False
    )
    change = np.concatenate([after, -before])
    squares = (part.reshape(channels, -1, edges).sum(1) for part in np.split(change * (seen @ change), [n_new]))
    return torch.from_numpy(after).unflatten(0, (channels, -1)), torch.from_numpy(sum(squares))


def _moments(points: Tensor, old: Grid, new: Grid, polynomials: Polynomials) -> sparse.csr_array:
    """The mean product over `points` of each pair of functions: every channel's new bases, then its rows of `table`."""
    channels, order = points.shape[1], len(polynomials) - 1
    n_new, n_old = new.size + order, old.size + order + 1
    width, channel = channels * (n_new + n_old), torch.arange(channels).unsqueeze(1)
    first_new, first_old = channel * n_new, channels * n_new + channel * n_old
    if n_new + n_old <= FEW_FUNCTIONS:
        places = torch.cat([first_new + torch.arange(n_new), first_old + torch.arange(n_old)], 1)
        pairs = torch.broadcast_tensors(places.unsqueeze(2), places.unsqueeze(1))
        blocks = sum(_products(rows, old, new, polynomials) for rows in points.split(max(1, CHUNK // channels)))
        values, *indices = (each.numpy().ravel() for each in (torch.as_tensor(blocks) / len(points), *pairs))
        return sparse.csr_array((values, indices), (width, width))
    sums = sparse.csr_array((width, width))
    for rows in points.split(max(1, CHUNK // channels)):
        rows = rows.cpu().double()
        new_index, new_values = splines.local_bases(rows, new.ends, new.size, polynomials)
        old_index, old_values = splines.local_bases(rows, old.ends, old.size, polynomials)
        new_values[new_index == n_new] = old_values[old_index == n_old - 1] = 0  # bases that do not exist
        new_index = new_index.clamp_max(n_new - 1)
        lost = (splines.silu(rows, old.scaling) - splines.silu(rows, new.scaling)).unsqueeze(-1)
        lost_index = (first_old + n_old - 1).expand(lost.shape)
        index = torch.cat([first_new + new_index, first_old + old_index, lost_index], -1)  # (rows, channels, 2k + 3)
        values = torch.cat([new_values, old_values, lost], -1)
        starts = np.arange(0, values.numel() + 1, values.shape[-1])
        design = sparse.csr_array((values.numpy().ravel(), index.numpy().ravel(), starts), (rows.numel(), width))
        sums = sums + design.T @ design
    return sums / len(points)


def _products(rows: Tensor, old: Grid, new: Grid, polynomials: Polynomials) -> Tensor:
    """The same sums with the zeros written out, which is faster on coarse grids: (channels, functions, functions)."""
    after, before = (splines.expand(rows.cpu().double(), g.ends, g.scaling, g.size, polynomials) for g in (new, old))
    before[..., -1] -= after[..., -1]
    functions = torch.cat([after[..., :-1], before], -1).transpose(0, 1)  # (channels, rows, functions)
    return functions.mT @ functions


def nearest_control_points(old: Grid, new: Grid, order: int) -> Tensor:
    """For each input and new basis, the old basis whose peak is closest: (inputs, new bases)."""
    old_low, old_high = old.ends.cpu().double().unsqueeze(-1)
    low, high = new.ends.cpu().double().unsqueeze(-1)
    peaks = low + (high - low) * (torch.arange(new.size + order) - (order - 1) / 2) / new.size
    index = (peaks - old_low) * old.size / (old_high - old_low) + (order - 1) / 2
    return index.round().clamp(0, old.size + order - 1).long()
