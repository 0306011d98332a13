"""Question answering through a frozen BLIP: towards a given answer, else towards its own answer in English."""

import random
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from pathlib import Path

import torch
from torch import Tensor

from polyglance.images import load_photo
from polyglance.models.bert import Ragged
from polyglance.models.blip.network import BlipNetwork, EncodedPhoto
from polyglance.models.vocabulary import Embedded
from polyglance.teaching.xmdetr.drills import Drill

_PHOTOS_KEPT = 96  # 24 MB each at 384 pixels, in bfloat16.
_TOKENS_KEPT = 32
# As for MDETR's answers. The objectives share one optimizer, so at equal weight masking would steer the adapters.
_WEIGHT = 25

Target = tuple[Tensor, Tensor]
"""The likeliest first tokens of an answer, and their probabilities."""


class BlipStudent:
    """Photos and English answers do not change while it learns, so each is computed once."""

    def __init__(self, network: BlipNetwork, name: str, photo_size: int) -> None:
        self.network, self.name, self._photo_size = network, name, photo_size
        self.encoder, self.tokenizer = network.text_encoder, network.tokenizer
        self.ends = network.question_start, network.answer_end
        self.photo_width: int = network.vision_model.post_layernorm.normalized_shape[0]
        self.photo = lru_cache(_PHOTOS_KEPT)(self._encode)
        self._photo_vector = lru_cache(100_000)(lambda path: self.photo(path).patches[-1].float().mean(0))
        self._targets: dict[tuple[Path, str | None], Target] = {}

    def losses(self, text: Embedded, drills: Sequence[Drill], rng: random.Random) -> dict[str, Tensor]:
        terms = []
        for scores, (tokens, shares) in zip(self._scores(text, drills), self._wanted(drills), strict=True):
            terms.append((shares * (shares.log() - scores.gather(1, tokens))).sum())
        return {"answer": _WEIGHT * torch.stack(terms).mean()}

    def right(self, text: Embedded, drills: Sequence[Drill]) -> list[bool]:
        pairs = zip(self._scores(text, drills), self._wanted(drills), strict=True)
        return [scores.argmax(1).equal(tokens[:, 0]) for scores, (tokens, _) in pairs]

    def photo_vectors(self, photos: Sequence[Path]) -> Tensor:
        return torch.stack([self._photo_vector(photo) for photo in photos])

    def _encode(self, path: Path) -> EncodedPhoto:
        return self.network.encode_photo(load_photo(path, self._photo_size).pixels, self._photo_size)

    def _states(self, tokens: Tensor, layout: Ragged, drills: Sequence[Drill], text: Embedded | None = None) -> Tensor:
        runs = groupby(zip(drills, layout.lengths, strict=True), key=lambda pair: pair[0].photo)
        photos = [(self.photo(path), sum(length for _, length in run)) for path, run in runs]
        return self.network.encode_questions(tokens, layout, photos, text.adapters if text else None)

    def _answer(self, drill: Drill) -> tuple[int, ...]:
        """Without an answer, only the first token is scored: it nearly always settles the rest."""
        return self.network.answer_ids(drill.question.answer or "")

    def _scores(self, text: Embedded, drills: Sequence[Drill]) -> Sequence[Tensor]:
        """Each question's log-probabilities, [answer tokens, vocabulary]."""
        states = self._states(text.tokens, text.layout, drills, text)
        logits, _, rows = self.network.answer_logits(states, text.layout, [self._answer(drill) for drill in drills])
        return logits.log_softmax(1).split(rows.lengths)

    @torch.no_grad()
    def _wanted(self, drills: Sequence[Drill]) -> list[Target]:
        if new := [d for d in drills if not d.question.answer and (d.photo, d.english) not in self._targets]:
            tokens, layout = self.network.embed(self.network.tokenize([drill.english or "" for drill in new]))
            states = self._states(tokens, layout, new)
            logits = self.network.answer_logits(states, layout, [self._answer(drill) for drill in new])[0]
            shares, likeliest = logits.softmax(1).topk(min(_TOKENS_KEPT, logits.shape[1]))
            shares = (shares / shares.sum(1, keepdim=True)).clamp(min=1e-12)
            for row, drill in enumerate(new):
                self._targets[drill.photo, drill.english] = likeliest[row, None], shares[row, None]
        return [self._label(d) if d.question.answer else self._targets[d.photo, d.english] for d in drills]

    def _label(self, drill: Drill) -> Target:
        tokens = torch.tensor(self._answer(drill), device=self.network.device)[:, None]
        return tokens, torch.ones_like(tokens, dtype=torch.float32)
