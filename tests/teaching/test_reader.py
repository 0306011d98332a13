import json
import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from launching import launch_two
from PIL import Image
from tiny import WORDS, Scripted, invented, write_dictionary, write_english

from polyglance import Answerer
from polyglance.language.pairs import read_phrasebook
from polyglance.packs.format import open_pack
from polyglance.teaching import loop
from polyglance.teaching.alignment import mine_pairs
from polyglance.teaching.switching import Switcher

FRAMES = [("where is the {A}", "{A}-ka wapi"), ("{A} on the {B}", "{B} juu {A}")]
SWITCHER = Switcher({word: {invented(word): 1} for word in WORDS}, FRAMES)


def tifinagh(word):
    return "".join(chr(0x2D30 + ord(letter) - ord("a")) for letter in word)


@pytest.fixture
def teaching(stored_pack, tmp_path, user_folders):
    """The arguments that teach `yy`, which is written in a script that the tokenizer lacks."""
    dictionary, english = write_dictionary(tmp_path / "yy.tsv", tifinagh), write_english(tmp_path / "english.csv")
    return ["teach", "yy", "--dictionary", dictionary, "--english", english, "--from", stored_pack, "--set", "batch=16"]


def test_frames_reorder_slots_and_attach_particles():
    assert SWITCHER.framed("Where is the cat on the bed?", random.Random(1)).text == "debo juu taco-ka wapi?"


@given(
    st.lists(st.sampled_from(WORDS), min_size=1, max_size=9),
    st.integers(),
    st.sampled_from(["framed", "scrambled", "in_place"]),
)
def test_every_link_joins_a_word_to_its_own_translation(words, seed, method):
    english = f"Where is the {' '.join(words)}?"
    example = getattr(SWITCHER, method)(english, random.Random(seed), *[0.6] * (method == "in_place"))
    for source, target in example.links:
        word = english[slice(*source)].lower()
        assert example.text[slice(*target)] in (word, invented(word))


def test_word_pairs_are_mined_from_sentences():
    rng = random.Random(0)
    sentences = [rng.sample(WORDS[:12], 4) for _ in range(200)]
    mined = mine_pairs([(" ".join(words), " ".join(map(invented, sorted(words)))) for words in sentences])
    assert set(mined) == {(word, invented(word)) for word in WORDS[:12]}


def test_a_dictionary_in_a_new_script_is_enough(command, teaching):
    status, out, _ = command(*teaching, "--steps", 40)
    assert (status, "word F1" in out) == (0, True)
    question = " ".join(map(tifinagh, ["what", "color", "is", "the", "horse"]))
    answerer = Answerer(Scripted())
    answer = answerer.ask(Image.new("RGB", (8, 8)), question)
    assert (answer.language, answer.understood_as) == ("yy", "what color is the horse?")
    assert (answer.answer, answer.evidence[0].phrase) == (tifinagh("red"), tifinagh("horse"))
    pack = answerer.languages.packs["yy"]
    assert {"README.md", "loss.svg"} < set(pack.checksums)
    assert "--overwrite" in command(*teaching, "--steps", 1)[2]


def test_an_interrupted_run_resumes_to_the_same_weights(command, teaching, tmp_path, monkeypatch):
    command(*teaching, "--steps", 6, "--out", tmp_path / "whole")
    step = loop._step

    def interrupt(lesson, parameters, rng, number, progress):
        if number == 4:
            raise KeyboardInterrupt
        return step(lesson, parameters, rng, number, progress)

    with monkeypatch.context() as patch:
        patch.setattr(loop, "CHECKPOINT_SECONDS", 0)
        patch.setattr(loop, "_step", interrupt)
        assert command(*teaching, "--steps", 6, "--out", tmp_path / "resumed")[0] == 130
    assert "Resuming from step 4" in command(*teaching, "--steps", 6, "--out", tmp_path / "resumed")[2]
    torch.testing.assert_close(open_pack(tmp_path / "resumed").tensors(), open_pack(tmp_path / "whole").tensors())
    assert not list(tmp_path.glob("*.checkpoint"))


def test_two_processes_teach_one_pack(teaching, tmp_path):
    assert launch_two(*teaching, "--steps", 12, "--out", tmp_path / "pack").count("Held-out score") == 1
    scores = open_pack(tmp_path / "pack").manifest.scores
    assert sum(scores["after"].values()) > sum(scores["before"].values())


def test_answered_questions_go_on_from_a_pack_without_other_inputs(command, stored_pack, tmp_path, monkeypatch):
    model = Scripted()
    monkeypatch.setattr("polyglance.teaching.few_shot.load_answer_model", lambda *_: model)
    Image.new("RGB", (8, 8)).save(tmp_path / "n1.jpg")
    questions = {"1": {"question": "tahwo roloco sio ehto godo?", "answer": "red", "imageId": "n1"}}
    (tmp_path / "train.json").write_text(json.dumps(questions))
    inputs = ["--questions", tmp_path / "train.json", "--images", tmp_path, "--set", "batch=8"]
    assert command("teach", "zz", "--from", stored_pack, *inputs, "--steps", 2, "--out", tmp_path / "pack")[0] == 0
    assert "what color is the dog?" in model.asked


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        (["--set", "speed=3"], "no setting 'speed'"),
        (["--set", "batch=many"], "must be"),
        (["--text", "x"], "no use for --text"),
    ],
)
def test_a_wrong_request_is_refused_before_training(command, teaching, extra, cause):
    status, _, errors = command(*teaching, *extra)
    assert (status, cause in errors) == (1, True)


def test_too_few_entries_are_refused_before_training(command, teaching):
    teaching[3].write_text("dog\tmbwa\ncat\tpaka\n")
    assert "needs at least 50" in command(*teaching)[2]


def test_a_template_reads_back_with_only_its_filled_lines(command, tmp_path):
    path = tmp_path / "phrasebook.tsv"
    command("template", path, "--lines", 200)
    assert path.read_text().count("\t?\n") == 200
    path.write_text(path.read_text().replace("\nyes\t?", "\nyes\tndiyo").replace("\nthe {A}\t?", "\nthe {A}\t{A}"))
    assert read_phrasebook(path) == [("yes", "ndiyo"), ("the {A}", "{A}")]
    assert "already exists" in command("template", path)[2]
