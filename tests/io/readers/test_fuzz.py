"""Damaged files are read or refused with a message, and never raise anything else."""

import json
import random
import re

import h5py
import numpy as np
import pytest
import tifffile

from ctfix.errors import InputError
from ctfix.inspection.summary import summarise
from ctfix.io.readers import open_input
from ctfix.pipeline.inputs import open_sections
from ctfix.pipeline.job import Options
from ctfix.settings.profile import load_user_settings
from tests.io.readers import dumps
from tests.io.readers.compound import write_txrm
from tests.io.readers.opening import PARALLEL, loaded, ramp

ODD_VALUES = [
    b"",
    b"0",
    b"-1",
    b"1e308",
    b"1e-320",
    b"nan",
    b"9" * 30,
    b"[",
    b"\0",
    b"\xb5",
    b"1 2",
]
pytestmark = pytest.mark.filterwarnings("ignore")


def mutations(data, count):
    rng, numbers = random.Random(0), list(re.finditer(rb"[0-9][0-9.]*", data))
    for _ in range(count):
        place = rng.randrange(len(data))
        if numbers and rng.random() < 0.6:
            number = rng.choice(numbers)
            yield data[: number.start()] + rng.choice(ODD_VALUES) + data[number.end() :]
        else:
            yield data[:place] + rng.choice([b"", rng.randbytes(2) + data[place + 2 :]])


def refusals(path, count, use):
    refused = 0
    for data in mutations(path.read_bytes(), count):
        path.write_bytes(data)
        try:
            use()
        except InputError as error:
            assert len(str(error)) < 1000
            refused += 1
    return refused


def inspect(source, profile=None):
    options = Options(profile=profile)
    json.dumps(summarise(list(open_sections(source, options)), options), allow_nan=False)


@pytest.mark.parametrize(
    ("vendor", "name"),
    [*((v, None) for v in dumps.VENDORS), (dumps.rx, "geom.csv"), (dumps.waygate, "FEG_413.pcj")],
)
def test_vendor_metadata(tmp_path, vendor, name):
    main = vendor(tmp_path)
    assert refusals(tmp_path / name if name else main, 100, lambda: inspect(main)) > 10


def test_profiles(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["data"] = ramp((9, 4, 8))
    keys = dumps.RIG.keys | {
        "arc_deg": 360,
        "size": 9,
        "voxel_mm": 0.5,
        "axis_column": 3,
        "start_deg": 1,
    }
    (path := tmp_path / "p.yaml").write_text("".join(f"{k}: {v}\n" for k, v in keys.items()))
    assert refusals(path, 300, lambda: inspect(tmp_path / "a.h5", path)) > 10


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_tiff_files(tmp_path, compression):
    tifffile.imwrite(
        path := tmp_path / "a.tif", ramp((5, 6, 8), np.float32), compression=compression
    )
    assert refusals(path, 100, lambda: loaded(path, *PARALLEL, "values=line_integrals")) > 10


def test_the_sector_chains_of_a_zeiss_file(tmp_path):
    path = write_txrm(tmp_path / "a.txrm", ramp((4, 80, 80)), np.arange(4) * 90)
    data, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    for _ in range(100):
        table = np.frombuffer(data[-4096:], "<u4").copy()
        table[rng.integers(20)] = rng.choice([rng.integers(30), 1 << 31, 0xFFFFFFFE])
        path.write_bytes(data[:-4096] + table.tobytes())
        try:
            assert open_input(path, load_user_settings())[0].frames[:].shape == (4, 80, 80)
        except InputError:
            refused += 1
    assert refused > 10
