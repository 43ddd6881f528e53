"""Compiling with Numba, so that only the first run waits for it."""

import contextlib
from collections.abc import Callable
from typing import Any

import numba

from ctfix.compute.cache_folder import private_folder


def compiled(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """``numba.njit`` without the interpreter's lock, cached wherever this user can write.

    Numba renews its cache only when the function's own file changes.
    """
    kernel = numba.njit(nogil=True, error_model="numpy", **options)(function)
    try:
        kernel.enable_caching()
    except RuntimeError:  # neither the package's folder nor the home folder is writable
        with contextlib.suppress(OSError, RuntimeError):
            numba.config.CACHE_DIR = str(private_folder())  # type: ignore[attr-defined]
            kernel.enable_caching()
    return kernel
