"""Questions with answers and boxes: GQA's JSON with its scene graphs, MDETR's annotations, or a table."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from polyglance.errors import InputError
from polyglance.results import Box, Span
from polyglance.tables import read_json, read_strict_table

_SELECTED = re.compile(r"(.+?) \(([\d,]+)\)")
_WORD = re.compile(r"[^\W_]+(?:-[^\W_]+)*")


@dataclass(frozen=True, slots=True)
class Link:
    """A box in pixels, and the characters of the question that name it."""

    box: Box
    spans: tuple[Span, ...]


@dataclass(frozen=True, slots=True)
class Question:
    """`kind` is MDETR's answer type. `links` is None where the boxes are unknown, and empty where there are none."""

    text: str
    image: str | None = None
    answer: str | None = None
    kind: str | None = None
    links: tuple[Link, ...] | None = None


def read_questions(path: Path, boxes: bool = True) -> list[Question]:
    """Read any of the three forms. GQA's `train_…json` gets its boxes from a `train_sceneGraphs.json` beside it."""
    if ".json" not in (suffix.lower() for suffix in path.suffixes):
        rows = read_strict_table(path, ["question"], ["image", "answer"])
        questions = [_question(str(row["question"]), row.get("image"), row.get("answer")) for row in rows]
    else:
        stored = read_json(path)
        try:
            if "annotations" in stored:
                questions = list(_from_mdetr(stored, boxes))
            else:
                questions = list(_from_gqa(stored, _scene_graphs(path) if boxes else {}))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            cause = f"a record has no {error}" if isinstance(error, KeyError) else error
            raise InputError(f"{path} is neither GQA's questions nor MDETR's annotations: {cause}.") from error
    if not (questions := [question for question in questions if question.text.strip()]):
        raise InputError(f"{path} has no questions. Check the file.")
    return questions


def _question(text: str, image: Any, answer: Any, kind: Any = None, links: tuple[Link, ...] | None = None) -> Question:
    if not isinstance(text, str):
        raise TypeError(f"a question is {text!r}")
    return Question(text, image and str(image), None if answer is None else str(answer).strip().lower(), kind, links)


def _scene_graphs(questions: Path) -> dict[str, Any]:
    found = sorted(questions.parent.glob("*_sceneGraphs.json*"))
    path = next((path for path in found if path.name.split("_")[0] == questions.name.split("_")[0]), None)
    return read_json(path) if path else {}


def _from_mdetr(stored: dict[str, Any], boxes: bool) -> Iterator[Question]:
    links = defaultdict(list)
    for each in stored["annotations"]:
        spans = tuple((int(start), int(end)) for start, end in each["tokens_positive"])
        links[each["image_id"]].append(Link(_box(*each["bbox"]), spans))
    for each in stored["images"]:
        # A file with no box at all is of a split without scene graphs, such as test-dev.
        own = tuple(links[each["id"]]) if boxes and stored["annotations"] else None
        yield _question(each["caption"], each["file_name"], each.get("answer"), each.get("question_type"), own)


def _from_gqa(stored: dict[str, Any], graphs: dict[str, Any]) -> Iterator[Question]:
    for each in stored.values():
        graph = graphs.get(str(each["imageId"]))
        links = _links(each, graph["objects"]) if graph and "annotations" in each else None
        kind = each.get("types", {}).get("semantic")
        yield _question(each["question"], f"{each['imageId']}.jpg", each.get("answer"), kind, links)


def _links(record: dict[str, Any], objects: dict[str, Any]) -> tuple[Link, ...]:
    """The question's own links, then objects that a `select` step names, then the object that answers it."""
    text = record["question"]
    words = [word.span() for word in re.finditer(r"\S+", text)]
    spans: dict[str, list[Span]] = defaultdict(list)
    for place, identifier in record["annotations"]["question"].items():
        first, _, last = place.partition(":")
        if covered := words[int(first) : int(last or int(first) + 1)]:
            spans[identifier].append((covered[0][0], covered[-1][1]))

    def link_if_free(identifier: str, *names: str) -> None:
        places = (re.search(rf"\b{re.escape(name)}", text, re.IGNORECASE) for name in names)
        if identifier not in spans and (found := next(filter(None, places), None)):
            spans[identifier].append(found.span())

    for step in record.get("semantic", ()):
        if step["operation"] == "select" and (selected := _SELECTED.fullmatch(step["argument"])):
            for identifier in selected[2].split(","):
                link_if_free(identifier, selected[1])
    for identifier in record["annotations"].get("answer", {}).values():
        link_if_free(identifier, "what", "who", "where")
    return tuple(
        Link(_box(*(objects[identifier][side] for side in "xywh")), whole)
        for identifier, own in spans.items()
        if identifier in objects and (whole := tuple(filter(None, (_whole_words(text, span) for span in own))))
    )


def _whole_words(text: str, span: Span) -> Span | None:
    """Trim a span to letters and digits, and widen it to whole words, hyphenated ones included."""
    touched = [word for word in _WORD.finditer(text) if word.start() < span[1] and word.end() > span[0]]
    return (touched[0].start(), touched[-1].end()) if touched else None


def _box(x: float, y: float, width: float, height: float) -> Box:
    return float(x), float(y), float(x) + float(width), float(y) + float(height)
