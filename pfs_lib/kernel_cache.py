"""numba's disk cache, made to notice edits in the files that a kernel calls into."""

import hashlib
import inspect
import sys
from collections.abc import Callable
from typing import Any

from numba import njit


def cached_kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`njit(cache=True)`. numba watches only the kernel's own file, so what that file imports goes into its name."""

    def compile_once(kernel: Callable[..., Any]) -> Any:
        homes = {str(getattr(value, "__module__", "")) for value in kernel.__globals__.values()}
        sources = "".join(inspect.getsource(sys.modules[home]) for home in sorted(homes) if home.startswith("pfs_lib."))
        kernel.__qualname__ += f"_{hashlib.sha256(sources.encode()).hexdigest()[:8]}"
        return njit(nogil=True, cache=True, **options)(kernel)

    return compile_once
