"""`polyglance ask`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.text import Text
from typer import Argument, Option

from polyglance.cli import options
from polyglance.cli.batch import Output, Record, count_rows, print_json, run_identity, run_rows
from polyglance.errors import InputError, PolyglanceError
from polyglance.results import Answer, Query
from polyglance.tables import Row, read_table
from polyglance.terminal import say
from polyglance.text import check_text, printable

if TYPE_CHECKING:
    from polyglance.ask.answerer import Answerer

_ROWS_A_CHUNK = 2048


@dataclass(frozen=True)
class _BadRow:
    id: str | None
    error: str


def ask(
    path: Annotated[Path | None, Argument(help="A photo, or a folder of them.")] = None,
    questions: Annotated[list[str] | None, Argument(help="One or more questions, each in quotes.")] = None,
    lang: options.Lang = None,
    answers: Annotated[Path | None, Option(help="Answer only from this file's lines.")] = None,
    draw: Annotated[Path | None, Option(help="Save the photo with its boxes, as .png or .svg.")] = None,
    as_json: options.Json = False,
    out: options.Out = None,
    batch: options.Batch = None,
    images: options.Images = None,
    model: options.Model = None,
    packs: options.Packs = None,
    device: options.Device = None,
) -> None:
    """Answer questions about a photo, with boxes as evidence."""
    if bool(batch) == bool(path) or (path and not questions):
        raise typer.BadParameter("Give a photo and a question, or --batch FILE.")
    if draw and (draw.suffix.lower() not in (".png", ".svg") or not path or path.is_dir()):
        raise typer.BadParameter("--draw takes a .png or .svg name, and works on one photo.")

    from polyglance.ask.choices import read_answers

    closed = read_answers(answers) if answers else None
    rows, total = _batch_rows(batch, images, lang) if batch else _path_rows(path or Path(), questions or [], lang)
    output = None
    if out:
        columns = [field.name for field in fields(Answer)]
        source = [batch, images or batch.parent] if batch else [path, questions, _listing(path or Path())]
        output = Output(out, run_identity("ask", source, lang, closed, model, packs), columns)
    for_people = not (as_json or out or batch)
    answered: list[Answer] = []

    @cache
    def answerer() -> "Answerer":
        from polyglance.ask.answerer import Answerer

        loaded = Answerer(model, packs or (), device)
        if lang:
            loaded.languages.check(lang)
        return loaded

    def work(chunk: list[Query | _BadRow]) -> list[Record]:
        results = iter(answerer().ask_many([row for row in chunk if isinstance(row, Query)], closed))
        records = []
        for row in chunk:
            result = next(results) if isinstance(row, Query) else InputError(row.error)
            if isinstance(result, PolyglanceError):
                records.append({"id": row.id, "error": str(result)})
            else:
                records.append(result.to_dict())
                answered.extend([result] if draw else [])
        return records

    show = _Printer(several_photos=bool(path and path.is_dir()), run_on=bool(draw)) if for_people else print_json
    photos_a_chunk = 4 if for_people else 64
    failed = run_rows(rows, work, output, total=total, chunk=lambda rest: _chunks(rest, photos_a_chunk), show=show)
    if draw and path and answered:
        from polyglance.ask.drawing import draw as save

        save(path, answered, draw)
        say(f"Drew the boxes in {draw}.")
    if failed:
        raise typer.Exit(1)


def _path_rows(path: Path, questions: list[str], lang: str | None) -> tuple[Iterator[Query | _BadRow], int]:
    from polyglance.images import check_photo, find_photos

    if len(questions) == 1:  # With several, a bad one costs only its own answer.
        check_text(questions[0], "question")
    if not path.is_dir():
        check_photo(path)
    if not (count := sum(1 for _ in find_photos(path))):
        raise InputError(f"There are no photos in {path}. Check the folder.")
    pairs = ((photo, question) for photo in find_photos(path) for question in questions)
    return (Query(*pair, lang, str(number)) for number, pair in enumerate(pairs, 1)), count * len(questions)


def _listing(path: Path) -> int:
    """Changes when a folder's photos do, so that a resumed run never skips or repeats one."""
    from zlib import crc32

    from polyglance.images import find_photos

    return sum(crc32(photo.encode(errors="surrogateescape")) for photo in find_photos(path))


def _batch_rows(batch: Path, images: Path | None, lang: str | None) -> tuple[Iterator[Query | _BadRow], int]:
    def rows(path: Path) -> Iterator[Row]:
        return read_table(path, ["image", "question"], ["lang", "id"])

    def query(number: int, row: Row) -> Query | _BadRow:
        cells, row_id = row.cells, str(row.cells.get("id", number))
        if row.error or any(isinstance(cell, list) for cell in cells.values()):
            return _BadRow(row_id, row.error or f"{batch}, line {row.line}, has a list where text belongs.")
        image = (images or batch.parent) / cells["image"]
        return Query(image, cells["question"], cells.get("lang", lang), row_id, cells["image"])

    count = count_rows(batch, rows)
    return (query(number, row) for number, row in enumerate(rows(batch), 1)), count


def _chunks(rows: Iterable[Query | _BadRow], most_photos: int) -> Iterator[list[Query | _BadRow]]:
    """Long enough that a photo's questions meet even in a shuffled file, short enough that a kill loses little."""
    chunk: list[Query | _BadRow] = []
    photos: set[str] = set()
    for row in rows:
        own = {str(row.image)} if isinstance(row, Query) else set()
        if len(chunk) >= _ROWS_A_CHUNK or (len(photos) >= most_photos and not own <= photos):
            yield chunk
            chunk, photos = [], set()
        chunk.append(row)
        photos |= own
    if chunk:
        yield chunk


class _Printer:
    """Prints answers for people. With `run_on`, box numbers continue between answers, as they do in a drawing."""

    def __init__(self, several_photos: bool, run_on: bool) -> None:
        self._several_photos, self._run_on = several_photos, run_on
        self._console = Console(highlight=False, soft_wrap=True)
        self._boxes = 0
        self._colours: dict[str, str] = {}

    def __call__(self, record: Record) -> None:
        from polyglance.ask.drawing import colour_of

        if "error" in record:
            say(f"Error: {record['error']}", "red")
            return
        if not self._run_on:
            self._boxes, self._colours = 0, {}
        question, boxes = record["question"], []
        colours = [""] * len(question)
        for evidence in record["evidence"]:
            self._boxes += 1
            colour, (start, end) = colour_of(evidence["phrase"], self._colours), evidence["span"]
            colours[start:end] = [colour] * (end - start)
            label = (f"  [{self._boxes}] {printable(evidence['phrase'])}", colour)
            boxes.append(Text.assemble(label, (f"  {list(evidence['box'])}  {evidence['score']:.0%}", "dim")))
        heading = Text.assemble(*zip(map(printable, question), colours, strict=True))
        if record["understood_as"] not in (None, question):
            heading.append(f"  ({record['language']}: {printable(record['understood_as'])})", "dim")
        answer = Text.assemble((f"  {printable(record['answer'])}", "bold green"), f"  {record['confidence']:.0%}")
        if others := [f"{printable(each['answer'])} {each['confidence']:.0%}" for each in record["alternatives"]]:
            answer.append(f"  or {', '.join(others)}", "dim")
        photo = [Text(printable(record["image"]), "bold")] if self._several_photos else []
        self._console.print(*photo, heading, answer, *boxes, sep="\n")
