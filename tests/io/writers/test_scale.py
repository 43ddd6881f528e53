import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctfix.io.writers.scale import Scale

values = st.floats(-1e6, 1e6, width=32).filter(lambda value: value == 0 or abs(value) > 1e-12)


@settings(derandomize=True, deadline=None)
@given(st.lists(values, min_size=1, max_size=20))
def test_covering_scale_returns_every_value_within_half_a_step(numbers):
    image = np.array(numbers, np.float32)
    scale = Scale.covering(float(image.min()), float(image.max()))
    error = np.abs(scale.levels(image) * scale.slope + scale.intercept - image)
    assert error.max() <= 0.51 * scale.slope + np.spacing(np.abs(image).max())
    assert scale.slope <= max(2.6 * np.ptp(image) / 65535, 3e-8 * np.abs(image).max()) or not any(
        numbers
    )


@pytest.mark.parametrize(("low", "high"), [(0, 255), (0, 65535), (-32768, 32767), (-1024, 3071)])
def test_whole_numbers_survive_exactly(low, high):
    image = np.arange(low, high + 1, dtype=np.float32)
    scale = Scale.covering(low, high)
    np.testing.assert_allclose(
        scale.levels(image) * scale.slope + scale.intercept, image, atol=1e-9
    )


def test_a_fixed_window_clips_and_counts():
    scale, image = Scale.spanning(0, 1), np.array([-0.1, 0, 0.2, 1, 7, np.nan], np.float32)
    assert scale.levels(image).tolist() == [0, 0, 13107, 65535, 65535, 0]
    assert scale.count_clipped(image) == 2
