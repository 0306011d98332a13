"""xMDETR's objectives, each with its data. One batch of one exercise is one training step."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from statistics import mean
from typing import TypeVar

from torch import Tensor, nn

from polyglance.errors import InputError
from polyglance.models.vocabulary import Vocabulary, cut
from polyglance.processes import chunks
from polyglance.teaching.objectives.captions import CaptionContrast
from polyglance.teaching.objectives.masking import LONGEST_TEXT, MaskedWords
from polyglance.teaching.stream import is_held_out
from polyglance.teaching.xmdetr.data import Caption
from polyglance.teaching.xmdetr.drills import Drill, SwitchedQuestions, changed_share
from polyglance.teaching.xmdetr.settings import XmdetrSettings
from polyglance.teaching.xmdetr.student import Student

T = TypeVar("T")

_FEWEST_SCORED, _MOST_SCORED = 20, 128


def hold_out(items: Sequence[T], wording: Callable[[T], str]) -> tuple[list[T], list[T]]:
    """(For training, for scoring). A set too small to give a meaningful score is all for training."""
    training: list[T] = []
    held: list[T] = []
    for item in items:
        (held if is_held_out(wording(item)) else training).append(item)
    return (training, held[:_MOST_SCORED]) if training and len(held) >= _FEWEST_SCORED else (list(items), [])


class Exercise(ABC):
    """`tokens` are those whose rows it trains. `head` is trained with them, and is not kept."""

    tokens: set[int]

    def __init__(self, student: Student, vocabulary: Vocabulary, settings: XmdetrSettings) -> None:
        self.student, self.vocabulary, self.settings = student, vocabulary, settings
        self.head = nn.Module()

    @abstractmethod
    def losses(self, rng: random.Random, progress: float) -> dict[str, Tensor]: ...

    @abstractmethod
    def score(self) -> dict[str, float]: ...

    def _tokens_of(self, texts: Iterable[str]) -> set[int]:
        return {token for ids in self._tokenized(texts) for token in ids}

    def _tokenized(self, texts: Iterable[str]) -> Iterable[list[int]]:
        for batch in chunks(texts, 1000):
            yield from (cut(each.ids, LONGEST_TEXT) for each in self.vocabulary.tokenizer.encode_batch_fast(batch))

    def _batch(self, items: Sequence[T], rng: random.Random) -> list[T]:
        return rng.sample(items, min(self.settings.batch, len(items)))

    def _answer(self, drills: Iterable[Drill], rng: random.Random) -> dict[str, Tensor]:
        drills = sorted(drills, key=lambda drill: drill.photo)
        return self.student.losses(self.vocabulary.embed([drill.question.text for drill in drills]), drills, rng)

    def _accuracy(self, drills: Iterable[Drill]) -> float:
        right = []
        for batch in chunks(sorted(drills, key=lambda drill: drill.photo), self.settings.batch):
            right += self.student.right(self.vocabulary.embed([drill.question.text for drill in batch]), batch)
        return mean(right)


class Switching(Exercise):
    """English questions, switched anew each time. The share of switched words rises through the run."""

    def __init__(
        self,
        student: Student,
        vocabulary: Vocabulary,
        settings: XmdetrSettings,
        stream: SwitchedQuestions,
        held_out: Sequence[Drill],
    ) -> None:
        super().__init__(student, vocabulary, settings)
        rng = random.Random(0)
        self._stream, self._held_out = stream, [stream.switch(drill, rng, 1.0) for drill in held_out]
        self.tokens = self._tokens_of(stream.samples())

    def losses(self, rng: random.Random, progress: float) -> dict[str, Tensor]:
        ratio = self.settings.first_ratio + progress * (self.settings.last_ratio - self.settings.first_ratio)
        return self._answer((self._stream.draw(rng, ratio) for _ in range(self.settings.batch)), rng)

    def score(self) -> dict[str, float]:
        if not self._held_out:
            return {}
        return {
            "accuracy on switched questions": self._accuracy(self._held_out),
            "share of words switched": changed_share(self._held_out),
        }


class FewShot(Exercise):
    """Answered questions in the language itself."""

    def __init__(
        self, student: Student, vocabulary: Vocabulary, settings: XmdetrSettings, drills: Sequence[Drill]
    ) -> None:
        super().__init__(student, vocabulary, settings)
        self._drills, self._held_out = hold_out(drills, lambda drill: drill.question.text)
        self.tokens = self._tokens_of(drill.question.text for drill in self._drills)

    def losses(self, rng: random.Random, progress: float) -> dict[str, Tensor]:
        return {f"few-shot {name}": loss for name, loss in self._answer(self._batch(self._drills, rng), rng).items()}

    def score(self) -> dict[str, float]:
        return {"accuracy on given questions": self._accuracy(self._held_out)} if self._held_out else {}


class Masking(Exercise):
    def __init__(self, student: Student, vocabulary: Vocabulary, settings: XmdetrSettings, text: Sequence[str]) -> None:
        super().__init__(student, vocabulary, settings)
        lines = [line for line in text if any(map(str.isalnum, line))]
        if not lines:
            raise InputError("The --text has no words. Check the file.")
        self._lines, self._held_out = hold_out(lines, str)
        self.tokens = self._tokens_of(["<mask>", *lines])
        self.head = MaskedWords(student.encoder.config.hidden_size, sorted(self.tokens))

    def losses(self, rng: random.Random, progress: float) -> dict[str, Tensor]:
        return {"masked words": self._loss(self._batch(self._lines, rng), rng)}

    def score(self) -> dict[str, float]:
        rng = random.Random(0)
        losses = [float(self._loss(batch, rng)) for batch in chunks(self._held_out, self.settings.batch)]
        return {"loss on masked words": mean(losses)} if losses else {}

    def _loss(self, lines: Sequence[str], rng: random.Random) -> Tensor:
        return self.head(self.student.encoder, self.vocabulary, list(self._tokenized(lines)), rng)


class Captioning(Exercise):
    def __init__(
        self, student: Student, vocabulary: Vocabulary, settings: XmdetrSettings, captions: Sequence[Caption]
    ) -> None:
        super().__init__(student, vocabulary, settings)
        self._captions, self._held_out = hold_out(captions, lambda caption: caption.english)
        self.tokens = self._tokens_of(text for each in self._captions for text in (each.english, each.text))
        self.head = CaptionContrast(student.photo_width, student.encoder.config.hidden_size)

    def losses(self, rng: random.Random, progress: float) -> dict[str, Tensor]:
        return {"captions": self._loss(self._batch(self._captions, rng))}

    def score(self) -> dict[str, float]:
        losses = [float(self._loss(batch)) for batch in chunks(self._held_out, self.settings.batch)]
        return {"loss on captions": mean(losses)} if losses else {}

    def _loss(self, captions: Sequence[Caption]) -> Tensor:
        photos = self.student.photo_vectors([each.photo for each in captions])
        english, texts = [each.english for each in captions], [each.text for each in captions]
        return self.head(self.student.encoder, self.vocabulary, photos, english, texts)
