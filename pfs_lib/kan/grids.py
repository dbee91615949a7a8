"""Moving splines from one grid to another: Convolutional KANs Eq. 5, with its missing square."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from pfs_lib.kan.splines import Polynomials, bases

# Evenly spread points always count for this much of one sample. They settle what the samples leave open (a constant
# input, fewer rows than bases, a gap), where a spline would otherwise swing wildly, and hardly move the fit elsewhere.
TIE_BREAK = 0.1
CHUNK = 2**18  # samples × inputs expanded at once


class Grid(NamedTuple):
    ends: Tensor  # (2, inputs): low and high
    size: int  # cells


def refit(
    old: Grid, new: Grid, polynomials: Polynomials, samples: Tensor | None, keep_shape: float
) -> tuple[Tensor, Tensor]:
    """The least-squares map from old coefficients to new ones, for each input: (inputs, new bases, old bases).

    Also returns E (inputs, old bases, old bases): cᵀEc is the mean squared change of a spline with coefficients c.
    The fit is on `samples` (rows, inputs), if any, and on the whole new range at the weight `keep_shape`. It works
    in float64 on the CPU.
    """
    old, new = (Grid(grid.ends.cpu().double(), grid.size) for grid in (old, new))

    def moments(points: Tensor) -> Tensor:
        sums = torch.zeros((), dtype=torch.float64)
        for rows in points.split(max(1, CHUNK // points.shape[1])):
            both = torch.cat([bases(rows.cpu().double(), *grid, polynomials) for grid in (new, old)], -1)
            both = both.transpose(0, 1)  # (inputs, rows, new and old bases)
            sums = sums + both.mT @ both
        return sums / len(points)

    low, high = new.ends
    count = 4 * len(polynomials) * max(old.size, new.size)
    even = moments(low + (high - low) * ((torch.arange(count).double() + 0.5) / count).unsqueeze(1))
    seen, weight = (even, 0) if samples is None else (moments(samples), max(keep_shape, TIE_BREAK / len(samples)))
    n_new = new.size + len(polynomials) - 1
    normal = (seen + weight * even)[:, :n_new]
    transfer = torch.linalg.pinv(normal[..., :n_new], hermitian=True) @ normal[..., n_new:]
    identity = torch.eye(transfer.shape[2], dtype=torch.float64).expand(len(transfer), -1, -1)
    change = torch.cat([transfer, -identity], 1)
    return transfer, change.mT @ seen @ change


def nearest_control_points(old: Grid, new: Grid, order: int) -> Tensor:
    """For each input and new basis, the old basis whose peak is closest: (inputs, new bases)."""
    old_low, old_high = old.ends.cpu().double().unsqueeze(-1)
    low, high = new.ends.cpu().double().unsqueeze(-1)
    peaks = low + (high - low) * (torch.arange(new.size + order) - (order - 1) / 2) / new.size
    index = (peaks - old_low) * old.size / (old_high - old_low) + (order - 1) / 2
    return index.round().clamp(0, old.size + order - 1).long()


def carry_state(optimizer: torch.optim.Optimizer, old: nn.Parameter, new: nn.Parameter, nearest: Tensor) -> None:
    """Make `optimizer` train `new` in place of `old`, each control point keeping its nearest one's running moments."""
    for group in optimizer.param_groups:
        group["params"][:] = [new if parameter is old else parameter for parameter in group["params"]]
    if isinstance(optimizer, torch.optim.LBFGS):  # its history is one flat vector, which describes the old grid
        optimizer.state.clear()
        optimizer._numel_cache = None  # it counts its parameters once, and has no public way to count again
    elif old in optimizer.state:
        state, index = optimizer.state.pop(old), nearest.to(new.device).unsqueeze(-1).expand_as(new)
        moments = {name: value for name, value in state.items() if isinstance(value, Tensor) and value.ndim}
        if all(value.shape == old.shape for value in moments.values()):  # others, such as Adafactor's, start again
            optimizer.state[new] = state | {name: value.gather(1, index) for name, value in moments.items()}
