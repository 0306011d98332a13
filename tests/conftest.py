import os

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=100, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _no_user_folders(tmp_path_factory):
    os.environ["POLYGLANCE_DATA"] = str(tmp_path_factory.mktemp("data"))
    os.environ["POLYGLANCE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def user_folders(tmp_path, monkeypatch):
    """Empty data and cache folders for one test."""
    monkeypatch.setenv("POLYGLANCE_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("POLYGLANCE_CACHE", str(tmp_path / "cache"))
