"""Weak labels for real questions: which words name a thing that could have a box. WordNet and usage decide."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from polyglance.language.words import english_words
from polyglance.models.blip.phrases import Tag
from polyglance.tables import read_lines
from polyglance.teaching.english import GRAMMAR_WORDS

# WordNet's lexicographer files: animals, artifacts, body parts, food, natural objects, people, plants.
_PHYSICAL = {5, 6, 8, 13, 17, 18, 20}
_DETERMINERS = {"the", "a", "an", "this", "these", "those", "any", "his", "her", "their", "my", "'s", "many", "some"}
_PREPOSITIONS = "near behind under above below beside inside over around underneath beneath between into onto atop up"
_BOUNDARIES = GRAMMAR_WORDS - {"top", "front"} | set(_PREPOSITIONS.split()) | {"", "other", "all", "each", "likely"}
# WordNet has a physical sense for these, but in a question they mean the photo, a part of it or a property.
_NOT_THINGS = (
    "picture photo image photograph scene pic shot frame part half piece item article object thing side top bottom "
    "front back center middle background foreground corner place area color material pattern shape size style design "
    "make brand name way end edge view room type one ones someone anyone something anything piece work world model "
    "white black blue red green brown gray yellow pink purple silver gold tan large small young old good common game "
    "sport main home"
)
_ALSO_THINGS = (
    "people men women children teeth feet water snow grass sand paper sign signs clothes jeans glasses hair "
    "racket label"
)


class Things:
    def __init__(self, wordnet: Path, questions: Sequence[str]) -> None:
        kinds = {line[:8]: int(line[9:11]) for line in read_lines(wordnet / "data.noun") if line[:1].isdigit()}
        self._physical = set(_ALSO_THINGS.split())
        self._compounds: set[str] = set()
        for fields in (line.split() for line in read_lines(wordnet / "index.noun") if line[:1] != " "):
            if any(kinds[offset] in _PHYSICAL for offset in fields[-int(fields[2]) :][:4]):
                self._physical.add(fields[0].replace("_", " "))
            if "_" in fields[0]:
                self._compounds.add(fields[0].replace("_", " "))
        self._plurals = dict(line.split()[:2] for line in read_lines(wordnet / "noun.exc"))
        self._excluded = set(_NOT_THINGS.split())
        self._uses: Counter[str] = Counter()
        self._alone: Counter[str] = Counter()
        for question in questions:
            words = ["", *(word for word, _ in english_words(question)), ""]
            self._uses.update(words)
            runs = zip(words, words[1:], words[2:], strict=False)
            self._alone.update(word for before, word, after in runs if before in _DETERMINERS and after in _BOUNDARIES)

    def is_physical(self, noun: str) -> bool:
        forms = {noun, noun.removesuffix("s"), noun.removesuffix("es"), self._plurals.get(noun, noun)}
        forms.add(noun.removesuffix("ies") + "y")
        return not forms & self._excluded and bool(forms & self._physical)

    def is_noun(self, word: str) -> bool:
        """A word is a noun here if it often stands alone after a determiner. Rare words get the benefit of doubt."""
        if self._uses[word] < 8:
            return self.is_physical(word) and not word.endswith(("ing", "ed"))
        return self._alone[word] > 0.06 * self._uses[word]

    def tags(self, words: Sequence[str]) -> list[Tag]:
        tags, start = [Tag.OTHER] * len(words), 0
        while start < len(words):
            end = next((i for i in range(start, len(words)) if words[i] in _BOUNDARIES), len(words))
            head = next((i for i in range(start, end) if self.is_noun(words[i])), None)
            if head is None:
                start = end + 1
                continue
            first = head
            while head + 1 < end and (self.is_noun(words[head + 1]) or self._is_compound(words, head + 1)):
                head += 1
            if self.is_physical(words[head]) or self.is_physical(" ".join(words[max(0, head - 1) : head + 1])):
                first -= first == head > start and self._is_compound(words, head)
                introduced = start > 0 and words[start - 1] in _DETERMINERS | {"of", "or", "and", "there", "either"}
                for index in range(start if introduced else first, head):
                    tags[index] = Tag.PART if index >= first and words[index] != "orange" else Tag.MODIFIER
                tags[head] = Tag.HEAD
            start = head + 1
        return tags

    def _is_compound(self, words: Sequence[str], last: int) -> bool:
        pair = " ".join(words[last - 1 : last + 1])
        return words[last - 1] not in self._excluded and not self._compounds.isdisjoint({pair, pair[:-1], pair[:-2]})


def harvest(things: Things, questions: Sequence[str]) -> tuple[Counter[str], Counter[str]]:
    """The nouns and the modifiers that the questions use, with their counts."""
    nouns: Counter[str] = Counter()
    modifiers: Counter[str] = Counter()
    for question in questions:
        words = [word for word, _ in english_words(question)]
        parts: list[str] = []
        for word, tag in zip(words, things.tags(words), strict=True):
            parts = [*parts, word] if tag in (Tag.PART, Tag.HEAD) else []
            if tag == Tag.HEAD:
                nouns[" ".join(parts)] += 1
                parts = []
            elif tag == Tag.MODIFIER:
                modifiers[word] += 1
    return nouns, modifiers
