"""Parts of volumes and projections, without a copy."""

from dataclasses import replace

from ctfix.blocks.cropped import crop
from ctfix.correction import Subject
from ctfix.data import Volume
from ctfix.errors import InputError
from ctfix.pipeline.job import Options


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
