"""How much memory a run may take."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil
from pydantic import ByteSize, TypeAdapter, ValidationError

from ctfix.errors import InputError

MIN_BYTES = 1_000_000  # a smaller number was surely meant as GB


def memory_bytes(size: str | None, root: Path = Path("/")) -> int:
    """The cap that ``--memory`` gives, else most of what is free."""
    if size is None:
        return int(0.8 * min([psutil.virtual_memory().available, *_cgroup_limits(root)]))
    with suppress(ValidationError):
        if (count := int(TypeAdapter(ByteSize).validate_python(size))) >= MIN_BYTES:
            return count
    raise InputError(f"--memory {size}: give a size such as 4GB.")


def _cgroup_limits(root: Path) -> Iterator[int]:
    """The cgroup memory limits, at which a container, SLURM job or systemd unit is killed."""
    groups = root / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controller, path = line.split(":", 2)
        name = "memory.limit_in_bytes" if controller else "memory.max"  # version 1, else 2
        group = PurePosixPath(path.lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # no such file, or "max"
                yield int((root / "sys/fs/cgroup" / controller / folder / name).read_text())
