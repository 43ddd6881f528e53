"""What images without metadata plainly show, so that a wrong reading of them is refused."""

import numpy as np

from ctfix.scan import Frames

ENOUGH_ROWS = 256


def like_slice(frames: Frames) -> str:
    """Square, blank outside the inscribed circle, and filled right up to it inside."""
    _, rows, columns = frames.shape
    if rows != columns or rows < 32:
        return ""
    step = max(1, rows // ENOUGH_ROWS)
    image, offset = _middle(frames)[::step, ::step], np.linspace(-1, 1, rows)[::step]
    radius = np.hypot(offset[:, None], offset)
    outside, rim = image[radius > 1.05], image[(radius > 0.85) & (radius < 0.95)]
    is_disc = np.ptp(outside) == 0 and np.mean(rim != outside[0]) > 0.9
    return "reconstructed slices" if is_disc else ""


def like_projection(frames: Frames) -> str:
    """In a slice air is dark; in counts it is the brightest thing. A sinogram's rows sum alike."""
    _, rows, columns = frames.shape
    if min(rows, columns) < 16 or like_slice(frames):  # whose padding may be bright
        return ""
    image = _middle(frames)[:: max(1, rows // ENOUGH_ROWS)]
    edge = max(2, columns // 50)
    sides = min(np.median(image[:, :edge]), np.median(image[:, -edge:]))
    dark, bright = np.percentile(image, [2, 99])
    if dark >= 0 and sides > 0.8 * bright and dark < 0.8 * sides:
        return "radiographs, with bright air"
    totals = image.sum(axis=1, dtype=np.float64) - sides * columns
    sways = np.ptp(image, axis=0).max() > 0.2 * (bright - dark)
    if rows != columns and sways and np.ptp(totals) < 0.1 * totals.min():
        return "a sinogram"
    return ""


def _middle(frames: Frames) -> np.ndarray:
    return np.nan_to_num(frames[len(frames) // 2 : len(frames) // 2 + 1][0])
