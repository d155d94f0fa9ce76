"""Compiles numeric kernels with numba."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import is_jitted

Function = TypeVar("Function", bound=Callable[..., Any])


def jit_kernel(**options: Any) -> Callable[[Function], Function]:
    """Return a `numba.njit` decorator that caches on disk, releases the GIL and divides as IEEE.

    With `NUMBA_DISABLE_JIT=1`, as when coverage is measured, it leaves the function interpreted.
    """

    def compile_lazily(function: Function) -> Function:
        """Return `function` as a kernel that compiles on first call, cached on disk if possible."""
        kernel = numba.njit(nogil=True, error_model="numpy", **options)(function)
        if is_jitted(kernel):
            # If neither the installation nor the home directory is writable, compile at each start.
            with contextlib.suppress(RuntimeError):
                kernel.enable_caching()
        return cast(Function, kernel)

    return compile_lazily


def find_cache_directory() -> str | None:
    """Return the directory in which numba caches this package's kernels, or None if it can't."""
    probe: Any = jit_kernel()(find_cache_directory)
    path = probe.stats.cache_path if is_jitted(probe) else None
    return str(Path(path).parent) if path else None
