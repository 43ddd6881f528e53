"""What the stored values are, judged from a few views: their kind, air's level and dead pixels."""

from dataclasses import dataclass

import numpy as np

from ctfix.compute.spans import spread
from ctfix.scan import Frames

SAMPLE_VIEWS = 16
SAMPLE_ROWS = 64
CEILINGS = (4095, 16383, 65535)


@dataclass(frozen=True)
class FrameSample:
    """A few rows of a few views, and each pixel's mean and range over those views."""

    values: np.ndarray
    views: np.ndarray
    rows: np.ndarray
    mean: np.ndarray  # without the highest value, which may be a zinger
    lowest: np.ndarray
    swing: np.ndarray
    ceiling: float | None  # the highest value that the detector can give, if that shows
    is_whole: bool  # stored as integers


def sample_frames(frames: Frames) -> FrameSample:
    views, rows = spread(len(frames), SAMPLE_VIEWS), spread(frames.shape[1], SAMPLE_ROWS)
    values, lowest, highest = [], np.array(np.inf, "f4"), np.array(-np.inf, "f4")
    total = np.zeros(frames.shape[1:], np.float32)
    for stored in frames.take(views).images():
        frame = np.nan_to_num(stored.astype(np.float32), copy=False, posinf=0, neginf=0)
        values.append(frame[rows])
        total += frame
        lowest, highest = np.minimum(lowest, frame), np.maximum(highest, frame)
    is_whole, top = stored.dtype.kind != "f", float(np.max(highest))
    ceiling = float(np.iinfo(stored.dtype).max) if is_whole and stored.itemsize < 4 else None
    if top in CEILINGS:
        ceiling = top
    swing = np.asarray(highest - lowest)
    mean = (total - highest) / (len(values) - 1) if len(values) > 1 else total
    return FrameSample(np.stack(values), views, rows, mean, lowest, swing, ceiling, is_whole)
