"""The top-scored pixels that edge masks are measured against."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pfs_lib.data.dataset import Dataset
from pfs_lib.kan.network import KAN
from pfs_lib.models.blocks import channel_count
from pfs_lib.pixels.base import Selector
from pfs_lib.pixels.overlap import overlap_ratio, redundancy_ratio
from pfs_lib.pixels.scores import ScoreThreshold, TopScores, contribution_scores

KEY_PIXEL_SHARE = {1: 0.1473, 3: 0.1382}  # PFSKANs §2.2, by number of channels
BASELINES = {"as printed": None, "centred on black": 0.0, "centred on grey": 0.5}  # the readings of Eq. 10


def papers_share(net: Any, data: Dataset, baseline: float | None = None) -> TopScores:
    """`net` is a KAN or, in a run's features, `study.trained(run)`."""
    return TopScores(net, KEY_PIXEL_SHARE[channel_count(data.image_shape)], baseline)


def key_pixel_rules(net: KAN, data: Dataset, baseline: float | None = None) -> dict[str, Selector]:
    """The paper's threshold, and two rules that ignore the scale of the scores by keeping its published share.

    "matched threshold" keeps that share over training images as a whole, and "paper's share" in every image.
    """
    top = papers_share(net, data, baseline)
    matched = float(np.quantile(contribution_scores(net, data.subset(1000).train_images, baseline), 1 - top.share))
    return {
        "score > 0.01": ScoreThreshold(net, 0.01, baseline),
        "matched threshold": ScoreThreshold(net, matched, baseline),
        "paper's share": top,
    }


def compare_masks(key: np.ndarray, edges: np.ndarray) -> pd.DataFrame:
    """A row for each image: OvR, RdR (both NaN with no top-scored pixels), and each mask's share in percent."""
    ratios = {"ovr": overlap_ratio(key, edges), "rdr": redundancy_ratio(key, edges)}
    return pd.DataFrame(ratios).assign(key_share=100 * key.mean((1, 2)), edge_share=100 * edges.mean((1, 2)))


def compare_detectors(key: np.ndarray, masks: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """A row for each detector: the means of `compare_masks`, and its hits.

    `hits` is the percentage of its pixels that are top-scored. Marking more pixels does not raise it, as it does OvR.
    `control_hits` is the same with each mask laid over another image, and `lead` is the difference.
    """
    cycle, rows = np.random.default_rng(0).permutation(len(key)), []
    another = key[np.roll(cycle, 1)[cycle.argsort()]]  # never the image itself
    for method, edges in masks.items():
        hits, control = (100 * (each & edges).sum() / max(edges.sum(), 1) for each in (key, another))
        found = {"hits": hits, "control_hits": control, "lead": hits - control}
        rows.append({"method": method} | compare_masks(key, edges).mean().to_dict() | found)
    return pd.DataFrame(rows)
