"""Forward and backward passes as CUDA graphs: a small network's step is otherwise all launch overhead."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from pfs_lib.kan.holders import renew
from pfs_lib.training.objective import LayerInputs

WARM_UP = 2  # ordinary calls for each batch size, in which kernels compile and libraries pick their algorithms
_PLAIN_KINDS = "activation", "batchnorm", "container", "conv", "dropout", "flatten", "linear", "pooling"
STEADY_MODULES = ("pfs_lib.", *(f"torch.nn.modules.{kind}" for kind in _PLAIN_KINDS))


def replayable(model: nn.Module) -> bool:
    """Whether every step does the same work. A user's own modules and hooks may not, and a replay would skip them."""
    return all(
        type(part).__module__.startswith(STEADY_MODULES)
        and not (part._forward_hooks or part._forward_pre_hooks or part._backward_hooks or part._backward_pre_hooks)
        and getattr(part, "momentum", 0) is not None  # such a batch norm reads its step count back from the device
        for part in model.modules()
    ) and not any(each._backward_hooks or each._post_accumulate_grad_hooks for each in model.parameters())


class Replayed:
    """Stands in for `Objective.backward`.

    Python runs only while a graph is recorded, and each replay overwrites the tensors that the last one returned.
    """

    def __init__(self, backward: Callable[..., Any], parameters: Iterable[Tensor]) -> None:
        self.backward, self.parameters = backward, list(parameters)
        self.stream = torch.cuda.Stream(self.parameters[0].device)
        for parameter in self.parameters:  # a gradient that went by way of another stream could not be recorded
            renew(parameter, parameter.data)
        self.calls = Counter[int]()
        self.recorded: dict[int, tuple[Any, ...]] = {}

    def __call__(self, seen: LayerInputs, *inputs: Tensor) -> Any:
        size = inputs[0].shape[0]
        self.calls[size] += 1
        if self.calls[size] <= WARM_UP:
            return self._warm_up(partial(self.backward, seen, *inputs))
        if size not in self.recorded:
            self.recorded[size] = self._record(seen, [tensor.clone() for tensor in inputs])
        graph, slots, outputs, gradients = self.recorded[size]
        for slot, tensor in zip(slots, inputs, strict=True):
            slot.copy_(tensor)
        graph.replay()
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            parameter.grad = gradient
        return outputs

    def _warm_up(self, step: Callable[[], Any]) -> Any:
        main = torch.cuda.current_stream(self.stream.device)
        self.stream.wait_stream(main)
        with torch.cuda.stream(self.stream):
            outputs = step()
        main.wait_stream(self.stream)
        return outputs

    def _record(self, seen: LayerInputs, slots: list[Tensor]) -> tuple[Any, ...]:
        graph = torch.cuda.CUDAGraph()
        # By default, recording would fail whenever another thread of the program used the card.
        with torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local"):
            outputs = self.backward(seen, *slots)
        return graph, slots, outputs, [parameter.grad for parameter in self.parameters]
