"""The value of air in a reconstructed stack."""

import numpy as np

from ctfix.data import Volume


def air_value(volume: Volume) -> float:
    """What a stack shows where nothing attenuates."""
    if volume.unit != "unknown":
        return -1000.0 if volume.unit == "HU" else 0.0
    middle = volume.data.shape[0] // 2
    image = volume.data[middle : middle + 1][0]
    corners = image[[0, 0, -1, -1], [0, -1, 0, -1]]
    is_masked = (corners == corners[0]).all()
    if is_masked and corners[0] > -900:
        return max(float(corners[0]), 0.0)
    low, high = np.percentile(image, [10, 90])
    if low < -3100 and (image % 1 == 0).all():  # signed integers, shifted or padded
        shown = image[image != corners[0]] if is_masked else image
        if not shown.size or not -1100 < np.percentile(shown, 10) < -800:
            return float(corners[0] if is_masked else low)
        return -1000.0
    if -3100 < low < -800 and high < 4000:  # Hounsfield units without a label
        return -1000.0
    # Grey values without negative noise have been shifted to fit their integers.
    return float(low) if image.min() > 0 and low < 0.6 * high else 0.0
