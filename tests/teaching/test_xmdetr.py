import json
import math
import random
from dataclasses import replace
from pathlib import Path

import pytest
import shapes
import torch
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models

from polyglance.ask.answerer import Answerer
from polyglance.errors import InputError, PackError
from polyglance.models.mdetr.model import MdetrModel
from polyglance.models.vocabulary import load_tokenizer
from polyglance.packs.format import open_pack
from polyglance.packs.vocabulary import pack_vocabulary
from polyglance.teaching.gqa import Link, Question
from polyglance.teaching.recipes.xmdetr import plan
from polyglance.teaching.request import Request
from polyglance.teaching.switching import Switcher
from polyglance.teaching.teach import teach
from polyglance.teaching.xmdetr import starts
from polyglance.teaching.xmdetr.drills import Drill, SwitchedQuestions


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("xmdetr")
    shapes.save_checkpoint(shapes.new_network(), folder)
    shapes.save_syllable_tokenizer(folder / "tokenizer")
    scenes = [shapes.draw_scene(random.Random(index)) for index in range(6)]
    rows = []
    for index, scene in enumerate(scenes):
        scene.photo.save(folder / f"{index}.png")
        own = shapes.translate(scene.question)
        rows.append({"image": f"{index}.png", "answer": scene.answer, "english": scene.question})
        rows[-1] |= {"question": own, "caption": own}
    words = shapes.INVENTED | {"the": "ᚦᛖ"}
    (folder / "dictionary").write_text("english\txx\n" + "".join(f"{a}\t{b}\n" for a, b in words.items()), "utf-8")
    (folder / "english").write_text("question\n" + "\n".join(scene.question for scene in scenes))
    (folder / "text").write_text("\n".join(row["question"] for row in rows))
    for name in ("captions", "questions"):
        (folder / name).write_text("\n".join(map(json.dumps, rows)))
    return folder


def request(folder, inputs="dictionary english text", start=None, **settings):
    files = {kind: (folder / kind,) for kind in inputs.split()}
    settings |= {"tokenizer": str(folder / "tokenizer"), "batch": 4}
    model = str(folder / "mdetr.pth")
    return Request(("xx",), files, "ask", "xmdetr", folder, start, model, "cpu", steps=2, settings=settings)


def losses_of(lesson):
    return [set(lesson.losses(random.Random(0), step, 0.5)) for step in range(2)]


@pytest.fixture(scope="module")
def pack(folder):
    return teach(request(folder, preset="d"), folder / "d")[0]


@pytest.mark.parametrize(
    ("preset", "steps", "adapters"),
    [("a", ["masked words"] * 2, 0), ("c", ["answer", "masked words"], 0), ("d", ["answer", "masked words"], 1)],
)
def test_presets_alternate_the_papers_objectives(folder, preset, steps, adapters):
    lesson = plan(request(folder, preset=preset))
    assert losses_of(lesson) == [{name} for name in steps]
    assert len(lesson.vocabulary.adapters) == adapters


def test_the_contrastive_stage_alternates_with_answering_and_uses_the_photo(folder, pack):
    lesson = plan(request(folder, "dictionary english captions", pack, preset="e"))
    assert losses_of(lesson) == [{"captions"}, {"answer"}]
    lesson.losses(random.Random(0), 0, 0)["captions"].backward()
    assert next(p for name, p in lesson.model.named_parameters() if name.endswith("photo.weight")).grad.any()


def test_few_shot_has_no_box_losses_and_keeps_the_word_list(folder, pack):
    lesson = plan(request(folder, "questions", pack, preset="few-shot"))
    assert losses_of(lesson) == [{"few-shot answer"}] * 2
    assert "red\trupe\n" in lesson.learned().files["words/xx.tsv"]


@pytest.mark.parametrize("preset", ["d", "quick"])
def test_an_untrained_vocabulary_reads_english_as_the_model_does(folder, preset):
    lesson = plan(request(folder, preset=preset))
    ours = lesson.vocabulary.embed(["is the ring red?"]).tokens
    assert ours[2:].allclose(lesson.student.model.embed(["Is the ring red?"]).tokens[2:], atol=1e-3)


def test_a_dictionary_word_starts_as_its_meaning_even_in_an_unknown_script(folder):
    vocabulary = plan(request(folder)).vocabulary
    assert vocabulary.embed(["ni ᚦᛖ BENAKU?"]).tokens.allclose(vocabulary.embed(["is the square?"]).tokens, atol=1e-3)


