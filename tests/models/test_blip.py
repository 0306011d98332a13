import numpy as np
import pytest
import torch
from PIL import Image

from polyglance.errors import LimitError, ModelError
from polyglance.models.bert import attention
from polyglance.models.blip.answers import AnswerHead, Draft
from polyglance.models.blip.boxes import Instance, instances
from polyglance.models.blip.model import BlipModel
from polyglance.models.blip.network import BlipNetwork
from polyglance.models.blip.phrases import Link, Relation, Thing
from polyglance.models.blip.positions import Found, asked_position, place
from polyglance.models.blip.vision import Tokens
from polyglance.models.catalog import model_folder

QUESTIONS = ["who?", "what color is the big cat on the left of the table?", "is there a dog?"]
PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8))


@pytest.fixture
def model(tiny_blip, monkeypatch):
    monkeypatch.setenv("POLYGLANCE_BFLOAT16", "0")
    return BlipModel(BlipNetwork.load(str(tiny_blip[0]), torch.device("cpu")), None, "tiny", 64)


def probability_in_transformers(reference, network, question, answer):
    pixels = (torch.tensor(np.array(PHOTO)).permute(2, 0, 1)[None] / 255 - 0.5) / 0.25
    ids = torch.tensor([[network.question_start, *network.tokenize([question])[0].ids[1:]]])
    tokens = torch.tensor([[network.answer_start, *network.answer_ids(answer)]])
    with torch.no_grad():
        states = reference.text_encoder(ids, encoder_hidden_states=reference.vision_model(pixels)[0])[0]
        logits = reference.text_decoder(tokens[:, :-1], encoder_hidden_states=states).logits
    return float(logits.log_softmax(-1).gather(2, tokens[:, 1:, None]).sum().exp())


def test_a_padded_batch_gives_what_transformers_gives_each_question_alone(model, tiny_blip):
    choices = ("red", "big dog")
    for question, reply in zip(
        QUESTIONS, model.answer([model.encode_photo(PHOTO)] * 3, QUESTIONS, choices), strict=True
    ):
        expected = {c: probability_in_transformers(tiny_blip[1], model.network, question, c) for c in choices}
        assert dict(reply.answers) == pytest.approx(
            {c: p / sum(expected.values()) for c, p in expected.items()}, rel=2e-3
        )


def test_open_answers_are_the_same_alone_and_in_a_batch(model):
    photos = [model.encode_photo(PHOTO)] * 2 + [model.encode_photo(PHOTO.rotate(90))]
    for photo, question, together in zip(photos, QUESTIONS, model.answer(photos, QUESTIONS), strict=True):
        (alone,) = model.answer([photo], [question])
        assert len(alone.answers) >= 2
        assert dict(alone.answers) == pytest.approx(dict(together.answers), rel=1e-3)


def test_a_question_too_long_for_the_model_is_refused(model):
    with pytest.raises(LimitError, match="at most 64"):
        model.check_question("cat " * 70)


def test_a_damaged_or_partial_model_folder_is_named(tiny_blip, tmp_path):
    for file in tiny_blip[0].iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes()[: 999 if file.suffix == ".safetensors" else None])
    with pytest.raises(ModelError, match="damaged"):
        BlipNetwork.load(str(tmp_path), torch.device("cpu"))
    with pytest.raises(ModelError, match=r"lacks vocab\.txt"):
        model_folder(str(tmp_path), ["vocab.txt"])


def test_a_failed_download_is_one_line_with_the_cure(monkeypatch):
    def refuse(*_, **__):
        raise OSError("No route to host\nTraceback")

    monkeypatch.setattr("huggingface_hub.snapshot_download", refuse)
    with pytest.raises(ModelError, match=r"^some/model .*\(No route to host\).*polyglance download`\.$"):
        model_folder("some/model", ["config.json"])


def test_overlapping_candidates_merge_and_distant_ones_stay_apart():
    boxes = torch.tensor([[[0.1, 0.1, 0.3, 0.3], [0.11, 0.1, 0.31, 0.3], [0.6, 0.6, 0.9, 0.9], [0.4, 0, 0.5, 0.1]]])
    (found,) = instances(torch.tensor([[2.0, 2.0, 1.0, -6.0]]), boxes)
    assert [each.box[0] for each in found] == pytest.approx([0.105, 0.6], abs=1e-3)


def cups_and_plate():
    cups = Found(3, [Instance((0.7, 0.4, 0.9, 0.6), 0.9), Instance((0.1, 0.4, 0.3, 0.6), 0.6)])
    return [cups, Found(3, [Instance((0.4, 0.4, 0.6, 0.6), 0.9)])]


def test_a_stated_relation_chooses_among_instances():
    things = [Thing((0, 3), "", "cup", placed=Link(Relation.LEFT, 1)), Thing((4, 9), "", "plate")]
    assert place(things, cups_and_plate())[0].instances[0].box[0] == 0.1


def test_boxes_decide_a_position_question_only_when_blip_took_it_for_one():
    things = [Thing((0, 3), "", "cup", asked=Link(Relation.WHICH_SIDE, 1)), Thing((4, 9), "", "plate")]
    position, head = asked_position(things, cups_and_plate()), AnswerHead(32)
    head.position_weights[position.kind, 1] = 3

    def best(answers, allowed=None):
        return head.rank([Draft("", [1], torch.randn(1, 32), answers, allowed, things, [], position)])[0][0][0]

    assert best({"left": 0.55, "right": 0.4}) == "right"
    assert best({"left": 0.55, "red": 0.4}, {"left", "red"}) == "left"
    assert best({"red": 0.55, "left": 0.4}) == "red"


def test_merging_twin_patches_changes_nothing_that_attention_sees():
    torch.manual_seed(0)
    states = torch.randn(9, 16)
    states[3], states[7] = states[6], states[6]
    merged = Tokens(states, torch.arange(9)).merged(states, 2)
    assert len(merged.states) == 7
    torch.testing.assert_close(merged.states[merged.owners], states)
    q, whole, fewer = (x[None, None] for x in (torch.randn(3, 16), states, merged.states))
    torch.testing.assert_close(attention(q, fewer, fewer, merged.log_sizes(q.dtype)), attention(q, whole, whole))
