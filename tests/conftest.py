import os
import sys

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _no_user_folders(tmp_path_factory):
    os.environ["POLYGLANCE_DATA"] = str(tmp_path_factory.mktemp("data"))
    os.environ["POLYGLANCE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _seeded():
    """torch seeds itself anew in each process, and a test must not depend on those that ran before it."""
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(0)


@pytest.fixture
def user_folders(tmp_path, monkeypatch):
    """Empty data and cache folders for one test."""
    monkeypatch.setenv("POLYGLANCE_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("POLYGLANCE_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def tiny_blip(tmp_path_factory):
    """A random BLIP's folder, and `transformers`' model with the same weights."""
    from tiny import write_blip

    folder = tmp_path_factory.mktemp("blip")
    return folder, write_blip(folder)


@pytest.fixture
def stored_pack(monkeypatch):
    """A tiny reader that was taught the invented language `zz`."""
    from tiny import STORED

    monkeypatch.chdir(STORED)
    return STORED / "pack"


@pytest.fixture
def command(capsys, monkeypatch):
    """Run the command in this process: (exit status, standard output, standard error)."""
    from polyglance.cli.app import main

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["polyglance", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run
