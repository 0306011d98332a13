"""The frozen model that an `xmdetr` vocabulary is trained through."""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from tokenizers import Tokenizer
from torch import Tensor, nn

from polyglance.errors import InputError
from polyglance.models.bert import Bert
from polyglance.models.blip.network import BlipNetwork
from polyglance.models.catalog import ANSWERS
from polyglance.models.hardware import choose_device
from polyglance.models.mdetr.model import MdetrModel
from polyglance.models.vocabulary import Embedded
from polyglance.teaching.objectives.blip_answers import BlipStudent
from polyglance.teaching.objectives.mdetr_answers import MdetrStudent
from polyglance.teaching.request import Request
from polyglance.teaching.xmdetr.drills import Drill
from polyglance.teaching.xmdetr.settings import XmdetrSettings


class Student(Protocol):
    """`ends` are the tokens of its own `tokenizer` that open and close a question."""

    name: str
    encoder: Bert
    tokenizer: Tokenizer
    ends: tuple[int, int]
    photo_width: int

    @property
    def network(self) -> nn.Module: ...

    def losses(self, text: Embedded, drills: Sequence[Drill], rng: random.Random) -> dict[str, Tensor]:
        """The weighted losses of answering these questions, which `text` embeds."""

    def right(self, text: Embedded, drills: Sequence[Drill]) -> list[bool]:
        """Whether each question gets its answer or, if it has none, the answer that its English gets."""

    def photo_vectors(self, photos: Sequence[Path]) -> Tensor:
        """[photos, photo_width], for the contrastive stage."""


def load_student(request: Request, settings: XmdetrSettings) -> Student:
    name, device = request.model or ANSWERS.name, choose_device(request.device)
    if not Path(name).expanduser().is_file():
        network = BlipNetwork.load(name, device, pack=False)
        return BlipStudent(network, network.name, settings.photo_size or network.native_size)
    model = MdetrModel(Path(name).expanduser(), device)
    if model.multilingual:
        raise InputError(f"{name} has already been moved to one language. Teach MDETR's English checkpoint instead.")
    return MdetrStudent(model, settings.augment, settings.normalise_spans)
