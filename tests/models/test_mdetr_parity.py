"""MDETR against the official code's outputs, under weights that a rule makes. See mdetr_parity/README.md."""

import zlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from polyglance.models.bert import Ragged
from polyglance.models.mdetr.checkpoint import ANSWER_LIST, read_checkpoint
from polyglance.models.mdetr.network import TYPES, MdetrConfig
from polyglance.teaching.objectives.detection import WEIGHTS, answer_losses, detection_losses, make_targets, match

FIXTURE = Path(__file__).parent / "mdetr_parity"
BOXES = [
    [(0.3, 0.55, 0.25, 0.6), (0.7, 0.5, 0.3, 0.7), (0.4, 0.45, 0.1, 0.15)],
    [(0.5, 0.3, 0.6, 0.35), (0.2, 0.8, 0.2, 0.2)],
]
SPANS = [[[(8, 17)], [(33, 53)], [(0, 4), (54, 61)]], [[(15, 33)], [(25, 33)]]]
PIECES = [
    "What| is| the| woman| to| the| left| of| the| red| skate|board|er| holding|?",
    "Which| color| is| the| small| umbrella|?",
]
LABELS = [("rel", 1234), ("attr", 57)]


def noise(name, shape):
    return np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)


def weight(key, shape, backbone_gain):
    z = noise(key, shape)
    if key.endswith("running_var"):
        return np.exp(0.2 * z)
    if key.endswith(("bias", "running_mean", "_embeddings.weight")):
        return 0.05 * z
    if key.endswith("bn3.weight") and not key.endswith(".0.bn3.weight"):
        return 0.25 * (1 + 0.1 * z)
    if len(shape) == 1:
        return 1 + 0.1 * z
    if key in ("query_embed.weight", "qa_embed.weight"):
        return 2 * z
    gain = 1.0
    if key.startswith("backbone."):
        gain = backbone_gain
    elif key.endswith("in_proj_weight"):
        gain = 1.5
    elif key.endswith(("output.dense.weight", "linear2.weight", "self_attn.out_proj.weight")):
        gain = 0.4
    return gain * z / np.sqrt(np.prod(shape[1:]))


def photos():
    pixels, padding = torch.zeros(2, 3, 193, 224), torch.ones(2, 193, 224, dtype=torch.bool)
    for i, (height, width) in enumerate([(160, 224), (193, 131)]):
        c, y, x = np.ogrid[:3, :height, :width]
        image = np.sin(0.05 * (c + 1) * x + i) + np.cos(0.03 * (3 - c) * y + 2 * i)
        pixels[i, :, :height, :width] = torch.from_numpy(image + 0.5 * noise(f"image{i}", (3, height, width)))
        padding[i, :height, :width] = False
    return pixels, padding


def offsets(pieces):
    ends = np.cumsum([len(piece) for piece in pieces.split("|")])
    return [(0, 0), *((end - len(piece.strip()), end) for piece, end in zip(pieces.split("|"), ends, strict=True))]


@pytest.fixture(scope="module")
def shared_weights():
    """Most keys are the same for both backbones, and drawing them is most of this file's time."""
    return {}


