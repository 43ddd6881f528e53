"""Part of a large array, without a copy."""

from dataclasses import dataclass

import numpy as np

from ctfix.compute.blocks import Array, Blocks, Index, as_slice, both_axes, read_in_place


@dataclass(frozen=True)
class Cropped:
    """A box within other blocks."""

    whole: Blocks
    box: tuple[range, range, range]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.box))

    def __getitem__(self, index: Index, /) -> np.ndarray:
        planes, rows, columns = self._in_whole(index)
        return self.whole[planes, rows][:, :, columns]

    def read_in_place(self, index: Index) -> Array:
        planes, rows, columns = self._in_whole(index)
        return read_in_place(self.whole, (planes, rows))[:, :, columns]

    def _in_whole(self, index: Index) -> list[slice]:
        first, second = both_axes(index)
        return list(map(as_slice, (self.box[0][first], self.box[1][second], self.box[2])))


def crop(data: Blocks, *cuts: slice | range) -> Blocks:
    """Like ``data[cuts]``, but read only when asked for."""
    first, second, third = (
        range(count)[cut.start : cut.stop]
        for count, cut in zip(data.shape, (*cuts, slice(None), slice(None)), strict=False)
    )
    cropped = Cropped(data, (first, second, third))
    return data if cropped.shape == tuple(data.shape) else cropped
