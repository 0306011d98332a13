import argparse
import json
import os
import random

import pytest
import shapes
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from polyglance.errors import InputError, LimitError, ModelError
from polyglance.models.mdetr.checkpoint import ANSWER_LIST, read_checkpoint
from polyglance.models.mdetr.geometry import resized
from polyglance.models.mdetr.model import MdetrModel, merge_spans

CPU = torch.device("cpu")
QUESTIONS = ["What color is the ring?", "Is there a cross?"]
TEXT = "transformer.text_encoder"


@pytest.fixture(scope="module")
def network():
    return shapes.new_network()


@pytest.fixture
def model(network, tmp_path):
    return MdetrModel(shapes.save_checkpoint(network, tmp_path), CPU, box_threshold=0, word_threshold=0)


def ask(model, questions=QUESTIONS, choices=None):
    return model.answer(
        [model.encode_photo(shapes.draw_scene(random.Random(0)).photo)] * len(questions), questions, choices
    )


def test_the_running_average_is_preferred(network, tmp_path):
    average = {key: tensor + 1 for key, tensor in network.state_dict().items()}
    path = shapes.save_checkpoint(network, tmp_path, model_ema=average, args=argparse.Namespace(seed=42))
    assert read_checkpoint(path).network.class_embed.bias.equal(average["class_embed.bias"])


def test_missing_extra_and_misshapen_keys_are_named(network, tmp_path):
    weights = network.state_dict() | {"stray.weight": torch.zeros(1), "class_embed.bias": torch.zeros(3)}
    del weights["qa_embed.weight"]
    with pytest.raises(ModelError, match=r"missing: qa_embed\.weight; unexpected: stray\.weight; .*class_embed\.bias"):
        read_checkpoint(shapes.save_checkpoint(network, tmp_path, model=weights))


def test_a_missing_or_misfitting_answer_list_is_named(network, tmp_path):
    path = shapes.save_checkpoint(network, tmp_path)
    (tmp_path / ANSWER_LIST).write_text(json.dumps({"answer_obj": {"yes": 0}}))
    with pytest.raises(ModelError, match="answer_obj must number 2"):
        read_checkpoint(path)
    (tmp_path / ANSWER_LIST).unlink()
    with pytest.raises(ModelError, match=ANSWER_LIST):
        read_checkpoint(path)


def test_pickled_code_is_not_run(network, tmp_path):
    class Code:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(ModelError, match="plain tensors"):
        read_checkpoint(shapes.save_checkpoint(network, tmp_path, args=Code()))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("kept", [0, 10, 5000])
def test_a_cut_file_is_refused(network, tmp_path, kept):
    path = shapes.save_checkpoint(network, tmp_path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ModelError, match=r"mdetr\.pth"):
        read_checkpoint(path)


def test_the_authors_adapters_are_used_and_their_training_parts_ignored(network, model, tmp_path):
    prefix = f"{TEXT}.encoder.layer.0.output.adapters.lm_adapter.adapter_"
    sizes = {"down.0.weight": (2, 32), "down.0.bias": (2,), "up.weight": (32, 2), "up.bias": (32,)}
    unused = [f"{TEXT}_lm.lm_head.bias", "transformer.CLS.weight", "contrastive_projection_text.weight"]
    weights = network.state_dict() | dict.fromkeys(unused, torch.zeros(1))

    def with_adapters(make):
        adapters = {prefix + name: make(size) for name, size in sizes.items()}
        return ask(MdetrModel(shapes.save_checkpoint(network, tmp_path, model=weights | adapters), CPU, 0, 0))

    assert with_adapters(torch.zeros) == ask(model) != with_adapters(torch.randn)


def test_a_question_gets_the_same_reply_alone_and_in_a_batch(model):
    alone, together = ask(model, QUESTIONS[1:])[0], ask(model)[1]
    assert dict(alone.answers) == pytest.approx(dict(together.answers), abs=1e-5)
    assert alone.regions[0].box == pytest.approx(together.regions[0].box, abs=1e-5)


def test_closed_answers_share_all_the_probability(model):
    reply = ask(model, choices=("red", "blue"))[0]
    assert dict(reply.answers).keys() == {"red", "blue"} and reply.kind == "attr"
    assert sum(dict(reply.answers).values()) == pytest.approx(1)
    with pytest.raises(InputError, match="None of the listed answers"):
        ask(model, choices=("zebra",))


def test_a_question_past_the_last_slot_is_refused(model):
    with pytest.raises(LimitError, match="255"):
        model.check_question("is a " * 130)


def test_weights_that_are_not_finite_give_an_error(model):
    model.network.class_embed.bias[0] = torch.nan
    with pytest.raises(ModelError, match="not finite"):
        ask(model)


@pytest.mark.parametrize(
    ("size", "scaled"), [((640, 480), (1066, 800)), ((300, 900), (444, 1332)), ((9000, 1), (1333, 1))]
)
def test_photos_are_scaled_as_the_official_code_does(size, scaled):
    assert resized(Image.new("RGB", size), 800, 1333).size == scaled


def test_word_pieces_join_into_one_phrase():
    spans = [(0, 0), (3, 7), (8, 13), (13, 18), (22, 25), (0, 0)]
    assert merge_spans("the red skateboard by Tom", spans) == [(4, 18), (22, 25)]


@given(st.text("ab é", max_size=20), st.sets(st.integers(0, 19)))
def test_merged_spans_cover_exactly_the_owned_letters(text, owned):
    merged = merge_spans(text, [(at, at + 1) for at in sorted(owned)])
    letters = {at for at, letter in enumerate(text) if letter != " "}
    assert {at for span in merged for at in range(*span)} & letters == owned & letters
    assert all(text[start:end] == text[start:end].strip() for start, end in merged)
