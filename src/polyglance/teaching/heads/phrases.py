"""Teaching the phrase parser, from generated questions and from weakly labelled real ones. It needs no photo."""

import random
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from polyglance.language.words import english_words
from polyglance.models.bert import Ragged
from polyglance.models.blip.network import BlipNetwork
from polyglance.models.blip.phrases import PhraseParser, Relation, Tag
from polyglance.teaching.gqa import Question
from polyglance.teaching.heads.grammar import Grammar
from polyglance.teaching.heads.things import Things, harvest
from polyglance.teaching.loop import Lesson

_UNKNOWN = -100
_PLACES = {"left", "right", "top", "bottom", "above", "below", "under", "over", "side", "underneath", "beneath"}
_QUESTION_WORDS = {"what", "which", "who"}
_PROPERTIES = {"color", "colors", "made", "material", "pattern", "shape", "brand", "sport", "room", "flavor", "say"}

Labelled = tuple[list[str], list[list[int]]]
"""Words, and for each: its tag, then the relation and the target of its stated link and of its asked link."""


class PhraseLesson(Lesson):
    clip_norm = 1.0

    def __init__(self, network: BlipNetwork, things: Things, questions: Sequence[Question]) -> None:
        self.network, self.device, self._things, self._questions = network, network.device, things, questions
        self.model = self.parser = PhraseParser(network.text_encoder.config.hidden_size).to(self.device)
        self.optimizers = [torch.optim.AdamW(self.parser.parameters(), 4e-3)]
        nouns, modifiers = harvest(things, [question.text for question in questions])
        self._nouns = [noun for noun, count in nouns.items() if count > 2 for _ in range(round(count**0.4))]
        self._modifiers = [word for word, count in modifiers.items() if count > 4 for _ in range(round(count**0.5))]
        self._answers = sorted({q.answer for q in questions if q.answer and english_words(q.answer)})

    def losses(self, rng: random.Random, step: int, progress: float) -> dict[str, Tensor]:
        batch = self._generated(rng, 64) + [self._real(rng.choice(self._questions)) for _ in range(56)]
        batch += [self._answer(rng.choice(rng.choice((self._answers, self._nouns)))) for _ in range(16)]
        names = ("tags", "stated relations", "stated targets", "asked relations", "asked targets")
        logits, labels = self._run(batch)
        return {
            name: F.cross_entropy(scores.float(), wanted, reduction="sum") / len(batch)
            for name, scores, wanted in zip(names, logits, labels, strict=True)
        }

    def score(self) -> dict[str, float]:
        batch = self._generated(random.Random("held out"), 1000)
        wrong = sum(
            (s.argmax(-1) != wanted) & (wanted != _UNKNOWN) for s, wanted in zip(*self._run(batch), strict=True)
        )
        rows = torch.as_tensor(wrong).split([len(words) for words, _ in batch])
        return {"generated questions parsed exactly": sum(not row.any() for row in rows) / len(rows)}

    def _run(self, batch: list[Labelled]) -> tuple[list[Tensor], list[Tensor]]:
        with torch.autocast(self.device.type, enabled=False):
            parse = self.parser(self.network, [words for words, _ in batch])
        links = [part[:, :, kind] for kind in (0, 1) for part in (parse.relations, parse.targets)]
        labels, _ = Ragged.of([labels for _, labels in batch], self.device)  # type: ignore[misc]
        return [parse.layout.unpad(part) for part in (parse.tags, *links)], list(labels.T)

    def _generated(self, rng: random.Random, count: int) -> list[Labelled]:
        grammar, batch = Grammar(self._nouns, self._modifiers, rng), []
        for words in (grammar.question() for _ in range(count)):
            labels = [[int(word.tag)] for word in words]
            for word, label in zip(words, labels, strict=True):
                for link in (word.placed, word.asked):
                    nothing = Relation.NONE if word.tag >= Tag.HEAD else _UNKNOWN
                    label += [link[0], words.index(link[1] or word)] if link else [nothing, _UNKNOWN]
            batch.append(([word.text for word in words], labels))
        return batch

    def _real(self, question: Question) -> Labelled:
        words = [word for word, _ in english_words(question.text)]
        tags: list[int] = list(self._things.tags(words))
        if words[0] in _QUESTION_WORDS and _PROPERTIES.isdisjoint(words):
            answer = question.answer and self._answer(question.answer)[1][-1][0]
            tags[0] = _UNKNOWN if answer is None else Tag.ASKS if answer == Tag.HEAD else Tag.OTHER
            if "of" in words[1:4] or words[1] not in ("is", "are", "does", "do"):  # The answer's kind is not a thing.
                end = next((i for i, word in enumerate(words) if word in ("is", "are", "does", "do", "has")), 1)
                tags[1:end] = [Tag.OTHER] * len(tags[1:end])
        no_place = _PLACES.isdisjoint(words) or (words[0] in ("what", "who", "how", "why") and "side" not in words)
        asked = Relation.NONE if no_place else _UNKNOWN
        return words, [[tag, _UNKNOWN, _UNKNOWN, asked if tag >= Tag.HEAD else _UNKNOWN, _UNKNOWN] for tag in tags]

    def _answer(self, answer: str) -> Labelled:
        """An answer is parsed on its own, to see whether it is a thing."""
        words = [word for word, _ in english_words(answer)] or ["?"]
        return words, [[tag, *[_UNKNOWN] * 4] for tag in self._things.tags(words)]
