"""One language's material, turned into an endless stream of (text, English) examples for the reader."""

import random
import unicodedata
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from polyglance.errors import InputError
from polyglance.language.lexicon import Lexicon, ending
from polyglance.language.pairs import Pair, read_dictionary, read_phrasebook, read_sentences
from polyglance.language.words import english_words, fold, folded_words, word_spans
from polyglance.teaching.alignment import find_endings, link_words, mine_pairs
from polyglance.teaching.english import GRAMMAR_WORDS, QuestionVarier
from polyglance.teaching.preference import usual_first
from polyglance.teaching.request import Request
from polyglance.teaching.switching import Example, Switcher, inflected

FEWEST_ENTRIES = 50
_LONGEST_SENTENCE = 70


@dataclass
class Material:
    """A phrasebook's lines come apart into `words`, `frames` with slots, and whole `questions`."""

    language: str
    dictionary: list[Pair] = field(default_factory=list)
    words: list[Pair] = field(default_factory=list)
    frames: list[Pair] = field(default_factory=list)
    questions: list[Pair] = field(default_factory=list)
    sentences: list[Pair] = field(default_factory=list)


def read_material(request: Request, language: str) -> Material:
    material = Material(language)
    for path in request.files("dictionary", language):
        material.dictionary += usual_first([pair for pair in read_dictionary(path) if pair[0] != pair[1].lower()])
    for path in request.files("sentences", language):
        material.sentences += [pair for pair in read_sentences(path) if max(map(len, pair)) <= _LONGEST_SENTENCE]
    for path in request.files("phrasebook", language):
        for pair in read_phrasebook(path):
            whole = pair[0].endswith("?") and pair[1]
            (material.frames if "{" in pair[0] else material.questions if whole else material.words).append(pair)
    return material


def is_held_out(english: str, one_in: int = 50) -> bool:
    """A fixed share of English wordings never reaches training, in any language or run."""
    return zlib.crc32(" ".join(folded_words(english)).encode()) % one_in == 0


