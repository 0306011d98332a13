"""The code-switched questions that xMDETR learns from. The spans of their boxes move with the words."""

import random
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from polyglance.language.pairs import Pair
from polyglance.language.words import english_words, fold, is_unspaced, word_spans
from polyglance.results import Span
from polyglance.teaching.gqa import Link, Question
from polyglance.teaching.switching import Example, Switcher

_SAMPLE = 3000
_FILLERS = 30
_EXCESS = 2.5  # A word is a filler if real questions hold it this many times as often as switched ones.
_ENDINGS, _LONGEST_ENDING = 20, 5


@dataclass(frozen=True)
class Drill:
    """A question as the student reads it. If it has no answer, the frozen model's answer to `english` is the target."""

    question: Question
    photo: Path
    english: str | None = None


def plain(text: str) -> str:
    return unicodedata.normalize("NFC", text.lower())


def words_of(text: str) -> list[str]:
    return [plain(text[start:end]) for start, end in word_spans(text)]


def weigh_translations(
    dictionary: Sequence[Pair], preferred: Sequence[Pair], counts: Mapping[str, int] | None
) -> dict[str, dict[str, float]]:
    """Each English entry's options. They weigh the same, as in the paper, unless plain text `counts` their words.

    Then one weighs more for each dictionary that lists it, and by its share of the word's uses.
    """
    listings = Counter((english, plain(text)) for english, text in dictionary)
    senses = Counter(text for _, text in listings)
    translations: dict[str, dict[str, float]] = {}
    for (english, text), times in listings.items():
        weight = 1.0
        if counts is not None:
            uses = min(counts.get(word, 0) for word in text.split()) * 0.1 ** text.count(" ")
            weight = times**2 * (0.05 + uses / senses[text]) ** 0.5
        translations.setdefault(english, {})[text] = weight
    totals = {english: sum(options.values()) for english, options in translations.items()}
    for entry, text in preferred:
        english = entry.partition("(")[0].strip()
        translations.setdefault(english, {})[plain(text)] = 5 * totals.get(english, 1)
    return translations


def endings_in(words: Iterable[str], listed: Set[str]) -> dict[str, list[tuple[int, str]]]:
    """As `Switcher` takes them: the endings that many `listed` words carry among the `words` of plain text."""
    counts = Counter(
        word[end:]
        for word in words
        for end in range(max(3, len(word) - _LONGEST_ENDING), len(word))
        if word[:end] in listed
    )
    common = [(0, fold(ending)) for ending, count in counts.most_common(_ENDINGS) for _ in range(count // 5)]
    options = common + [(0, "")] * (2 * len(common))
    return {fold(word)[-1]: options for word in listed if fold(word)} if common else {}


class SwitchedQuestions:
    """`in_place` is the paper's switching. Otherwise every word is switched, and words are dropped, moved and added."""

    def __init__(self, switcher: Switcher, english: Sequence[Drill], in_place: bool, text: Sequence[str]) -> None:
        self._switcher, self._english, self._in_place = switcher, english, in_place
        self._fillers: dict[str, float] = {}
        asked = [line for line in text if line.rstrip().endswith(("?", "？", "؟"))][:_SAMPLE]
        if asked and not in_place:
            # Articles and particles that no dictionary gives must still be met, or they derail real questions.
            rng = random.Random(0)
            real, made = _shares(asked), _shares([self.draw(rng, 1.0).question.text for _ in range(_SAMPLE)])
            missing = (w for w in sorted(real, key=lambda w: -real[w]) if real[w] > _EXCESS * made.get(w, 0))
            self._fillers = {word: real[word] - made.get(word, 0) for word in islice(missing, _FILLERS)}

    def draw(self, rng: random.Random, ratio: float) -> Drill:
        return self.switch(rng.choice(self._english), rng, ratio)

    def switch(self, drill: Drill, rng: random.Random, ratio: float) -> Drill:
        """`ratio` is the share of the words that `in_place` switching replaces."""
        english = drill.question
        example = self._rewrite(english.text, rng, ratio)
        links = english.links and tuple(Link(link.box, _moved(link.spans, example)) for link in english.links)
        return Drill(replace(english, text=example.text, links=links), drill.photo, english.text)

    def samples(self) -> Iterable[str]:
        """Text that holds nearly every token that a drill can."""
        rng = random.Random(0)
        for word in sorted({word for drill in self._english for word, _ in english_words(drill.question.text)}):
            yield " ".join({word, *(self._switcher.translate(word, rng) or "" for _ in range(20))})
        yield from (self.draw(rng, 1.0).question.text for _ in range(_SAMPLE))

    def _rewrite(self, english: str, rng: random.Random, ratio: float) -> Example:
        if self._in_place:
            example = self._switcher.in_place(english, rng, ratio)
            for (_, last), (_, end) in reversed(example.links):
                if english[last : last + 1] == ",":
                    example = _inserted(example, end, ",")
            return example
        if self._switcher.has_frames and rng.random() < 0.85:
            return self._switcher.framed(english, rng)
        example = self._switcher.scrambled(english, rng)
        for word, share in self._fillers.items():
            if rng.random() < share:
                at = rng.choice([0, *(start for _, (start, _) in example.links)])
                example = _inserted(example, at, word if is_unspaced(word) else f"{word} ")
        return example


def changed_share(drills: Iterable[Drill]) -> float:
    """The share of the English words that switching truly replaced."""
    kept = [word in words_of(drill.question.text) for drill in drills for word in words_of(drill.english or "")]
    return 1 - sum(kept) / len(kept)


def _shares(questions: Sequence[str]) -> dict[str, float]:
    """The share of the questions that hold each word."""
    counts = Counter(word for question in questions for word in dict.fromkeys(words_of(question)))
    return {word: count / len(questions) for word, count in counts.items()}


def _moved(spans: Sequence[Span], example: Example) -> tuple[Span, ...]:
    moved = (new for (first, last), new in example.links if any(first < end and start < last for start, end in spans))
    return tuple(sorted(set(moved)))


def _inserted(example: Example, at: int, text: str) -> Example:
    links = ((old, new if new[0] < at else (new[0] + len(text), new[1] + len(text))) for old, new in example.links)
    return Example(example.english, example.text[:at] + text + example.text[at:], tuple(links))
