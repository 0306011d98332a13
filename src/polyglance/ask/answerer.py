"""`Answerer`: read the question, put it to the model, and tie the reply back to the words as typed."""

import math
import os
import threading
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from pathlib import Path

from polyglance.ask.choices import Choice, check_answers, resolve_choices
from polyglance.ask.photos import RecentPhotos, Seen, photo_key
from polyglance.ask.xmdetr import with_pack
from polyglance.errors import InputError, PolyglanceError
from polyglance.images import ImageSource, source_name
from polyglance.language.reader import Reader, Reading, Tokenized
from polyglance.models.hardware import choose_device
from polyglance.models.loading import load_answer_model
from polyglance.models.multilingual import MultilingualEncoder
from polyglance.models.protocols import AnswerModel, Reply
from polyglance.packs.finding import find_packs
from polyglance.packs.languages import Languages
from polyglance.results import Alternative, Answer, Evidence, Query
from polyglance.text import check_text

_PHOTOS_A_PASS, _QUESTIONS_A_PASS = 8, 64


@dataclass
class _Job:
    """A query on its way to an answer. English has no `reading`."""

    query: Query
    language: str = "en"
    reading: Reading | None = None
    choices: dict[str, Choice] = field(default_factory=dict)
    result: Answer | PolyglanceError | None = None

    @property
    def text(self) -> str:
        """What the model is asked."""
        return self.reading.english if self.reading else self.query.question


