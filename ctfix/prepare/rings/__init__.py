"""Stripes in the sinograms, which would become rings.

A stripe stays at one column in every view. So does anything round that is centred on the axis.
Each row is first measured alone (`stripes`, `erratic`), leaving out what is plainly the sample
(`features`). What may be a feature no larger than the stripes is then spared too (`faint`),
as is what the sample's layers may account for (`layers`).
"""

import math
from collections.abc import Callable

import numpy as np

from ctfix.blocks.spans import pieces_of
from ctfix.blocks.threads import in_threads, thread_count
from ctfix.blocks.workspace import Store, Workspace, items_within
from ctfix.data import Array, unmoved
from ctfix.geometry import Geometry
from ctfix.prepare.device import HOST, Device
from ctfix.prepare.rings.erratic import erratic_columns
from ctfix.prepare.rings.faint import sparing_faint_features
from ctfix.prepare.rings.layers import layer_height
from ctfix.prepare.rings.sectors import SECTORS, sectors_of
from ctfix.prepare.rings.stripes import find_bands, find_stripes

MIN_VIEWS, MIN_COLUMNS = 2 * SECTORS, 32
ROW_REACH = 4
# Of the detector: so many that threads spend their time on arrays, not on the interpreter's lock.
PIECE_PIXELS = 1 << 15
PROFILE_COPIES = 12  # of a row's sector means, alive at once


def rows_compared(geometry: Geometry) -> int:
    """How many rows to either side a row's result depends on. A fan's rows are unrelated."""
    return 0 if geometry.beam == "fan" else ROW_REACH


def remove_stripes(
    store: Store, geometry: Geometry, work: Workspace, always: bool, device: Device
) -> int:
    """Correct ``store`` in place, and return how many pixels of the detector that changed.

    Unless ``always``, only rows whose stripes stand out from their noise are touched.
    """
    views, rows, columns = store.shape
    if views < MIN_VIEWS or columns < MIN_COLUMNS:
        return 0
    device = device if device.holds(store) else HOST  # a few sums are not worth a transfer
    sectors, axis = sectors_of(geometry.angles_rad), geometry.axis_column
    stripes, bands, layers = np.empty((3, rows, columns), np.float32)
    is_erratic = np.empty((rows, columns), bool)
    reach = rows_compared(geometry)
    padded_rows = np.pad(np.arange(rows), reach, "symmetric")

    def measure(part: slice) -> None:
        block = unmoved(store, np.s_[:, part])
        profiles = device.means(block, sectors)
        stripes[part], sample_jitter = find_stripes(profiles, axis, always)
        bands[part] = find_bands(profiles - np.nan_to_num(stripes[part]), axis, always)
        layers[part] = layer_height(profiles, axis) if np.nan_to_num(stripes[part]).any() else 0
        is_erratic[part] = erratic_columns(
            block, device, sectors, profiles, geometry, sample_jitter
        )

    def correct(part: slice) -> None:
        around = padded_rows[part.start : part.stop + 2 * reach]
        offsets = sparing_faint_features(stripes[around], bands[around], layers[part], axis, reach)
        is_changed[part] = (offsets != 0) | is_erratic[part]
        if is_changed[part].any():
            block = unmoved(store, np.s_[:, part])
            store[:, part] = _mended(block, device, offsets, is_erratic[part])

    is_changed = np.empty_like(is_erratic)
    _by_rows("Finding rings", store, work, device, measure)
    _by_rows("Removing rings", store, work, device, correct)
    return int(is_changed.sum())


def _by_rows(
    name: str, store: Store, work: Workspace, device: Device, run: Callable[[slice], None]
) -> None:
    views, rows, columns = store.shape
    row_bytes = 4 * columns * (views + PROFILE_COPIES * SECTORS)
    for span in work.steps(name, rows, items_within(device.room(work) // 2, row_bytes)):
        share = math.ceil((span.stop - span.start) / thread_count())
        in_threads(run, pieces_of(span, min(share, PIECE_PIXELS // columns)))


def _mended(block: Array, device: Device, offsets: np.ndarray, is_erratic: np.ndarray) -> Array:
    block -= device.load(np.where(is_erratic, np.nan, offsets))
    for row in np.flatnonzero(is_erratic.any(axis=1)).tolist():
        sinogram = device.load(block[None, :, row])
        device.fill_gaps(sinogram, 0.0)
        block[:, row] = sinogram[0]
    return block
