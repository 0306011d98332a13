"""From what the user gave as `--model` to a model that answers."""

from pathlib import Path

import torch

from polyglance.models.blip.heads import Heads
from polyglance.models.blip.model import BlipModel
from polyglance.models.blip.network import BlipNetwork
from polyglance.models.catalog import ANSWERS
from polyglance.models.mdetr.model import MdetrModel
from polyglance.models.protocols import AnswerModel
from polyglance.terminal import say


def load_answer_model(model: str | None, device: torch.device) -> AnswerModel:
    if model and (path := Path(model).expanduser()).is_file():
        return MdetrModel(path, device)
    network = BlipNetwork.load(model or ANSWERS.name, device)
    heads = Heads.load(device) if network.name == ANSWERS.name else None
    if heads is None:
        say(f"The box head was trained for {ANSWERS.name}, so {model} answers without evidence.", "yellow")
    return BlipModel(network, heads, network.name, network.native_size)
