"""A stack of KAN layers, with pruning."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from pfs_lib.kan.layer import Device
from pfs_lib.kan.linear import KANLinear
from pfs_lib.kan.pykan_bridge import to_pykan


class KAN(nn.Module):
    """`KANLinear` layers of the given widths, inputs first."""

    layers: Sequence[KANLinear]

    def __init__(
        self,
        widths: Sequence[int],
        grid_size: int = 5,
        spline_order: int = 3,
        grid_range: tuple[float, float] = (-1, 1),
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if len(widths) < 2:
            raise ValueError(f"expected at least an input and an output width; got {list(widths)}")
        layers = (KANLinear(*pair, grid_size, spline_order, grid_range, device, dtype) for pair in pairwise(widths))
        self.add_module("layers", nn.ModuleList(layers))

    @property
    def widths(self) -> list[int]:
        return [self.layers[0].in_features, *(layer.out_features for layer in self.layers)]

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x)
        return x

    def regularization_loss(self, x: Tensor, l1: float = 1.0, entropy: float = 1.0) -> Tensor:
        """What λ multiplies in PFSKANs Eq. 5, over all layers."""
        return torch.stack([layer.regularization_loss(seen, l1, entropy) for layer, seen in self._walk(x)]).sum()

    @torch.no_grad()
    def update_grid(
        self, x: Tensor, optimizer: torch.optim.Optimizer | None = None, *, keep_shape: float = 0.0
    ) -> float:
        """`update_grid` on each layer in turn; returns the largest error."""
        return max(layer.update_grid(seen, optimizer, keep_shape=keep_shape) for layer, seen in self._walk(x))

    def refine(self, grid_size: int, optimizer: torch.optim.Optimizer | None = None) -> float:
        """`refine` on each layer; returns the largest error."""
        return max(layer.refine(grid_size, optimizer) for layer in self.layers)

    @torch.no_grad()
    def prune(self, x: Tensor, threshold: float = 0.01) -> "KAN":
        """A copy without the hidden nodes whose largest incoming or outgoing edge norm on x is under `threshold`.

        Each layer keeps at least its strongest node.
        """
        if not x.numel() or not x.isfinite().all():
            raise ValueError("prune needs at least one input, and finite ones, to measure the edges on")
        norms = [layer.edge_norms(seen) for layer, seen in self._walk(x)]
        strengths = (torch.minimum(incoming.amax(1), outgoing.amax(0)) for incoming, outgoing in pairwise(norms))
        hidden = [(nodes >= threshold).index_fill(0, nodes.argmax(), True).nonzero()[:, 0] for nodes in strengths]
        first, last = (torch.arange(self.widths[end], device=x.device) for end in (0, -1))
        kept = [first, *hidden, last]
        pruned = KAN([len(nodes) for nodes in kept], spline_order=self.layers[0].spline_order, device="meta")
        for old, new, (inputs, outputs) in zip(self.layers, pruned.layers, pairwise(kept), strict=True):
            state = {name: weight[inputs].index_select(-1, outputs) for name, weight in old.named_parameters()}
            new.load_state_dict(
                state | {"grid": old.grid.index_select(1, inputs), "order": old.order.clone()}, assign=True
            )
        return pruned

    def to_pykan(self) -> Any:
        """The same function as a `kan.KAN` on the CPU, for pykan's diagrams and symbolic tools."""
        return to_pykan(self.layers)

    def _walk(self, x: Tensor) -> Iterator[tuple[KANLinear, Tensor]]:
        """Each layer with its input."""
        for layer in self.layers:
            yield layer, x
            if layer is not self.layers[-1]:
                x = layer(x)
