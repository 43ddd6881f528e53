from dataclasses import replace

import h5py
import hdf5plugin
import numpy as np
import pytest

from ctfix.compute.backend import Backend
from ctfix.errors import InputError
from ctfix.io.readers import linked_files
from ctfix.prepare import prepare
from tests.io.readers.opening import PARALLEL, opened, ramp
from tests.prepare.scenes import Rig

DATA, ANGLES = ramp((12, 3, 8)), np.arange(12) * 15.0


def write(path, arrays, units=()):
    with h5py.File(path, "a") as file:
        for name, value in arrays.items():
            file[name] = value
        for name, unit in dict(units).items():
            file[name].attrs["units"] = unit
    return path


def nxtomo(path, entry="entry", data=DATA, units=("mm", "mm"), source=-100.0):
    arrays = {
        "instrument/detector/data": data,
        "instrument/detector/image_key": [2, 1, 1, 0, 0, 0, 3, 0, 0, 0, 1, 1],
        "instrument/detector/x_pixel_size": 0.2,
        "instrument/detector/distance": 300.0,
        "instrument/source/distance": source,
        "sample/rotation_angle": ANGLES,
    }
    lengths = dict(zip(list(arrays)[2:5], (units[0], units[1], units[1]), strict=True))
    return write(
        path, *({f"{entry}/{k}": v for k, v in each.items()} for each in (arrays, lengths))
    )


@pytest.mark.parametrize(
    ("theta", "unit"), [(ANGLES, "deg"), (np.radians(ANGLES), "radians"), (np.radians(ANGLES), "")]
)
def test_data_exchange(tmp_path, theta, unit):
    arrays = {
        "data": DATA.astype(">u2"),
        "theta": theta,
        "data_white": DATA[:2],
        "data_dark": DATA[0],
    }
    arrays = {f"exchange/{name}": value for name, value in arrays.items()}
    scan, settings = opened(write(tmp_path / "a.H5", arrays, {"exchange/theta": unit}))
    np.testing.assert_array_equal(
        scan.frames.read(np.array([5, 6, 2]), slice(1, 3)), DATA[[5, 6, 2], 1:]
    )
    np.testing.assert_allclose(scan.angles_deg, ANGLES)
    assert (len(scan.flats[0]), scan.darks.shape, settings.keys.beam) == (2, (1, 3, 8), "parallel")


def test_data_exchange_stored_as_sinograms(tmp_path):
    path = write(
        tmp_path / "a.h5", {"exchange/data": DATA.swapaxes(0, 1), "exchange/theta": ANGLES}
    )
    with h5py.File(path, "a") as file:
        file["exchange/data"].attrs["axes"] = "y:theta:x"
    np.testing.assert_array_equal(opened(path)[0].frames[:], DATA)


@pytest.mark.parametrize("array", [DATA, DATA[:, 0]])
def test_a_bare_sinogram(tmp_path, array):
    scan, _ = opened(write(tmp_path / "a.h5", {"anything": array}), *PARALLEL)
    np.testing.assert_array_equal(scan.frames[:], array.reshape(12, -1, 8))


def test_a_simulated_scan_carries_its_keys(tmp_path):
    path = write(tmp_path / "a.h5", {"exchange/data": DATA, "ctfix/truth": DATA})
    with h5py.File(path, "a") as file:
        file.create_group("ctfix/geometry").attrs.update(
            beam="parallel", arc_deg=90, pixel_mm=[1, 2]
        )
    assert opened(path)[1].keys.pixel_mm == (1, 2)


def test_nxtomo_sorts_its_frames_and_adds_its_distances(tmp_path):
    scan, settings = opened(nxtomo(tmp_path / "a.nxs", units=("µm", "metres"), source=-1.0))
    np.testing.assert_array_equal(scan.frames[:], DATA[[3, 4, 5, 7, 8, 9]])
    np.testing.assert_array_equal(scan.angles_deg, ANGLES[[3, 4, 5, 7, 8, 9]])
    assert {view: len(flats) for view, flats in scan.flats.items()} == {-0.5: 2, 5.5: 2}
    assert (settings.keys.beam, settings.keys.pixel_mm) == ("parallel", pytest.approx(2e-4 / 301))
    keys = opened(nxtomo(tmp_path / "b.nxs"), profile="synchrotron")[1].keys
    assert (keys.beam, keys.source_to_axis_mm, keys.source_to_detector_mm) == ("cone", 100, 400)


@pytest.mark.parametrize(
    ("system", "turned", "expected"),
    [
        ("McStas", "ry", ("counterclockwise", True, False)),
        ("McStas", "rx", ("counterclockwise", False, True)),
        (None, "rz", ("counterclockwise", True, False)),
        (None, "ry", ("counterclockwise", False, True)),
    ],
)
def test_nxtomo_states_flips_as_half_turns(tmp_path, system, turned, expected):
    name = f"entry/instrument/detector/transformations/{turned}"
    with h5py.File(path := write(nxtomo(tmp_path / "a.nx"), {name: 180}), "a") as file:
        file["entry"].attrs.update({"NeXus_Coordinate_System": system} if system else {})
    keys = opened(path)[1].keys
    assert (keys.rotation, keys.flip_columns, keys.flip_rows) == expected


