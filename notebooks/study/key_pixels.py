"""The top-scored pixels that edge masks are measured against."""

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


def papers_share(net: Any, data: Dataset) -> TopScores:
    """`net` is a KAN or, in a run's features, `study.trained(run)`."""
    return TopScores(net, KEY_PIXEL_SHARE[channel_count(data.image_shape)])


def key_pixel_rules(net: KAN, data: Dataset) -> dict[str, Selector]:
    """The paper's threshold, and two rules that ignore the scale of the scores by keeping its published share.

    "matched threshold" keeps that share over training images as a whole, and "paper's share" in every image.
    """
    top = papers_share(net, data)
    matched = float(np.quantile(contribution_scores(net, data.subset(1000).train_images), 1 - top.share))
    return {
        "score > 0.01": ScoreThreshold(net, 0.01),
        "matched threshold": ScoreThreshold(net, matched),
        "paper's share": top,
    }


def compare_masks(key: np.ndarray, edges: np.ndarray) -> pd.DataFrame:
    """A row for each image: OvR, RdR (both NaN with no top-scored pixels), and each mask's share in percent."""
    ratios = {"ovr": overlap_ratio(key, edges), "rdr": redundancy_ratio(key, edges)}
    return pd.DataFrame(ratios).assign(key_share=100 * key.mean((1, 2)), edge_share=100 * edges.mean((1, 2)))
