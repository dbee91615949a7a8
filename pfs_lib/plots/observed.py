"""What each KAN layer of a model receives, and computes from it, in a form to draw."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pfs_lib.kan.conv import KANConv
from pfs_lib.kan.grids import bulk
from pfs_lib.kan.layer import SplineLayer
from pfs_lib.kan.network import KAN
from pfs_lib.kan.recording import layer_inputs

Span = tuple[float, float] | None
MAX_VALUES = 2**20  # of an input; a larger batch is sampled


class Observed(NamedTuple):
    name: str
    layer: SplineLayer
    inputs: Tensor  # (samples, inputs)
    norms: Tensor  # (outputs, inputs)

    def values(self, index: int) -> np.ndarray:
        return self.inputs[:, index].cpu().double().numpy()

    def curves(self, index: int, span: Span) -> tuple[np.ndarray, np.ndarray]:
        """Points along one input, and its edges there: (points, outputs)."""
        reach = [*self.layer.input_grid()[:, index].tolist(), *bulk(self.values(index))]
        points = np.linspace(*(span or (min(reach), max(reach))), 200)
        return points, self.layer.edge_functions(index, torch.tensor(points).to(self.inputs)).cpu().double().numpy()


def observe(model: nn.Module, x: Any) -> list[Observed]:
    """Runs `model` in evaluation mode, so that it changes no running statistics, and restores its modes."""
    names = {layer: name for name, layer in model.named_modules() if isinstance(layer, SplineLayer)}
    if not names:
        raise ValueError(f"expected a model with KAN layers; this {type(model).__name__} has none")
    like, modes = next(iter(names)).grid, {module: module.training for module in model.modules()}
    arguments = [torch.as_tensor(part, device=like.device) for part in (x if isinstance(x, tuple) else [x])]
    arguments = [part.to(like) if part.is_floating_point() else part for part in arguments]  # integers may be tokens
    if isinstance(model, SplineLayer | KAN):  # only these are known to treat each sample alone
        arguments = [_sample(next(iter(names)), *arguments)]
    try:
        with layer_inputs(model.eval()) as seen:
            model(*arguments)
    finally:
        for module, training in modes.items():
            module.training = training
    observed = []
    for layer, inputs in seen.items():
        inputs = _sample(layer, inputs).to(layer.grid)
        if not inputs.numel() or not inputs.isfinite().all():
            raise ValueError("plot_edges needs at least one input, and finite ones, to measure the edges on")
        observed.append(Observed(names[layer], layer, layer.edge_inputs(inputs), layer.edge_norms(inputs)))
    return observed


def _sample(layer: SplineLayer, x: Tensor) -> Tensor:
    sample_dims = 1 + len(layer.axes) if isinstance(layer, KANConv) else 1
    if x.ndim <= sample_dims or x.numel() <= MAX_VALUES:
        return x
    x = x.flatten(0, -sample_dims - 1)
    return x[np.random.default_rng(0).permutation(len(x))[: max(1, MAX_VALUES // x[0].numel())]]
