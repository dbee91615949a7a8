"""Keeps whatever else holds a layer's coefficients right when its grid changes: optimizers, averages and replicas."""

import gc
from datetime import timedelta
from functools import cache
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.optim.swa_utils import AveragedModel

LAYERS: WeakSet[Any] = WeakSet()  # every KAN layer that is alive
RANKS_TIMEOUT = timedelta(minutes=2)


def _alive(*classes: type) -> list[Any]:
    """Every object of these classes. A parameter does not know who holds it, so this searches the process: 0.1 s."""
    kinds = list(classes)
    for kind in kinds:
        kinds.extend(kind.__subclasses__())
    return [thing for thing in gc.get_referrers(*kinds) if type(thing) in kinds]


def check_free_to_move(layer: nn.Module) -> None:
    # FSDP has no public mark on the layers that it shards.
    if type(layer.coefficients) is not nn.Parameter or getattr(layer, "_is_fsdp_managed_module", False):
        raise RuntimeError(
            "this layer's coefficients are sharded, masked or parametrised, so a refit would be lost. "
            "Change its grid before you apply that, or remove it first"
        )
    for other in list(LAYERS):
        if other._parameters.get("coefficients") is layer.coefficients and other.grid is not layer.grid:
            raise RuntimeError("another layer shares these coefficients but not their grid. Share the whole layer")


def averaged_copies(layer: nn.Module) -> list[Any]:
    """The layer's copies inside `AveragedModel`s, which go on mixing its coefficients into their own."""
    copies = {other for other in list(LAYERS) if other.copied_from == layer.identity}
    averages = _alive(AveragedModel) if copies else []
    return [module for average in averages for module in average.modules() if module in copies]


def renew(parameter: Tensor, data: Tensor) -> None:
    """While an earlier graph is alive, only a change of dtype makes autograd forget a parameter's shape and stream."""
    parameter.data = parameter.new_empty(0, dtype=torch.complex64)
    parameter.data = data


@torch.inference_mode(False)  # as in a validation hook, whose tensors could never be trained
def overwrite(parameter: nn.Parameter, values: Tensor, nearest: Tensor, optimizer: Optimizer | None) -> None:
    """Give `parameter` new values, of any grid size. It stays the same object, so all who hold it go on with it.

    `nearest` (inputs, new bases) names the old control point whose running moments each new one takes.
    """
    old_shape, resized = parameter.shape, parameter.shape != values.shape
    parameter.grad = None  # it describes the old bases
    if resized:
        renew(parameter, values.new_empty(values.shape))
    parameter.detach().copy_(values.detach())
    known = optimizer is not None and _trains(optimizer, parameter) and not resized
    found: list[Any] = [optimizer] if known else _alive(Optimizer, DistributedDataParallel)
    optimizers = {id(each.state): each for each in found if _trains(each, parameter)}  # wrappers may share a state
    for each in optimizers.values():
        _carry_state(each, parameter, old_shape, nearest)
    wrappers = (each for each in found if resized and isinstance(each, DistributedDataParallel))
    for wrapper in wrappers:
        if any(held is parameter for held in wrapper.parameters()):
            wrapper._remove_autograd_hooks()  # or they would fire beside those of the next wrapper
            wrapper.register_forward_pre_hook(_refuse_outdated_wrapper)


def _trains(holder: Any, parameter: nn.Parameter) -> bool:
    return any(held is parameter for group in getattr(holder, "param_groups", ()) for held in group["params"])


def _carry_state(optimizer: Optimizer, parameter: nn.Parameter, old_shape: torch.Size, nearest: Tensor) -> None:
    if hasattr(optimizer, "_numel_cache"):  # L-BFGS, torch's or pykan's: its history is one vector, for the old grid
        optimizer.state.clear()
        optimizer._numel_cache = None  # it counts its parameters once, and has no public way to count again
    elif parameter in optimizer.state:
        state, index = optimizer.state.pop(parameter), nearest.to(parameter.device).unsqueeze(-1).expand_as(parameter)
        moments = {name: value for name, value in state.items() if isinstance(value, Tensor) and value.ndim}
        if all(value.shape == old_shape for value in moments.values()):  # others, such as Adafactor's, start again
            optimizer.state[parameter] = state | {name: value.gather(1, index) for name, value in moments.items()}


def _refuse_outdated_wrapper(*_: Any) -> None:
    raise RuntimeError(
        "a KAN layer's grid size has changed since DistributedDataParallel laid out its gradients. Change it on "
        "every rank, then wrap the model again: ddp = DistributedDataParallel(ddp.module)"
    )


def from_all_ranks(samples: Tensor) -> Tensor:
    """The rows of every process under `torch.distributed`, so that all replicas make the same change."""
    if not (distributed.is_available() and distributed.is_initialized()):
        return samples
    parts: list[Any] = [None] * distributed.get_world_size()
    try:
        distributed.all_gather_object(parts, samples.cpu().clone(), _side_group(distributed.group.WORLD))
    except RuntimeError as error:
        raise RuntimeError(
            f"every rank must call fit_grid or update_grid, within {RANKS_TIMEOUT.seconds} s of the others. For a "
            "layer that the other ranks do not replicate, set layer.replicated = False"
        ) from error
    return torch.cat(parts).to(samples.device)


@cache
def _side_group(world: object) -> Any:
    """On a group of its own, a rank that calls alone times out, and cannot be mistaken for the others' gradients."""
    return distributed.new_group(backend="gloo", timeout=RANKS_TIMEOUT)
