"""xMDETR's contrastive stage: a photo, its English caption and its caption in the language are drawn together."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from polyglance.models.bert import Bert
from polyglance.models.vocabulary import Vocabulary

_LONGEST_CAPTION = 64
_WIDTH = 64
_PUNCTUATION = str.maketrans(dict.fromkeys(",.'!?\"()*#:;~-/", " "))


def plain_caption(caption: str) -> str:
    return " ".join(caption.translate(_PUNCTUATION).split())


class CaptionContrast(nn.Module):
    """Two projections and a temperature, all learned and none needed afterwards."""

    def __init__(self, photo_width: int, text_width: int) -> None:
        super().__init__()
        self.photo, self.text = nn.Linear(photo_width, _WIDTH, bias=False), nn.Linear(text_width, _WIDTH, bias=False)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(0.07)))

    def forward(
        self, encoder: Bert, vocabulary: Vocabulary, photos: Tensor, english: Sequence[str], captions: Sequence[str]
    ) -> Tensor:
        """`photos` are pooled vectors, [captions, photo width]."""
        text = vocabulary.embed([*english, *captions], _LONGEST_CAPTION)
        states = text.layout.pad(encoder(text.tokens, text.layout, adapters=text.adapters)[-1].float())
        means = (states * text.layout.mask[..., None]).sum(1) / text.layout.mask.sum(1, keepdim=True)
        seen, (known, new) = self.photo(photos), self.text(means).chunk(2)
        with_photo = (self._contrast(seen, known) + self._contrast(seen, new)) / 2
        return (with_photo + self._contrast(known, new)) / 2

    def _contrast(self, a: Tensor, b: Tensor) -> Tensor:
        logits = (F.normalize(a, dim=1) @ F.normalize(b, dim=1).T).float() / self.log_temperature.exp()
        own = torch.arange(len(logits), device=logits.device)
        return (F.cross_entropy(logits, own) + F.cross_entropy(logits.T, own)) / 2
