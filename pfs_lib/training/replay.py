"""Forward and backward passes as CUDA graphs: a small network's step is otherwise all launch overhead."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

WARM_UP = 2  # ordinary calls for each batch size, in which kernels compile and libraries pick their algorithms


def replayable(model: nn.Module) -> bool:
    """Whether every step does the same work. A user's own modules and hooks may not, and a replay would skip them."""
    return all(
        type(part).__module__.startswith(("torch.nn.modules.", "pfs_lib."))
        and not (part._forward_hooks or part._forward_pre_hooks or part._backward_hooks or part._backward_pre_hooks)
        and getattr(part, "momentum", 0) is not None  # such a batch norm reads its step count back from the device
        for part in model.modules()
    )


class Replayed:
    """Stands in for `backward(*inputs)`, which must leave gradients on `parameters` and never wait for the device.

    Python runs only while a graph is recorded, and each replay overwrites the tensors that the last one returned.
    """

    def __init__(self, backward: Callable[..., Any], parameters: Iterable[Tensor]) -> None:
        self.backward, self.parameters = backward, list(parameters)
        self.stream = torch.cuda.Stream(self.parameters[0].device)
        self.calls = Counter[int]()
        self.recorded: dict[int, tuple[Any, ...]] = {}

    def __call__(self, *inputs: Tensor) -> Any:
        size = inputs[0].shape[0]
        self.calls[size] += 1
        if self.calls[size] <= WARM_UP:
            return self._warm_up(inputs)
        if size not in self.recorded:
            self.recorded[size] = self._record([tensor.clone() for tensor in inputs])
        graph, slots, outputs, gradients = self.recorded[size]
        for slot, tensor in zip(slots, inputs, strict=True):
            slot.copy_(tensor)
        graph.replay()
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            parameter.grad = gradient
        return outputs

    def _warm_up(self, inputs: tuple[Tensor, ...]) -> Any:
        main = torch.cuda.current_stream(self.stream.device)
        self.stream.wait_stream(main)
        with torch.cuda.stream(self.stream):
            outputs = self.backward(*inputs)
        main.wait_stream(self.stream)
        return outputs

    def _record(self, slots: list[Tensor]) -> tuple[Any, ...]:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self.stream):
            outputs = self.backward(*slots)
        return graph, slots, outputs, [parameter.grad for parameter in self.parameters]
