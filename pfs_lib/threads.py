"""Runs numba kernels on torch's thread count, without numba's usual side effects."""

import ctypes
import multiprocessing
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import cache
from typing import Any

import numba
import torch
from llvmlite import ir
from numba import prange, types
from numba.extending import intrinsic

from pfs_lib.kernel_cache import cached_kernel

SERIAL_BELOW_NS = 15_000  # handing work to a thread of the pool costs about as much as it saves

_home_pid = os.getpid()  # OpenMP's threads, which torch may have started, do not survive a fork
_pool_lock = threading.Lock()  # numba's `workqueue` layer aborts when two Python threads enter it


def in_threads[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`map`, with a new thread for each item but the first. That suits work of milliseconds."""
    futures: list[Future[Result]] = [Future() for _ in items]

    def work(item: Item, future: Future[Result]) -> None:
        try:
            future.set_result(function(item))
        except Exception as error:
            future.set_exception(error)

    # An executor would refuse work once the main thread has ended.
    threads = [threading.Thread(target=work, args=pair) for pair in zip(items, futures, strict=True)]
    for thread in threads[1:]:
        thread.start()
    for thread in threads[:1]:
        thread.run()
    return [future.result() for future in futures]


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


def count_parts(work: float) -> int:
    """For `run_callback`, from the work's rough cost in ns."""
    if work < SERIAL_BELOW_NS or (threads := torch.get_num_threads()) == 1 or os.getpid() != _home_pid:
        return 1
    return min(threads, _start_pool())


@intrinsic
def _call(_: Any, *kinds: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, *arguments = (builder.extract_value(args[0], i) for i in range(4))
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)
        return context.get_dummy_value()

    return types.none(types.StarArgTuple.from_types(kinds)), generate


@cached_kernel(parallel=True)
def _call_each_part(address: int, parts: int, job: int) -> None:
    for part in prange(parts):
        _call(address, types.int64(part), parts, job)


def run_callback(callback: Any, parts: int, job: bytes) -> None:
    """Run one of the `cached_callbacks` on the threads that torch keeps awake, which suits work of microseconds.

    Calling it by its address lets one parallel loop serve them all: each of those takes seconds to compile.
    """
    if parts == 1:
        callback.ctypes(0, 1, job)
        return
    arguments = callback.address, parts, ctypes.c_void_p.from_buffer(ctypes.c_char_p(job)).value
    with _pool_lock:
        if parts == numba.config.NUMBA_NUM_THREADS:
            _call_each_part(*arguments)
            return
        # OpenMP respawns its threads whenever the team size changes, so keep to torch's.
        previous = numba.get_num_threads()
        numba.set_num_threads(parts)
        try:
            _call_each_part(*arguments)
        finally:
            numba.set_num_threads(previous)
