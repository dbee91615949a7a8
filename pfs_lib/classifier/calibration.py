"""Temperature scaling (Guo et al., 2017): one divisor of the logits, which changes no prediction."""

from collections.abc import Callable
from itertools import islice

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.nn import functional

from pfs_lib.data.dataset import grouped_folds

FOLDS = 5
ENOUGH, TOO_FEW = 300, 10  # held-out images: folds are added up to the first; under the second, they say nothing
TEMPERATURES = (0.2, 50)


def fit_temperature(
    logits_without: Callable[[np.ndarray], Tensor],
    targets: np.ndarray,
    weights: np.ndarray,
    groups: np.ndarray,
    seed: int,
) -> float:
    """`logits_without(held)` trains without the images in the mask `held`, and gives their logits."""
    used, folds = np.flatnonzero(weights), []
    for held in islice(grouped_folds(targets[used], groups[used], 1 / FOLDS, seed), FOLDS):
        folds.append(used[held])
        if sum(map(len, folds)) >= ENOUGH:
            break
    if sum(map(len, folds)) < TOO_FEW:
        return 1.0
    logits = torch.cat([logits_without(np.isin(np.arange(len(targets)), fold)) for fold in folds]).double()
    rows = np.concatenate(folds)
    truth, shares = torch.from_numpy(targets[rows]), torch.from_numpy(weights[rows] / weights[rows].sum())
    smoothing = 1 / (len(rows) + 2)  # Platt's: n right answers are no proof of certainty

    def loss(log_temperature: float) -> float:
        scaled = logits / np.exp(log_temperature)
        return float(functional.cross_entropy(scaled, truth, reduction="none", label_smoothing=smoothing) @ shares)

    return float(np.exp(minimize_scalar(loss, bounds=np.log(TEMPERATURES)).x))