class Answerer:
    """Answers questions about photos. Models load on first use, and one instance may be shared between threads.

    `model` is a hub name, a folder or a checkpoint file. `packs` come before the taught and shipped ones.
    The last `keep_photos` photos stay encoded, at about 20 MB each, so that a follow-up question is quick.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | AnswerModel | None = None,
        packs: Sequence[str | os.PathLike[str]] = (),
        device: str | None = None,
        keep_photos: int = 4,
    ) -> None:
        self.device = choose_device(device)
        self.languages = Languages(find_packs("ask", packs))
        self._model, self._keep_photos = model, keep_photos
        self._encoder = cache(lambda name: MultilingualEncoder(self.device, name))
        self._readers: dict[Path, Reader] = {}
        self._model_for = cache(self._language_model)
        self._choices = lru_cache(maxsize=32)(self._resolve_choices)
        self._lock = threading.Lock()

    @cached_property
    def model(self) -> AnswerModel:
        if self._model is None or isinstance(self._model, str | os.PathLike):
            return load_answer_model(os.fspath(self._model) if self._model else None, self.device)
        return self._model

    def ask(
        self, image: ImageSource, question: str, lang: str | None = None, answers: Sequence[str] | None = None
    ) -> Answer:
        """Answer one question. `answers` closes the answer set, in English or in the question's language."""
        (result,) = self.ask_many([Query(image, question, lang)], answers)
        if isinstance(result, PolyglanceError):
            raise result
        return result

    def ask_many(
        self, queries: Sequence[Query], answers: Sequence[str] | None = None
    ) -> list[Answer | PolyglanceError]:
        """One result for each query, in order; a bad query gives its error. Each photo is encoded once."""
        closed = None if answers is None else check_answers(answers)
        jobs = [_Job(query) for query in queries]
        with self._lock:
            self._read(jobs, closed)
            by_photo: dict[Hashable, list[_Job]] = {}
            for job in jobs:
                if job.result is None:
                    by_photo.setdefault(photo_key(job.query.image), []).append(job)
            if by_photo:
                self._answer_by_photo(by_photo)
        return [job.result for job in jobs if job.result is not None]

    def word(self, english: str, lang: str) -> str | None:
        """A language's word for an English one, if its pack has it."""
        return english if lang == "en" else next(iter(self.languages.lexicon(lang).translations.get(english, ())), None)

    @cached_property
    def _photos(self) -> RecentPhotos:
        return RecentPhotos(self.model, self._keep_photos)

    def _reader(self, language: str) -> Reader | None:
        if not (pack := self.languages.packs.get(language)) or pack.manifest.method != "reader":
            return None
        if self._model and getattr(self.model, "multilingual", False):  # A checkpoint that reads the language itself.
            return None
        if pack.folder not in self._readers:
            self._readers[pack.folder] = Reader.load(pack, self._encoder(pack.manifest.base_model))
        return self._readers[pack.folder]

    def _language_model(self, language: str) -> AnswerModel:
        if (pack := self.languages.packs.get(language)) and pack.manifest.method == "xmdetr":
            return with_pack(self.model, pack, self.languages.lexicon(language))
        return self.model

    def _read(self, jobs: list[_Job], closed: tuple[str, ...] | None) -> None:
        """Give each job its language, choices and reading, or its error. A repeated question is read once."""
        waiting: dict[Reader, dict[tuple[str, str], tuple[Tokenized, list[_Job]]]] = {}
        for job in jobs:
            question = job.query.question
            try:
                check_text(question, "question")
                job.language = self.languages.resolve(question, job.query.lang)
                job.choices = self._choices(closed, job.language) if closed else {}
                if reader := self._reader(job.language):
                    if (key := (job.language, question)) not in waiting.setdefault(reader, {}):
                        waiting[reader][key] = reader.tokenize(question, self.languages.lexicon(job.language)), []
                    waiting[reader][key][1].append(job)
            except InputError as error:
                job.result = error
        for reader, questions in waiting.items():
            groups = sorted(questions.values(), key=lambda group: len(group[0].ids))
            for (_, group), reading in zip(groups, reader.read([tokens for tokens, _ in groups]), strict=True):
                for job in group:
                    job.reading = reading

    def _resolve_choices(self, answers: tuple[str, ...], language: str) -> dict[str, Choice]:
        lexicon, reader = self.languages.lexicon(language), self._reader(language)
        read = (lambda answer: reader.read([reader.tokenize(answer, lexicon)])[0].english) if reader else None
        return resolve_choices(answers, lexicon, read)

    def _answer_by_photo(self, by_photo: dict[Hashable, list[_Job]]) -> None:
        """A pass through the model reads all its weights, so photos with few questions share one."""
        waiting: dict[Seen, list[_Job]] = {}
        for key, seen in self._photos.encode([(key, jobs[0].query) for key, jobs in by_photo.items()]):
            if isinstance(seen, PolyglanceError):
                for job in by_photo[key]:
                    job.result = seen
                continue
            waiting[seen] = by_photo[key]
            if len(waiting) >= _PHOTOS_A_PASS or sum(map(len, waiting.values())) >= _QUESTIONS_A_PASS:
                self._answer(waiting)
                waiting = {}
        self._answer(waiting)

    def _answer(self, by_photo: dict[Seen, list[_Job]]) -> None:
        """A question that is repeated about one photo is put once."""
        batches: dict[tuple[AnswerModel, tuple[str, ...]], dict[tuple[Seen, str], list[_Job]]] = {}
        for seen, job in ((seen, job) for seen, jobs in by_photo.items() for job in jobs):
            try:
                (model := self._model_for(job.language)).check_question(job.text)
                batches.setdefault((model, tuple(job.choices)), {}).setdefault((seen, job.text), []).append(job)
            except InputError as error:
                job.result = error
        for (model, choices), asked in batches.items():
            replies = model.answer([seen.encoded for seen, _ in asked], [text for _, text in asked], choices or None)
            for reply, ((seen, _), jobs) in zip(replies, asked.items(), strict=True):
                for job in jobs:
                    job.result = self._result(job, reply, seen.size)

    def _result(self, job: _Job, reply: Reply, size: tuple[int, int]) -> Answer:
        lexicon, query = self.languages.lexicon(job.language), job.query
        trust = job.reading.trust if job.reading else 1.0
        ranked = []
        for answer, probability in reply.answers:
            choice = job.choices.get(answer, Choice(answer, None))
            word = choice.given or lexicon.answer(choice.english, job.text)
            ranked.append(Alternative(word, choice.english, math.floor(probability * trust * 1e4) / 1e4))
        evidence: dict[tuple, Evidence] = {}
        for region in sorted(reply.regions, key=lambda region: -region.score):
            if span := job.reading.source_span(region.span) if job.reading else region.span:
                x0, y0, x1, y1 = (fraction * side for fraction, side in zip(region.box, size * 2, strict=True))
                box = math.floor(x0), math.floor(y0), min(size[0], math.ceil(x1)), min(size[1], math.ceil(y1))
                evidence.setdefault(
                    (span, box), Evidence(query.question[slice(*span)], span, box, round(region.score, 4))
                )
        return Answer(
            id=query.id,
            image=query.name or source_name(query.image),
            question=query.question,
            language=job.language,
            understood_as=job.text if job.reading or job.language == "en" else None,
            answer=ranked[0].answer,
            answer_english=ranked[0].answer_english,
            confidence=ranked[0].confidence,
            alternatives=tuple(ranked[1:]),
            evidence=tuple(evidence.values()),
        )
