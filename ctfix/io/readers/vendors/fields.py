"""Vendors' INI and XML files as named values, and the `Scan` that most of them describe."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any, Self
from xml.etree import ElementTree

import numpy as np

from ctfix.data import Finding
from ctfix.errors import InputError
from ctfix.io.readers.files import TIFF, files_in, numbered, reading
from ctfix.io.readers.images.frames import numbered_views
from ctfix.io.readers.images.raw import RawLayout
from ctfix.scan import Scan, check_size
from ctfix.settings.text_files import read_text


@dataclass(frozen=True)
class Fields:
    """Values by ``section/key`` or by XML path, in any letter case; the first of a name counts."""

    path: Path
    values: Mapping[str, str]

    @classmethod
    def from_ini(cls, path: Path) -> Self:
        # configparser stops at the free text, repeats and indentation of real files.
        values: dict[str, str] = {}
        section = ""
        for line in map(str.strip, read_text(path).splitlines()):
            key, equals, value = line.partition("=")
            if line.startswith("[") and "]" in line:
                section = line[1 : line.index("]")].strip()
            elif equals:
                values.setdefault(f"{section}/{key.strip()}".lower(), value.strip().strip('"'))
        return cls(path, values)

    @classmethod
    def from_xml(cls, path: Path) -> Self:
        """Elements are ``parent/name`` and attributes ``parent/name@attribute``."""
        with reading(path):
            root = ElementTree.fromstring(read_text(path).strip())
        values: dict[str, str] = {}
        for parent in root.iter():
            for element in parent:
                name = f"{_local(parent.tag)}/{_local(element.tag)}"
                values.setdefault(name, (element.text or "").strip())
                for attribute, value in element.attrib.items():
                    values.setdefault(f"{name}@{_local(attribute)}", value)
        return cls(path, values)

    def text(self, key: str) -> str:
        return self.values.get(key.lower(), "")

    def get(self, key: str) -> float | None:
        return parse_number(self.text(key), f"{self.path}: {key}") if self.text(key) else None

    def __getitem__(self, key: str) -> float:
        if (value := self.get(key)) is None:
            raise InputError(f"{self.path}: has no value for {key}. Is the file complete?")
        return value

    def length(self, key: str) -> float:
        if self[key] < 1e-9:
            raise InputError(f"{self.path}: {key} is {self.text(key)}, but must be above zero.")
        return self[key]

    def is_on(self, key: str) -> bool:
        return self.text(key).lower() in ("1", "true", "yes", "on")

    def shape(self, views: str, rows: str, columns: str) -> tuple[int, int, int]:
        shape = round(self[views]), round(self[rows]), round(self[columns])
        check_size(self.path, *shape)
        return shape

    def pick(self, **names: str) -> dict[str, float | None]:
        """Profile keys from the vendor's names for them. Zero stands for not recorded."""
        return {key: self.get(name) or None for key, name in names.items()}


def _local(tag: str) -> str:
    return tag.rpartition("}")[2].lower()


def parse_number(text: str, where: str) -> float:
    """Machines write no thousands separators, so a comma is a decimal one."""
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not abs(value) < 1e15:
        raise InputError(f"{where} is {text[:40]!r}, which is not a usable number.")
    return value


def angle_table(path: Path, column: int, count: int) -> np.ndarray:
    """The angles of views 1 to ``count``, from the lines that start with those numbers."""
    lines = (re.split(r"[\s:;]+", line.strip()) for line in read_text(path).splitlines())
    # A later line wins, since a header may hold a line of numbers too.
    table = {int(cells[0]): cells for cells in lines if cells[0].isdecimal() and cells[column:]}
    if lacking := [view for view in range(1, count + 1) if view not in table]:
        raise InputError(f"{path}: has no angle for view {lacking[0]} of {count}.")
    cells = [table[view][column] for view in range(1, count + 1)]
    return np.array([parse_number(cell, f"{path}: an angle") for cell in cells])


def last_part(windows_path: str) -> str:
    """Embedded paths belong to another computer."""
    return PureWindowsPath(windows_path).name


def unapplied(what: str, is_there: object) -> tuple[Finding, ...]:
    """For a correction of the vendor's whose sign or unit is not known."""
    note = f"The scanner's {what} was not applied, so edges may be a little soft."
    return (Finding("info", note),) if is_there else ()


def only(files: Sequence[Path]) -> Path:
    if len(files) > 1:
        listed = ", ".join(file.name for file in files[:6])
        raise InputError(f"{files[0].parent}: holds several scans: {listed}. Name one of them.")
    return files[0]


def find_frames(folder: Path, *prefixes: str, suffixes: tuple[str, ...] = TIFF) -> dict[int, Path]:
    """The numbered files of the first prefix that has any."""
    files = files_in(folder, suffixes)
    return next(filter(None, (numbered(files, prefix) for prefix in prefixes)), {})


def cone_scan(
    fields: Fields,
    vendor: str,
    found: Mapping[int, Path],
    first: int,
    shape: tuple[int, int, int],
    metadata: Mapping[str, Any],
    raw: RawLayout | None = None,
    findings: tuple[Finding, ...] = (),
    **rest: Any,
) -> Scan:
    """A flat-panel scan whose frames are numbered from ``first``."""
    numbers = range(first, first + shape[0])
    # One more is usual: the first view again, at the end of the turn.
    if len(found.keys() - numbers) > 1:
        note = f"There are {len(found)} frames, but {fields.path.name} lists {len(numbers)}."
        findings += (Finding("warn", f"{note} The rest were left out."),)
    return Scan(
        path=fields.path,
        format=vendor,
        metadata={"beam": "cone", "detector": "flat", **metadata},
        findings=findings,
        **numbered_views(found, numbers, shape[1:], raw),
        **rest,
    )


def pitch(row_mm: float, column_mm: float) -> float | tuple[float, float]:
    return column_mm if row_mm == column_mm else (row_mm, column_mm)
