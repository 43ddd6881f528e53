"""The loops over pixels that NumPy would need many passes for."""

import math
from functools import partial

import numpy as np

from ctfix.blocks.compiled import compiled

# A pixel is hot when it is this much brighter than every neighbour, beyond its noise.
HOT_FACTOR, HOT_MARGIN = 1.3, 0.05
# Neighbours with this many counts prove that a pixel without any is dead, not starved.
LIT_COUNTS = 50


@compiled
def clean_transmission(
    frame: np.ndarray,
    per_count: np.ndarray,
    least: float,
    across_rows: bool,
    out: np.ndarray,
) -> int:
    """Copy a frame with lone dead and hot pixels as NaN, and starved ones at half a count.

    ``per_count`` is the transmission that one count stands for. A pixel with no more than
    ``least`` counts is starved; their number is returned.
    """
    rows, columns = frame.shape
    starved = 0
    for row in range(rows):
        for column in range(columns):
            value, count = frame[row, column], per_count[row, column]
            left = frame[row, column - 1 if column else 1]
            is_empty = value <= least * count
            if is_empty or value > HOT_FACTOR * left + HOT_MARGIN:
                darkest, brightest = _neighbours(frame, row, column, across_rows)
                noise = 4 * math.sqrt(max(brightest, count) * count)
                if is_empty and darkest > max(LIT_COUNTS * count, 0.01):
                    value = np.nan
                elif is_empty:
                    value, starved = count / 2, starved + 1
                # In one row alone, a crack seen end-on is as narrow; but it cannot outshine air.
                elif value > HOT_FACTOR * brightest + HOT_MARGIN + noise and (
                    across_rows or value > HOT_FACTOR
                ):
                    value = np.nan
            out[row, column] = value
    return starved


@compiled
def _neighbours(frame: np.ndarray, row: int, column: int, across_rows: bool) -> tuple[float, float]:
    darkest, brightest = np.inf, 0.0
    for r in range(max(row - across_rows, 0), min(row + across_rows + 1, frame.shape[0])):
        for c in range(max(column - 1, 0), min(column + 2, frame.shape[1])):
            if (r != row or c != column) and math.isfinite(frame[r, c]):
                darkest, brightest = min(darkest, frame[r, c]), max(brightest, frame[r, c])
    return darkest, brightest


@compiled
def fill_gaps(frame: np.ndarray, blank: float) -> int:
    """Interpolate what is not finite along its row, in place; return how many pixels that was."""
    rows, columns = frame.shape
    filled, is_lost = 0, np.zeros(rows, np.bool_)
    for row in range(rows):
        line, start = frame[row], 0
        while start < columns:
            stop = start
            while stop < columns and not math.isfinite(line[stop]):
                stop += 1
            filled += stop - start
            if stop - start == columns:
                is_lost[row] = True
            elif stop > start:
                before = line[start - 1] if start else line[stop]
                after = line[stop] if stop < columns else before
                for column in range(start, stop):
                    share = (column - start + 1) / (stop - start + 1)
                    line[column] = before + share * (after - before)
            start = stop + 1
    for row in [row for row in range(rows) if is_lost[row]]:
        above = row - 1 if row and not is_lost[row - 1] else -1
        below = row + 1 if row + 1 < rows and not is_lost[row + 1] else above
        above = below if above < 0 else above
        for column in range(columns):
            mean = (frame[above, column] + frame[below, column]) / 2
            frame[row, column] = blank if below < 0 else mean
    return filled


@partial(compiled, fastmath=True)
def resample(
    frame: np.ndarray, matrix: np.ndarray, x: np.ndarray, y: np.ndarray, out: np.ndarray
) -> None:
    """``out`` from ``frame`` at ``matrix @ (x[column], y[row, column], 1)``; edges repeat.

    Cubic, because linear interpolation would blur by an amount that varies across the frame.
    """
    last_row, last_column = frame.shape[0] - 1, frame.shape[1] - 1
    for row in range(out.shape[0]):
        for column in range(out.shape[1]):
            u, v = x[column], y[row, column]
            scale = 1 / (matrix[2, 0] * u + matrix[2, 1] * v + matrix[2, 2])
            across = (matrix[0, 0] * u + matrix[0, 1] * v + matrix[0, 2]) * scale
            down = (matrix[1, 0] * u + matrix[1, 1] * v + matrix[1, 2]) * scale
            across, down = min(max(across, 0), last_column), min(max(down, 0), last_row)
            c, r = int(across), int(down)
            w0, w1, w2, w3 = _catmull_rom(np.float32(across - c))
            c0, c1, c2, c3 = _taps(c, last_column)
            lines, weights = _taps(r, last_row), _catmull_rom(np.float32(down - r))
            total = np.float32(0)
            for tap in range(4):
                i = lines[tap]
                total += weights[tap] * (
                    w0 * frame[i, c0] + w1 * frame[i, c1] + w2 * frame[i, c2] + w3 * frame[i, c3]
                )
            out[row, column] = total


@partial(compiled, fastmath=True, inline="always")
def _catmull_rom(t: np.float32) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    one, half = np.float32(1), np.float32(0.5)
    first, last = -half * t * (one - t) * (one - t), -half * t * t * (one - t)
    return first, one - t - first - first + last, t + first - last - last, last


@partial(compiled, inline="always")
def _taps(index: int, last: int) -> tuple[np.uintp, np.uintp, np.uintp, np.uintp]:
    """Unsigned, which spares each access the test for counting from the end."""
    before, after, beyond = max(index - 1, 0), min(index + 1, last), min(index + 2, last)
    return np.uintp(before), np.uintp(index), np.uintp(after), np.uintp(beyond)
