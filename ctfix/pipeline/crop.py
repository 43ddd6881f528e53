"""The part of each slice that ``--region`` chooses."""

from ctfix.errors import InputError
from ctfix.pipeline.job import Options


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
