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
