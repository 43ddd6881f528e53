import os
import subprocess
import sys

import pytest

KERNEL = """
from ctfix.compute.jit import compiled

@compiled
def double(x):
    return 2 * x

print(double(21), sum(double.stats.cache_hits.values()))
"""


@pytest.fixture
def run_with_nowhere_to_write(tmp_path):
    """Files stand where the folders would be, which stops even root."""
    (tmp_path / "kernel.py").write_text(KERNEL)
    (tmp_path / "__pycache__").touch()
    blocked = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(tmp_path / "__pycache__"))
    environment = os.environ | blocked | {"TMPDIR": str(tmp_path), "NUMBA_CACHE_DIR": ""}
    command = [sys.executable, tmp_path / "kernel.py"]
    return lambda: subprocess.check_output(command, env=environment, text=True).split()


def test_code_is_cached_without_a_writable_home_or_package(run_with_nowhere_to_write):
    assert run_with_nowhere_to_write() == ["42", "0"]
    assert run_with_nowhere_to_write() == ["42", "1"]


def test_a_folder_that_others_can_write_is_not_used(run_with_nowhere_to_write, tmp_path):
    folder = tmp_path / f"ctfix-compiled-{os.getuid()}"
    folder.mkdir()
    folder.chmod(0o777)
    assert run_with_nowhere_to_write() == ["42", "0"]
    assert not list(folder.iterdir())


def test_a_cache_from_before_a_class_was_renamed_is_no_obstacle(tmp_path):
    source = """
from typing import NamedTuple
from ctfix.compute.jit import compiled

class {0}(NamedTuple):
    value: int

@compiled
def double(boxed):
    return 2 * boxed.value
"""
    for name in ("Old", "Renamed"):
        (tmp_path / "kernel.py").write_text(source.format(name))
        script = f"import kernel; print(kernel.double(kernel.{name}(21)))"
        assert (
            subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).strip() == b"42"
        )
