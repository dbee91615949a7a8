"""Runs numba kernels on torch's thread count, without numba's usual side effects."""

import os
import threading
from collections.abc import Callable
from typing import Any

import numba
import torch

SERIAL_BELOW_NS = 6_000  # handing work to a second thread costs about as much as it saves

_torch_threads = torch.get_num_threads()
_pool_size = numba.get_num_threads()  # starts numba's pool, which resets the OpenMP thread count
if torch.get_num_threads() != _torch_threads:
    torch.set_num_threads(_torch_threads)
_pool_pid = os.getpid()  # the pool does not survive a fork
_pool_lock = threading.Lock()  # numba's `workqueue` layer aborts when two Python threads enter it


def launch(kernel: Callable[..., Any], work: float, *args: Any) -> Any:
    """Call `kernel(parts, *args)`, which must enter no `prange` when `parts` is 1. `work` is its rough cost in ns."""
    parts = min(torch.get_num_threads(), _pool_size)
    if parts == 1 or work < SERIAL_BELOW_NS or os.getpid() != _pool_pid:
        return kernel(1, *args)
    with _pool_lock:
        if parts == _pool_size:
            return kernel(parts, *args)
        # OpenMP respawns its threads whenever the team size changes, so keep to torch's.
        previous = numba.get_num_threads()
        numba.set_num_threads(parts)
        try:
            return kernel(parts, *args)
        finally:
            numba.set_num_threads(previous)
