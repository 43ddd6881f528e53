"""Ring artifact removal: subtracting the stripes in the sinograms that would become rings.

A stripe stays at one column in every view. So does anything round that is centred on the axis.
Each row is first measured alone (`stripes`, `erratic`), leaving out what is plainly the sample
(`features`). Stripes that could be faint features (`faint`) or layers (`layers`) are kept too.
"""

import math
from collections.abc import Callable

import numpy as np

from ctfix.compute.arrays import Device, to_device, write
from ctfix.compute.backend import Backend, device_of, items_within
from ctfix.compute.blocks import Array, Store, read_in_place
from ctfix.compute.spans import pieces_of
from ctfix.compute.threads import in_threads, thread_count
from ctfix.geometry import CircularGeometry
from ctfix.prepare import pixels
from ctfix.prepare.rings.erratic import find_erratic_columns
from ctfix.prepare.rings.faint import spare_faint_features
from ctfix.prepare.rings.layers import layer_amplitude
from ctfix.prepare.rings.sectors import SECTORS, split_into_sectors
from ctfix.prepare.rings.stripes import find_stripes, find_wide_stripes

MIN_VIEWS, MIN_COLUMNS = 2 * SECTORS, 32
ROW_REACH = 4
# Detector pixels per piece: enough that threads work on arrays and do not wait for Python's lock.
PIECE_PIXELS = 1 << 15
PROFILE_COPIES = 12  # of a row's sector means, alive at once


def rows_compared(geometry: CircularGeometry) -> int:
    """How many rows to either side a row's result depends on. A fan's rows are unrelated."""
    return 0 if geometry.beam == "fan" else ROW_REACH


def remove_stripes(store: Store, geometry: CircularGeometry, backend: Backend, always: bool) -> int:
    """Correct ``store`` in place, and return how many pixels of the detector that changed.

    Unless ``always``, only rows whose stripes stand out from their noise are touched.
    """
    views, rows, columns = store.shape
    if views < MIN_VIEWS or columns < MIN_COLUMNS:
        return 0
    sectors, axis = split_into_sectors(geometry.angles_rad), geometry.axis_column
    stripes, wide, layers = np.empty((3, rows, columns), np.float32)
    is_erratic = np.empty((rows, columns), bool)
    reach = rows_compared(geometry)
    padded_rows = np.pad(np.arange(rows), reach, "symmetric")

    def measure(piece: slice) -> None:
        block = read_in_place(store, np.s_[:, piece])
        profiles = pixels.means(block, sectors)
        stripes[piece], sample_jitter = find_stripes(profiles, axis, always)
        narrow = np.nan_to_num(stripes[piece])
        wide[piece] = find_wide_stripes(profiles - narrow, axis, always)
        layers[piece] = layer_amplitude(profiles, axis) if narrow.any() else 0
        is_erratic[piece] = find_erratic_columns(block, sectors, profiles, geometry, sample_jitter)

    def correct(piece: slice) -> None:
        around = padded_rows[piece.start : piece.stop + 2 * reach]
        offsets = spare_faint_features(stripes[around], wide[around], layers[piece], axis, reach)
        is_changed[piece] = (offsets != 0) | is_erratic[piece]
        if is_changed[piece].any():
            block = read_in_place(store, np.s_[:, piece])
            write(store, np.s_[:, piece], _correct_block(block, offsets, is_erratic[piece]))

    is_changed = np.empty_like(is_erratic)
    _by_rows("Finding rings", store, backend, measure)
    _by_rows("Removing rings", store, backend, correct)
    return int(is_changed.sum())


def _by_rows(name: str, store: Store, backend: Backend, run: Callable[[slice], None]) -> None:
    """Call ``run`` on pieces of the rows, in threads and within the memory budget."""
    views, rows, columns = store.shape
    room = backend.room(device_of(store))
    row_bytes = 4 * columns * (views + PROFILE_COPIES * SECTORS)
    for span in backend.steps(name, rows, items_within(room // 2, row_bytes)):
        share = math.ceil((span.stop - span.start) / thread_count())
        in_threads(run, pieces_of(span, min(share, PIECE_PIXELS // columns)))


def _correct_block(block: Array, offsets: np.ndarray, is_erratic: np.ndarray) -> Array:
    """Subtract the offsets ``[row, column]`` from every view, and interpolate erratic columns."""
    device: Device = "cpu" if isinstance(block, np.ndarray) else "cuda"
    block -= to_device(np.where(is_erratic, np.nan, offsets), device)
    for row in np.flatnonzero(is_erratic.any(axis=1)).tolist():
        sinogram = to_device(block[None, :, row], device)
        pixels.fill_gaps(sinogram, 0.0)
        block[:, row] = sinogram[0]
    return block
