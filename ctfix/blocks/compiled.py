"""Compiling with Numba, so that only the first run waits for it."""

import contextlib
import os
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numba


def compiled(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """``numba.njit`` without the interpreter's lock, cached wherever this user can write."""
    kernel = numba.njit(nogil=True, error_model="numpy", **options)(function)
    try:
        kernel.enable_caching()
    except RuntimeError:  # neither the package's folder nor the home folder is writable
        with (
            contextlib.suppress(OSError, RuntimeError),
            mock.patch.object(numba.config, "CACHE_DIR", str(_private_folder())),
        ):
            kernel.enable_caching()
    return kernel


def _private_folder() -> Path:
    """Cached code is run, so nobody else may be able to put any there."""
    folder = Path(tempfile.gettempdir(), f"ctfix-compiled-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o077:
        raise PermissionError(folder)
    return folder
