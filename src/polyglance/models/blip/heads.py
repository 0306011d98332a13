"""The three small trained parts that ship for the default BLIP, and how they are loaded."""

from dataclasses import dataclass
from typing import Self, TypeVar

import torch
from torch import nn

from polyglance.models.blip.answers import AnswerHead
from polyglance.models.blip.boxes import BoxHead
from polyglance.models.blip.phrases import PhraseParser
from polyglance.models.hardware import choose_dtype
from polyglance.packs.finding import SHIPPED
from polyglance.packs.format import open_pack

Part = TypeVar("Part", bound=nn.Module)


@dataclass(frozen=True)
class Heads:
    parser: PhraseParser
    boxes: BoxHead
    answers: AnswerHead

    @classmethod
    def load(cls, device: torch.device) -> Self:
        return cls(
            load_part(PhraseParser(), "phrases", device),
            load_part(BoxHead(), "boxes", device).to(choose_dtype(device)),
            load_part(AnswerHead(), "answers", device),
        )


def load_part(part: Part, name: str, device: torch.device) -> Part:
    part.load_state_dict(open_pack(SHIPPED / f"blip-{name}").tensors())
    return part.to(device).eval().requires_grad_(False)
