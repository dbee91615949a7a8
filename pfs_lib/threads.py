"""Runs numba kernels on torch's thread count, without numba's usual side effects."""

import multiprocessing
import os
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import torch

SERIAL_BELOW_NS = 6_000  # handing work to a second thread costs about as much as it saves

_home_pid = os.getpid()  # OpenMP's threads, which torch may have started, do not survive a fork
_pool_lock = threading.Lock()  # numba's `workqueue` layer aborts when two Python threads enter it


@cache
def _start_pool() -> int:
    """Start numba's pool, as loading any parallel kernel would, and return its size."""
    with _pool_lock:
        # Starting it resets the OpenMP thread count and fixes the start method of processes: both are put back.
        torch_threads, start_method = torch.get_num_threads(), multiprocessing.get_start_method(allow_none=True)
        numba.get_num_threads()
        multiprocessing.set_start_method(start_method, force=True)
        if torch.get_num_threads() != torch_threads:
            torch.set_num_threads(torch_threads)
    return numba.config.NUMBA_NUM_THREADS


def launch(kernel: Callable[..., Any], work: float, *args: Any) -> Any:
    """Call `kernel(parts, *args)`, which must enter no `prange` when `parts` is 1. `work` is its rough cost in ns."""
    pool_size = _start_pool()
    parts = 1 if work < SERIAL_BELOW_NS else min(torch.get_num_threads(), pool_size)
    if parts == 1 or os.getpid() != _home_pid:
        return kernel(1, *args)
    with _pool_lock:
        if parts == pool_size:
            return kernel(parts, *args)
        # OpenMP respawns its threads whenever the team size changes, so keep to torch's.
        previous = numba.get_num_threads()
        numba.set_num_threads(parts)
        try:
            return kernel(parts, *args)
        finally:
            numba.set_num_threads(previous)
