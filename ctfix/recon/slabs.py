"""How much of a scan an engine is given at once."""

from ctfix.blocks.workspace import Workspace
from ctfix.geometry import Geometry
from ctfix.recon.engines import Engine

# Engines work on this many slices or views together, so fewer take as long.
GROUP = 16
LARGEST_CHUNK_BYTES = 64 << 20


def slab_depth(engine: Engine, bytes_each: int, work: Workspace) -> int:
    """The slices or rows to make at once."""
    return _whole_groups(min(engine.slab_depth, int(0.7 * work.free_bytes) // bytes_each))


def view_chunk(geometry: Geometry, rows: int, work: Workspace) -> int:
    """The views to backproject at once; an engine holds up to three copies of them."""
    room = min(work.memory_bytes // 40, LARGEST_CHUNK_BYTES)
    return _whole_groups(room // (4 * rows * geometry.columns))


def _whole_groups(count: int) -> int:
    return count - count % GROUP if count > GROUP else max(count, 1)