def test_only_decoded_overlap_matches_whole_words(folder):
    old, new = shapes.english_tokenizer(), load_tokenizer(str(folder / "tokenizer"))
    assert starts.overlap(old, new, (0, 2))[new.token_to_id("▁ring")] == {old.token_to_id("Ġring"): 1}
    assert new.token_to_id("▁ring") not in starts.raw_overlap(old, new)


def test_a_mark_starts_at_its_own_row_and_not_at_its_unused_twin(folder):
    marks, new = "?.,!", load_tokenizer(str(folder / "tokenizer"), list("?.,!"))
    pieces = ["[UNK]", *marks, *(f"##{mark}" for mark in marks)]
    old = Tokenizer(models.WordPiece({piece: index for index, piece in enumerate(pieces)}))
    old.decoder = decoders.WordPiece()
    rows = starts.overlap(old, new, (0, 0))
    assert [rows[new.token_to_id(mark)] for mark in marks] == [{index: 1} for index in (1, 2, 3, 4)]


def test_a_pack_holds_only_touched_rows_and_reloads_the_same(folder, tmp_path, monkeypatch):
    lessons = []
    monkeypatch.setattr("polyglance.teaching.recipes.xmdetr.plan", lambda r: lessons.append(plan(r)) or lessons[0])
    saved = open_pack(teach(request(folder), tmp_path / "pack")[0])
    model, trained = MdetrModel(folder / "mdetr.pth", torch.device("cpu")), lessons[0].vocabulary
    restored = pack_vocabulary(saved, model.name, model.text_encoder)
    assert 1 < len(restored.rows) < restored.tokenizer.get_vocab_size() / 2
    assert restored.embed(["ka ni gi?"]).tokens.allclose(trained.embed(["ka ni gi?"]).tokens, atol=1e-3)


def test_a_pack_refuses_other_weights(folder, pack, tmp_path):
    other = shapes.new_network().requires_grad_(False)
    other.class_embed.bias += 1
    with pytest.raises(PackError, match="was taught for mdetr-"):
        Answerer(shapes.save_checkpoint(other, tmp_path), [pack]).ask(folder / "0.png", "ka ni gi?", "xx")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"preset": "z"}, "no preset 'z'"),
        ({"preset": "d", "inputs": "dictionary"}, "needs --text"),
        ({"preset": "few-shot", "inputs": "questions"}, "--from"),
        ({"inputs": "text"}, "nothing to learn"),
        ({"rate": 0}, "above 0"),
    ],
)
def test_a_request_that_cannot_work_says_why(folder, settings, message):
    with pytest.raises(InputError, match=message):
        plan(request(folder, **settings))


def test_a_missing_photo_is_named_before_training(folder, tmp_path):
    with pytest.raises(InputError, match=r"0\.png does not exist, nor do 5 more"):
        plan(replace(request(folder, "questions"), images=tmp_path))


@given(st.integers(), st.sampled_from([0.1, 0.5, 1]), st.booleans())
def test_spans_move_with_their_words(seed, ratio, in_place):
    english, link = "Is the square, or the red ring, there?", Link((0, 0, 1, 1), ((22, 30),))
    drill = Drill(Question(english, links=(link,)), Path())
    switcher = Switcher({word: {own: 1.0} for word, own in shapes.INVENTED.items()})
    moved = SwitchedQuestions(switcher, [drill], in_place, []).draw(random.Random(seed), ratio).question
    words = {moved.text[start:end] for start, end in moved.links[0].spans}
    assert len(words) == 2 and words & {"red", "rupe"} and words & {"ring", "gi"}
    assert moved.text.count(",") == 2 * in_place


@pytest.mark.real
def test_blip_reads_a_language_from_its_dictionary(folder, tmp_path):
    settings = {"batch": 2, "photos": 1}
    taught, report = teach(replace(request(folder), model=None, settings=settings), tmp_path / "pack")
    photo = shapes.Image.new("RGB", (64, 64), "red")
    answer = Answerer(packs=[taught]).ask(photo, shapes.translate("What color is there?"), "xx")
    assert (answer.answer, answer.understood_as) == ("rupe", None)
    assert all(math.isfinite(loss) for _, loss in report.losses["answer"])
