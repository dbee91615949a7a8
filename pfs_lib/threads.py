"""Runs numba kernels on torch's thread count, without numba's usual side effects."""

import multiprocessing
import os
import threading
from collections.abc import Callable
from typing import Any

import numba
import torch

SERIAL_BELOW_NS = 6_000  # handing work to a second thread costs about as much as it saves

# Starting numba's pool resets the OpenMP thread count and fixes the start method of processes: both are put back.
_torch_threads, _start_method = torch.get_num_threads(), multiprocessing.get_start_method(allow_none=True)
_pool_size = numba.get_num_threads()
multiprocessing.set_start_method(_start_method, force=True)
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
