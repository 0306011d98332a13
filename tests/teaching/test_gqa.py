import json
import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from polyglance.errors import InputError
from polyglance.models.mdetr.geometry import corners
from polyglance.teaching.gqa import Link, Question, read_questions
from polyglance.teaching.xmdetr.augmentation import augment

RECORD = {
    "question": "What is the red t-shirt, left of the dog, on?",
    "answer": "bench",
    "imageId": "7",
    "types": {"semantic": "rel"},
    "annotations": {"question": {"3:5": "1"}, "answer": {"0": "3"}},
    "semantic": [{"operation": "select", "argument": "dog (2)"}, {"operation": "select", "argument": "cat (4)"}],
}
GRAPHS = {"7": {"objects": {str(i): {"x": i, "y": 0, "w": 10, "h": 20} for i in range(1, 5)}}}


def written(folder, name, content):
    (folder / name).write_text(json.dumps(content))
    return folder / name


def test_scene_graphs_give_boxes_for_named_selected_and_answering_objects(tmp_path):
    written(tmp_path, "train_sceneGraphs.json", GRAPHS)
    (question,) = read_questions(written(tmp_path, "train_balanced_questions.json", {"1": RECORD}))
    named = {question.text[slice(*link.spans[0])]: link.box for link in question.links}
    assert named == {"red t-shirt": (1, 0, 11, 20), "dog": (2, 0, 12, 20), "What": (3, 0, 13, 20)}
    assert (question.image, question.answer, question.kind) == ("7.jpg", "bench", "rel")


def test_boxes_are_unknown_without_the_splits_own_scene_graphs(tmp_path):
    written(tmp_path, "train_sceneGraphs.json", GRAPHS)
    assert read_questions(written(tmp_path, "testdev_questions.json", {"1": RECORD}))[0].links is None


def test_mdetr_annotations_tell_no_boxes_from_unknown_ones(tmp_path):
    images = [{"id": i, "file_name": "7.jpg", "caption": "Is it a dog?", "answer": "no"} for i in (0, 1)]
    boxes = [{"image_id": 0, "bbox": [1, 2, 3, 4], "tokens_positive": [[8, 11]]}]
    questions = read_questions(written(tmp_path, "train.json", {"images": images, "annotations": boxes}))
    assert [each.links for each in questions] == [(Link((1, 2, 4, 6), ((8, 11),)),), ()]
    assert read_questions(written(tmp_path, "test.json", {"images": images, "annotations": []}))[0].links is None


def test_a_table_needs_only_questions(tmp_path):
    (tmp_path / "q.csv").write_text("Question;Image;Answer\nIs it red?;a.jpg;Yes\nWho?;;\n")
    assert read_questions(tmp_path / "q.csv") == [Question("Is it red?", "a.jpg", "yes"), Question("Who?")]


@pytest.mark.parametrize("content", [[], {}, 7, {"1": {"question": "Who?"}}, {"annotations": [{}], "images": []}])
def test_other_json_is_refused_by_name(tmp_path, content):
    with pytest.raises(InputError, match=r"other\.json"):
        read_questions(written(tmp_path, "other.json", content))


@given(st.integers(), st.integers(60, 300), st.integers(60, 300))
def test_a_box_follows_its_object_through_augmentation(seed, width, height):
    photo, box = Image.new("RGB", (width, height)), (width // 4, height // 4, width // 2, height // 2)
    photo.paste("white", box)
    changed, boxes = augment(photo, [box], 160, random.Random(seed))
    expected = corners(boxes[0]) * torch.tensor(changed.size * 2)
    if (expected[2:] - expected[:2]).min() > 4:
        seen = changed.convert("L").point(lambda value: value > 127).getbbox()
        assert expected.tolist() == pytest.approx(seen, abs=3)
    assert boxes[0, 2:].min() > 0
