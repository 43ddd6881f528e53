"""Vendors' INI and XML files as named values, and the cone-beam `Scan` that they describe."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from xml.etree import ElementTree

import numpy as np

from ctfix.data import Finding
from ctfix.errors import InputError
from ctfix.io.readers.files import RAW, reading, unsupported_scan
from ctfix.io.readers.images.frames import numbered_views
from ctfix.io.readers.images.raw import RawLayout
from ctfix.scan import Scan, check_size
from ctfix.settings.text_files import read_text


@dataclass(frozen=True)
class MetadataFile:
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
        """Read XML: elements become ``parent/name``, and attributes ``parent/name@attribute``."""
        with reading(path):
            root = ElementTree.fromstring(read_text(path).strip())
        values: dict[str, str] = {}
        for parent in root.iter():
            for element in parent:
                name = f"{_without_namespace(parent.tag)}/{_without_namespace(element.tag)}"
                values.setdefault(name, (element.text or "").strip())
                for attribute, value in element.attrib.items():
                    values.setdefault(f"{name}@{_without_namespace(attribute)}", value)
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

    def refuse_modes(self, modes: Mapping[str, str]) -> None:
        """Refuse the scan if one of these switches is on; each maps to the name of its mode."""
        for key, mode in modes.items():
            if self.is_on(key):
                raise unsupported_scan(self.path, mode)

    def shape(self, views: str, rows: str, columns: str) -> tuple[int, int, int]:
        shape = round(self[views]), round(self[rows]), round(self[columns])
        check_size(self.path, *shape)
        return shape

    def pick(self, **names: str) -> dict[str, float | None]:
        """Profile keys from the vendor's names for them. Zero stands for not recorded."""
        return {key: self.get(name) or None for key, name in names.items()}

    def cone_scan(
        self,
        vendor: str,
        found: Mapping[int, Path],
        first: int,
        shape: tuple[int, int, int],
        keys: Mapping[str, Any],
        convention: Mapping[str, Any] = {},
    ) -> Scan:
        """A flat-panel scan whose frames are the ``found`` files, numbered from ``first``.

        ``keys`` are the profile keys that the files state; ``convention`` has those only assumed.
        """
        numbers = range(first, first + shape[0])
        is_raw = any(file.suffix.lower() in RAW for file in found.values())
        raw = RawLayout(np.dtype("<u2"), *shape[1:]) if is_raw else None  # as all vendors store it
        fields = numbered_views(found, numbers, shape[1:], raw)
        fields["metadata"] = {"beam": "cone", "detector": "flat", **keys, **convention}
        scan = Scan(path=self.path, format=vendor, convention=tuple(convention), **fields)
        if len(found.keys() - numbers) <= 1:  # one more is usual: the first view again
            return scan
        note = f"There are {len(found)} frames, but {self.path.name} lists {len(numbers)}."
        return scan.with_finding("warn", f"{note} The rest were left out.")


def _without_namespace(tag: str) -> str:
    return tag.rpartition("}")[2].lower()


def parse_number(text: str, where: str) -> float:
    """Parse a number. Scanners write no thousands separators, so a comma is a decimal one."""
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not abs(value) < 1e15:
        raise InputError(f"{where} is {text[:40]!r}, which is not a usable number.")
    return value


def read_angles(path: Path, column: int, count: int) -> np.ndarray:
    """The angles of views 1 to ``count``, from the lines that start with those numbers."""
    lines = (re.split(r"[\s:;]+", line.strip()) for line in read_text(path).splitlines())
    # A later line wins, since a header may hold a line of numbers too.
    table = {int(cells[0]): cells for cells in lines if cells[0].isdecimal() and cells[column:]}
    if lacking := [view for view in range(1, count + 1) if view not in table]:
        raise InputError(f"{path}: has no angle for view {lacking[0]} of {count}.")
    cells = [table[view][column] for view in range(1, count + 1)]
    return np.array([parse_number(cell, f"{path}: an angle") for cell in cells])


def note_unapplied(what: str, is_there: object) -> tuple[Finding, ...]:
    """If ``is_there``, note that a vendor's correction of unknown sign or unit was not applied."""
    note = f"The scanner's {what} was not applied, so edges may be a little soft."
    return (Finding("info", note),) if is_there else ()


def only_file(files: Sequence[Path]) -> Path:
    if len(files) > 1:
        listed = ", ".join(file.name for file in files[:6])
        raise InputError(f"{files[0].parent}: holds several scans: {listed}. Name one of them.")
    return files[0]
