"""From nothing to answers in an invented language: train a small MDETR, teach it, and ask it."""

import json
import random

import pytest
import shapes
import torch

from polyglance.ask.answerer import Answerer
from polyglance.models.mdetr.geometry import centred
from polyglance.results import Query
from polyglance.teaching.objectives.detection import generalised_iou
from polyglance.teaching.request import Request
from polyglance.teaching.teach import teach

# Training differs with the CPU and the precision, and misses up to 2% of scenes. With this many, the bounds below
# (95% and 90%) lie several standard errors under that.
SCENES = [shapes.draw_scene(random.Random(f"unseen {index}")) for index in range(200)]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return shapes.save_checkpoint(shapes.train_in_english(), tmp_path_factory.mktemp("mdetr"))


@pytest.fixture(scope="module")
def pack(checkpoint, tmp_path_factory):
    """The paper's configuration d, from a dictionary, plain text and MDETR's annotations."""
    folder, rng = tmp_path_factory.mktemp("teach"), random.Random(1)
    images, annotations = [], []
    for index, scene in enumerate(shapes.draw_scene(rng) for _ in range(400)):
        scene.photo.save(folder / f"{index}.png")
        labels = {"caption": scene.question, "answer": scene.answer, "question_type": scene.kind}
        images.append({"id": index, "file_name": f"{index}.png", **labels})
        if scene.box:
            box = [*scene.box[:2], shapes.SIZE, shapes.SIZE]
            annotations.append({"image_id": index, "bbox": box, "tokens_positive": [scene.span]})
    files = {
        "english.json": json.dumps({"images": images, "annotations": annotations}),
        "dictionary.tsv": "english\ttranslation\n" + "".join(f"{a}\t{b}\n" for a, b in shapes.INVENTED.items()),
        "text.txt": "\n".join(shapes.translate(each["caption"]) for each in images),
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    inputs = {name.split(".")[0]: (folder / name,) for name in files}
    tokenizer = shapes.save_syllable_tokenizer(folder / "tokenizer")
    settings = {"preset": "d", "tokenizer": tokenizer, "augment": False, "batch": 24, "decay": True}
    settings |= {"row_rate": 0.005, "rate": 0.003, "first_ratio": 0.7, "last_ratio": 1.3}
    request = Request(
        ("xx",), inputs, method="xmdetr", images=folder, model=str(checkpoint), steps=600, settings=settings
    )
    return teach(request, folder / "pack")[0]


def is_right(scene, answer, word):
    """The answer, the box and the characters that it is tied to. An absent shape must get no box."""
    if answer.answer_english != scene.answer or not (scene.box and answer.evidence):
        return answer.answer_english == scene.answer and not scene.box and not answer.evidence
    best = answer.evidence[0]
    overlap = generalised_iou(*centred(torch.tensor([best.box, scene.box]).float()))
    return bool(overlap > 0.5) and best.phrase == word == answer.question[slice(*best.span)]


def ask_all(answerer, language):
    put = shapes.translate if language == "xx" else str
    return answerer.ask_many([Query(scene.photo, put(scene.question), language) for scene in SCENES])


def test_the_small_mdetr_answers_and_points_in_english(checkpoint):
    answers = ask_all(Answerer(checkpoint), "en")
    assert sum(is_right(scene, answer, scene.word) for scene, answer in zip(SCENES, answers, strict=True)) >= 190


def test_answers_boxes_and_spans_are_right_in_the_invented_language(checkpoint, pack):
    answers = ask_all(Answerer(checkpoint, [pack]), "xx")
    right = [is_right(s, answer, shapes.INVENTED[s.word]) for s, answer in zip(SCENES, answers, strict=True)]
    assert sum(right) >= 180
    assert all(each.understood_as is None and each.answer == shapes.INVENTED[each.answer_english] for each in answers)


def test_a_pack_leaves_english_unchanged(checkpoint, pack):
    answerer = Answerer(checkpoint, [pack])
    ask_all(answerer, "xx")
    assert ask_all(answerer, "en") == ask_all(Answerer(checkpoint), "en")
