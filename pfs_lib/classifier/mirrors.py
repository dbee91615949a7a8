"""Whether mirroring keeps an image in its class: a mirrored tulip is a tulip, but a mirrored b is a d."""

import numpy as np
import pandas as pd
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GroupKFold

from pfs_lib.data.copies import find_copies
from pfs_lib.data.dataset import stratified_order
from pfs_lib.pixels.augment import mirrored
from pfs_lib.training.evaluation import Features, flat_features

FEWEST_GROUPS, MOST_IMAGES = 100, 1000
RIDGE = 0.1
BEARABLE_LOSS = 0.05  # of margin, which is 1 for a sure and right answer


def harmless_mirrors(
    features: Features, images: np.ndarray, targets: np.ndarray, weights: np.ndarray, groups: np.ndarray | None
) -> tuple[int, ...]:
    """The image axes along which the images may be mirrored; none if they are too few to tell.

    A quick model learns with mirrors and without. With them it must do no worse on held-out images, in any class.
    """
    rows = np.flatnonzero(weights)
    if len(rows) < FEWEST_GROUPS:
        return ()
    rows = rows[stratified_order(targets[rows])[:MOST_IMAGES]]
    images, truth = images[rows], pd.factorize(targets[rows])[0]
    groups = find_copies(images, None if groups is None else groups[rows]).groups
    if groups.max() + 1 < FEWEST_GROUPS:
        return ()
    upright, axes = flat_features(features, images), []
    gamma = 1 / (4 * float(upright.var(0).sum()) or 1)
    without = _held_out_margins(rbf_kernel(upright, gamma=gamma), truth, groups)
    for axis in (0, 1):
        both = np.concatenate([upright, flat_features(features, mirrored(images, (axis,)))])
        gains = _held_out_margins(rbf_kernel(both, gamma=gamma), truth, groups) - without
        gains = pd.Series(gains).groupby([truth, groups]).mean()  # copies are one piece of evidence
        by_class = gains.groupby(level=0)
        is_hurt = by_class.mean() < -np.maximum(3 * by_class.sem(), BEARABLE_LOSS)
        if gains.mean() > -gains.sem() and not is_hurt.any():
            axes.append(axis)
    return tuple(axes)


def _held_out_margins(similarities: np.ndarray, truth: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The true class's lead in score over the next. `similarities` is of the images, and then of any mirrors."""
    members = np.resize(truth, len(similarities))[:, None] == np.arange(truth.max() + 1)
    # Mirrors share their images' weight, or a model with them would seem surer only for being less penalised.
    model, margins = KernelRidge(RIDGE * len(members) / len(truth), kernel="precomputed"), np.empty(len(truth))
    for _, held in GroupKFold(5).split(truth, groups=groups):
        kept = ~np.isin(np.arange(len(members)) % len(truth), held)
        model.fit(similarities[kept][:, kept], members[kept].astype(np.float32))
        scores = model.predict(similarities[held][:, kept])
        margins[held] = scores[members[held]] - np.where(members[held], -np.inf, scores).max(1)
    return margins
