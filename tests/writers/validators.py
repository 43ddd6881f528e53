"""dicom3tools as an outside judge. It can print an error and still exit 0."""

import os
import shutil
import subprocess

import pytest


def assert_valid_series(folder):
    if not shutil.which("dciodvfy") and not os.environ.get("CI"):
        pytest.skip("dicom3tools is not installed")
    files = sorted(folder.glob("*.dcm"))
    for command in (["dciodvfy", files[0]], ["dciodvfy", files[-1]], ["dcentvfy", *files]):
        done = subprocess.run(command, capture_output=True, errors="replace")
        errors = [line for line in done.stderr.splitlines() if line.startswith("Error")]
        assert (done.returncode, errors) == (0, [])
