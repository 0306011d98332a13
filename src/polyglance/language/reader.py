"""The reader: a question in any taught language becomes English, with each word tied to where it came from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Self

import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
from torch.nn import functional as F

from polyglance.errors import LimitError
from polyglance.language.lexicon import Lexicon, Match
from polyglance.language.reader_network import END, MAX_TOKENS, ReaderNetwork, ReaderShape, Source
from polyglance.language.words import is_unspaced, word_spans
from polyglance.models.bert import Ragged
from polyglance.models.hardware import choose_dtype, pack_linears
from polyglance.models.multilingual import MultilingualEncoder
from polyglance.packs.format import Pack
from polyglance.results import Span

PIECES_FILE = "pieces.txt"
SPECIAL_PIECES = ("[PAD]", "[UNK]", "[START]", "[END]")
# A character that the tokenizer lacks gets this id plus its code point, and so can have a row of its own.
_NEW_CHARACTERS = 1_000_000
_HINT_WEIGHTS = {1: (1.0,), 2: (0.65, 0.5), 3: (0.55, 0.4, 0.35)}
_BATCH = 128
# Sentence corpora hold these, and the guess at an unknown word is shown to the user as what they asked.
_NEVER_GUESSED = frozenset({"ass", "bitch", "cock", "cunt", "damn", "dick", "fuck", "fucking", "idiot", "sexy", "shit"})


@dataclass(frozen=True)
class Reading:
    """`links` pair characters of `english` with characters of the question. `log_probabilities` are per piece."""

    english: str
    links: tuple[tuple[Span, Span], ...]
    log_probabilities: tuple[float, ...]

    @property
    def trust(self) -> float:
        """The share of an answer's confidence that survives this reading. Fitted on xGQA's `train_10`."""
        return math.exp(1.3 * sum(self.log_probabilities) / len(self.log_probabilities))

    def source_span(self, span: Span) -> Span | None:
        """The characters of the question that some of the English came from."""
        sources = [source for english, source in self.links if english[0] < span[1] and span[0] < english[1]]
        if not sources:
            return None
        # The last word is the head of an English noun phrase. Others count only if they touch it in the question.
        start, end = sources[-1]
        for other in reversed(sources[:-1]):
            if other[0] <= end + 4 and start <= other[1] + 4:
                start, end = min(start, other[0]), max(end, other[1])
        return start, end


@dataclass(frozen=True)
class Tokenized:
    """A question's token ids, their characters, and the word-list entries found in it."""

    text: str
    ids: list[int]
    spans: list[Span]
    matches: list[Match]


class Reader:
    def __init__(self, network: ReaderNetwork, pieces: Sequence[str], encoder: MultilingualEncoder) -> None:
        self.network, self.pieces, self.encoder = network.to(encoder.device), list(pieces), encoder
        self.english_tokenizer = piece_tokenizer(pieces)
        self._hint = lru_cache(maxsize=50_000)(self._make_hint)

    @classmethod
    def load(cls, pack: Pack, encoder: MultilingualEncoder, frozen: bool = True) -> Self:
        pack.require_base(encoder.name)
        tensors, pieces = pack.tensors(), pack.file(PIECES_FILE).read_text("utf-8").split()
        shape = pack.manifest.settings["shape"]
        network = ReaderNetwork(ReaderShape(**shape | {"taps": tuple(shape["taps"])}), len(pieces), tensors["row_ids"])
        network.load_state_dict(tensors)
        reader = cls(network, pieces, encoder)
        if frozen:
            network.piece_bias.data[torch.tensor([piece in _NEVER_GUESSED for piece in pieces])] = -1e4
            pack_linears(network.to(choose_dtype(encoder.device)).eval().requires_grad_(False))
        return reader

    def tokenize(self, text: str, lexicon: Lexicon) -> Tokenized:
        encoding = self.encoder.tokenizer.encode(text)
        ids, spans = [], []
        for token, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
            if token == self.encoder.unknown:
                ids += [_NEW_CHARACTERS + ord(character) for character in text[start:end]]
                spans += [(position, position + 1) for position in range(start, end)]
            else:
                ids.append(token)
                spans.append((start + (end - start > 1 and text[start].isspace()), end))
        if len(ids) > MAX_TOKENS:
            raise LimitError(f"The question has {len(ids)} tokens; the reader takes {MAX_TOKENS}. Shorten it.")
        return Tokenized(text, ids, spans, lexicon.matches(text))

    def source(self, questions: Sequence[Tokenized]) -> Source:
        device, dtype = self.encoder.device, self.network.pieces.weight.dtype
        ids, layout = Ragged.of([question.ids for question in questions], device)
        states = self.encoder.states(ids, layout)
        taps = [F.layer_norm(states[tap], states[tap].shape[-1:]) for tap in self.network.shape.taps]
        hints = []
        for question in questions:
            at = {position: match.english for match in question.matches for position in range(*match.span)}
            hints += [self._hint(at.get(start, ())[:3] if end > start else ()) for start, end in question.spans]
        return Source(
            layout,
            torch.cat(taps, 1).to(dtype),
            ids,
            torch.tensor([piece for hint in hints for piece, _ in hint], dtype=torch.long, device=device),
            torch.tensor([weight for hint in hints for _, weight in hint], dtype=dtype, device=device),
            torch.tensor([0, *accumulate(map(len, hints))][:-1], device=device),
        )

    @torch.no_grad()
    def read(self, questions: Sequence[Tokenized], temperature: float = 0.0) -> list[Reading]:
        readings = []
        for first in range(0, len(questions), _BATCH):
            batch = questions[first : first + _BATCH]
            pieces, log_probabilities, pointers = self.network.write(self.source(batch), temperature)
            rows = zip(batch, pieces.tolist(), log_probabilities.tolist(), pointers.exp().tolist(), strict=True)
            readings += [self._reading(*row) for row in rows]
        return readings

    def _make_hint(self, meanings: tuple[str, ...]) -> list[tuple[int, float]]:
        hint = []
        for english, weight in zip(meanings, _HINT_WEIGHTS.get(len(meanings), ()), strict=True):
            pieces = self.english_tokenizer.encode(english).ids
            hint += [(piece, weight / len(pieces) ** 0.5) for piece in pieces]
        return hint

    def _reading(self, question: Tokenized, pieces: list[int], scores: list[float], at: list[list[float]]) -> Reading:
        length = pieces.index(END) if END in pieces else len(pieces)
        units = [*word_spans(question.text), *(m.span for m in question.matches if is_unspaced(m.key[0]))]
        english, links = "", []
        for piece, pointer in zip((self.pieces[index] for index in pieces[:length]), at, strict=False):
            if english and piece[0].isalnum() and english[-1] not in "'-":
                english += " "
            start, english = len(english), english + piece.removeprefix("##")
            if piece[0].isalnum() and (source := _pointed_at(question, pointer, units)):
                links.append(((start, len(english)), source))
        return Reading(english, tuple(links), tuple(scores[: length + 1]))


def piece_tokenizer(pieces: Sequence[str]) -> Tokenizer:
    tokenizer = Tokenizer(models.WordPiece({piece: index for index, piece in enumerate(pieces)}, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return tokenizer


def _pointed_at(question: Tokenized, pointer: list[float], units: list[Span]) -> Span | None:
    """The likeliest token that lies in a word, widened to the whole word."""
    for token in sorted(range(len(question.spans)), key=lambda index: -pointer[index]):
        start, end = question.spans[token]
        if touched := [unit for unit in units if unit[0] < end and start < unit[1]]:
            return min(unit[0] for unit in touched), max(unit[1] for unit in touched)
    return None
