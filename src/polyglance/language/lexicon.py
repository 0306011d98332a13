"""A word list that can be searched in both directions, and through inflection."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile

from polyglance.language.pairs import Pair, common_english
from polyglance.language.words import fold, folded_words, is_unspaced, word_spans
from polyglance.results import Span

_LONGEST_ENTRY = 6
_SHORTEST_STEM = 3
_NUMBERS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen twenty"
)
DIGITS = {word: str(number) for number, word in enumerate(_NUMBERS.split())}

Key = tuple[str, ...]


@dataclass(frozen=True)
class Match:
    """Characters `span` of a text are the entry `key`, or an inflection of it unless `exact`."""

    span: Span
    english: tuple[str, ...]
    key: Key
    exact: bool


class Lexicon:
    """Pairs of (English, translation), most preferred first.

    English such as "orange (fruit juice)" is a sense: it is the answer's word when the question holds one of its cues.
    A pair without English only says that a word belongs to the language.
    """

    def __init__(self, pairs: Iterable[Pair]) -> None:
        self.words: set[str] = set()
        self.translations: dict[str, list[str]] = {}
        self._senses: dict[str, list[tuple[set[str], str]]] = {}
        self._english: dict[Key, list[str]] = {}
        for entry, translation in pairs:
            english, _, cues = (part.strip(" )") for part in entry.partition("("))
            key = folded_words(translation)
            self.words.update(key)
            if not key or not english:
                continue
            if cues:
                self._senses.setdefault(english, []).append((set(cues.split()), translation))
            else:
                self.translations.setdefault(english, []).append(translation)
            if english not in (meanings := self._english.setdefault(key, [])):
                meanings.append(english)
        common = common_english()
        for meanings in self._english.values():
            meanings.sort(key=lambda english: not common.issuperset(english.split()))
        self._starts = {key[:length] for key in self._english for length in range(1, len(key))}
        # An ending often replaces the last letter or two of the listed form.
        self._stems = {
            (*key[:-1], key[-1][:-cut]): key
            for cut in (2, 1)
            for key in reversed(self._english)
            if len(key[-1]) - cut >= _SHORTEST_STEM + cut - 1
        }

    def __len__(self) -> int:
        return len(self._english)

    def english(self, phrase: str) -> tuple[str, ...]:
        """The meanings of exactly this word or phrase, likeliest first."""
        return tuple(self._english.get(folded_words(phrase), ()))

    def answer(self, english: str, question: str = "") -> str:
        """The word for an English answer to an English question. Without one, the English stands."""
        asked = set(folded_words(question))
        for cues, translation in self._senses.get(english, ()):
            if cues & asked:
                return translation
        # "On table" becomes the bare noun, since a word list cannot inflect it after a preposition.
        noun = re.sub("^(on|in|at) (the |a )?", "", english)
        for form in (english, noun, noun.removesuffix("s"), noun.removesuffix("es")):
            if form in self.translations and not english.isdigit():
                return self.translations[form][0]
        parts = english.split(" and ")
        if len(parts) == 2 and all(part in self.translations for part in (*parts, "and")):
            return " ".join(self.translations[part][0] for part in (parts[0], "and", parts[1]))
        return english

    def matches(self, text: str) -> list[Match]:
        """The entries in a text, left to right, longest first. Words that match nothing are left out."""
        spans = list(word_spans(text))
        words = [fold(text[start:end]) for start, end in spans]
        found, position = [], 0
        while position < len(words):
            length = 1
            while length < _LONGEST_ENTRY and tuple(words[position : position + length]) in self._starts:
                length += 1
            for end in range(min(position + length, len(words)), position, -1):
                if key := self._entry(run := tuple(words[position:end])):
                    span = (spans[position][0], spans[end - 1][1])
                    found.append(Match(span, tuple(self._english[key]), key, key == run))
                    position = end - 1
                    break
            position += 1
        return found

    def _entry(self, run: Key) -> Key | None:
        if run in self._english:
            return run
        *head, last = run
        if is_unspaced(last):
            return None
        for end in range(len(last), max(_SHORTEST_STEM - 1, len(last) // 4), -1):
            stem = (*head, last[:end])
            if key := stem if stem in self._english else self._stems.get(stem):
                return key
        # Prefixes, and the last part of a compound.
        tails = ((last[start:],) for start in range(1, len(last) - _SHORTEST_STEM))
        return None if head else next((tail for tail in tails if tail in self._english), None)


def ending(match: Match, text: str) -> tuple[int, str]:
    """How the text inflects an entry: the letters cut from its end, and those added, in folded form."""
    listed, seen = match.key[-1], folded_words(text[slice(*match.span)])[-1]
    shared = sum(1 for _ in takewhile(bool, map(str.__eq__, listed, seen)))
    return len(listed) - shared, seen[shared:]
