"""Which WordNet sense a word has in a phrase.

The weights were fitted on ImageNet classes with ambiguous names and on SemEval's training phrases.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor

from polyglance.language.lexicon import Lexicon
from polyglance.language.words import fold, folded_words, word_spans
from polyglance.pick.wordnet import Synset, WordNet

_SIMILAR_TO_CONTEXT = 12.0
_SIMILAR_TO_PHRASE = 2.0
_NAMED_BY_DESCRIPTION = 1.0
_NAMED_BY_ANCESTOR = 3.0
_PHYSICAL = 1.0
_WHOLE_PHRASE = 6.0
_RARE_IF_NAMED = 0.3
_PROPER = 2.0
_RELATED = 0.35
_ANCESTOR_LEVELS = 6
_PHYSICAL_ENTITY = "00001930-n"
_MOST_WORDS = 8  # A longer phrase is a description, and is its own context.
_FUNCTION_WORDS = "a an the of in on at to for with by from and or is are was my his her its their this that as it no"
FUNCTION_WORDS = frozenset(_FUNCTION_WORDS.split())


@dataclass(frozen=True)
class Meaning:
    synset: Synset
    kind: str
    """The name of what it is a kind of."""
    weight: float


@dataclass(frozen=True)
class Choice:
    """A word's meanings, likeliest first.

    `coverage`, from 0 to 1, is how much of the phrase they can stand for: all of "crane bird", half of "garden slug",
    and none of "crane" or "two dogs", where nothing tells one from another.
    """

    word: str | None = None
    meanings: tuple[Meaning, ...] = ()
    coverage: float = 0.0
    fit: float = -math.inf


def content_words(text: str) -> list[str]:
    return [word for start, end in word_spans(text) if fold(word := text[start:end]) not in FUNCTION_WORDS]


class SenseChooser:
    """`embed` gives unit sentence vectors in any language."""

    def __init__(self, wordnet: WordNet, embed: Callable[[Sequence[str]], Tensor]) -> None:
        self._wordnet = wordnet
        self._embed = embed

    def choose(self, phrase: str, word: str | None, lexicons: Sequence[Lexicon] | None = None) -> Choice:
        """Without `word`, take the one that the rest of the phrase explains best.

        `lexicons` lead from another language to English words or straight to synset ids; for English give None.
        """
        if word is not None:
            return self._weigh(phrase, word, lexicons, named=True)
        words = content_words(phrase)
        if len(words) > _MOST_WORDS:
            return Choice()
        if (len(phrase.split()) == 1 and not lexicons) or self._compounds(phrase, lexicons):
            return self._weigh(phrase, phrase.strip(), lexicons, named=False)
        nouns = [each for each in words if FUNCTION_WORDS.isdisjoint(_entries(each, lexicons or (), exact=True))]
        if len(nouns) == 1 < len(words):  # The article of "eine Katze" tells no sense from another.
            return replace(self._weigh(nouns[0], nouns[0], lexicons, named=False), coverage=0.0)
        entries = [phrase[slice(*match.span)] for lexicon in lexicons or () for match in lexicon.matches(phrase)]
        if lexicons is None:
            pairs = [pair for pair in map(" ".join, pairwise(words)) if self._compounds(pair, None)]
            entries = [*words, *(part for part in phrase.split() if "-" in part), *pairs]
        # Where none fits better than another, the last is the likeliest to be the thing looked for.
        choices = [self._weigh(phrase, entry, lexicons, named=False) for entry in reversed(dict.fromkeys(entries))]
        return max(choices, key=lambda choice: (choice.fit, bool(choice.meanings)), default=Choice())

    def meaning(self, name: str) -> Meaning | None:
        synset = self._wordnet.synset(name)
        return self._meaning(synset, 1.0) if synset else None

    def _meaning(self, synset: Synset, weight: float) -> Meaning:
        return Meaning(synset, (self._wordnet.parents(synset) or [synset])[0].words[0], weight)

    def _candidates(self, word: str, lexicons: Sequence[Lexicon] | None, exact: bool = False) -> dict[Synset, float]:
        """Each possible sense, with a logit for what is known before looking at the context."""
        if lexicons is None:
            return dict.fromkeys(self._wordnet.senses(word), 0.0)
        belief: dict[Synset, float] = {}
        for entry in _entries(word, lexicons, exact):
            listed = self._wordnet.synset(entry)
            # A translation has senses that the word lacks. Its common ones, and those that others share, are safer.
            for rank, synset in enumerate([listed] if listed else self._wordnet.senses(entry), 1):
                belief[synset] = belief.get(synset, 0) + (4 if listed else 1 / rank)
        return {synset: math.log(value) for synset, value in belief.items()}

    def _weigh(self, phrase: str, word: str, lexicons: Sequence[Lexicon] | None, named: bool) -> Choice:
        own = folded_words(word)
        rest = [other for other in content_words(phrase) if fold(other) not in own]
        priors = self._candidates(word, lexicons)
        compounds = self._compounds(phrase, lexicons) if rest else {}
        priors |= {synset: prior + _WHOLE_PHRASE for synset, prior in compounds.items()}
        if not priors:
            return Choice(word if named else None)
        synsets = list(priors)
        ancestors = [self._ancestors(synset) for synset in synsets]
        physical = torch.tensor([any(s.id == _PHYSICAL_ENTITY for level in each for s in level) for each in ancestors])
        prior = torch.tensor(list(priors.values())) + _PHYSICAL * physical
        rarity = torch.arange(1, len(synsets) + 1).log() * (lexicons is None)
        proper = torch.tensor([synset.words[0][0].isupper() for synset in synsets])
        blind = self._meanings(synsets, prior - rarity - _PROPER * proper)
        if not rest:
            return Choice(word, blind, coverage=float(len(synsets) == 1 or lexicons is not None))

        cues = set(folded_words(" ".join(rest if lexicons is None else _entries(" ".join(rest), lexicons))))
        cues -= FUNCTION_WORDS
        descriptions = [self._describe(synset, fold(word)) for synset in synsets]
        described = torch.tensor([not cues.isdisjoint(folded_words(text)) for text in descriptions])
        inherited = torch.tensor([not cues.isdisjoint(_kinds(levels)) for levels in ancestors])
        vectors = self._embed([" ".join(rest), phrase, *descriptions])
        related = vectors[2:] @ vectors[0]
        logits = prior + _SIMILAR_TO_CONTEXT * related + _SIMILAR_TO_PHRASE * vectors[2:] @ vectors[1]
        logits += _NAMED_BY_DESCRIPTION * described + _NAMED_BY_ANCESTOR * inherited
        # Someone who names a word is telling its senses apart. Anyone else probably means a common one.
        logits -= rarity * (_RARE_IF_NAMED if named else 1)
        best = int(logits.argmax())
        if synsets[best] in compounds:
            covered = len(own) + len(rest)
        elif named or inherited[best]:
            covered = len(own) + 1
        elif described[best] or related[best] > _RELATED:
            covered = len(own)
        else:
            return Choice(word, blind)
        fit = logits[best].item() + _WHOLE_PHRASE * (len(own) > 1)
        return Choice(word, self._meanings(synsets, logits), covered / (len(own) + len(rest)), fit)

    def _compounds(self, phrase: str, lexicons: Sequence[Lexicon] | None) -> dict[Synset, float]:
        """The senses of several words together, less the nicknames: a "white horse" is seldom a wave."""
        words = folded_words(phrase)

        def literal(synset: Synset) -> bool:
            kinds = [folded_words(parent.words[0])[-1:] for level in self._ancestors(synset) for parent in level]
            return folded_words(synset.words[0]) == words or words[-1:] in kinds

        found = self._candidates(phrase, lexicons, exact=True)
        return {synset: prior for synset, prior in found.items() if lexicons or literal(synset)}

    def _meanings(self, synsets: Sequence[Synset], logits: Tensor) -> tuple[Meaning, ...]:
        weights, order = logits.softmax(0).sort(descending=True, stable=True)
        return tuple(self._meaning(synsets[i], w) for i, w in zip(order.tolist(), weights.tolist(), strict=True))

    def _describe(self, synset: Synset, word: str) -> str:
        """The word itself is left out: every sense has it, so it would only blur their differences."""
        kinds = [name for parent in self._wordnet.parents(synset) for name in parent.words]
        return f"{', '.join(w for w in synset.words if fold(w) != word)}; {', '.join(kinds)}; {synset.definition}"

    def _ancestors(self, synset: Synset) -> list[list[Synset]]:
        levels, seen = [[synset]], {synset}
        while level := [p for child in levels[-1] for p in self._wordnet.parents(child) if p not in seen]:
            seen.update(level)
            levels.append(list(dict.fromkeys(level)))
        return levels[1:]


def _kinds(levels: Sequence[list[Synset]]) -> set[str]:
    """The head words of the nearest ancestors' names: "bird" for "wading bird"."""
    names = (name for level in levels[:_ANCESTOR_LEVELS] for synset in level for name in synset.words)
    return {word for name in names for word in folded_words(name)[-1:]}


def _entries(text: str, lexicons: Sequence[Lexicon], exact: bool = False) -> list[str]:
    """What the lexicons give for a text as a whole or, failing that and unless `exact`, for its words."""
    whole = [entry for lexicon in lexicons for entry in lexicon.english(text)]
    if whole or exact:
        return whole
    return [entry for lexicon in lexicons for match in lexicon.matches(text) for entry in match.english]
