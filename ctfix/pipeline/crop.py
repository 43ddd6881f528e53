"""Parts of volumes and projections, without a copy."""

from dataclasses import dataclass, replace

import numpy as np

from ctfix.correction import Subject
from ctfix.data import Blocks, Index, Volume
from ctfix.errors import InputError
from ctfix.pipeline.job import Options


@dataclass(frozen=True)
class Cropped:
    """A box within other blocks."""

    whole: Blocks
    box: tuple[range, range, range]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.box))

    def __getitem__(self, index: Index, /) -> np.ndarray:
        first, second = index if isinstance(index, tuple) else (index, slice(None))
        asked = self.box[0][first], self.box[1][second], self.box[2]
        planes, rows, columns = (slice(span.start, span.stop, span.step) for span in asked)
        return self.whole[planes, rows][:, :, columns]


def crop(data: Blocks, *cuts: slice | range) -> Blocks:
    """Like ``data[cuts]``, but read only when asked for."""
    first, second, third = (
        range(count)[cut.start : cut.stop]
        for count, cut in zip(data.shape, (*cuts, slice(None), slice(None)), strict=False)
    )
    cropped = Cropped(data, (first, second, third))
    return data if cropped.shape == tuple(data.shape) else cropped


def take_slices(subject: Subject, wanted: slice) -> Subject:
    """Just those slices, or just the detector rows that they are reconstructed from."""
    if isinstance(subject, Volume):
        return replace(subject, data=crop(subject.data, wanted))
    start, stop, _ = wanted.indices(subject.geometry.slices)
    if stop - start == subject.geometry.slices:
        return subject
    rows = subject.geometry.rows_needed(start, stop)
    return replace(
        subject,
        data=crop(subject.data, slice(None), slice(*rows)),
        geometry=subject.geometry.take_slices(start, stop).take_rows(*rows),
    )


def region(options: Options, shape: tuple[int, ...]) -> tuple[range, range]:
    """The rows and columns to write of binned slices of that ``shape``."""
    spans = options.region or ((None, None), (None, None))
    rows, columns = (
        range(count)[(start or 0) // options.binning : stop and -(-stop // options.binning)]
        for count, (start, stop) in zip(shape, spans, strict=True)
    )
    if not rows or not columns:
        height, width = (count * options.binning for count in shape)
        raise InputError(f"--region lies outside the slices' {height} rows and {width} columns.")
    return rows, columns
