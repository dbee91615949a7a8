"""Hands a trained network to pykan."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from pfs_lib.kan.linear import KANLinear


@torch.no_grad()
def to_pykan(layers: Sequence[KANLinear]) -> Any:
    import kan  # takes seconds

    widths = [layers[0].in_features, *(layer.out_features for layer in layers)]
    sizes, orders = [layer.grid_size for layer in layers], [layer.spline_order for layer in layers]
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):  # pykan's constructor reseeds everything
        twin = kan.KAN(widths, grid=sizes if len(set(sizes)) > 1 else sizes[0], k=orders[0], auto_save=False)
    random.setstate(python_state)
    np.random.set_state(numpy_state)
    if layers[0].grid.dtype == torch.float64:
        twin.double()
    for layer, theirs in zip(layers, twin.act_fun, strict=True):
        low, high = layer.grid.cpu().double().unsqueeze(-1)
        steps = torch.arange(-layer.spline_order, layer.grid_size + layer.spline_order + 1)
        theirs.grid.copy_(low + (high - low) / layer.grid_size * steps)
        theirs.coef.copy_(layer.coefficients.transpose(1, 2))
        theirs.scale_sp.copy_(layer.spline_weight)
        theirs.scale_base.copy_(layer.base_weight)
    return twin
