"""A stack of KAN layers, with pruning."""

import warnings
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from pfs_lib.kan import pykan_bridge
from pfs_lib.kan.layer import WEIGHTS, Device
from pfs_lib.kan.linear import KANLinear


class KAN(nn.Module):
    """`KANLinear` layers of the given widths, inputs first."""

    layers: Sequence[KANLinear]
    refit_error = 0.0  # set by `from_pykan`

    def __init__(
        self,
        widths: Sequence[int],
        grid_size: int = 5,
        spline_order: int = 3,
        grid_range: tuple[float, float] = (-1, 1),
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        bias: bool = False,
    ) -> None:
        super().__init__()
        if len(widths) < 2:
            raise ValueError(f"expected at least an input and an output width; got {list(widths)}")
        settings = grid_size, spline_order, grid_range, device, dtype
        layers = (KANLinear(n_in, n_out, *settings, bias=bias) for n_in, n_out in pairwise(widths))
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
    def fit_grid(self, x: Tensor, optimizer: Optimizer | None = None, *, keep_function: bool | None = None) -> float:
        """`fit_grid` on each layer in turn; returns the largest error."""
        if keep_function is None:
            keep_function = not all(layer.is_untrained() for layer in self.layers)
        return max(layer.fit_grid(seen, optimizer, keep_function=keep_function) for layer, seen in self._walk(x))

    @torch.no_grad()
    def update_grid(self, x: Tensor, optimizer: Optimizer | None = None, *, keep_shape: float = 0.0) -> float:
        """`update_grid` on each layer in turn; returns the largest error."""
        return max(layer.update_grid(seen, optimizer, keep_shape=keep_shape) for layer, seen in self._walk(x))

    def refine(self, grid_size: int, optimizer: Optimizer | None = None) -> float:
        """`refine` on each layer; returns the largest error."""
        return max(layer.refine(grid_size, optimizer) for layer in self.layers)

    @torch.no_grad()
    def prune(self, x: Tensor, threshold: float = 0.01) -> KAN:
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
        layers = []
        for old, (inputs, outputs) in zip(self.layers, pairwise(kept), strict=True):
            state = {name: getattr(old, name)[inputs][..., outputs].contiguous() for name in WEIGHTS}
            state |= {"grid": old.grid[:, inputs], "scaling": old.scaling[:, inputs], "order": old.order.clone()}
            if old.bias is not None:
                state["bias"] = old.bias[outputs]
            layers.append(KANLinear.from_state(state).train(old.training))
            for name, parameter in layers[-1].named_parameters():
                parameter.requires_grad = getattr(old, name).requires_grad
        return self._of(layers, self.training)

    def to_pykan(self) -> Any:
        """The same function as a `kan.KAN` on the CPU, for pykan's diagrams and symbolic tools.

        pykan cannot scale its inputs, so after `fit_grid` it gets one more layer, of straight lines, in front.
        """
        return pykan_bridge.to_pykan(self.layers).train(self.training)

    @classmethod
    def from_pykan(cls, model: Any, tolerance: float = 1e-3) -> KAN:
        """The function of a `kan.KAN`, on the CPU: exact for uniform grids.

        Adaptive grids are refitted on uniform ones, fine enough to keep the splines within `tolerance` of their size.
        A warning and `refit_error` then give the root-mean-square change of the edges, in the worst layer.
        """
        layers, error = pykan_bridge.from_pykan(model, tolerance)
        net = cls._of(layers, model.training)
        net.refit_error = error
        if error:
            sizes = [layer.grid_size for layer in layers]
            warnings.warn(f"pykan's adaptive grids were refitted on {sizes} cells; RMS error {error:.2g}", stacklevel=2)
        return net

    @staticmethod
    def _of(layers: list[KANLinear], training: bool) -> KAN:
        net = KAN([1, 1], device="meta").train(training)
        net.add_module("layers", nn.ModuleList().train(training).extend(layers))
        return net

    def _walk(self, x: Tensor) -> Iterator[tuple[KANLinear, Tensor]]:
        """Each layer with its input."""
        *hidden, last = self.layers
        for layer in hidden:
            yield layer, x
            x = layer(x.to(layer.grid.dtype))  # each layer's own methods take any precision too
        yield last, x
