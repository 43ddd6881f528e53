"""dicom3tools and DCMTK as outside judges."""

import os
import shutil
import subprocess
from io import BytesIO

import numpy as np
import pytest
from PIL import Image


def _require(program, package):
    if not shutil.which(program) and not os.environ.get("CI"):
        pytest.skip(f"{package} is not installed")


def shown_by_dcmtk(path, *options):
    """The 8-bit picture that viewers built on DCMTK show. It must not complain."""
    _require("dcm2pnm", "dcmtk")
    done = subprocess.run(["dcm2pnm", *options, path], capture_output=True, check=True)
    assert not done.stderr
    return np.asarray(Image.open(BytesIO(done.stdout)))


def assert_valid_series(folder):
    """dciodvfy can print an error and still exit 0."""
    _require("dciodvfy", "dicom3tools")
    files = sorted(folder.glob("*.dcm"))
    for command in (["dciodvfy", files[0]], ["dciodvfy", files[-1]], ["dcentvfy", *files]):
        done = subprocess.run(command, capture_output=True, errors="replace")
        errors = [line for line in done.stderr.splitlines() if line.startswith("Error")]
        assert (done.returncode, errors) == (0, [])
