import json

import pytest
from PIL import Image
from tiny import Scripted

from polyglance.benchmarks.xgqa import calibration_error, clustered_interval


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.setattr("polyglance.ask.answerer.load_answer_model", lambda *_: Scripted())
    (tmp_path / "images").mkdir()
    for name in ("a", "b"):
        Image.new("RGB", (100, 100)).save(tmp_path / f"images/{name}.jpg")


def test_xgqa_is_scored_by_type_from_the_official_file_name(command, tmp_path):
    rows = [("a", "red", "attr"), ("a", "Red", "attr"), ("b", "left", "rel"), ("b", "red", "rel")]
    questions = {
        str(n): {"question": "What is it?", "imageId": image, "answer": answer, "types": {"semantic": kind}}
        for n, (image, answer, kind) in enumerate(rows)
    }
    (path := tmp_path / "testdev_balanced_questions_en.json").write_text(json.dumps(questions))
    scores = json.loads(command("eval", "xgqa", path, "--json")[1])["languages"]["en"]
    assert (scores["accuracy"], scores["by_type"]) == (75, {"attr": 100, "position": 0, "rel": 50})
    assert "75.0 ± 49.0" in command("eval", "xgqa", path)[1]
    (tmp_path / "images/b.jpg").unlink()
    assert "such as b.jpg" in command("eval", "xgqa", path)[2]


@pytest.fixture
def questions(tmp_path):
    rows = {"1": ("a", "What is it?"), "2": ("b", "What is it?"), "3": ("b", "?")}
    stored = {key: {"question": text, "imageId": image, "answer": "red"} for key, (image, text) in rows.items()}
    (path := tmp_path / "questions_en.json").write_text(json.dumps(stored))
    return path


def test_a_refused_question_counts_as_wrong_and_is_reported(command, questions):
    status, out, errors = command("eval", "xgqa", questions, "--json")
    scores = json.loads(out)["languages"]["en"]
    assert (status, scores["refused"], scores["accuracy"]) == (0, 1, 66.67)
    assert "1 of the questions could not be read" in errors


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize(
    "spoil",
    [lambda _: b"not a photo", lambda whole: whole[:-100], lambda _: b"P6\n20000 20000\n255\n"],
    ids=["no photo", "cut short", "huge"],
)
def test_an_unusable_photo_is_an_error_and_gives_no_score(command, questions, spoil):
    photo = questions.parent / "images/b.jpg"
    photo.write_bytes(spoil(photo.read_bytes()))
    status, out, errors = command("eval", "xgqa", questions)
    assert (status, out, f"Error: {photo}" in errors) == (1, "", True)


def test_one_photo_gives_no_interval(command, questions):
    questions.write_text(questions.read_text().replace('"b"', '"a"'))
    status, out, _ = command("eval", "xgqa", questions)
    assert (status, "66.7" in out, "±" in out) == (0, True, False)


def test_xgqa_predictions_replace_only_earlier_ones(command, questions):
    out = questions.with_name("predictions.jsonl")
    assert [command("eval", "xgqa", questions, "--predictions", out)[0] for _ in range(2)] == [0, 0]
    out.write_text(theirs := '[{"questionId": "1", "prediction": "red"}]')
    assert "holds something else" in command("eval", "xgqa", questions, "--predictions", out)[2]
    assert out.read_text() == theirs


def test_grounding_reads_cocos_own_format_and_skips_tiny_objects(command, tmp_path):
    boxes = [(1, 1, [0, 25, 50, 75]), (2, 2, [60, 0, 40, 40]), (2, 3, [0, 0, 5, 5])]
    coco = {
        "images": [{"id": 1, "file_name": "a.jpg"}, {"id": 2, "file_name": "b.jpg"}],
        "categories": [{"id": n, "name": name} for n, name in enumerate(["cat", "dog", "fork"], 1)],
        "annotations": [{"image_id": image, "category_id": kind, "bbox": box} for image, kind, box in boxes],
    }
    (path := tmp_path / "instances.json").write_text(json.dumps(coco))
    scores = json.loads(command("eval", "grounding", path, "--json")[1])[str(path)]["en"]
    assert scores["best box at IoU 0.5"] == {"percent": 50, "count": 2}
    assert scores["absent but boxed, yes/no questions"] == {"percent": 100, "count": 2}


def test_questions_that_go_together_by_photo_widen_the_interval():
    right = [True] * 50 + [False] * 50
    assert clustered_interval(right, [str(n) for n in range(100)]) == pytest.approx(0.0985, abs=1e-3)
    assert clustered_interval(right, [str(n // 10) for n in range(100)]) > 0.3


def test_calibration_error_is_the_gap_between_confidence_and_accuracy():
    assert calibration_error([True, False], [0.5, 0.5]) == 0
    assert calibration_error([True, False, False, False], [0.95, 0.95, 0.05, 0.05]) == pytest.approx(0.25)
