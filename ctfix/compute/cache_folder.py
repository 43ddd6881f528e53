"""A place for compiled code when the home folder cannot be written, as under some schedulers."""

import os
import stat
import tempfile
from pathlib import Path


def private_folder() -> Path:
    """A temporary folder that only this user can write to, since the code in it gets run."""
    folder = Path(tempfile.gettempdir(), f"ctfix-compiled-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o077:
        raise PermissionError(f"{folder} is not this user's alone")
    return folder
