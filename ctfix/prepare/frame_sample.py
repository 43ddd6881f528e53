"""A small sample of the stored frames, from which the detector and the air are calibrated."""

from dataclasses import dataclass

import numpy as np

from ctfix.compute.spans import spread
from ctfix.scan import Frames

SAMPLE_VIEWS, SAMPLE_ROWS = 16, 64
CEILINGS = (4095, 16383, 65535)  # of 12, 14 and 16 bits


@dataclass(frozen=True)
class FrameSample:
    """A few rows of a few views, and each pixel's mean and range over those views."""

    values: np.ndarray  # [sampled view, sampled row, column]
    views: np.ndarray
    rows: np.ndarray
    mean: np.ndarray  # [row, column] of the whole frame; without the maximum, a possible zinger
    lowest: np.ndarray  # [row, column]
    swing: np.ndarray  # [row, column]: maximum minus minimum
    ceiling: float | None  # the value at which the detector saturates, if that can be told
    is_integer: bool


def sample_frames(frames: Frames) -> FrameSample:
    """Read a few evenly spread views. Values that are not finite count as 0."""
    views, rows = spread(len(frames), SAMPLE_VIEWS), spread(frames.shape[1], SAMPLE_ROWS)
    values, lowest, highest = [], np.array(np.inf, "f4"), np.array(-np.inf, "f4")
    total = np.zeros(frames.shape[1:], np.float32)
    for stored in frames.take(views).images():
        frame = np.nan_to_num(stored.astype(np.float32), copy=False, posinf=0, neginf=0)
        values.append(frame[rows])
        total += frame
        lowest, highest = np.minimum(lowest, frame), np.maximum(highest, frame)
    is_integer, top = stored.dtype.kind != "f", float(np.max(highest))
    ceiling = float(np.iinfo(stored.dtype).max) if is_integer and stored.itemsize < 4 else None
    if top in CEILINGS:
        ceiling = top
    swing = np.asarray(highest - lowest)
    mean = (total - highest) / (len(values) - 1) if len(values) > 1 else total
    return FrameSample(np.stack(values), views, rows, mean, lowest, swing, ceiling, is_integer)
