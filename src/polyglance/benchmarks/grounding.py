"""Grounding: does the best box of a named object overlap it, and do absent objects stay without a box?"""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from polyglance.errors import InputError, PolyglanceError
from polyglance.images import load_photo
from polyglance.processes import shared_map
from polyglance.results import Answer, Box, Query, Span
from polyglance.tables import read_json, read_strict_table
from polyglance.terminal import track

if TYPE_CHECKING:
    from polyglance.ask.answerer import Answerer

Objects = dict[str, list[Box]]

SMALLEST_AREA = 0.01
# Model-written: "where is it?", then a yes/no question and another one about a thing that is not there.
WORDINGS = {
    "en": ("Where is the {}?", "Is there a {}?", "What color is the {}?"),
    "bn": ("{} কোথায়?", "কোনো {} আছে কি?", "{} কী রঙের?"),
    "de": ("Wo ist {}?", "Gibt es hier {}?", "Welche Farbe hat {}?"),
    "fa": ("{} کجاست؟", "آیا {} وجود دارد؟", "{} چه رنگی است؟"),
    "id": ("Di mana {} itu?", "Apakah ada {}?", "Apa warna {} itu?"),
    "it": ("Dove si trova {}?", "Si vede {}?", "Di che colore è {}?"),
    "ko": ("{} 어디에 있나요?", "{} 있나요?", "{} 무슨 색인가요?"),
    "pt": ("Onde está {}?", "Tem {}?", "De que cor é {}?"),
    "ru": ("Где {}?", "Здесь есть {}?", "Какого цвета {}?"),
    "zh": ("{}在哪里？", "有{}吗？", "{}是什么颜色的？"),
}
MEASURES = ("best box at IoU 0.5", "absent but boxed, yes/no questions", "absent but boxed, other questions")


@dataclass(frozen=True)
class _Trial:
    measure: str
    query: Query
    span: Span
    boxes: list[Box]


def read_boxes(path: Path) -> dict[str, Objects]:
    """Each photo's boxes by phrase, from COCO's `instances` JSON or from JSON Lines of `image`, `phrase` and `box`."""
    photos: dict[str, Objects] = {}
    try:
        for image, phrase, box in _coco_rows(path) if ".json" in map(str.lower, path.suffixes) else _own_rows(path):
            if not (box[0] <= box[2] and box[1] <= box[3]):
                raise InputError(f"{path}: the box of {phrase!r} in {image} is not [x0, y0, x1, y1]. Correct it.")
            photos.setdefault(image, {}).setdefault(phrase.strip(), []).append(box)
    except PolyglanceError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} does not hold boxes as [x0, y0, x1, y1] or in COCO's format ({error!r}).") from error
    if not photos:
        raise InputError(f"{path} holds no boxes. Check the file.")
    return photos


def iou(first: Box, second: Box) -> float:
    width = min(first[2], second[2]) - max(first[0], second[0])
    height = min(first[3], second[3]) - max(first[1], second[1])
    shared = max(0, width) * max(0, height)
    return shared / max(1e-9, _area(first) + _area(second) - shared)


def evaluate_grounding(
    answerer: "Answerer", path: Path, images: Path, languages: list[str], absent: bool
) -> dict[str, dict[str, dict[str, float]]]:
    """Percentages and counts, by language and measure. A named object that gets no box is a miss.

    `absent` also asks about things that a photo's labels lack, which is fair only where the labels are complete.
    """
    if unknown := [code for code in languages if code not in WORDINGS]:
        raise InputError(f"This benchmark has no wordings in {unknown[0]}. It has: {', '.join(WORDINGS)}.")
    photos = read_boxes(path)
    everything = sorted({phrase for objects in photos.values() for phrase in objects})

    def run(name: str) -> list[tuple[str, str, bool]]:
        width, height = load_photo(images / name, at_least=8).size
        named = {
            p: boxes for p, boxes in photos[name].items() if max(map(_area, boxes)) > SMALLEST_AREA * width * height
        }
        others = [phrase for phrase in everything if absent and phrase not in photos[name]]
        lacking = random.Random(name).sample(others, min(2, len(others)))
        asked = [(0, phrase, boxes) for phrase, boxes in named.items()] + [(i, p, []) for i, p in enumerate(lacking, 1)]
        trials = []
        for code in languages:
            for kind, phrase, boxes in asked:
                word, start = answerer.word(phrase, code), WORDINGS[code][kind].index("{")
                if word is not None:
                    query = Query(images / name, WORDINGS[code][kind].format(word), code)
                    trials.append(_Trial(MEASURES[kind], query, (start, start + len(word)), boxes))
        answers = answerer.ask_many([trial.query for trial in trials])
        return [(t.query.lang or "", t.measure, _outcome(t, a)) for t, a in zip(trials, answers, strict=True)]

    outcomes: dict[str, dict[str, list[bool]]] = {code: {} for code in languages}
    for results in track(shared_map(run, photos), "Grounding", len(photos)):
        for code, measure, outcome in results:
            outcomes[code].setdefault(measure, []).append(outcome)
    return {
        code: {m: {"percent": round(100 * sum(flags) / len(flags), 1), "count": len(flags)} for m, flags in by.items()}
        for code, by in outcomes.items()
    }


def _outcome(trial: _Trial, answer: Answer | PolyglanceError) -> bool:
    if isinstance(answer, PolyglanceError):
        raise answer
    tied = [each for each in answer.evidence if each.span[0] < trial.span[1] and trial.span[0] < each.span[1]]
    if not trial.boxes:
        return bool(tied)
    # A phrase that names several things ("man in a white shirt") is about the first.
    best = min(tied, key=lambda each: (each.span[0], -each.score), default=None)
    return best is not None and any(iou(best.box, box) >= 0.5 for box in trial.boxes)


def _area(box: Box) -> float:
    return (box[2] - box[0]) * (box[3] - box[1])


def _own_rows(path: Path) -> Iterator[tuple[str, str, Box]]:
    for row in read_strict_table(path, ["image", "phrase", "box"]):
        x0, y0, x1, y1 = map(float, row["box"] if isinstance(row["box"], list) else row["box"].strip("[]").split(","))
        yield row["image"], row["phrase"], (x0, y0, x1, y1)


def _coco_rows(path: Path) -> Iterator[tuple[str, str, Box]]:
    stored = read_json(path)
    files = {image["id"]: image["file_name"] for image in stored["images"]}
    names = {category["id"]: category["name"] for category in stored["categories"]}
    for each in stored["annotations"]:
        x, y, width, height = map(float, each["bbox"])
        yield files[each["image_id"]], names[each["category_id"]], (x, y, x + width, y + height)