@pytest.fixture(scope="module", params=[("resnet101", 1.1), ("efficientnet_b5", 1.52)], ids=lambda each: each[0])
def run(request, shared_weights, tmp_path_factory):
    """The official keys go through the real loader, then one batch goes through the network."""
    (backbone, gain), state = request.param, {}
    for line in (FIXTURE / f"keys_{backbone}.tsv").read_text().splitlines()[1:]:
        key, shape = line.split("\t")[0], tuple(map(int, line.split("\t")[1].split(",")))
        identity = key, shape, key.startswith("backbone.") and gain
        if identity not in shared_weights:
            shared_weights[identity] = torch.from_numpy(weight(key, shape, gain)).float()
        state[key] = shared_weights[identity]
    path = tmp_path_factory.mktemp(backbone) / "checkpoint.pth"
    path.touch()
    lists = {f"answer_{kind}": {str(i): i for i in range(size)} for kind, size in MdetrConfig().answers.items()}
    path.with_name(ANSWER_LIST).write_text(str(lists).replace("'", '"'))
    with pytest.MonkeyPatch.context() as patch:  # Spares writing 700 MB.
        patch.setattr(torch, "load", lambda *_, **__: {"model": state})
        network = read_checkpoint(path).network

    expected = dict(np.load(FIXTURE / f"expected_{backbone}.npz"))
    real = expected["attention_mask"].astype(bool)
    ids, layout = Ragged.of([row[keep].tolist() for row, keep in zip(expected["input_ids"], real, strict=True)], "cpu")
    seen = {}
    for name in ("resizer", "encoder"):
        getattr(network.transformer, name).register_forward_hook(lambda *call, name=name: seen.update({name: call[2]}))
    sight = network.look(*photos())
    prediction = network(sight, network.transformer.text_encoder.embeddings(ids, layout.position), layout)
    targets = [make_targets(torch.tensor(b), s, offsets(p)) for b, s, p in zip(BOXES, SPANS, PIECES, strict=True)]
    return SimpleNamespace(expected=expected, real=real, sight=sight, prediction=prediction, targets=targets, **seen)


def assert_close(found, expected):
    np.testing.assert_allclose(found.numpy(), expected, rtol=0, atol=1e-4)


def test_backbone_and_encoders_agree(run):
    assert_close(run.sight.features.mean((2, 3)), run.expected["backbone_pooled"])
    assert run.sight.padding.tolist() == run.expected["backbone_mask"].astype(bool).tolist()
    assert_close(run.resizer[:, ::8], run.expected["text_resized"][run.real])
    kept = np.concatenate([np.ones((2, 49), bool), run.real], 1)
    assert_close(run.encoder[:, :, ::8][kept], run.expected["memory"][kept])


def test_answers_boxes_and_alignment_vectors_agree(run):
    for name in ("type", *TYPES):
        assert_close(run.prediction.answers[name], run.expected[f"pred_answer_{name}"])
    assert_close(run.prediction.boxes, run.expected["pred_boxes"])
    assert_close(run.prediction.slots[:, ::10], run.expected["pred_logits"])
    assert_close(run.prediction.query_vectors[:, ::5], run.expected["proj_queries"])
    assert_close(run.prediction.token_vectors[run.real], run.expected["proj_tokens"][run.real])


def test_token_maps_and_matching_agree(run):
    assert torch.cat([each.tokens for each in run.targets]).tolist() == run.expected["positive_map"].tolist()
    queries = [match(run.prediction.slots[i], run.prediction.boxes[i], run.targets[i])[1] for i in range(2)]
    assert torch.cat(queries).tolist() == run.expected["matched_query"].tolist()


def test_losses_agree(run):
    boxes = detection_losses(run.prediction, run.targets)
    types = F.one_hot(torch.tensor([TYPES.index(kind) for kind, _ in LABELS]), len(TYPES)).float()
    wanted = [F.one_hot(torch.tensor(index), MdetrConfig().answers[kind]).float() for kind, index in LABELS]
    answers = answer_losses(run.prediction.answers, types, wanted)
    official = {"soft token": "ce", "box": "bbox", "giou": "giou", "alignment": "contrastive_align_unpadded"}
    for name, theirs in official.items():
        assert float(boxes[name]) == pytest.approx(run.expected[f"loss_{theirs}"], rel=1e-4)
    for name in ("type", *TYPES):
        assert float(answers.get(name, 0)) == pytest.approx(run.expected[f"loss_answer_{name}"], rel=1e-4)

    # The official total counts padding among the alignment loss's negatives.
    padding = run.expected["loss_contrastive_align"] - run.expected["loss_contrastive_align_unpadded"]
    total = sum(WEIGHTS[name] * loss for name, loss in boxes.items()) + WEIGHTS["answer"] * sum(answers.values())
    assert float(total) == pytest.approx(run.expected["loss_total"] - padding, rel=1e-4)
