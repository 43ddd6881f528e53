import pytest


@pytest.fixture(autouse=True)
def own_profiles(tmp_path_factory, monkeypatch):
    """An empty folder in place of the user's."""
    folder = tmp_path_factory.mktemp("config") / "profiles"
    folder.mkdir()
    monkeypatch.setattr("ctfix.settings.profile.user_folder", lambda: folder)
    return folder
