import csv
import json
import shutil
import subprocess
import sys

import pytest
from launching import launch_two
from PIL import Image
from tiny import Scripted

from polyglance.cli import batch
from polyglance.packs.finding import taught_folder


@pytest.fixture
def model(monkeypatch):
    scripted = Scripted()
    monkeypatch.setattr("polyglance.ask.answerer.load_answer_model", lambda *_: scripted)
    return scripted


@pytest.fixture
def table(tmp_path):
    """150 rows about 150 photos, which is three chunks. The second row is bad."""
    for number in range(150):
        Image.new("RGB", (20, 20), (number, 0, 0)).save(tmp_path / f"{number}.png")
    rows = [f"r{number},{number}.png,{'' if number == 1 else 'Where is the cat?'}\n" for number in range(150)]
    (tmp_path / "batch.csv").write_text("id,image,question\n" + "".join(rows))
    return tmp_path / "batch.csv"


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("--help", 0),
        ("--version", 0),
        ("ask --help", 0),
        ("ask", 2),
        ("ask a.jpg Who? --draw a.gif", 2),
        ("teach sw", 2),
        ("pick", 2),
        ("eval xgqa", 2),
        ("languages", 0),
    ],
)
def test_help_and_usage_errors_import_no_torch(arguments, status):
    run = subprocess.run([sys.executable, "-Ximporttime", "-m", "polyglance", *arguments.split()], capture_output=True)
    assert run.returncode == status
    assert b"typer" in run.stderr
    assert b"torch" not in run.stderr


def test_json_has_the_documented_keys(command, model, table):
    status, out, _ = command("ask", table.with_name("0.png"), "Where is the cat?", "--json")
    keys = "id image question language understood_as answer answer_english confidence alternatives evidence"
    assert (status, list(json.loads(out))) == (0, keys.split())
    assert json.loads(out)["evidence"] == [{"phrase": "cat", "span": [13, 16], "box": [0, 5, 10, 20], "score": 0.9}]


def test_people_see_text_as_text_and_a_broken_photo_does_not_end_a_folder(command, model, tmp_path):
    (tmp_path / "a.jpg").write_text("not a photo")
    Image.new("RGB", (20, 20)).save(tmp_path / "b.png")
    status, out, errors = command("ask", tmp_path, "Where is \x1b[2J [bold]it[/bold]?", "--lang", "en")
    assert status == 1
    assert r"Where is \x1b[2J [bold]it[/bold]?" in out
    assert "a.jpg is not a photo" in errors


def test_an_error_is_one_line(command, model, table):
    status, out, errors = command("ask", table.with_name("0.png"), "Who?", "--lang", "sw")
    assert (status, out, errors.count("\n")) == (1, "", 1)


def test_a_batch_keeps_its_order_and_a_bad_row_costs_only_itself(command, model, table):
    status, out, _ = command("ask", "--batch", table)
    records = [json.loads(line) for line in out.splitlines()]
    assert (status, [record["id"] for record in records]) == (1, [f"r{number}" for number in range(150)])
    assert [record for record in records if "error" in record] == [
        {"id": "r1", "error": f"{table}, line 3, has no question. Fill it in."}
    ]


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
@pytest.mark.parametrize("failing_sync", [2, 3, 4, 5])
def test_a_run_stopped_by_a_full_disk_resumes_to_the_clean_result(
    command, model, table, monkeypatch, name, failing_sync
):
    out, clean, syncs = table.with_name(name), table.with_name(f"clean-{name}"), iter(range(1, 99))
    command("ask", "--batch", table, "--out", clean)

    def fsync(_):
        if next(syncs) == failing_sync:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(batch.os, "fsync", fsync)
    assert "No space left" in command("ask", "--batch", table, "--out", out)[2]
    with out.open("a") as file:
        file.write('{"half a ro')
    model.encoded = 0
    assert command("ask", "--batch", table, "--out", out)[0] == 1
    assert out.read_bytes() == clean.read_bytes()
    assert model.encoded == (149 if failing_sync < 4 else 85)


def test_ctrl_c_says_what_was_kept_and_a_finished_run_says_so(command, model, table, monkeypatch):
    arguments, encode = ("ask", "--batch", table, "--out", table.with_name("out.csv")), model.encode_photo

    def interrupted(pixels):
        if model.encoded == 100:
            raise KeyboardInterrupt
        return encode(pixels)

    monkeypatch.setattr(model, "encode_photo", interrupted)
    status, _, errors = command(*arguments)
    assert (status, "Stopped with 65 rows" in errors, "same command to resume" in errors) == (130, True, True)
    monkeypatch.setattr(model, "encode_photo", encode)
    assert "65 rows of this input; going on" in command(*arguments)[2]
    assert "150 rows of this input; nothing is left" in command(*arguments)[2]


def test_a_pack_is_installed_by_copying_and_removed_by_deleting(command, stored_pack, user_folders, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    assert str(taught_folder()) in command("languages")[2]
    folder = shutil.copytree(stored_pack, taught_folder() / "from-a-friend")
    assert str(folder) in command("languages")[1]
    shutil.rmtree(folder)
    assert "zz" not in command("languages")[1]


def test_another_inputs_output_is_never_touched(command, model, table):
    out = table.with_name("out.jsonl")
    command("ask", "--batch", table, "--out", out)
    before = out.read_bytes()
    table.write_text("image,question\n0.png,Who is it?\n")
    for target in (out, table):
        assert "already holds something else" in command("ask", "--batch", table, "--out", target)[2]
    assert out.read_bytes() == before


def test_csv_cells_never_become_formulas(command, model, table):
    out = table.with_name("out.csv")
    command("ask", table.with_name("0.png"), "=HYPERLINK(the cat)", "--lang", "en", "--out", out)
    with out.open(encoding="utf-8-sig") as file:
        assert next(csv.DictReader(file))["question"] == "'=HYPERLINK(the cat)"


def test_two_processes_give_the_output_of_one(command, tiny_blip, table):
    arguments = ["ask", "--batch", table, "--model", tiny_blip[0], "--out"]
    table.write_text(table.read_text().replace("1.png,\n", "1.png,Who is it?\n"))
    assert command(*arguments, table.with_name("one.jsonl"))[0] == 0
    launch_two(*arguments, table.with_name("two.jsonl"))
    one, two = (
        [json.loads(line) for line in table.with_name(f"{n}.jsonl").read_text().splitlines()] for n in ("one", "two")
    )
    assert [(row["id"], row["answer"]) for row in two] == [(row["id"], row["answer"]) for row in one]
