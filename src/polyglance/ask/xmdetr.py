"""Answering with an `xmdetr` pack, through which the model reads the language itself."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from PIL import Image

from polyglance.errors import LimitError, PackError
from polyglance.language.lexicon import Lexicon
from polyglance.models.blip.answers import best_first
from polyglance.models.blip.model import BlipModel, BlipPhoto
from polyglance.models.blip.search import search
from polyglance.models.mdetr.model import MdetrModel
from polyglance.models.protocols import AnswerModel, Region, Reply
from polyglance.models.vocabulary import MAX_TOKENS, Vocabulary
from polyglance.packs.format import Pack
from polyglance.packs.vocabulary import pack_vocabulary
from polyglance.processes import chunks

_BATCH = 64


def with_pack(model: AnswerModel, pack: Pack, lexicon: Lexicon) -> AnswerModel:
    """A model that shares the weights and encoded photos of `model`, which does not change."""
    if isinstance(model, MdetrModel):
        return model.reading(pack_vocabulary(pack, model.name, model.text_encoder))
    if isinstance(model, BlipModel):
        return ReadingBlip(model, pack_vocabulary(pack, model.name, model.network.text_encoder), lexicon)
    raise PackError(f"The pack {pack.folder} fits only BLIP or MDETR, not {model.name}. Use a reader pack.")


class ReadingBlip:
    """Answers are plain BLIP's, which the vocabulary was trained through.

    The box head finds things by their English names, so evidence comes from a word-by-word gloss of the question.
    """

    def __init__(self, base: BlipModel, vocabulary: Vocabulary, lexicon: Lexicon) -> None:
        self.name, self.photo_size = base.name, base.photo_size
        self._base, self._vocabulary, self._lexicon = base, vocabulary, lexicon
        vocabulary.adapters.to(base.network.text_encoder.embeddings.LayerNorm.weight.dtype)

    def check_question(self, question: str) -> None:
        if (count := len(self._vocabulary.tokenizer.encode(question))) > MAX_TOKENS:
            raise LimitError(f"The question has {count} tokens; an xmdetr pack reads {MAX_TOKENS}. Shorten it.")

    def encode_photo(self, photo: Image.Image) -> BlipPhoto:
        return self._base.encode_photo(photo)

    @torch.no_grad()
    def answer(
        self, photos: Sequence[BlipPhoto], questions: Sequence[str], choices: tuple[str, ...] | None = None
    ) -> list[Reply]:
        closed, replies = self._base.choices(choices) if choices else None, []
        for seen, batch in zip(chunks(photos, _BATCH), chunks(questions, _BATCH), strict=True):
            text = self._vocabulary.embed(batch)
            states = self._base.encode_text(seen, text.tokens, text.layout, text.adapters)
            answers = search(self._base.network, states, text.layout, len(batch), closed)[0]
            replies += [Reply(best_first(a), r) for a, r in zip(answers, self._evidence(seen, batch), strict=True)]
        return replies

    def _evidence(self, photos: Sequence[BlipPhoto], questions: Sequence[str]) -> list[tuple[Region, ...]]:
        matches = [self._lexicon.matches(question) for question in questions]
        glosses = [" ".join(match.english[0] for match in each) + "?" for each in matches]
        evidence = []
        for own, regions in zip(matches, self._base.locate(photos, glosses), strict=True):
            sources = [match.span for match in own for _ in f"{match.english[0]} "]  # By character of the gloss.
            moved = ((sources[region.span[0]][0], sources[region.span[1] - 1][1]) for region in regions)
            evidence.append(
                tuple(replace(region, span=span) for region, span in zip(regions, moved, strict=True)) if own else ()
            )
        return evidence
