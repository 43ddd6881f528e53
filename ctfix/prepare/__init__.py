"""Preparation: from a raw scan to line integrals, or from a stack of slices to a clean volume.

For a scan, `calibration` measures all that concerns the whole of it (flat field, air, centre of
rotation, axis tilt), and `projections` then corrects the wanted rows in one pass.
"""

from collections.abc import Iterable
from dataclasses import replace

from ctfix.compute.backend import Backend
from ctfix.data import Finding
from ctfix.errors import InputError
from ctfix.prepare.prepared import Prepared
from ctfix.prepare.projections import planned_projector, prepare_scan
from ctfix.prepare.stacks import prepare_stack
from ctfix.scan import Scan, Stack
from ctfix.settings.resolve import Settings

__all__ = ["Prepared", "planned_projector", "prepare"]

MIN_BINNED_COLUMNS = 4


def prepare(
    source: Scan | Stack,
    settings: Settings,
    backend: Backend,
    slices: slice | None = None,
    binning: int = 1,
    findings: Iterable[Finding] = (),
) -> Prepared:
    """A scan as line integrals on a flat, upright detector, or a stack as a finite volume.

    ``slices`` count in the unbinned volume, and only the rows that they need are read. ``binning``
    averages that many pixels a side. ``findings`` are those that `resolve` gave with the settings.
    """
    sides = source.frames.shape[2:] if isinstance(source, Scan) else source.volume.data.shape[1:]
    width = min(sides)
    if binning > 1 and width // binning < MIN_BINNED_COLUMNS:
        raise InputError(f"{source.path}: is {width} pixels wide, too few for --bin {binning}.")
    if isinstance(source, Stack):
        prepared = prepare_stack(source, settings, backend, slices, binning)
        return replace(prepared, findings=(*source.findings, *findings, *prepared.findings))
    return prepare_scan(source, settings, backend, slices, binning, list(findings))
