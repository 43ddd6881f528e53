"""Compiling with Numba, so that only the first run waits for it."""

import contextlib
from collections.abc import Callable
from pathlib import Path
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
    if kernel.stats.cache_path:
        _remove_stale_index(function, Path(kernel.stats.cache_path))
    return kernel


def _remove_stale_index(function: Callable[..., Any], folder: Path) -> None:
    """Numba reads an index before it checks its age, and crashes if a class in it was renamed."""
    source = Path(function.__code__.co_filename)
    for index in folder.glob(f"{source.stem}.{function.__qualname__}-*.nbi"):
        with contextlib.suppress(OSError):
            if index.stat().st_mtime < source.stat().st_mtime:
                index.unlink()
