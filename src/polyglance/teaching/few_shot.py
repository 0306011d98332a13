"""Few-shot teaching for the reader, from questions in the language that have answers but no English.

The reader proposes several readings of each. The one that best explains the answer on the photo, while still being a
likely reading, becomes that question's English (hard expectation-maximisation).
"""

import math
from collections.abc import Sequence

from polyglance.errors import InputError
from polyglance.images import load_photo
from polyglance.language.lexicon import Lexicon
from polyglance.language.pairs import Pair
from polyglance.language.reader import Reader, Reading
from polyglance.models.loading import load_answer_model
from polyglance.models.protocols import AnswerModel
from polyglance.teaching.gqa import Question, read_questions
from polyglance.teaching.request import Request
from polyglance.teaching.stream import Material
from polyglance.terminal import track

_SAMPLES, _TEMPERATURE = 4, 0.8
_ANSWER_WEIGHT, _ANSWER_FLOOR = 2.0, 0.02


def add_answered_questions(request: Request, reader: Reader, materials: Sequence[Material]) -> None:
    """Add each language's `--questions` to its material as whole question pairs."""
    if request.images is None:
        raise InputError("--questions needs the folder of their photos. Give it with --images.")
    model = load_answer_model(request.model, reader.encoder.device)
    for material in materials:
        by_photo: dict[str, list[Question]] = {}
        for path in request.files("questions", material.language):
            for question in read_questions(path, boxes=False):
                if not question.image or not question.answer:
                    raise InputError(f"{path}: {question.text!r} lacks an image or an answer. Give both.")
                by_photo.setdefault(question.image, []).append(question)
        lexicon = Lexicon([*material.words, *material.dictionary])
        for name, questions in track(by_photo.items(), "Choosing readings", len(by_photo)):
            photo = model.encode_photo(load_photo(request.images / name, model.photo_size).pixels)
            material.questions += _best_readings(reader, lexicon, model, photo, questions)


def _best_readings(
    reader: Reader, lexicon: Lexicon, model: AnswerModel, photo: object, questions: list[Question]
) -> list[Pair]:
    tokens = [reader.tokenize(question.text, lexicon) for question in questions]
    rounds = [reader.read(tokens), *(reader.read(tokens, _TEMPERATURE) for _ in range(_SAMPLES))]
    texts = list(dict.fromkeys(reading.english for readings in rounds for reading in readings))
    replies = model.answer([photo] * len(texts), texts)
    answers = {text: dict(reply.answers) for text, reply in zip(texts, replies, strict=True)}

    def merit(reading: Reading, answer: str) -> float:
        english = next(iter(lexicon.english(answer)), answer.lower())
        probability = max(answers[reading.english].get(form, 0) for form in (answer.lower(), english))
        return sum(reading.log_probabilities) + _ANSWER_WEIGHT * math.log(probability + _ANSWER_FLOOR)

    return [
        (max(readings, key=lambda reading: merit(reading, question.answer or "")).english, question.text)
        for question, *readings in zip(questions, *rounds, strict=True)
    ]
