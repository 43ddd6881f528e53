"""What ctfix would do with an input, from its metadata alone."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from ctfix.compute.backend import Backend
from ctfix.compute.threads import thread_count
from ctfix.pipeline.disk_space import needed_bytes
from ctfix.pipeline.inputs import Section
from ctfix.pipeline.job import Options
from ctfix.pipeline.memory import memory_bytes
from ctfix.prepare.projections import planned_projector, with_grid_defaults
from ctfix.scan import Scan

FORMAT_VERSION = 1
# Round figures for one processor core and an ordinary disk: the estimate gives only the scale.
UPDATES_PER_CORE_SECOND = 2e9
BYTES_PER_SECOND = 3e8


def summarise(sections: Sequence[Section], options: Options) -> dict[str, Any]:
    """The first section's geometry, and what all the sections lack and need."""
    first, settings, memory = sections[0].input, sections[0].settings, memory_bytes(options.memory)
    disk = [needed_bytes(section, options, Backend(memory_bytes=memory)) for section in sections]
    result_bytes = sum(result for result, _ in disk)
    if isinstance(first, Scan):
        A = planned_projector(first, settings, options.binning)
        settings, views = with_grid_defaults(settings, A.geometry.angles_rad), A.geometry.views
        shape: tuple[int, ...] = A.grid.shape
        held_bytes = 4 * (math.prod(A.geometry.projection_shape) + math.prod(shape))
        found: dict[str, Any] = {
            "flats": sum(map(len, first.flats.values())),
            "darks": len(first.darks or ()),
            "stored_axis_column": first.stored_axis_column,
            "per_view_geometry": first.warps is not None,
        }
    else:
        shape, views = tuple(max(n // options.binning, 1) for n in first.volume.data.shape), 0
        held_bytes = 4 * math.prod(shape)
        found = {"unit": first.volume.unit, "spacing_mm": first.volume.spacing_mm}
    computing = len(sections) * views * math.prod(shape) / UPDATES_PER_CORE_SECOND / thread_count()
    return {
        "format_version": FORMAT_VERSION,
        "path": str(first.path),
        "format": first.format,
        "kind": "projections" if isinstance(first, Scan) else "stack",
        "parts": len(sections),
        **found,
        "geometry": settings.as_json(),
        "sources": settings.all_sources(),
        "volume_shape": list(shape),
        "missing": [
            f"part {index}: {text}" if len(sections) > 1 else text
            for index, section in enumerate(sections)
            if isinstance(section.input, Scan)
            for text in section.input.missing
        ],
        "findings": [asdict(finding) for finding in (*first.findings, *sections[0].findings)],
        "needs": {
            "cpu_seconds": math.ceil(computing + (held_bytes + result_bytes) / BYTES_PER_SECOND),
            "memory_bytes": min(held_bytes, memory),
            "result_bytes": result_bytes,
            "scratch_bytes": max(scratch for _, scratch in disk),
        },
    }
