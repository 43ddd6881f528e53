import pytest

from tests.pipeline.scans import small_scan


@pytest.fixture
def inbox(tmp_path):
    (tmp_path / "inbox").mkdir()
    return tmp_path / "inbox"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def add_scan(inbox):
    return lambda name, **keys: small_scan(inbox / name, **keys)
