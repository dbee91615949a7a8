"""A second device for machines that have none.

Its tensors say that they are on "mps", the strictest accelerator, and compute on the CPU. It sees the calls that
Python makes, so it checks our code and not torch's own backward passes.
"""

from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.weak import WeakIdKeyDictionary

DEVICE = torch.device("mps")
PLACES = {"cpu", "mps"}
MAY_MIX = {"to", "copy_", "__getitem__", "__setitem__", "__set__", "_has_compatible_shallow_copy_type"}
READS = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__", "equal", "allclose"}
SIZED_BY_VALUES = {"nonzero", "unique", "bincount", "masked_select"}
NEEDS_CONTIGUOUS = {"batch_norm", "conv1d", "conv2d", "conv3d"}

_storages = WeakIdKeyDictionary()  # those on the device, which may outlive a test in the library's caches


def _is_named(value):
    return isinstance(value, str | torch.device) and str(value) == DEVICE.type


class StandIn(TorchFunctionMode):
    """Raises where the device would. `waits` lists the calls that would have made the host wait for it."""

    def __init__(self):
        super().__init__()
        self.waits = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        name = function.__self__.__name__ if name == "__get__" else name
        if name in ("device", "_parse_to", "is_cpu", "is_mps"):
            if isinstance(args[0], torch.Tensor) and self._holds(args[0]):
                return {"device": DEVICE, "is_cpu": False, "is_mps": True}[name]
            return function(*args, **kwargs)
        leaves = tree_leaves((args, kwargs))
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        held = [tensor for tensor in tensors if self._holds(tensor)]
        if held:
            self._check(name, tensors, held)
        to_device = self._goes_to_device(name, leaves, tensors, held)
        args, kwargs = tree_map(lambda leaf: "cpu" if _is_named(leaf) else leaf, (args, kwargs))
        result = function(*args, **kwargs)
        from_device = bool(held) and held[0] is leaves[0]
        if name in ("to", "cpu", "tensor", "as_tensor", "new_tensor") and (to_device != from_device or "new" in name):
            self.waits.append(name)  # a copy between the host and the device
            result = result.clone()
        for tensor in tree_leaves(result):
            if to_device and isinstance(tensor, torch.Tensor):
                if tensor.dtype == torch.float64:
                    raise TypeError(f"{name}: the device has no float64")
                _storages[tensor.untyped_storage()] = True
        return result

    def _holds(self, tensor):
        return tensor.untyped_storage() in _storages

    def _goes_to_device(self, name, leaves, tensors, held):
        if places := [leaf for leaf in leaves if isinstance(leaf, str | torch.device) and str(leaf) in PLACES]:
            return _is_named(places[0])
        if name in ("to", "copy_"):
            return self._holds(tensors[-1 if name == "to" else 0])
        return bool(held) and name != "cpu"

    def _check(self, name, tensors, held):
        strays = [tensor for tensor in tensors if tensor.ndim and not self._holds(tensor)]
        indexing = name in ("__getitem__", "__setitem__")
        if name in ("numpy", "__array__"):
            raise TypeError("a tensor on the device was taken for a NumPy array")
        if (strays and name not in MAY_MIX) or (indexing and not self._holds(tensors[0])):
            raise RuntimeError(f"{name} got tensors from both the CPU and the device")
        if name in NEEDS_CONTIGUOUS and not all(tensor.is_contiguous() for tensor in held):
            raise RuntimeError(f"{name} got a tensor that is not contiguous")
        by_mask = indexing and any(tensor.dtype == torch.bool for tensor in tensors[1:])
        if name in READS | SIZED_BY_VALUES or by_mask or (strays and (indexing or name == "copy_")):
            self.waits.append(name)


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)


@contextmanager
def stand_in():
    """The device, with a generator of its own whose state is in `random_state`."""
    mode = StandIn()
    mode.random_state = torch.Generator().get_state()
    with (
        patch("torch.Generator", _Generator),
        patch("torch.mps.get_rng_state", lambda device: mode.random_state),
        patch("torch.mps.set_rng_state", lambda state, device: setattr(mode, "random_state", state)),
        mode,
    ):
        yield mode
