"""Reading an `xmdetr` request's inputs: words, plain text, questions and captions, with their photos."""

import random
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from polyglance.errors import InputError
from polyglance.images import find_photos
from polyglance.language.words import english_words
from polyglance.tables import read_lines, read_strict_table
from polyglance.teaching.english import QuestionVarier, own_questions
from polyglance.teaching.gqa import Question, read_questions
from polyglance.teaching.objectives.captions import plain_caption
from polyglance.teaching.request import Request
from polyglance.teaching.xmdetr.drills import Drill
from polyglance.teaching.xmdetr.settings import XmdetrSettings

_LONGEST_LINE = 2000  # Far more characters than masking's 128 tokens hold.


@dataclass(frozen=True)
class Caption:
    photo: Path
    english: str
    text: str


def read_text(request: Request, settings: XmdetrSettings) -> list[str]:
    lines = chain.from_iterable(read_lines(path) for path in request.files("text"))
    text = [line[:_LONGEST_LINE] for line in islice(filter(str.strip, lines), settings.text_lines)]
    if request.files("text") and not text:
        raise InputError(f"{request.files('text')[0]} has no text. Check the file.")
    return text


def read_english(request: Request, settings: XmdetrSettings) -> tuple[list[Drill], Counter[str]]:
    """The English questions to switch, and how often all the given ones use each word.

    A question without a photo gets one of a few from `--images`, and loses any answer, which was about another.
    """
    rng = random.Random(0)
    questions = [question for path in request.files("english") for question in read_questions(path)]
    if not questions:
        varier = QuestionVarier(own_questions())
        questions = [Question(varier.draw(rng)) for _ in range(settings.unanswered)]
    questions = [question for question in questions if english_words(question.text)]
    drills = _with_photos(request, [question for question in questions if question.image])
    if loose := [question.text for question in questions if not question.image]:
        photos = [Path(photo) for photo in find_photos(_images(request))]
        if not photos:
            raise InputError(f"{request.images} holds no photos. Give --images a folder with a few dozen of any kind.")
        photos = rng.sample(photos, min(settings.photos, len(photos)))
        chosen = rng.sample(loose, min(settings.unanswered, len(loose)))
        drills += [Drill(Question(text), photos[index % len(photos)]) for index, text in enumerate(chosen)]
    if not drills:
        raise InputError(f"{request.files('english')[0]} has no questions in words. Check the file.")
    return drills, Counter(word for question in questions for word, _ in english_words(question.text))


def read_answered(request: Request) -> list[Drill]:
    """Questions in the language. Their boxes count as unknown, since xGQA's refer to the English words."""
    questions = []
    for path in request.files("questions"):
        for each in read_questions(path, boxes=False):
            if not (each.answer and each.image):
                raise InputError(f"{path}: the question {each.text!r} needs an image and an answer. Fill them in.")
            questions.append(each)
    return _with_photos(request, questions)


def read_captions(request: Request) -> list[Caption]:
    captions = []
    for path in request.files("captions"):
        rows = read_strict_table(path, ["image", "english", "caption"])
        if len(rows) < 2:
            raise InputError(f"{path} has fewer than two captions, so there is nothing to contrast. Add more.")
        photos = _photos(request, (str(row["image"]) for row in rows))
        for row in rows:
            texts = (plain_caption(str(row[column])) for column in ("english", "caption"))
            captions.append(Caption(photos[str(row["image"])], *texts))
    return captions


def _with_photos(request: Request, questions: Sequence[Question]) -> list[Drill]:
    photos = _photos(request, (question.image or "" for question in questions))
    return [Drill(question, photos[question.image or ""]) for question in questions]


def _photos(request: Request, names: Iterable[str]) -> dict[str, Path]:
    """Checked now, so that a missing one does not end a run hours in."""
    photos = {name: _images(request) / name for name in dict.fromkeys(names)}
    if missing := [path for path in photos.values() if not path.is_file()]:
        more = f", nor do {len(missing) - 1} more" if len(missing) > 1 else ""
        raise InputError(f"The photo {missing[0]} does not exist{more}. Check --images.")
    return photos


def _images(request: Request) -> Path:
    if not request.images or not request.images.is_dir():
        raise InputError("The xmdetr method learns by looking at photos. Give a folder of them with --images.")
    return request.images
