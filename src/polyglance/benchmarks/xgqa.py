"""xGQA (Pfeiffer et al. 2022): accuracy by language and question type, with intervals clustered by photo."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from polyglance.errors import InputError, PolyglanceError
from polyglance.images import load_photo
from polyglance.processes import shared_map
from polyglance.results import Answer, Query
from polyglance.tables import read_json
from polyglance.terminal import track

if TYPE_CHECKING:
    from polyglance.ask.answerer import Answerer

_POSITIONS = ("left", "right", "top", "bottom")


@dataclass(frozen=True)
class Item:
    id: str
    image: str
    question: str
    answer: str
    kind: str


def read_xgqa(path: Path) -> list[Item]:
    """A file in GQA's question format."""
    stored = read_json(path)
    try:
        items = [_item(path, key, row) for key, row in stored.items()]
    except AttributeError as error:
        raise InputError(f"{path} is not in GQA's format, with question, answer and imageId ({error!r}).") from error
    if not items:
        raise InputError(f"{path} holds no questions.")
    return items


def _item(path: Path, key: str, row: dict[str, Any]) -> Item:
    """A gap in the file must not pass for a wrong answer. A count may be stored as a number."""
    for name in ("imageId", "question", "answer"):
        if type(row.get(name)) not in (str, int) or not str(row[name]).strip():
            raise InputError(f"{path}: the record {key} has no {name}. Fill it in, as GQA's format has it.")
    kind = str((row.get("types") or {}).get("semantic") or "")
    return Item(key, f"{row['imageId']}.jpg", str(row["question"]), str(row["answer"]).strip().lower(), kind)


def language_of(path: Path, known: Sequence[str]) -> str:
    """From the official layouts: `de/dev.json`, or `testdev_balanced_questions_de.json`."""
    for code in (path.name.partition(".")[0].rpartition("_")[2], path.resolve().parent.name):
        if code in known:
            return code
    raise InputError(f"Cannot tell the language of {path}. Give --lang, or put it in a folder named by its code.")


def evaluate_xgqa(
    answerer: "Answerer",
    sets: Mapping[str, Sequence[Item]],
    images: Path,
    answers: Sequence[str] | None,
    keep: Callable[[Answer], None] | None = None,
) -> dict[str, dict[str, Any]]:
    """Each language's scores, in percent. A refused question counts as wrong; an unusable photo is an error."""
    by_photo: dict[str, list[tuple[str, Item]]] = {}
    for language, items in sets.items():
        for item in items:
            by_photo.setdefault(item.image, []).append((language, item))
    if missing := [name for name in by_photo if not (images / name).is_file()]:
        raise InputError(f"{len(missing)} photos are not in {images}, such as {missing[0]}. Check --images.")
    for name in track(by_photo, "Checking photos"):
        load_photo(images / name, at_least=8)  # Later, its error could not be told from a refused question's.

    def run(name: str) -> list[Answer | PolyglanceError]:
        queries = [Query(images / name, item.question, language, item.id) for language, item in by_photo[name]]
        return answerer.ask_many(queries, answers)

    outcomes: dict[str, list[tuple[Item, Answer | None]]] = {language: [] for language in sets}
    for asked, results in zip(by_photo.values(), track(shared_map(run, by_photo), "xGQA", len(by_photo)), strict=True):
        for (language, item), result in zip(asked, results, strict=True):
            outcomes[language].append((item, result if isinstance(result, Answer) else None))
            if keep and isinstance(result, Answer):
                keep(result)
    english = {item.id: answer.answer_english for item, answer in outcomes.get("en", ()) if answer}
    return {language: _scores(rows, english) for language, rows in outcomes.items()}


def clustered_interval(right: Sequence[bool], photos: Sequence[str]) -> float:
    """Half the 95% interval of a mean. Questions about one photo are not independent, so photos are the units."""
    _, cluster = np.unique(photos, return_inverse=True)
    residuals = np.bincount(cluster, np.asarray(right) - np.mean(right))
    return float(1.96 * np.sqrt((residuals**2).sum() * len(residuals) / max(1, len(residuals) - 1)) / len(right))


def calibration_error(right: Sequence[bool], confidences: Sequence[float], bins: int = 10) -> float:
    """Expected calibration error over equal-width bins."""
    places = np.minimum((np.asarray(confidences) * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(places, np.asarray(right) - np.asarray(confidences))).sum() / len(right))


def _scores(rows: list[tuple[Item, Answer | None]], english: dict[str, str]) -> dict[str, Any]:
    given = [answer.answer_english if answer else None for _, answer in rows]
    right = [answer == item.answer for answer, (item, _) in zip(given, rows, strict=True)]
    groups: dict[str, list[bool]] = {}
    for (item, _), correct in zip(rows, right, strict=True):
        for group in filter(None, (item.kind, "position" if item.answer in _POSITIONS else "")):
            groups.setdefault(group, []).append(correct)
    same = [answer == english[item.id] for answer, (item, _) in zip(given, rows, strict=True) if item.id in english]
    photos = [item.image for item, _ in rows]
    return {
        "questions": len(rows),
        "refused": given.count(None),
        "accuracy": _percent(right),
        "interval": round(100 * clustered_interval(right, photos), 1) if len(set(photos)) > 1 else None,
        "calibration_error": round(calibration_error(right, [a.confidence if a else 0 for _, a in rows]), 3),
        "same_as_english": _percent(same) if same else None,
        "by_type": {group: _percent(flags) for group, flags in sorted(groups.items())},
    }


def _percent(flags: Sequence[bool]) -> float:
    return round(100 * sum(flags) / len(flags), 2)
