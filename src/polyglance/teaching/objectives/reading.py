"""The reader's objective: write the English, and point from each piece at the tokens that it came from."""

import math
from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from polyglance.language.reader import Reader, Tokenized
from polyglance.language.reader_network import END, MAX_TOKENS, START
from polyglance.language.words import folded_words
from polyglance.models.bert import Ragged
from polyglance.teaching.switching import Example

_POINTING_WEIGHT = 0.2
_SHORT_SHARE = 0.8


def reading_losses(reader: Reader, examples: Sequence[Example], questions: Sequence[Tokenized]) -> dict[str, Tensor]:
    """Attention pads a batch to its longest text, so the few long ones run apart."""
    rows = sorted(zip(examples, questions, strict=True), key=lambda row: len(row[1].ids))
    cut = math.ceil(_SHORT_SHARE * len(rows))
    parts = [_piece_losses(reader, *zip(*part, strict=True)) for part in (rows[:cut], rows[cut:]) if part]
    reading, pointing = (torch.cat(losses) for losses in zip(*parts, strict=True))
    return {"reading": reading.mean(), "pointing": _POINTING_WEIGHT * pointing.sum() / max(1, len(pointing))}


def _piece_losses(reader: Reader, examples: Sequence[Example], questions: Sequence[Tokenized]) -> tuple[Tensor, Tensor]:
    network, device = reader.network, reader.encoder.device
    encodings = [reader.english_tokenizer.encode(example.english) for example in examples]
    pieces = [encoding.ids[: MAX_TOKENS - 1] for encoding in encodings]
    previous, layout = Ragged.of([[START, *ids] for ids in pieces], device)
    targets, _ = Ragged.of([[*ids, END] for ids in pieces], device)
    source = reader.source(questions)
    encoded = network.encode(source)
    states = network.decode(encoded, source.layout, previous, layout)
    reading = F.cross_entropy(network.logits(states).float(), targets, reduction="none")

    linked = [
        (row, piece, token)
        for row, (example, question, encoding) in enumerate(zip(examples, questions, encodings, strict=True))
        for offsets in [encoding.offsets[: MAX_TOKENS - 1]]
        for english, text in example.links
        for piece, (start, _) in enumerate(offsets)
        if english[0] <= start < english[1]
        for token, span in enumerate(question.spans)
        if span[0] < text[1] and text[0] < span[1]
    ]
    if not linked:
        return reading, reading[:0]
    pointers = network.pointers(layout.pad(states), layout.pad(targets), encoded, source.layout)
    wanted = torch.zeros_like(pointers, dtype=torch.bool)
    wanted[tuple(torch.tensor(linked, device=device).T)] = True
    return reading, -pointers.masked_fill(~wanted, -1e4).logsumexp(-1)[wanted.any(-1)]


def word_f1(reading: str, english: str) -> float:
    got, wanted = Counter(folded_words(reading)), Counter(folded_words(english))
    return 2 * (got & wanted).total() / max(1, got.total() + wanted.total())