class Stream:
    """`word_list` goes into the pack, and `lexicon` is how the reader will see it."""

    def __init__(self, material: Material, english: QuestionVarier, known: set[str], keep_dictionary: bool) -> None:
        self.language, self._english = material.language, english
        self.held_out = [Example(*p) for p in (*material.questions, *material.sentences) if is_held_out(p[0])]
        self._questions = [pair for pair in material.questions if not is_held_out(pair[0])]
        sentences = [pair for pair in material.sentences if not is_held_out(pair[0])]
        self._sentences = sentences + [pair for pair in sentences if pair[0].endswith("?")]
        real = [*self._questions, *sentences[:8000]]

        words = [(entry.partition("(")[0].strip(), text) for entry, text in material.words]
        usable = [pair for pair in material.dictionary if known.issuperset(pair[0].split())]
        self.entries = [pair for pair in (*words, *words, *usable) if pair[1]]
        if len(set(self.entries)) < FEWEST_ENTRIES:
            raise InputError(
                f"Only {len(set(self.entries))} entries for {self.language} translate everyday English words; teaching "
                f"needs at least {FEWEST_ENTRIES}. Give a larger --dictionary, with English in one column."
            )
        listed = self._listed = Lexicon(self.entries)
        counts = _count_uses(real, listed)
        mined = mine_pairs([*real, *self._questions, *material.frames])
        dictionary = sorted(material.dictionary, key=lambda pair: -counts[pair[0], folded_words(pair[1])])
        self.word_list = [pair for pair in material.words if pair[1]] + (dictionary if keep_dictionary else [])
        self.lexicon = Lexicon(self.word_list)
        own = (*material.frames, *self._questions, *(sentences if keep_dictionary else ()))
        seen = {text[slice(*span)].lower() for _, text in own for span in word_spans(text)}
        self.word_list += [
            ("", word) for word in sorted(seen) if fold(word) not in self.lexicon.words
        ]  # For detection.
        self.wide_lexicon = self.lexicon if keep_dictionary else listed
        self._linker = Lexicon([*self.entries, *mined])

        translations: dict[str, dict[str, float]] = {}
        written = {entry for entry, _ in words}
        for entry, text in usable:
            uses = counts[entry, folded_words(text)]
            # A large dictionary's rare senses would drown the photo sense that the phrasebook gives.
            translations.setdefault(entry, {})[text] = (0.02 + 0.1 * uses**0.5) * (1 if entry in written else 10)
        for entry, text in words:
            translations.setdefault(entry, {})[text] = 1 + 0.3 * counts[entry, folded_words(text)] ** 0.5
        for (entry, text), uses in mined.items():
            translations.setdefault(entry, {}).setdefault(text, 0.08 * uses**0.5)
        self.switcher = Switcher(translations, material.frames, find_endings(real, listed))
        self._shares = {
            self._question: min(0.36, len(self._questions) / 1500) + min(0.16, len(self._questions) / 30_000),
            self._sentence: min(0.1 if self._questions else 0.2, len(self._sentences) / 10_000),
            self._entry: 0.08,
            self._nonsense: 0.007,
            self._made_up_word: 0.013,
        }

    def texts(self) -> list[str]:
        """All the language's own text, whose tokens get rows."""
        return [text for _, text in (*self.entries, *self._questions, *self._sentences)]

    def draw(self, rng: random.Random) -> Example:
        weights = [*self._shares.values(), 1 - sum(self._shares.values())]
        return _as_typed(rng.choices([*self._shares, self._switched], weights)[0](rng), rng)

    def switch(self, english: str, rng: random.Random) -> Example:
        framed = self.switcher.has_frames and rng.random() < 0.85
        example = (self.switcher.framed if framed else self.switcher.scrambled)(english, rng)
        links = dict(link_words(english, example.text, self._linker)) | dict(example.links)
        return Example(english, example.text, tuple(links.items()))

    def _switched(self, rng: random.Random) -> Example:
        # Words left in English teach nothing, so prefer a question that the word list covers.
        return self.switch(max((self._english.draw(rng) for _ in range(2)), key=self.switcher.coverage), rng)

    def _linked(self, english: str, text: str) -> Example:
        return Example(english, text, tuple(link_words(english, text, self._linker)))

    def _sentence(self, rng: random.Random) -> Example:
        return self._linked(*rng.choice(self._sentences))

    def _question(self, rng: random.Random) -> Example:
        """A whole question, with some words swapped on both sides: real grammar around any noun."""
        example = self._linked(*rng.choice(self._questions))
        links, english, edits = dict(example.links), example.english, []
        shared = Counter(links.values())
        for span, word in self._english.swaps(english, rng, rng.choice((0, 0.3, 0.6, 0.9))):
            if span in links and shared[links[span]] == 1 and (text := self.switcher.translate(word, rng, 0)):
                old = example.text[slice(*links[span])]
                if matches := self._listed.matches(old):  # The new word takes over the old one's ending.
                    cut, added = ending(matches[-1], old)
                    text = (
                        inflected(text, cut, added)
                        if fold(text).endswith(matches[-1].key[-1][-cut:] * bool(cut))
                        else text
                    )
                english = english[: span[0]] + word + english[span[1] :]
                edits.append((links[span], text))
        text = example.text
        for (start, end), new in sorted(edits, reverse=True):
            text = text[:start] + new + text[end:]
        return self._linked(english, text) if edits else example

    def _entry(self, rng: random.Random) -> Example:
        english, text = rng.choice(self.entries)
        return Example(english, text, (((0, len(english)), (0, len(text))),))

    def _nonsense(self, rng: random.Random) -> Example:
        """Text that says nothing about its English, so that the reader learns to be unsure of what it cannot follow."""
        text = self._switched(rng).text
        letters = [character for character in text if character.isalpha()]
        shuffled = "".join(rng.choice(letters) if character.isalpha() else character for character in text)
        return Example(self._english.draw(rng), shuffled)

    def _made_up_word(self, rng: random.Random) -> Example:
        """One word is spliced from others, so that the reader is unsure of a word it lacks in a frame that it knows."""
        example = self._switched(rng)
        content = [span for english, span in example.links if example.english[slice(*english)] not in GRAMMAR_WORDS]
        if not content:
            return example
        start, end = rng.choice(content)
        parts = ("".join(rng.choice(self.entries)[1].split()) for _ in range(3))
        made_up = "".join(part[len(part) // 3 :][: max(1, len(part) // 2)] for part in parts)
        return Example(example.english, example.text[:start] + made_up + example.text[end:])


def dictionary_nouns(materials: Sequence[Material], known: set[str]) -> list[str]:
    """Listed words to put where a question has a noun. Lists do not say which are nouns; a stray verb does no harm."""
    entries = {english for material in materials for english, _ in (*material.dictionary, *material.words)}
    return sorted(english for english in entries & known if len(english_words(english)) == 1 and len(english) > 2)


def _count_uses(sentences: Sequence[Pair], lexicon: Lexicon) -> Counter[tuple[str, tuple[str, ...]]]:
    """How often each entry's two sides share a sentence pair."""
    counts: Counter[tuple[str, tuple[str, ...]]] = Counter()
    for english, text in sentences:
        padded = f" {' '.join(word for word, _ in english_words(english))} "
        counts.update((e, match.key) for match in lexicon.matches(text) for e in match.english if f" {e} " in padded)
    return counts


def _as_typed(example: Example, rng: random.Random) -> Example:
    """People leave out question marks and accents, and mistype. No change here moves a link."""
    text = example.text.rstrip("?？؟") if rng.random() < 0.2 else example.text
    if rng.random() < 0.04:
        text = "".join(unicodedata.normalize("NFD", c)[0] if c < "\u0250" else c for c in text)
    if rng.random() < 0.04 and (long := [span for span in word_spans(text) if span[1] - span[0] > 4]):
        at = rng.randrange(*rng.choice(long)) - 1
        text = text[:at] + text[at + 1] + text[at] + text[at + 2 :] if at > 0 and text[at].isalpha() else text
    return Example(example.english, text or example.text, example.links)
