"""Code-switching: rewriting an English question with a dictionary and a phrasebook, keeping each word's origin."""

import random
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from polyglance.language.pairs import Pair
from polyglance.language.words import english_words, fold, is_unspaced
from polyglance.results import Span

ARTICLES = frozenset({"a", "an", "the"})
_LIGHT_WORDS = ARTICLES | {"is", "are", "do", "does", "did", "be", "to", "of", "that", "there", "it", "'s", "any"}
_LONGEST_PHRASE = 5
_SLOT = re.compile(r"(\{\w\})")

Words = tuple[str, ...]
Piece = tuple[str, range]
"""Some of the new text, and the English words that it stands for."""


@dataclass(frozen=True)
class Example:
    """Text and its English. `links` pair characters of `english` with characters of `text`."""

    english: str
    text: str
    links: tuple[tuple[Span, Span], ...] = ()


@dataclass
class _Frame:
    words: Words
    translations: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.literals = frozenset(word for word in self.words if word[0] != "{")
        self.slots = [word for word in self.words if word[0] == "{"]
        parts = (
            re.escape(word) if word[0] != "{" else r"(\S+(?: \S+)*?)" if word[1].isupper() else r"(\S+)"
            for word in self.words
        )
        self.pattern = re.compile(" ".join(parts))
        # A frame that opens a question beats one for a noun phrase, which would split it in the wrong place.
        opens = self.words[0][0] != "{" and self.words[0] not in ARTICLES
        self.rank = 100 * opens + len(self.words) - len(self.slots)


class Switcher:
    """`translations` maps English words and phrases to weighted options; an empty option drops the word.

    `endings` maps a folded last letter to the (letters cut, letters added) seen after it in real text.
    """

    def __init__(
        self,
        translations: Mapping[str, Mapping[str, float]],
        frames: Sequence[Pair] = (),
        endings: Mapping[str, Sequence[tuple[int, str]]] | None = None,
    ) -> None:
        self._options = {_words(english): options for english, options in translations.items()}
        self._endings = endings or {}
        by_words: dict[Words, _Frame] = {}
        for english, translation in frames:
            words = _words(english)
            (by_words.get(words) or by_words.setdefault(words, _Frame(words))).translations.append(translation)
        counts = Counter(word for frame in by_words.values() for word in frame.literals)
        self._frames: dict[str, list[_Frame]] = {}
        for frame in by_words.values():
            if frame.literals:
                self._frames.setdefault(min(sorted(frame.literals), key=counts.__getitem__), []).append(frame)
        self._matching = lru_cache(maxsize=50_000)(self._match)

    @property
    def has_frames(self) -> bool:
        return bool(self._frames)

    def translate(self, english: str, rng: random.Random, inflect: float = 1.0) -> str | None:
        """One translation of a word or phrase, or None. With chance `inflect` it takes an ending as in real text."""
        words = _words(english)
        forms = (words, *((*words[:-1], stem) for stem in _stems(words[-1]))) if words else ()
        options = next((self._options[form] for form in forms if form in self._options), None)
        if not options:
            return None
        text = rng.choices(list(options), list(options.values()))[0]
        endings = self._endings.get(fold(text)[-1:])
        return inflected(text, *rng.choice(endings)) if endings and rng.random() < inflect else text

    def coverage(self, english: str) -> float:
        """The share of a question's content words that can be translated."""
        words = [word for word in _words(english) if word not in _LIGHT_WORDS]
        known = [any((form,) in self._options for form in (word, *_stems(word))) for word in words]
        return sum(known) / max(1, len(known))

    def in_place(self, english: str, rng: random.Random, ratio: float) -> Example:
        """xMDETR's switching: replace up to `ratio` of the words, and keep their order."""
        words = _words(english)
        pieces = [(word, range(index, index + 1)) for index, word in enumerate(words)]
        budget = int(ratio * len(words))
        for index in rng.sample(range(len(words)), len(words)):
            if budget and (text := self.translate(words[index], rng)) and text != words[index]:
                pieces[index], budget = (text, pieces[index][1]), budget - 1
        return _example(english, pieces)

    def scrambled(self, english: str, rng: random.Random) -> Example:
        """A guess at a language of which only the words are known: drop light words and move phrases around."""
        words = _words(english)
        keep_english, drop = rng.choice((0, 0, 0, 0.3)), rng.choice((0.4, 0.8, 1))
        phrases: list[list[Piece]] = [[]]
        for text, origin in self._phrases(words, 0, rng):
            word = words[origin[0]]
            if word in _LIGHT_WORDS and phrases[-1]:
                phrases.append([])
            if len(origin) > 1 or word not in _LIGHT_WORDS or (text != word and rng.random() > drop):
                phrases[-1].append((word if len(origin) == 1 and rng.random() < keep_english else text, origin))
        phrases = [phrase for phrase in phrases if phrase] or [[(words[0], range(1))]]
        order = rng.random()
        if order < 0.2:
            rng.shuffle(phrases)
        elif order < 0.4:  # Head-final languages mirror English.
            phrases.reverse()
        elif order < 0.55:  # The question word stays where the answer would stand.
            phrases.append(phrases.pop(0))
        if rng.random() < 0.3:  # Adjectives follow their noun.
            phrases = [phrase[::-1] if len(phrase) < 4 else phrase for phrase in phrases]
        return _example(english, [piece for phrase in phrases for piece in phrase])

    def framed(self, english: str, rng: random.Random) -> Example:
        """Rewrite through the phrasebook's frames, which give natural word order."""
        return _example(english, self._rewrite(_words(english), 0, rng))

    def _rewrite(self, words: Words, first: int, rng: random.Random, inflect: float = 0.5) -> list[Piece]:
        matches = self._matching(words) if len(words) > 1 and words not in self._options else []
        if not matches:
            return self._phrases(words, first, rng, inflect)
        frame, slots = matches[0] if rng.random() < 0.85 else rng.choice(matches[:3])
        pieces: list[Piece] = []
        parts = _SLOT.split(rng.choice(frame.translations))
        for part, following in zip(parts, [*parts[1:], ""], strict=True):
            if part in slots:
                start, end = slots[part]
                pieces += self._rewrite(words[start:end], first + start, rng, inflect * (not following[:1].strip()))
            elif part.strip():
                attached = bool(pieces) and not part[0].isspace()  # A particle or ending written onto a slot.
                pieces.append(("\b" * attached + part.strip(), range(0)))
        return pieces

    def _match(self, words: Words) -> list[tuple[_Frame, dict[str, Span]]]:
        text, present, matches = " ".join(words), set(words), []
        for frame in (frame for word in dict.fromkeys(words) for frame in self._frames.get(word, ())):
            if frame.literals <= present and (match := frame.pattern.fullmatch(text)):
                runs = (match.span(group + 1) for group in range(len(frame.slots)))
                spans = [(text.count(" ", 0, start), text.count(" ", 0, end) + 1) for start, end in runs]
                matches.append((frame, dict(zip(frame.slots, spans, strict=True))))
        matches.sort(key=lambda match: -match[0].rank)
        return [match for match in matches if match[0].rank > matches[0][0].rank - 50]

    def _phrases(self, words: Words, first: int, rng: random.Random, inflect: float = 1.0) -> list[Piece]:
        """Translate by longest phrase. A word without a translation stays English."""
        pieces, start = [], 0
        while start < len(words):
            ends = range(min(len(words), start + _LONGEST_PHRASE), start + 1, -1)
            end = next((end for end in ends if words[start:end] in self._options), start + 1)
            text = self.translate(" ".join(words[start:end]), rng, inflect if end == len(words) else inflect**2)
            pieces.append((words[start] if text is None else text, range(first + start, first + end)))
            start = end
        return pieces


