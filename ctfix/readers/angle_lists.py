"""The text file that the key ``angles_file`` names: one angle in degrees for each frame."""

import re
from pathlib import Path

import numpy as np

from ctfix.errors import InputError
from ctfix.readers.files import reading
from ctfix.text import read_text

Row = list[str]

_ANGLE_NAME = re.compile("theta|angle|rot|omega|phi\\b|deg|winkel", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_DECORATION = str.maketrans({"\N{MINUS SIGN}": "-"} | dict.fromkeys("°\"'[]=\ufeff\x1a", " "))
_SEPARATOR = re.compile(r"[\s,;]+|:\s")


def read_angles(path: Path, count: int) -> np.ndarray:
    """The angles of ``count`` frames, from a list or from one column of a table.

    A comma may separate values or mark decimals. Both readings are tried, and the file is
    refused if they both give ``count`` angles, but different ones.
    """
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the key angles_file.")
    with reading(path):
        text = read_text(path).translate(_DECORATION)
    texts = [text]
    if "," in text and not re.search(r"[0-9]\.[0-9]+,[-+0-9]|,[0-9]+,[0-9]", text):
        texts.append(re.sub("(?<=[0-9]),(?=[0-9])", ".", text))
    readings, problems = [], []
    for each in texts:
        try:
            readings.append(_angles(path, each, count))
        except InputError as problem:
            problems.append(problem)
    if not readings:
        raise problems[-1]
    named = [angles for angles, fits_heading in readings if fits_heading]
    first, *others = named or [angles for angles, _ in readings]
    if others and not np.array_equal(first, others[0]):
        raise InputError(
            f"{path}: its commas could separate two columns or mark decimals.\n"
            "Write one angle on each line, with a decimal point."
        )
    return first


def _angles(path: Path, text: str, count: int) -> tuple[np.ndarray, bool]:
    """The angles, and whether the table has a heading for each of its columns."""
    headings, rows = _table(path, text)
    widths = {len(row) for row in rows}
    fits_heading = widths == {len(headings)}
    values = [cell for row in rows for cell in row]
    if len(rows) == count and len(widths) == 1 and widths != {1}:
        values = _angle_column(path, rows, headings if fits_heading else [])
    numbers = np.array(list(filter(_NUMBER.fullmatch, values)), float)
    is_list = len(rows) == 1 or len(values) == count
    if len(numbers) != count:
        raise InputError(
            f"{path}: has {len(numbers) if is_list else len(rows)} angles, but the scan has "
            f"{count} views.\nThe angles_file needs one for each, and none for flats or darks."
        )
    return numbers, fits_heading


def _table(path: Path, text: str) -> tuple[Row, list[Row]]:
    """The last line of text above the numbers as headings, and the rows of numbers."""
    headings: Row = []
    rows: list[Row] = []
    for number, line in enumerate(text.splitlines(), 1):
        content, _, comment = line.partition("#")
        cells = [cell for cell in _SEPARATOR.split(content) if cell not in ("", "deg", "degrees")]
        words = [cell for cell in cells if not _NUMBER.fullmatch(cell)]
        # File names and times may stand beside the numbers; plain words make a line a title.
        if len(words) < len(cells) and all(re.search("[0-9]", word) for word in words):
            rows.append(cells)
        elif cells and rows:
            raise InputError(f"{path}, line {number}: {line.strip()[:40]!r} is not an angle.")
        elif not rows and (title := re.sub(r"\(.*?\)", "", content.strip() or comment).strip()):
            headings = re.split("[,;\t]" if re.search("[,;\t]", title) else " +", title)
    return headings, rows


def _angle_column(path: Path, rows: list[Row], headings: Row) -> Row:
    """The column that is headed like angles, or else the only one that is not a frame number."""
    varying = {
        index: list(column)
        for index, column in enumerate(zip(*rows, strict=True))
        if all(map(_NUMBER.fullmatch, column)) and len(set(column)) > 1
    }
    named = [index for index in varying if headings and _ANGLE_NAME.search(headings[index])]
    uncounted = [i for i in varying if np.any(np.diff(np.array(varying[i], float)) != 1)]
    chosen = named or uncounted or [index for index in varying if index][-1:]
    if len(chosen) != 1 or not (named or len(varying) == 1 or len(uncounted) < len(varying)):
        raise InputError(
            f"{path}: has {len(rows[0])} columns, and nothing says which holds the angles.\n"
            "Head that column with the word angle, or remove the others."
        )
    return varying[chosen[0]]
