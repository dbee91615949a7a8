"""Reaches the KAN layers inside any model."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from torch import Tensor, nn

from pfs_lib.kan.layer import SplineLayer


@contextmanager
def layer_inputs(model: nn.Module) -> Iterator[dict[SplineLayer, Tensor]]:
    """Yields a dict that holds each KAN layer's input from the latest forward pass.

    With it, any model can be regularised, have its grids updated or have its edges plotted.
    """
    seen: dict[SplineLayer, Tensor] = {}

    def record(layer: SplineLayer, args: tuple[Tensor, ...], kwargs: dict[str, Tensor]) -> None:
        seen[layer] = args[0] if args else kwargs["x"]

    with ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, SplineLayer):
                hooks.enter_context(layer.register_forward_pre_hook(record, with_kwargs=True))
        yield seen
