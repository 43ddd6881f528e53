"""Arrays that are not in memory are sliced as NumPy's are."""

import numpy as np
import pytest

from ctfix.compute.computed import Computed
from ctfix.compute.cropped import crop

WHOLE = np.arange(7 * 6 * 2, dtype=np.float32).reshape(7, 6, 2)
PART = WHOLE[:6, :5]


@pytest.mark.parametrize(
    "blocks",
    [
        crop(WHOLE, slice(0, 6), slice(0, 5)),
        Computed(PART.shape, lambda span: PART[span]),
        Computed(PART.shape, lambda span: PART[:, span], axis=1),
    ],
)
@pytest.mark.parametrize("span", [np.s_[1:4], np.s_[1::2], np.s_[::-1], np.s_[3:3]])
def test_any_slice_reads_what_numpy_would(blocks, span):
    assert np.array_equal(blocks[span], PART[span])
    assert np.array_equal(blocks[:, span], PART[:, span])
