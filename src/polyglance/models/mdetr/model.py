"""MDETR as an `AnswerModel`."""

import copy
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Self

import torch
from PIL import Image
from tokenizers import Tokenizer
from torch import Tensor

from polyglance.errors import InputError, LimitError, ModelError
from polyglance.models.bert import Bert, Ragged
from polyglance.models.catalog import MULTILINGUAL, model_folder
from polyglance.models.mdetr.checkpoint import XLMR_ROWS, read_checkpoint
from polyglance.models.mdetr.geometry import batch_photos, corners, longest_side, resized
from polyglance.models.mdetr.network import TYPES, Sight
from polyglance.models.protocols import Region, Reply
from polyglance.models.vocabulary import MAX_TOKENS, Embedded, Vocabulary, cut, load_tokenizer
from polyglance.processes import chunks
from polyglance.results import Span

_ROBERTA = "FacebookAI/roberta-base"
_BATCH = 16
_ANSWERS_KEPT = 5


class MdetrModel:
    """A box is kept above `box_threshold`, and owns the tokens above `word_threshold`. Both are MDETR's demo's.

    A checkpoint of the xMDETR authors is `multilingual`: it reads its own language, and needs no pack.
    """

    def __init__(
        self, path: Path, device: torch.device, box_threshold: float = 0.7, word_threshold: float = 0.1
    ) -> None:
        checkpoint = read_checkpoint(path)
        self.name, self.device, self.answers = checkpoint.name, device, checkpoint.answers
        self.box_threshold, self.word_threshold = box_threshold, word_threshold
        self.network = checkpoint.network.to(device)
        self.photo_size = self.network.config.photo_size
        self.multilingual = self.network.config.text.vocab_size == XLMR_ROWS
        if checkpoint.tokenizer:
            self.tokenizer = Tokenizer.from_str(checkpoint.tokenizer)
        elif self.multilingual:
            self.tokenizer = load_tokenizer(MULTILINGUAL.name)
        else:
            self.tokenizer = Tokenizer.from_file(str(model_folder(_ROBERTA, ["tokenizer.json"]) / "tokenizer.json"))
        self._adapters = checkpoint.adapters.to(device) if checkpoint.adapters else None
        self._vocabulary: Vocabulary | None = None

    @property
    def text_encoder(self) -> Bert:
        return self.network.transformer.text_encoder

    def reading(self, vocabulary: Vocabulary) -> Self:
        """The same frozen weights, reading through a pack's vocabulary."""
        other = copy.copy(self)
        other._vocabulary, other.tokenizer = vocabulary, vocabulary.tokenizer
        return other

    def check_question(self, question: str) -> None:
        if (count := len(self.tokenizer.encode(question))) > MAX_TOKENS:
            raise LimitError(f"The question has {count} tokens; MDETR reads {MAX_TOKENS}. Shorten it.")

    def embed(self, questions: Sequence[str]) -> Embedded:
        if self._vocabulary:
            return self._vocabulary.embed(questions)
        if not self.multilingual:  # RoBERTa is cased, and every question that MDETR learned from has a capital.
            questions = [q[0].upper() + q[1:] if q[:1].isascii() and q else q for q in questions]
        encodings = [self.tokenizer.encode(question) for question in questions]
        ids, layout = Ragged.of([cut(each.ids, MAX_TOKENS) for each in encodings], self.device)
        offsets = [cut(each.offsets, MAX_TOKENS) for each in encodings]
        return Embedded(self.text_encoder.embeddings(ids, layout.position), layout, offsets, self._adapters)

    @torch.no_grad()
    def encode_photo(self, photo: Image.Image) -> Sight:
        scaled = resized(photo, self.photo_size, longest_side(self.photo_size))
        return self.network.look(*batch_photos([scaled], self.device))

    @torch.no_grad()
    def answer(
        self, photos: Sequence[Sight], questions: Sequence[str], choices: tuple[str, ...] | None = None
    ) -> list[Reply]:
        allowed, replies = self._allowed(choices), []
        runs = groupby(zip(photos, questions, strict=True), key=lambda pair: id(pair[0]))
        for pairs in (pairs for _, run in runs for pairs in chunks(run, _BATCH)):
            photo, batch = pairs[0][0], [question for _, question in pairs]
            text = self.embed(batch)
            found = self.network(photo, text.tokens, text.layout, text.adapters)
            if not all(each.isfinite().all() for each in (found.slots, found.boxes, *found.answers.values())):
                raise ModelError(f"{self.name} gave numbers that are not finite. Download the checkpoint again.")
            for row, question in enumerate(batch):
                kind, answers = self._decode({name: each[row].cpu() for name, each in found.answers.items()}, allowed)
                regions = self._regions(question, text.offsets[row], found.slots[row].cpu(), found.boxes[row].cpu())
                replies.append(Reply(answers, regions, kind))
        return replies

    def _allowed(self, choices: tuple[str, ...] | None) -> dict[str, Tensor]:
        """For each type, which of its answers may be given."""
        listed = None if choices is None else set(choices)
        allowed = {k: torch.tensor([listed is None or each in listed for each in self.answers[k]]) for k in TYPES}
        if not any(each.any() for each in allowed.values()):
            raise InputError("None of the listed answers is one that MDETR can give. List some of GQA's answers.")
        return allowed

    def _decode(
        self, logits: dict[str, Tensor], allowed: dict[str, Tensor]
    ) -> tuple[str, tuple[tuple[str, float], ...]]:
        """The likeliest type picks a head. If that head's own answer is not allowed, the best allowed one decides."""
        types = logits["type"].double().softmax(0)
        joint = {kind: types[i] * logits[kind].double().softmax(0) * allowed[kind] for i, kind in enumerate(TYPES)}
        kind = TYPES[int(types.argmax())]
        if not allowed[kind][logits[kind].argmax()]:
            kind = max(TYPES, key=lambda each: float(joint[each].max()))
        total = sum(float(each.sum()) for each in joint.values())
        shares, indices = joint[kind].topk(min(_ANSWERS_KEPT, int(allowed[kind].sum())))
        ranked = zip(indices.tolist(), shares.tolist(), strict=True)
        return kind, tuple((self.answers[kind][index], share / total) for index, share in ranked)

    def _regions(self, question: str, offsets: list[Span], slots: Tensor, boxes: Tensor) -> tuple[Region, ...]:
        """One region for each run of tokens that a box owns, best box first."""
        shares = slots.softmax(-1)
        scores, regions = 1 - shares[:, -1], []
        for query in scores.argsort(descending=True)[: int((scores > self.box_threshold).sum())]:
            owned = [span for span, share in zip(offsets, shares[query], strict=False) if share > self.word_threshold]
            x0, y0, x1, y1 = corners(boxes[query]).clamp(0, 1).tolist()
            regions += [Region(span, (x0, y0, x1, y1), float(scores[query])) for span in merge_spans(question, owned)]
        return tuple(regions)


def merge_spans(text: str, spans: Sequence[Span]) -> list[Span]:
    """Join ordered token spans that only spaces part, and drop those of special tokens."""
    merged: list[Span] = []
    for start, end in spans:
        if word := text[start:end].strip():
            start = text.index(word, start)
            joined = merged and not text[merged[-1][1] : start].strip()
            merged.append((merged.pop()[0] if joined else start, start + len(word)))
    return merged
