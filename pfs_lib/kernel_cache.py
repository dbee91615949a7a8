"""numba's disk cache, made to notice edits in the files that a kernel calls into, and never to stop a program."""

import hashlib
import inspect
import logging
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

from numba import njit, types
from numba.core.caching import FunctionCache, NullCache
from numba.core.ccallback import CFunc


@cache
def _announce() -> None:
    logging.getLogger("pfs_lib").warning("pfs_lib is compiling kernels for this machine, which takes some seconds.")


class _NoCache(NullCache):
    def load_overload(self, *args: Any) -> None:
        _announce()


class _OptionalCache(FunctionCache):
    """A damaged file or a full disk costs only a compilation. numba has no setting for this."""

    def load_overload(self, *args: Any) -> Any:
        found = self._attempt(super().load_overload, *args)
        if found is None:
            _announce()
        return found

    def save_overload(self, *args: Any) -> None:
        self._attempt(super().save_overload, *args)

    def _attempt(self, access: Callable[..., Any], *args: Any) -> Any:
        with suppress(Exception):  # unpickling a damaged file can raise anything
            return access(*args)
        with suppress(OSError):
            self.flush()  # the index is damaged, or may name code that was never written
        return None


def _digest(function: Callable[..., Any]) -> str:
    """numba watches only a kernel's own file, so this goes into its name. Take it on import: files can change later."""
    homes = {function.__module__, *(str(getattr(value, "__module__", "")) for value in function.__globals__.values())}
    sources = "".join(inspect.getsource(sys.modules[home]) for home in sorted(homes) if home.startswith("pfs_lib."))
    return hashlib.sha256(sources.encode()).hexdigest()[:8]


def _cache_for(kernel: Callable[..., Any], suffix: str) -> Any:
    kernel.__qualname__ += f"_{suffix}"
    with suppress(RuntimeError):  # no folder can be written to
        return _OptionalCache(kernel)
    return _NoCache()


def cached_kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`njit(cache=True)`."""

    def compile_once(kernel: Callable[..., Any]) -> Any:
        disk = _cache_for(kernel, _digest(kernel))
        compiled = njit(nogil=True, no_cfunc_wrapper=True, **options)(kernel)
        compiled._cache = disk
        return compiled

    return compile_once


def cached_callbacks(factory: Callable[..., Callable[[int, int, Any], None]]) -> Callable[..., CFunc]:
    """`cfunc(cache=True)` for each `kernel(part, parts, job's address)` that `factory` makes. None may allocate."""
    digest = _digest(factory)

    @cache
    def compile_once(*variant: Any) -> CFunc:
        kernel = factory(*variant)
        # Two variants must not share a name: cached code finds its parts by name.
        disk = _cache_for(kernel, "_".join([*re.findall(r"\w+", repr(variant)), digest]))
        signature = (types.int64, types.int64, types.voidptr), types.void
        callback = CFunc(kernel, signature, {}, {"_nrt": False, "error_model": "numpy"})
        callback._cache = disk
        callback.compile()
        return callback

    return compile_once
