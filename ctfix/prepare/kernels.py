"""Compiled CPU loops over every pixel of a block. Each does in one pass what NumPy does in many."""

import math
from typing import Generic, NamedTuple

import numpy as np

from ctfix.compute.blocks import ArrayT
from ctfix.compute.jit import compiled

f32 = np.float32

# A pixel is hot when it is this much brighter than every neighbour, beyond its noise.
HOT_FACTOR, HOT_MARGIN = f32(1.3), f32(0.05)
HOT_SIGMAS = 4
# Neighbours with this many counts prove that a pixel without any is dead, not starved.
LIT_COUNTS, LIT_TRANSMISSION = 50, 0.01


class SignalLimits(NamedTuple):
    """The range of a detector's signal, by which starved, hot and saturated pixels are known."""

    one_count: float  # the least step that means anything, in stored values
    least_counts: float  # with no more than this many, a ray is starved
    ceiling: float  # the value at which it saturates; infinite if unknown
    across_rows: bool  # whether the rows above and below count as neighbours; not in fan beam


class FlatField(NamedTuple, Generic[ArrayT]):
    """The dark field, gains and flux that one block of frames is corrected with."""

    dark: ArrayT  # [row, column] of the whole detector, as are the gains
    gains: ArrayT  # [flat, row, column]
    first_row: int  # of the block
    flats: np.ndarray  # each frame's fractional index into the gains
    flux: np.ndarray  # of each frame


@compiled
def to_transmission(
    block: np.ndarray, field: FlatField, limits: SignalLimits
) -> tuple[int, int, int]:
    """Flat-field correct and repair in place. Counts repaired, starved and saturated pixels."""
    dark, gains, first_row, flats, flux = field
    views, rows, columns = block.shape
    # The latest three rows as measured, and the transmission that one count stands for in each.
    measured, per_count = np.empty((3, columns), f32), np.empty((3, columns), f32)
    count, ceiling = f32(limits.one_count), f32(limits.ceiling)
    repaired = starved = saturated = 0
    for view in range(views):
        frame, scale, share = block[view], f32(1 / flux[view]), f32(flats[view] % 1)
        earlier, later = gains[math.floor(flats[view])], gains[math.ceil(flats[view])]
        for row in range(rows):
            stored, offset = frame[row], dark[first_row + row]
            before, after = earlier[first_row + row], later[first_row + row]
            values, steps = measured[row % 3], per_count[row % 3]
            for column in range(columns):
                per_value = scale / (before[column] + share * (after[column] - before[column]))
                saturated += stored[column] >= ceiling
                values[column] = (stored[column] - offset[column]) * per_value
                steps[column] = per_value * count
            if row:
                starved += _clean_row(measured, per_count, limits, frame, row - 1)
        starved += _clean_row(measured, per_count, limits, frame, rows - 1)
        repaired += fill_gaps(frame, 1.0)
    return repaired, starved, saturated


@compiled
def _clean_row(
    measured: np.ndarray, per_count: np.ndarray, limits: SignalLimits, out: np.ndarray, row: int
) -> int:
    """Copy a row with lone dead and hot pixels as NaN, and starved ones at half a count."""
    values, steps, line = measured[row % 3], per_count[row % 3], out[row]
    least = f32(limits.least_counts)
    suspects = _is_suspect(values[0], values[1], least * steps[0])
    line[0] = values[0]
    for left in range(len(line) - 1):
        line[left + 1] = values[left + 1]
        suspects |= _is_suspect(values[left + 1], values[left], least * steps[left + 1])
    starved = 0
    for column in range(len(line) if suspects else 0):
        value, count = values[column], steps[column]
        if not _is_suspect(value, values[abs(column - 1)], least * count):
            continue
        darkest, brightest = _neighbours(measured, row, column, len(out), limits.across_rows)
        noise = HOT_SIGMAS * math.sqrt(max(brightest, count) * count)
        is_empty = value <= least * count
        is_hot = value > HOT_FACTOR * brightest + HOT_MARGIN + noise
        if is_empty and darkest > max(LIT_COUNTS * count, LIT_TRANSMISSION):
            line[column] = np.nan
        elif is_empty:
            line[column], starved = count / 2, starved + 1
        # In one row alone, a crack seen end-on is as narrow; but it cannot outshine air.
        elif is_hot and (limits.across_rows or value > HOT_FACTOR):
            line[column] = np.nan
    return starved


@compiled
def _is_suspect(value: f32, beside: f32, empty: f32) -> np.bool:
    """Whether a pixel may be dead, starved or hot: a quick test against one neighbour."""
    return (value <= empty) | (value > HOT_FACTOR * beside + HOT_MARGIN)


@compiled
def _neighbours(
    measured: np.ndarray, row: int, column: int, rows: int, across_rows: bool
) -> tuple[float, float]:
    """The lowest and the highest finite value around a pixel."""
    darkest, brightest = np.inf, 0.0
    for r in range(max(row - across_rows, 0), min(row + across_rows + 1, rows)):
        for c in range(max(column - 1, 0), min(column + 2, measured.shape[1])):
            value = measured[r % 3, c]
            if (r != row or c != column) and math.isfinite(value):
                darkest, brightest = min(darkest, value), max(brightest, value)
    return darkest, brightest


@compiled
def fill_gaps(frame: np.ndarray, blank: float) -> int:
    """Interpolate values that are not finite along their row, in place, and count them.

    A row without any number becomes the mean of the rows next to it, or else ``blank``.
    """
    rows, columns = frame.shape
    filled, is_lost = 0, np.zeros(rows, np.bool_)
    for row in range(rows):
        line, start = frame[row], 0
        if not _has_gaps(line):
            continue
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


@compiled
def _has_gaps(line: np.ndarray) -> bool:
    """Whether any value is not finite. It never returns early, so that the loop is vectorised."""
    has_any = False
    for column in range(len(line)):
        has_any |= not math.isfinite(line[column])
    return has_any


@compiled
def add_views(block: np.ndarray, views: np.ndarray, total: np.ndarray) -> None:
    """Add those views to ``total``; 1.5 times as fast as ``block[views].sum(0)``, which copies."""
    for view in views:
        for row in range(len(total)):
            for column in range(total.shape[1]):
                total[row, column] += block[view, row, column]


@compiled
def jitters(block: np.ndarray, views: np.ndarray, steady_curvature: np.ndarray) -> np.ndarray:
    """Per sector, each pixel's mean |curvature - steady curvature|; 7 times as fast as NumPy."""
    _, rows, columns = block.shape
    totals = np.zeros((len(views), rows, columns), np.float32)
    share, last = np.float32(1 / views.shape[1]), columns - 1
    for sector in range(len(views)):
        for view in views[sector]:
            for row in range(rows):
                line, steady, total = block[view, row], steady_curvature[row], totals[sector, row]
                for left in range(last - 1):
                    bend = line[left] - line[left + 1] + line[left + 2] - line[left + 1]
                    total[left + 1] += share * abs(bend - steady[left + 1])
                total[0] += share * abs(line[1] - line[0] - steady[0])
                total[last] += share * abs(line[last - 1] - line[last] - steady[last])
    return totals