@lru_cache(maxsize=50_000)
def _words(english: str) -> Words:
    return tuple(word for word, _ in english_words(english))


def inflected(text: str, cut: int, added: str) -> str:
    folded = fold(text)
    changes = (cut or added) and len(folded) - cut > 1
    return unicodedata.normalize("NFC", folded[: len(folded) - cut] + added) if changes else text


def _stems(word: str) -> list[str]:
    """What a dictionary might list an English word under."""
    stems = []
    for suffix, replacements in (("ies", ["y"]), ("ves", ["f", "fe"]), ("s", [""]), ("es", [""]), ("men", ["man"])):
        stems += [word.removesuffix(suffix) + new for new in replacements if word.endswith(suffix) and len(word) > 3]
    for suffix in ("ing", "ed", "er"):
        if word.endswith(suffix) and len(stem := word.removesuffix(suffix)) > 2:
            stems += [stem[:-1]] if stem[-1] == stem[-2] and stem[-1] not in "ls" else [stem, f"{stem}e"]
    return stems


def _example(english: str, pieces: list[Piece]) -> Example:
    spans = [span for _, span in english_words(english)]
    text, links = "", []
    for piece, origin in pieces:
        if not piece:
            continue
        if text and piece[0] not in "\b,'" and text[-1] != "'" and not (is_unspaced(text[-1]) and is_unspaced(piece)):
            text += " "
        start, text = len(text), text + piece.lstrip("\b")
        links += [(spans[index], (start, len(text))) for index in origin]
    return Example(english, f"{text}?", tuple(sorted(links)))
