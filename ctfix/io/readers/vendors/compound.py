"""Reading ranges of the streams in an OLE compound file; olefile reads only whole ones, slowly."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import olefile


class _OleFile(olefile.OleFileIO):
    def loadfat_sect(self, sect: Any) -> None:
        """Extend the sector table in place. olefile copies it each time, in quadratic time."""
        for sector in np.frombuffer(sect, "<u4").tolist():
            if sector > olefile.MAXREGSECT:
                break
            self.fat.extend(self.sect2array(self.getsect(sector)))


class CompoundFile:
    """Streams by their paths, in any letter case. Threads may read at once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._small: dict[str, bytes] = {}
        self._large: dict[str, tuple[int, int]] = {}  # first sector and size
        with _OleFile(path) as file:
            for name, entry in _streams(file.root):
                if entry.is_minifat:
                    self._small[name] = file.openstream(name).read()
                else:
                    self._large[name] = entry.isectStart, entry.size
            self._sector_bytes, self._next = file.sectorsize, np.asarray(file.fat)
        follows = self._next == np.arange(1, len(self._next) + 1, dtype=np.uint32)
        self._run_ends = np.flatnonzero(~follows)  # consecutive sectors are read in one call

    def size(self, name: str) -> int:
        """A stream's size in bytes; 0 if there is no such stream."""
        name = name.lower()
        return self._large[name][1] if name in self._large else len(self._small.get(name, b""))

    def read(self, name: str, dtype: str = "<f4", span: slice = np.s_[:]) -> np.ndarray:
        """Read a ``span`` of consecutive values; none if there is no such stream."""
        name, each = name.lower(), np.dtype(dtype).itemsize
        if name not in self._large:
            return np.frombuffer(self._small.get(name, b""), dtype)[span]
        sector, size = self._large[name]
        if size > len(self._next) * self._sector_bytes:
            raise EOFError(f"{name} is larger than the file")
        wanted = range(size // each)[span]
        values = np.empty(len(wanted), dtype)
        unfilled, skip = values.view(np.uint8), wanted.start * each
        with self.path.open("rb") as file:
            while unfilled.size:
                if sector >= len(self._next):
                    raise EOFError(f"{name} ends early")
                last = int(self._run_ends[self._run_ends.searchsorted(sector)])
                run_bytes = (last + 1 - sector) * self._sector_bytes
                if skip < run_bytes:
                    file.seek((sector + 1) * self._sector_bytes + skip)
                    piece, unfilled = unfilled[: run_bytes - skip], unfilled[run_bytes - skip :]
                    if file.readinto(piece.data) < piece.size:
                        raise EOFError(f"{name} ends early")
                sector, skip = int(self._next[last]), max(0, skip - run_bytes)
        return values


def _streams(storage: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for entry in storage.kids:
        name = prefix + entry.name.lower()
        if entry.entry_type == olefile.STGTY_STREAM:
            yield name, entry
        yield from _streams(entry, f"{name}/")
