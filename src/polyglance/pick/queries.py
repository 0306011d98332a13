"""From a phrase to vectors: one for each thing that it may mean, blended from the phrase, its English and a sense.

Keeping the meanings apart lets the photos have a say: a sense that no photo shows costs the others nothing.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import torch
from torch import Tensor

from polyglance.errors import InputError, LanguageError
from polyglance.language.detection import guess_language
from polyglance.language.pairs import common_english
from polyglance.language.words import fold, language_code
from polyglance.models.protocols import MatchingModel
from polyglance.pick.languages import PickLanguages
from polyglance.pick.llm import LanguageModel
from polyglance.pick.prompts import NEUTRAL, Glosses, Prompt, prompt, sense_texts
from polyglance.pick.senses import Choice, SenseChooser, content_words
from polyglance.pick.translation import Translation, translate
from polyglance.pick.wordnet import NO_WORDNET, WordNet, find_wordnet
from polyglance.results import Pick, Sense
from polyglance.terminal import say
from polyglance.text import check_text

# Chosen on ImageNet: English phrases for its ambiguous names, and class names in Hindi and Turkish.
_SENSE_SHARE = 0.75
_SENSE_SHARE_BESIDE_ENGLISH = 0.25
_ENGLISH_SHARE = 0.85
_NEUTRAL_SHARE = 2 / 3
_SENSES_ENCODED = 4
_LEAST_WEIGHT = 0.03


@dataclass(frozen=True)
class PickQuery:
    """`word` is the ambiguous word. `gloss` (a definition) or `sense` (an id from `Pick.senses`) fixes its meaning."""

    phrase: str
    word: str | None = None
    gloss: str | None = None
    lang: str | None = None
    sense: str | None = None
    id: str | None = None

    def check(self) -> None:
        check_text(self.phrase, "phrase")
        for what in ("word", "gloss", "lang", "sense"):
            if (text := getattr(self, what)) is not None:
                check_text(text, what)
        if self.gloss and self.sense:
            raise InputError("A gloss and a sense both fix the meaning. Give only one.")
        if self.lang:
            language_code(self.lang)


@dataclass(frozen=True)
class Reading:
    """A query's `vectors` [meanings, dimensions], their `weights`, and its result with no photos in it yet."""

    vectors: Tensor
    weights: Tensor
    pick: Pick


@cache
def _say_once(message: str) -> None:
    say(message, "yellow")


