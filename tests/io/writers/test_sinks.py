import numpy as np
import pytest

from ctfix.compute.threads import in_threads
from ctfix.geometry import VolumeGrid
from ctfix.io.writers.dicom import DicomSink
from ctfix.io.writers.scale import Scale
from ctfix.io.writers.sink import Description
from ctfix.io.writers.tiff import TiffSink
from tests.io.writers.test_dicom_output import positions_mm, read_series
from tests.pipeline.scans import read_tiffs

VOLUME = np.random.default_rng(0).random((7, 10, 12), np.float32)
GRID = VolumeGrid.centred(VOLUME.shape, (3.0, 2.0, 0.5), top_mm=4)
ABOUT = Description(name="a", derivation="", unit="1/mm", value_range=(0, 1), display_range=(0, 1))
SINKS = {
    "tiff": lambda folder: TiffSink(folder, GRID, ABOUT.unit),
    "tiff16": lambda folder: TiffSink(folder, GRID, ABOUT.unit, Scale.covering(0, 1)),
    "dicom": lambda folder: DicomSink(folder, GRID, ABOUT),
}


@pytest.mark.parametrize("name", SINKS)
def test_slabs_may_come_from_any_thread_in_any_order(name, tmp_path):
    sink, slabs = SINKS[name](tmp_path / name), [slice(4, 7), slice(0, 1), slice(1, 4)]
    in_threads(lambda slab: sink.write(slab.start, VOLUME[slab]), slabs, 3)
    record = sink.close()
    folder, step = tmp_path / record["folder"], record.get("slope", 0)
    assert len(list(folder.glob(f"*{record['suffix']}"))) == record["slices"]
    if name == "dicom":
        found = read_series(folder)[1]
    else:
        found = read_tiffs(folder) * (step or 1) + record.get("intercept", 0)
    assert np.abs(found - VOLUME).max() <= 0.51 * step


def test_the_grids_origin_places_a_dicom_series(tmp_path):
    grid = GRID.take_slices(2, 5).take_region(slice(1, 4), slice(6, 8))
    DicomSink(tmp_path, grid, ABOUT).write(0, VOLUME[2:5, 1:4, 6:8])
    k, j, i = np.mgrid[2:5, 1:4, 6:8]
    expected = np.stack([(i - 5.5) * 0.5, (4.5 - j) * 2, 4 - 3 * k], -1)
    np.testing.assert_allclose(positions_mm(read_series(tmp_path)[0]), expected)
