"""Reading MDETR's and xMDETR's checkpoint files: strictly, and without running any pickled code."""

import argparse
import hashlib
import pickle
import re
import zipfile
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from polyglance.errors import ModelError
from polyglance.models.bert import Adapter, BertConfig
from polyglance.models.mdetr.network import ROBERTA, TYPES, Mdetr, MdetrConfig
from polyglance.tables import read_json

ANSWER_LIST = "gqa_answer2id_by_type.json"
XLMR_ROWS = 250002

_TEXT = "transformer.text_encoder."
_WORDS = f"{_TEXT}embeddings.word_embeddings.weight"
# The pooler, the masked-word head and the contrastive stage's parts play no part in an answer.
_UNUSED = re.compile(
    r"transformer\.(text_encoder\.(pooler\.dense\.(weight|bias)|embeddings\.position_ids)|text_encoder_lm\..+|CLS\.weight)"
    r"|contrastive_(?!align_projection_).+"
)
_ADAPTER = re.compile(re.escape(_TEXT) + r"encoder\.layer\.(\d+)\.output\.adapters\.lm_adapter\.adapter_(down\.0|up)\.")


@dataclass(frozen=True)
class Checkpoint:
    """`name` follows from the weights, so a pack still fits after the file is renamed."""

    name: str
    network: Mdetr
    adapters: nn.ModuleDict | None
    answers: dict[str, list[str]]
    tokenizer: str | None
    """The text of a `tokenizer.json`, if the file brings its own."""


def read_checkpoint(path: Path) -> Checkpoint:
    """Read the running average of the weights if there is one, as the published scores did."""
    stored = _unpickle(path)
    weights = (stored.get("model_ema") or stored.get("model")) if isinstance(stored, dict) else None
    if not isinstance(weights, dict) or not all(isinstance(tensor, Tensor) for tensor in weights.values()):
        raise ModelError(f"{path} is not an MDETR checkpoint: it has no `model` weights. Give a GQA checkpoint.")
    weights = {_own_name(str(key)): tensor for key, tensor in weights.items() if not _UNUSED.fullmatch(str(key))}
    try:
        config = _own_config(stored["config"]) if "config" in stored else _official_config(weights)
        with torch.device("meta"):
            network = Mdetr(config)
            layers = range(config.text.num_hidden_layers)
            adapters = nn.ModuleDict({str(index): Adapter(config.text.hidden_size) for index in layers})
    except (TypeError, KeyError, ValueError, AssertionError, RuntimeError) as error:
        raise ModelError(f"{path} has a `config` that does not describe an MDETR ({error}). Save it again.") from error
    adapted = any(key.startswith("adapters.") for key in weights)
    expected = network.state_dict() | (adapters.state_dict(prefix="adapters.") if adapted else {})
    _check(path, weights, expected)
    answers = _read_answers(path, config)

    weights = {key: tensor.to(torch.float32, copy=True) for key, tensor in weights.items()}
    network.load_state_dict({key: weights[key] for key in network.state_dict()}, assign=True)
    if adapted:
        adapters.load_state_dict({key: weights[f"adapters.{key}"] for key in adapters.state_dict()}, assign=True)
    digest = hashlib.sha256()
    for key in sorted(weights):
        digest.update(weights[key].flatten()[:1024].numpy().tobytes())
    return Checkpoint(
        f"mdetr-{config.backbone}-{digest.hexdigest()[:12]}",
        network.eval().requires_grad_(False),
        adapters.requires_grad_(False) if adapted else None,
        answers,
        stored.get("tokenizer"),
    )


def _unpickle(path: Path) -> Any:
    try:
        with torch.serialization.safe_globals([argparse.Namespace]):
            return torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError as error:
        raise ModelError(
            f"{path} is not a checkpoint of plain tensors, so it was not opened. Give an MDETR `.pth` file."
        ) from error
    except Exception as error:  # A damaged file raises anything from EOFError to KeyError.
        raise ModelError(f"{path} is unreadable, damaged or not a checkpoint. Download it again.") from error


def _own_name(key: str) -> str:
    return _ADAPTER.sub(lambda found: f"adapters.{found[1]}.{found[2].removesuffix('.0')}.", key)


def _official_config(weights: dict[str, Tensor]) -> MdetrConfig:
    """The official files differ only in backbone, vocabulary and alignment heads."""
    multilingual = _WORDS in weights and weights[_WORDS].shape[:1] == (XLMR_ROWS,)
    return MdetrConfig(
        backbone="resnet" if any(key.startswith("backbone.0.body.layer") for key in weights) else "efficientnet_b5",
        text=replace(ROBERTA, vocab_size=XLMR_ROWS) if multilingual else ROBERTA,
        alignment=any(key.startswith("contrastive_align_projection_") for key in weights),
    )


def _own_config(fields: dict[str, Any]) -> MdetrConfig:
    return MdetrConfig(**{**fields, "text": BertConfig(**fields["text"])})


def _check(path: Path, found: dict[str, Tensor], expected: dict[str, Tensor]) -> None:
    faults = {
        "missing": expected.keys() - found.keys(),
        "unexpected": found.keys() - expected.keys(),
        "of the wrong shape": [
            key for key in found.keys() & expected.keys() if found[key].shape != expected[key].shape
        ],
    }
    if named := [f"{fault}: {_listed(keys)}" for fault, keys in faults.items() if keys]:
        raise ModelError(f"{path} is not MDETR for GQA. Keys {'; '.join(named)}. Give a GQA checkpoint.")


def _listed(keys: Collection[str], most: int = 20) -> str:
    return ", ".join(sorted(keys)[:most]) + (f" and {len(keys) - most} more" if len(keys) > most else "")


def _read_answers(checkpoint: Path, config: MdetrConfig) -> dict[str, list[str]]:
    """The heads' outputs have no names without this file, and their order cannot be rebuilt."""
    path = checkpoint.with_name(ANSWER_LIST)
    if not path.is_file():
        raise ModelError(
            f"{checkpoint} has no answer list. Put {ANSWER_LIST}, from MDETR's mdetr_annotations.tar.gz, beside it."
        )
    stored, answers = read_json(path), {}
    for kind in TYPES:
        indices, size = stored.get(f"answer_{kind}") if isinstance(stored, dict) else None, config.answers[kind]
        if not isinstance(indices, dict) or sorted(map(str, indices.values())) != sorted(map(str, range(size))):
            raise ModelError(f"{path} does not fit the model: answer_{kind} must number {size} answers from 0.")
        answers[kind] = sorted(indices, key=lambda answer: int(indices[answer]))
    return answers
