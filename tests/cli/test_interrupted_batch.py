import re
from functools import partial

import pytest
from interrupting import KILLED, fill_at_byte, kill_at_byte, kill_before_change, run_command
from PIL import Image


@pytest.fixture(scope="module", params=["jsonl", "csv"])
def job(request, tmp_path_factory, tiny_blip):
    """The command up to its output's path, that file's name, and what an unbroken run puts in it.

    There are 130 photos, so three chunks. Most are missing, which costs no time and still gives a row.
    """
    folder, name = tmp_path_factory.mktemp("batch"), f"out.{request.param}"
    for number in range(0, 130, 43):
        Image.new("RGB", (20, 20), (number, 0, 0)).save(folder / f"{number}.png")
    (folder / "rows.csv").write_text("image,question\n" + "".join(f"{n}.png,Who is it?\n" for n in range(130)))
    arguments = ["ask", "--batch", folder / "rows.csv", "--lang", "en", "--model", tiny_blip[0], "--out"]
    assert run_command(*arguments, folder / name)[0] == 1
    return arguments, name, (folder / name).read_bytes()


def rerun(job, folder):
    """Check that the same command ends with the clean result, and return how many rows it found finished."""
    arguments, name, clean = job
    status, _, errors = run_command(*arguments, folder / name)
    assert (status, "126 rows failed" in errors) == (1, True)
    assert (folder / name).read_bytes() == clean
    assert {path.name for path in folder.iterdir()} == {name, f".{name}.progress"}
    return int(found[1]) if (found := re.search(r"already has (\d+) rows", errors)) else 0


def test_kills_lose_only_the_chunk_in_hand(job, tmp_path):
    arguments, name, clean = job
    # A bookmark is written, synced, renamed and tidied up, once before the first chunk and then after each.
    assert run_command(*arguments, tmp_path / name, fault=partial(kill_before_change, 7, name)) == KILLED
    assert (tmp_path / name).stat().st_size and list(tmp_path.glob("*.partial"))
    assert run_command(*arguments, tmp_path / name, fault=partial(kill_at_byte, len(clean) - 9)) == KILLED
    assert rerun(job, tmp_path) == 128


def test_a_full_disk_is_one_line_that_names_the_output_and_the_cure(job, tmp_path):
    arguments, name, clean = job
    status, _, errors = run_command(*arguments, tmp_path / name, fault=partial(fill_at_byte, len(clean) * 3 // 4))
    assert status == 1
    assert re.fullmatch(
        rf".* without evidence.\nError: .*{name} cannot be written: .* Free some disk space.*\n", errors
    )
    assert rerun(job, tmp_path) == 64


def test_an_output_that_was_edited_after_a_kill_is_left_alone(job, tmp_path):
    arguments, name, clean = job
    assert run_command(*arguments, tmp_path / name, fault=partial(kill_at_byte, len(clean) - 9)) == KILLED
    (tmp_path / name).write_bytes(edited := b"My own line\n" + clean)
    assert "already holds something else" in run_command(*arguments, tmp_path / name)[2]
    assert (tmp_path / name).read_bytes() == edited
