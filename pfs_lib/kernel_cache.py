"""numba's disk cache, made to notice edits in the files that a kernel calls into, and never to stop a program."""

import hashlib
import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache


class _OptionalCache(FunctionCache):
    """A damaged file or a full disk costs only a compilation. numba has no setting for this."""

    def load_overload(self, *args: Any) -> Any:
        return self._attempt(super().load_overload, *args)

    def save_overload(self, *args: Any) -> None:
        self._attempt(super().save_overload, *args)

    def _attempt(self, access: Callable[..., Any], *args: Any) -> Any:
        with suppress(Exception):  # unpickling a damaged file can raise anything
            return access(*args)
        with suppress(OSError):
            self.flush()  # the index is damaged, or may name code that was never written
        return None


def cached_kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`njit(cache=True)`. numba watches only the kernel's own file, so what that file imports goes into its name."""

    def compile_once(kernel: Callable[..., Any]) -> Any:
        homes = {str(getattr(value, "__module__", "")) for value in kernel.__globals__.values()}
        sources = "".join(inspect.getsource(sys.modules[home]) for home in sorted(homes) if home.startswith("pfs_lib."))
        kernel.__qualname__ += f"_{hashlib.sha256(sources.encode()).hexdigest()[:8]}"
        compiled = njit(nogil=True, **options)(kernel)
        with suppress(RuntimeError):  # no folder can be written to
            compiled._cache = _OptionalCache(kernel)
        return compiled

    return compile_once
