"""Prepares a single slice of a scan, for the checks that need a picture."""

from ctfix.compute.backend import Backend
from ctfix.data import Projections
from ctfix.errors import InputError
from ctfix.pipeline.inputs import Section
from ctfix.prepare import planned_projector, prepare
from ctfix.scan import Scan
from ctfix.settings.resolve import Settings


def trial_slice(
    section: Section, backend: Backend, index: int | None = None
) -> tuple[Projections, Settings]:
    """One slice's projections and the measured settings; by default level with the source."""
    opened, settings = section.input, section.settings
    if not isinstance(opened, Scan):
        raise InputError(f"{opened.path}: is already reconstructed. Give the scan's projections.")
    if index is None:
        index = int(abs(planned_projector(opened, settings).grid.slice_z_mm()).argmin())
    prepared = prepare(opened, settings, backend, slice(index, index + 1 or None))
    assert isinstance(prepared.subject, Projections)
    return prepared.subject, prepared.settings
