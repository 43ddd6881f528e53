"""Padding: the pixels of a stack that hold a filler because they lie outside the field of view.

Corrections and measures see air there. The filler is put back when the result is written.
"""

import zlib
from dataclasses import dataclass, field, replace

import numpy as np

from ctfix.compute.computed import Computed
from ctfix.data import Unit, Volume


def has_value(image: np.ndarray, value: float) -> np.ndarray:
    """Mask of the pixels that equal ``value``, which may be NaN."""
    return np.isnan(image) if np.isnan(value) else image == np.float32(value)


def touching_row_ends(mask: np.ndarray) -> np.ndarray:
    """Keep only the runs of True that touch either end of a row."""
    columns, is_clear = np.arange(mask.shape[-1]), ~mask
    first = is_clear.argmax(-1, keepdims=True)
    last = columns[-1] - is_clear[..., ::-1].argmax(-1, keepdims=True)
    return (columns < first) | (columns > last) | mask.all(-1, keepdims=True)


@dataclass(frozen=True)
class Filler:
    """The value that a stack's padding holds, and the value that results show it with."""

    value: float
    shown_as: float
    is_declared: bool = False

    def find(self, image: np.ndarray, air: float) -> np.ndarray:
        """Mask of the padding in one slice.

        Inside the field of view, the same value may be water, a clipped streak or saturated metal.
        It is padding there only if it was declared and no other value comes near it.
        """
        equal = has_value(image, self.value)
        outside = touching_row_ends(equal)
        if self.is_declared and np.count_nonzero(equal) > np.count_nonzero(outside):
            reach = (image[~equal] - air) / (self.value - air)
            if reach.max() < 0.5:
                return equal
        return outside


@dataclass(frozen=True)
class Encoding:
    """How a stack's source differs from the volume that is corrected and measured."""

    unit: Unit  # of the source
    offset: float  # added to every value in the source
    filler: Filler | None
    _masks: dict[int, bytes] = field(default_factory=dict, repr=False)

    def remember(self, index: int, mask: np.ndarray) -> None:
        """Keep the padding mask of the volume's slice ``index``, in a few hundred bytes."""
        self._masks[index] = zlib.compress(np.packbits(mask).tobytes(), 1)

    def restore(self, index: int, image: np.ndarray) -> np.ndarray:
        """Put the source's offset and padding back into the volume's slice ``index``."""
        image = image + np.float32(self.offset)
        if self.filler:
            bits = np.frombuffer(zlib.decompress(self._masks[index]), np.uint8)
            mask = np.unpackbits(bits, count=image.size).view(bool).reshape(image.shape)
            image[mask] = self.filler.shown_as
        return image


def restore_source_values(volume: Volume) -> Volume:
    """Put the source's offset and padding back into a volume, slice by slice as it is read."""
    if not (encoding := volume.encoding):
        return volume

    def restored(span: slice) -> np.ndarray:
        images = enumerate(volume.data[span], span.start)
        return np.stack([encoding.restore(index, image) for index, image in images])

    data = Computed(tuple(volume.data.shape), restored)
    return replace(volume, data=data, unit=encoding.unit, air=None, encoding=None)
