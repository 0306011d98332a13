"""From what the user gave as `--model` to a model that answers."""

import hashlib
from pathlib import Path

import torch

from polyglance.models.blip.heads import Heads
from polyglance.models.blip.model import BlipModel
from polyglance.models.blip.network import BlipNetwork
from polyglance.models.catalog import ANSWERS
from polyglance.models.mdetr.model import MdetrModel
from polyglance.models.protocols import AnswerModel
from polyglance.terminal import say

_DEFAULT_FINGERPRINT = "dd35823a3757"


def load_answer_model(model: str | None, device: torch.device) -> AnswerModel:
    if model and (path := Path(model).expanduser()).is_file():
        return MdetrModel(path, device)
    network = BlipNetwork.load(model or ANSWERS.name, device)
    if (name := blip_name(network)) == ANSWERS.name:
        return BlipModel(network, Heads.load(device), name, ANSWERS.photo_size or network.native_size)
    say(f"The box head was trained for {ANSWERS.name}, so {model} answers without evidence.", "yellow")
    return BlipModel(network, None, name, network.native_size)


def blip_name(network: BlipNetwork) -> str:
    """A name from the weights themselves, so that a copy in a folder is the same model as the one on the hub."""
    norms = [network.vision_model.post_layernorm, *(layer.output.LayerNorm for layer in network.text_encoder.layers)]
    sample = torch.cat([norm.bias for norm in norms]).bfloat16().float().cpu()
    fingerprint = hashlib.sha256(sample.numpy().tobytes()).hexdigest()[:12]
    return ANSWERS.name if fingerprint == _DEFAULT_FINGERPRINT else f"blip-{fingerprint}"
