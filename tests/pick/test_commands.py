import csv
import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from PIL import Image


def test_a_pipe_gets_plain_paths_and_a_broken_file_is_named(command, tiny, photos):
    (photos / "broken.jpg").write_text("not a photo")
    status, out, err = command("pick", "crane bird", photos, "--model", tiny, "--top", 3)
    assert status == 1
    assert [line.startswith(str(photos)) for line in out.splitlines()] == [True] * 3
    assert "broken.jpg is not a photo" in err
    assert "crane: a tall wader" in err


def test_sheets_are_drawn_and_text_stays_text(command, tiny, photos, tmp_path):
    phrase = "<b>goose</b> & \x1b"
    for name in ("sheet.svg", "sheet.png"):
        assert command("pick", phrase, photos, "--lang", "en", "--model", tiny, "--draw", tmp_path / name)[0] == 0
    assert "<b>goose</b> & \\x1b" in "".join(ElementTree.parse(tmp_path / "sheet.svg").getroot().itertext())
    assert Image.open(tmp_path / "sheet.png").width > 5 * 256


def test_a_batch_keeps_its_order_and_goes_past_bad_rows(command, tiny, photos, tmp_path):
    batch = tmp_path / "batch.csv"
    batch.write_text("id,phrase,images\na,goose,0.bmp; 1.bmp\nb,,\nc,horse,\nd,goose,0.bmp;gone.bmp\n")
    status, out, _ = command("pick", "--batch", batch, "--images", photos, "--model", tiny)
    a, b, c, d = map(json.loads, out.splitlines())
    assert status == 1
    assert {match["image"] for match in a["ranking"]} == {"0.bmp", "1.bmp"}
    assert (b["id"], c["id"], len(c["ranking"])) == ("b", "c", 10)
    assert "line 3" in b["error"]
    assert "gone.bmp" in d["error"]


def test_a_csv_numbers_its_rows_and_has_the_best_photo_in_a_column(command, tiny, photos, tmp_path):
    (batch := tmp_path / "batch.csv").write_text("phrase,lang\ngoose,en\n,en\n")
    command("pick", "--batch", batch, "--images", photos, "--model", tiny, "--out", tmp_path / "out.csv")
    good, bad = csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())
    best = json.loads(good["ranking"])[0]
    assert (good["id"], good["image"], float(good["probability"])) == ("1", best["image"], best["probability"])
    assert (bad["id"], bad["image"], "no phrase" in bad["error"]) == ("2", "", True)


def test_a_batch_without_rows_is_refused(command, tiny, photos, tmp_path):
    (batch := tmp_path / "batch.csv").write_text("id,phrase\n")
    status, out, err = command("pick", "--batch", batch, "--images", photos, "--model", tiny)
    assert (status, out, "no rows" in err) == (1, "", True)


def test_photos_in_a_listed_folder_are_named_from_the_batch_file(command, tiny, photos):
    (batch := photos.parent / "batch.csv").write_text(f"phrase,images\ngoose,{photos.name}\n")
    ranking = json.loads(command("pick", "--batch", batch, "--model", tiny)[1])["ranking"]
    assert {Path(match["image"]).parent for match in ranking} == {Path(photos.name)}


@pytest.mark.parametrize("arguments", [[], ["goose"], ["goose", "--batch", "b.csv"], ["goose", ".", "--top", "0"]])
def test_wrong_usage_exits_with_2(command, arguments):
    assert command("pick", *arguments)[0] == 2


@pytest.fixture
def semeval(tmp_path):
    candidates = "\t".join(f"{number}.bmp" for number in range(10))
    for code, answers in (("en", [0, 1, 3]), ("it", [0])):
        (tmp_path / f"{code}.test.data.txt").write_text(f"crane\tcrane bird\t{candidates}\n" * len(answers))
        (tmp_path / f"{code}.test.gold.txt").write_text("".join(f"{answer}.bmp\n" for answer in answers))
        (tmp_path / "ranked").mkdir(exist_ok=True)
        (tmp_path / "ranked" / f"{code}.txt").write_text(f"{candidates}\n" * len(answers))
    return sorted(tmp_path.glob("*.data.txt"))


def test_predictions_are_scored_by_language_in_total_and_on_average(command, semeval, tmp_path):
    report = json.loads(command("eval", "semeval", *semeval, "--predictions", tmp_path / "ranked", "--json")[1])
    assert (report["sets"]["en"]["hr@1"], report["sets"]["en"]["mrr"]) == (33.333, 58.333)
    assert (report["total"]["hr@1"], report["average"]["hr@1"]) == (50, pytest.approx(66.667, abs=0.002))


def test_written_predictions_score_the_same_and_missing_photos_are_reported(command, tiny, semeval, photos, tmp_path):
    run = ("eval", "semeval", semeval[0], "--json")
    ranked = command(*run, "--images", photos, "--model", tiny, "--out", tmp_path / "out")[1]
    assert ranked == command(*run, "--predictions", tmp_path / "out")[1]
    (photos / "3.bmp").unlink()
    _, out, err = command(*run, "--images", photos, "--model", tiny)
    assert (json.loads(out)["sets"]["en"]["scored"], json.loads(out)["sets"]["en"]["missing_photos"]) == (2, 1)
    assert "3.bmp" in err


def test_a_missing_stored_gloss_is_an_error(command, semeval, photos, tmp_path):
    (tmp_path / "glosses.csv").write_text("word,phrase,gloss\ngoal,football goal,a net\n")
    status, _, err = command("eval", "semeval", *semeval, "--images", photos, "--gloss-file", tmp_path / "glosses.csv")
    assert status == 1
    assert "no gloss for 'crane'" in err


def test_retrieval_ranks_the_whole_folder(command, tiny, photos, tmp_path):
    best = command("pick", "goose", photos, "--model", tiny)[1].splitlines()
    rows = "".join(f"{path.rpartition('/')[2]},goose\n" for path in [*best[:2], "gone.bmp"])
    (tmp_path / "set.csv").write_text(f"image,phrase\n{rows}")
    out = command("eval", "retrieval", tmp_path / "set.csv", "--images", photos, "--model", tiny, "--json")[1]
    assert json.loads(out)["sets"]["en"] == {"instances": 3, "photos": 12, "scored": 2, "r@1": 50, "mrr": 75}
