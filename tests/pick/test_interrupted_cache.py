import re
import shutil
import sqlite3
from contextlib import closing
from functools import partial

import pytest
from interrupting import KILLED, fill_at_byte, kill_at_byte, run_command

from polyglance.files import cache_folder

PHOTOS = 400


@pytest.fixture
def pick(tiny, tmp_path, paint):
    """The command, what an unbroken run prints, and the size of its cache, which is then emptied."""
    for number in range(PHOTOS):
        paint(tmp_path / "photos" / f"{number}.bmp", number)
    arguments = ["pick", "goose", tmp_path / "photos", "--model", tiny, "--lang", "en", "--glosses", "none", "--json"]
    clean = run_command(*arguments, "--top", PHOTOS)
    assert clean[0] == 0
    size = database().stat().st_size
    shutil.rmtree(cache_folder())
    return [*arguments, "--top", PHOTOS], clean, size


def database():
    return next(cache_folder().glob("photos/*.sqlite"))


def cached(tmp_path):
    """Counted in a copy, so that it is left to the command to recover the real one."""
    copy = shutil.copytree(database().parent, tmp_path / "copy", dirs_exist_ok=True) / database().name
    with closing(sqlite3.connect(copy)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchone() == ("ok",)
        return connection.execute("SELECT count(*) FROM vectors").fetchone()[0]


def test_a_kill_or_a_full_disk_during_a_cache_write_keeps_the_finished_batches(pick, tmp_path):
    arguments, clean, size = pick
    assert run_command(*arguments, fault=partial(kill_at_byte, 20_000)) == KILLED  # While the tables are made.
    assert run_command(*arguments, fault=partial(kill_at_byte, size - 9)) == KILLED
    assert 0 < (kept := cached(tmp_path)) < PHOTOS
    status, out, errors = run_command(*arguments, fault=partial(fill_at_byte, size - 9))
    assert (status, out, cached(tmp_path)) == (1, "", kept)
    assert re.fullmatch(r"Error: The photo cache .* free disk space.*\n", errors)
    assert run_command(*arguments) == clean


def test_a_cache_that_cannot_be_written_stops_a_batch_instead_of_failing_its_rows(command, tiny, photos, tmp_path):
    (tmp_path / "rows.csv").write_text("phrase,images\ngoose,0.bmp;1.bmp\n")
    arguments = ["pick", "--batch", tmp_path / "rows.csv", "--images", photos, "--model", tiny, "--out", tmp_path / "o"]
    cache_folder().touch()
    assert "cannot be written" in command(*arguments)[2]
    cache_folder().unlink()
    assert command(*arguments)[0] == 0
    assert "ranking" in (tmp_path / "o").read_text()