class QueryReader:
    def __init__(
        self,
        model: MatchingModel,
        languages: PickLanguages,
        glosses: Glosses,
        style: Prompt,
        llm: LanguageModel | None,
        embed: Callable[[Sequence[str]], Tensor],
    ) -> None:
        self._model, self._languages, self._llm = model, languages, llm
        self._glosses, self._style = glosses, style
        self._wordnet = WordNet(folder) if (folder := find_wordnet()) else None
        self._chooser = SenseChooser(self._wordnet, embed) if self._wordnet else None

    def read(self, query: PickQuery) -> Reading:
        query.check()
        language = language_code(query.lang) if query.lang else self._detect(query.phrase)
        pick = Pick(query.id, query.phrase, language, query.word, None, None, (), None, False, (), ())
        if self._style is Prompt.phrase:
            return self._as_written(pick, prompt(language, query.phrase))
        english = language.partition("-")[0] == "en"
        if self._style is Prompt.translated and not english:
            return self._translated(query, pick)

        gloss = query.gloss
        if self._llm and not gloss and not query.sense:
            gloss = self._llm.gloss(query.phrase, query.word, language)
        translation = Translation() if english else translate(query.phrase, self._languages.words(language))
        choice = Choice() if gloss else self._choose(query, None if english else language)
        helped = bool(translation.readings or choice.coverage)
        text = prompt(language, query.phrase, gloss) if gloss else query.phrase
        senses = tuple(
            Sense(m.synset.id, m.synset.words, m.synset.definition, round(m.weight, 4)) for m in choice.meanings
        )
        reading = self._as_written(
            replace(pick, word=choice.word or query.word, gloss=gloss, senses=senses), text, helped
        )
        if translation.readings:
            reading = self._with_english(reading, translation)
        if not translation.readings or query.sense:
            return self._with_senses(reading, choice, _SENSE_SHARE)
        # Where a word list has the whole phrase, its English says as much as a sense would.
        whole = self._languages.words(language).english(query.phrase)
        return reading if whole and not query.word else self._with_senses(reading, choice, _SENSE_SHARE_BESIDE_ENGLISH)

    def _with_english(self, reading: Reading, translation: Translation) -> Reading:
        english = self._sharpened(self._model.encode_texts(translation.readings))
        share = _ENGLISH_SHARE * translation.coverage if self._reads(reading.pick) else 1.0
        pick = replace(reading.pick, understood_as=" / ".join(translation.readings))
        return Reading(reading.vectors.lerp(english, share), torch.ones(len(english)) / len(english), pick)

    def _with_senses(self, reading: Reading, choice: Choice, share: float) -> Reading:
        if not choice.coverage:
            return reading
        best, *others = choice.meanings[:_SENSES_ENCODED]
        meanings = [best, *(meaning for meaning in others if meaning.weight > _LEAST_WEIGHT)]
        texts = [text for meaning in meanings for text in sense_texts(meaning.synset, meaning.kind)]
        senses = self._sharpened(self._model.encode_texts(texts).unflatten(0, (len(meanings), -1)).mean(1))
        weights = torch.tensor([meaning.weight for meaning in meanings])
        vectors = (reading.weights @ reading.vectors).lerp(senses, share * choice.coverage)
        return Reading(vectors, weights / weights.sum(), replace(reading.pick, gloss=best.synset.definition))

    def _reads(self, pick: Pick) -> bool:
        return self._model.multilingual or pick.pack is not None or pick.language.partition("-")[0] == "en"

    def _as_written(self, pick: Pick, text: str, helped: bool = False) -> Reading:
        """The text in the user's language. An English-only model takes another only if `helped` by a word list."""
        pack, weights = self._languages.taught(pick.language)
        pick = replace(pick, pack=str(pack.folder) if pack else None, truncated=self._model.would_cut(text))
        if not helped and not self._reads(pick):
            raise LanguageError(
                f"{self._model.name} reads only English, and the phrase is in {pick.language}. Leave --model out, "
                f"or run `polyglance teach {pick.language} --task pick`. If it is English, add --lang en."
            )
        return Reading(self._model.encode_texts([text], weights), torch.ones(1), pick)

    def _translated(self, query: PickQuery, pick: Pick) -> Reading:
        if self._llm is None:
            raise InputError("--prompt translated needs a translator. Add --glosses llm and --llm-url.")
        english = self._llm.translate(query.phrase, pick.language)
        gloss = query.gloss or self._llm.gloss(english, None, "en")
        reading = self._as_written(replace(pick, language="en", gloss=gloss), prompt("en", english, gloss))
        return replace(reading, pick=replace(reading.pick, language=pick.language, understood_as=english))

    def _choose(self, query: PickQuery, foreign: str | None) -> Choice:
        if self._glosses is not Glosses.wordnet and not query.sense:
            return Choice()
        if self._chooser is None:
            if query.sense:
                raise InputError(f"The sense {query.sense} cannot be looked up. {NO_WORDNET}")
            _say_once(f"Searching without word senses: {NO_WORDNET}")
            return Choice()
        lexicons = [self._languages.synsets(foreign), self._languages.words(foreign)] if foreign else None
        choice = self._chooser.choose(query.phrase, query.word, lexicons)
        if not query.sense:
            return choice
        if (chosen := self._chooser.meaning(query.sense)) is None:
            raise InputError(f"{query.sense!r} is not a WordNet noun. Give an id from `senses`, like 02012849-n.")
        others = [replace(meaning, weight=0.0) for meaning in choice.meanings if meaning.synset != chosen.synset]
        return Choice(choice.word, (chosen, *others), coverage=1.0)

    def _sharpened(self, vector: Tensor) -> Tensor:
        """A mean of texts drifts toward what all texts share, which favours bland photos. This takes that part out."""
        return vector - _NEUTRAL_SHARE * self._neutral

    @cached_property
    def _neutral(self) -> Tensor:
        return self._model.encode_texts(NEUTRAL).mean(0)

    def _detect(self, phrase: str) -> str:
        """Identifiers are unsure of two words, and of rare ones most of all, so WordNet vouches for English."""
        words = [fold(word) for word in content_words(phrase)]
        english = sum(w in common_english() or bool(self._wordnet and self._wordnet.senses(w)) for w in words)
        if english == len(words):
            return "en"
        mostly_english = phrase.isascii() and 2 * english >= len(words)
        return self._languages.detector.detect(phrase) or ("en" if mostly_english else guess_language(phrase))