@pytest.mark.parametrize(("source", "pixel_mm"), [(-1e5, 0.02), (-100.0, 0.08)])
def test_the_pixel_at_the_sample_allows_for_optics(tmp_path, source, pixel_mm):
    name = "entry/sample/x_pixel_size"
    path = write(nxtomo(tmp_path / "a.nx", source=source), {name: 20.0}, {name: "µm"})
    assert opened(path)[1].keys.pixel_mm == pytest.approx(pixel_mm)


def test_a_stage_that_moves_during_the_projections_is_named(tmp_path):
    def moved(name, places):
        key = "entry/sample/y_translation"
        return opened(write(nxtomo(tmp_path / name), {key: places}, {key: "mm"}))[0].findings

    assert not moved("flats aside.nx", [9, 9, 9, 0, 0, 0, 0, 0, 0, 0, 9, 9])
    assert "y_translation" in moved("dithered.nx", np.arange(12) % 2)[0].text
    with pytest.raises(InputError, match="helical"):
        moved("helix.nx", np.arange(12))


def test_compressed_frames_are_unpacked_once_to_the_same_result(tmp_path):
    data = np.rint(1e4 * np.exp(-Rig("parallel", np.arange(0, 180, 4.0)).project())).astype("u2")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("data", data=data, compression="gzip")
    scan, settings = opened(tmp_path / "a.h5", *PARALLEL)
    results, counts = [], []
    for backend in (Backend(memory_bytes=1 << 40), Backend(memory_bytes=1)):
        views = []

        def read(indices, rows, views=views):
            views.extend(indices)
            return scan.frames.read(indices, rows)

        counted = replace(scan, frames=replace(scan.frames, read=read))
        results.append(prepare(counted, settings, backend).subject.data[:])
        counts.append(len(views))
    np.testing.assert_array_equal(*results)
    assert counts[0] <= len(data) + 1


def test_a_length_without_a_unit_is_not_guessed(tmp_path):
    with pytest.raises(InputError, match="pixel_mm"):
        opened(nxtomo(tmp_path / "a.nxs", units=("", "mm")))


def test_linked_compressed_frames_among_broken_links(tmp_path):
    with h5py.File(tmp_path / "frames.h5", "w") as file:
        file.create_dataset("data", data=DATA, **hdf5plugin.Blosc())
    path = nxtomo(tmp_path / "a.nxs", data=h5py.ExternalLink("frames.h5", "data"))
    write(
        path,
        {"entry/heater": h5py.ExternalLink("gone.h5", "x"), "entry/up": h5py.SoftLink("/entry")},
    )
    np.testing.assert_array_equal(opened(tmp_path)[0].frames[:1], DATA[3:4])
    assert tmp_path / "frames.h5" in linked_files(path)
    (tmp_path / "frames.h5").unlink()
    with pytest.raises(InputError, match=r"frames\.h5, which is missing"):
        opened(path)


def test_one_of_several_entries_is_chosen_by_name(tmp_path):
    path = nxtomo(nxtomo(tmp_path / "a.nx", "first"), "second", DATA + 1)
    with pytest.raises(InputError, match="first, second"):
        opened(path)
    assert opened(path, "series=second")[0].frames[:1].min() == DATA[3].min() + 1


def test_datasets_can_be_named(tmp_path):
    path = write(tmp_path / "a.h5", {"x/raw": DATA, "x/sinogram": DATA[0], "motor": ANGLES})
    with pytest.raises(InputError, match="frames_dataset"):
        opened(path)
    assert opened(path, "frames_dataset=/x/raw", "angles_dataset=motor")[1].keys.arc_deg == 180


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"exchange/data": DATA, "exchange/theta": ANGLES[:9]}, "12 frames, but 9 angles"),
        ({"exchange/data": DATA, "exchange/theta": ANGLES * np.nan}, "not a number"),
        ({"exchange/data": DATA[None]}, "shape"),
        ({"exchange/data": DATA[:0]}, "no data"),
    ],
)
def test_unusable_contents_are_named(tmp_path, arrays, message):
    with pytest.raises(InputError, match=message):
        opened(write(tmp_path / "a.h5", arrays))


@pytest.mark.parametrize(
    ("shape", "message"), [((9, 10**6, 10**6), "limits"), ((9, 9, 9), "never")]
)
def test_a_header_without_data_is_refused(tmp_path, shape, message):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("exchange/data", shape, "f4", chunks=(1, 9, 9))
    with pytest.raises(InputError, match=message):
        opened(tmp_path / "a.h5")
