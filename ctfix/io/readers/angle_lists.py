"""The text file that the key ``angles_file`` names: one angle in degrees for each frame."""

import re
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

import numpy as np

from ctfix.errors import InputError
from ctfix.io.readers.files import reading
from ctfix.io.readers.units import angle_unit_in
from ctfix.scan import Scan
from ctfix.settings.profile import UserSettings
from ctfix.settings.text_files import read_text

Row = list[str]

SAME_ANGLE_DEG = 0.01
_ANGLE_NAME = re.compile(r"theta|angle|rot|omega|phi\b|deg|winkel", re.IGNORECASE)
_COUNTER_NAME = re.compile(r"(frame|index|image|view|number|no|nr)\W*", re.IGNORECASE)
_UNIT = re.compile(r"\(?(deg(rees?)?|rad(ians?)?|[mµu]?[sma]|kv|counts?|-|)\)?", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_DECORATION = str.maketrans({"\N{MINUS SIGN}": "-"} | dict.fromkeys("°\"'[]=\ufeff\x1a", " "))
# Commas beside a decimal point, or two in a row of digits, can only separate values.
_SEPARATING_COMMA = re.compile(r"[0-9]\.[0-9]+,[-+0-9]|[0-9],[0-9]+[.,][0-9]")


def attach_angles(scan: Scan, user: UserSettings) -> Scan:
    """Apply ``angles_file``. A general profile's list does not replace a scan's own angles."""
    path, views = user.keys.angles_file, len(scan.frames)
    if path is None or ("arc_deg" in user.overrides and "angles_file" not in user.overrides):
        return scan
    if scan.angles_deg is None or "angles_file" in user.without_profile().values:
        angles, companions = read_angles(path, views), (*scan.companions, path)
        return replace(scan, angles_deg=angles, angles_file=path, companions=companions)
    note = "The scan's own angles were used"
    try:
        difference = (read_angles(path, views) - scan.angles_deg + 180) % 360 - 180
    except InputError:  # the list is for other scans
        return scan.with_finding("info", f"{note}, not those in {path.name}.")
    if np.abs(difference).max() <= SAME_ANGLE_DEG:
        return scan
    note += f", which differ from the profile's in {path.name}."
    return scan.with_finding("warn", f"{note} To use those, add --set angles_file={path}")


def read_angles(path: Path, count: int) -> np.ndarray:
    """The angles of ``count`` views, from a list or from one column of a table.

    A comma may separate values or mark decimals. Both readings are tried, and the file is
    refused if they both give ``count`` angles, but different ones.
    """
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the key angles_file.")
    with reading(path):
        text = read_text(path).translate(_DECORATION)
    texts = [text]
    if not _SEPARATING_COMMA.search(text):
        texts.insert(0, re.sub("(?<=[0-9]),(?=[0-9])", ".", text))
    readings, problems = [], []
    for each in dict.fromkeys(texts):
        try:
            readings.append(_parse_angles(path, each, count))
        except InputError as problem:
            problems.append(problem)
    if not readings:
        raise problems[0]
    headed = [angles for angles, fits_headings in readings if fits_headings]
    first, *others = headed or [angles for angles, _ in readings]
    if others and not np.array_equal(first, others[0]):
        raise InputError(
            f"{path}: its commas could separate two columns or mark decimals.\n"
            "Write one angle on each line, with a decimal point."
        )
    return first


def _parse_angles(path: Path, text: str, count: int) -> tuple[np.ndarray, bool]:
    """Return the angles in degrees, and whether the table has a heading for each column."""
    heading, rows = _parse_table(text, count)
    title, unit = _split_cells(re.sub(r"\(.*?\)", "", heading)), angle_unit_in(heading)
    widths = [len(row) for row in rows.values()]
    headings = title if widths and len(title) == max(widths) else []
    # Arrays are often printed several numbers to a line, with a shorter last line.
    is_table = len(rows) > 1 and (headings or _is_counter([row[0] for row in rows.values()]))
    if len(rows) < count and not is_table and sum(widths) == count:
        cells = [(line, cell) for line, row in rows.items() for cell in row]
    else:
        column = _find_angle_column(path, list(rows.values()), headings) if len(rows) > 1 else 0
        lines = _lines_by_frame(rows, column, headings)
        cells = [(line, "".join(rows[line][column : column + 1])) for line in lines]
        if len(own := _split_cells(heading)) == len(headings) > 1:
            unit = angle_unit_in(own[column])
    for line, cell in cells:
        if not _NUMBER.fullmatch(cell):
            raise InputError(f"{path}, line {line}: {cell[:40]!r} is not an angle. Correct it.")
    if len(cells) != count:
        raise InputError(
            f"{path}: has {sum(widths) if len(rows) == 1 else len(cells)} angles, but the scan has "
            f"{count} views.\nThe angles_file needs one for each, and none for flats or darks."
        )
    if widths and max(widths) == 1 and title and _COUNTER_NAME.fullmatch(title[0]):
        raise InputError(f"{path}: holds frame numbers, but no angles.")
    angles = np.array([cell for _, cell in cells], float)
    return np.degrees(angles) if unit == "rad" else angles, bool(headings)


def _lines_by_frame(rows: dict[int, Row], angles: int, headings: Row) -> list[int]:
    """Line numbers in the order of the frames, if a column names or numbers the frames."""
    orders = []
    for index, column in enumerate(zip(*rows.values(), strict=False)):
        is_named = not _NUMBER.fullmatch(column[0]) and Path(column[0]).suffix[1:].isalpha()
        is_numbered = headings and _COUNTER_NAME.fullmatch(headings[index])
        numbers = [int("0" + "".join(re.findall("[0-9]{1,9}", cell)[-1:])) for cell in column]
        if index != angles and (is_named or is_numbered) and np.all(np.diff(sorted(numbers)) == 1):
            orders.append((not is_named, index, numbers))
    frame_numbers = min(orders)[2] if orders else list(rows)  # file names count most
    return [line for _, line in sorted(zip(frame_numbers, rows, strict=True))]


def _parse_table(text: str, count: int) -> tuple[str, dict[int, Row]]:
    """Return the line of headings, and the rows by line number, without titles and comments."""
    headings = ""
    rows: dict[int, Row] = {}
    lines = [line.partition("#") for line in text.splitlines()]
    left = sum(bool(content.strip(" \t,;")) for content, _, _ in lines)
    for number, (content, _, comment) in enumerate(lines, 1):
        cells = _split_cells(content)
        left -= bool(cells)
        numbers = len(list(filter(_NUMBER.fullmatch, cells)))
        # A title may hold a number too, as in "180 views"; the rows then suffice without it.
        is_title = not numbers or (numbers < len(cells) and left >= count)
        if cells and (rows or not is_title):
            rows[number] = cells
        elif len(_split_cells(headings)) == len(cells) > 0 and all(map(_UNIT.fullmatch, cells)):
            headings = ";".join(map("{} ({})".format, _split_cells(headings), cells))
        elif not rows:
            headings = (content.strip(" \t,;") and content) or comment.strip() or headings
    return headings, rows


def _split_cells(line: str) -> Row:
    line = re.sub(r"(?<=[0-9])\s*deg(rees?)?\b", "", line).strip().rstrip(",; \t")
    separator = next((each for each in (";", ",", "\t") if each in line), r":?\s+")
    return [cell.strip() for cell in re.split(separator, line)] if line else []


def _is_counter(column: Row) -> bool:
    """Whether the cells are numbers that rise by one."""
    are_numbers = all(map(_NUMBER.fullmatch, column))
    return are_numbers and bool(np.all(np.diff(np.array(column, float)) == 1))


def _find_angle_column(path: Path, rows: list[Row], headings: Row) -> int:
    """The column that is headed like angles, or else the only one that varies and is no counter."""
    varying = {
        index: list(column)
        for index, column in enumerate(zip_longest(*rows, fillvalue=""))
        if len({cell for cell in column if _NUMBER.fullmatch(cell.replace(",", "."))}) > 1
        and not (headings and _COUNTER_NAME.fullmatch(headings[index]))
    }
    named = [index for index, heading in enumerate(headings) if _ANGLE_NAME.search(heading)]
    uncounted = [index for index, column in varying.items() if not _is_counter(column)]
    # Steps of one degree count just like frame numbers, which usually come first.
    named_and_varying = [index for index in named if index in varying]
    for chosen in (named, named_and_varying, uncounted or list(varying)[-1:]):
        if len(chosen) == 1:
            return chosen[0]
    raise InputError(
        f"{path}: nothing says which of its columns holds the angles.\n"
        "Head that column with the word angle, or remove the others."
    )
