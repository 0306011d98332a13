"""`polyglance pick`."""

import os
import sys
from collections.abc import Iterator
from dataclasses import asdict, fields, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text
from typer import Argument, Option

from polyglance.cli import options
from polyglance.cli.batch import Output, Record, count_rows, print_json, run_identity, run_rows
from polyglance.errors import InputError, PolyglanceError, StorageError
from polyglance.language.words import language_code
from polyglance.pick.prompts import Glosses, Prompt
from polyglance.processes import is_main_process, process_count
from polyglance.results import Match, Pick
from polyglance.tables import Row, read_table
from polyglance.terminal import say
from polyglance.text import check_text, printable

if TYPE_CHECKING:
    from polyglance.pick.picker import Picker

_OPTIONAL = ("word", "gloss", "lang", "sense", "id", "images")
_COLUMNS = [field.name for field in fields(Pick)]
_BEST_COLUMNS = [field.name for field in fields(Match)]
_OTHER_SENSES = 3


def pick(
    phrase: Annotated[str | None, Argument(help="What to look for, in any language.")] = None,
    paths: Annotated[list[Path] | None, Argument(help="Photos and folders.")] = None,
    word: Annotated[str | None, Option(help="The ambiguous word. Default: find it.")] = None,
    gloss: Annotated[str | None, Option(help="What the phrase means, in its language.")] = None,
    sense: Annotated[str | None, Option(help="The WordNet sense to use, by the id that a result lists.")] = None,
    lang: options.Lang = None,
    top: Annotated[int, Option(min=1, help="How many photos to list.")] = 10,
    as_json: options.Json = False,
    null: Annotated[bool, Option("--null", "-0", help="Print only paths, each ended by NUL, for xargs -0.")] = False,
    draw: Annotated[Path | None, Option(help="Draw the best photos on a sheet: .png, .jpg or .svg.")] = None,
    batch: options.Batch = None,
    images: options.Images = None,
    out: options.Out = None,
    glosses: options.GlossSource = Glosses.wordnet,
    prompt: options.PromptStyle = Prompt.glossed,
    llm_url: options.LlmUrl = None,
    llm_model: options.LlmModel = None,
    wordnet: options.WordnetFile = None,
    model: options.Model = None,
    packs: options.Packs = None,
    device: options.Device = None,
) -> None:
    """Find the photos that a phrase means. Into a pipe, it prints only their paths."""
    if batch and (phrase is not None or word or gloss or sense or draw or null):
        raise typer.BadParameter("With --batch, phrases come from the file, and --draw and --null do not apply.")
    if not batch and (phrase is None or not paths):
        raise typer.BadParameter("Give a phrase and at least one photo or folder, or --batch FILE.")
    if not batch and (images or out):
        raise typer.BadParameter("--images and --out go with --batch.")
    lang = lang and language_code(lang)
    glossing = options.Glossing(glosses, prompt, llm_url, llm_model, wordnet)
    output, total = None, 0
    if batch:
        if images and not images.is_dir():
            raise InputError(f"--images {images} is not a folder. Check the path.")
        total = count_rows(batch, _rows)
        if out:
            identity = run_identity("pick", batch, images, lang, top, model, packs, asdict(glossing))
            output = Output(out, identity, [*_COLUMNS[:2], *_BEST_COLUMNS, *_COLUMNS[2:]], _with_best)
    else:
        check_text(phrase or "", "phrase")
    if draw:
        from polyglance.pick.sheet import check_sheet

        check_sheet(draw, top)

    picker = glossing.picker(model, packs, device)
    if batch:
        sys.exit(1 if _run_batch(picker, batch, images, lang, top, output, total) else 0)
    if process_count() > 1:
        picker.index(paths or ())
    if not is_main_process():
        return
    result = picker.pick(phrase or "", paths or (), word=word, gloss=gloss, lang=lang, sense=sense, top=top)
    _show(result, as_json, null)
    if draw:
        from polyglance.pick.sheet import draw_sheet

        draw_sheet(result, draw)
        say(f"Drew {draw}. Its numbers are the ranks.")
    sys.exit(1 if result.skipped else 0)


def _show(result: Pick, as_json: bool, null: bool) -> None:
    for message in result.skipped:
        say(f"Skipped: {message}", "yellow")
    if result.truncated:
        say("The text was longer than the model reads, so its end was cut.", "yellow")
    if as_json:
        print_json(result.to_dict())
        return
    _explain(result)
    if null or not sys.stdout.isatty():
        sys.stdout.buffer.writelines(os.fsencode(match.image) + (b"\0" if null else b"\n") for match in result.ranking)
        return
    table = Table("", "Probability", "Similarity", "Photo", box=None, header_style="dim")
    table.columns[-1].overflow = "fold"
    for rank, match in enumerate(result.ranking, 1):
        cells = (str(rank), f"{match.probability:.1%}", f"{match.similarity:.3f}", printable(match.image))
        table.add_row(*map(Text, cells), style="bold green" if rank == 1 else None)
    Console().print(table)


def _explain(result: Pick) -> None:
    if result.language != "en":
        say(f"Language: {result.language}" + (f", read as “{result.understood_as}”" if result.understood_as else ""))
    if result.gloss:
        say(f"{result.word or result.phrase}: {result.gloss}", "cyan")
    if len(result.senses) > 1 and (result.gloss or result.word == result.phrase):
        for sense in result.senses[bool(result.gloss) :][:_OTHER_SENSES]:
            say(f"  or --sense {sense.id}: {sense.gloss}")


def _with_best(record: Record) -> Record:
    """A spreadsheet cannot look inside the ranking, so the best photo gets columns of its own."""
    return record | next(iter(record.get("ranking", ())), {})


def _rows(batch: Path) -> Iterator[Row]:
    """A row without an id gets its number, as in `ask`."""
    for number, row in enumerate(read_table(batch, ["phrase"], _OPTIONAL), 1):
        yield replace(row, cells={"id": str(number)} | row.cells)


def _listed(row: Row, folder: Path) -> dict[str, str]:
    """A row's own photos, from path to name as written. A cell separates them with ";", "|", "," or line breaks."""
    cell = row.cells.get("images", [])
    if isinstance(cell, str):
        whole = os.path.lexists(folder / cell)
        separator = next((mark for mark in "\n\t;|," if mark in cell and not whole), "\n")
        cell = [name.strip(" []\"'" if cell.startswith("[") else None) for name in cell.split(separator)]
    if not all(isinstance(name, str) for name in cell):
        raise InputError("`images` must be a list of file names.")
    return {str(folder / name): name for name in cell if name}


def _run_batch(
    picker: "Picker", batch: Path, images: Path | None, lang: str | None, top: int, output: Output | None, total: int
) -> int:
    """Return how many inputs failed. Rows without their own photos share one pass over the folder."""
    from polyglance.pick.queries import PickQuery, Reading

    folder = images or batch.parent
    skipped: set[str] = set()
    if images and any("images" not in row.cells and not row.error for row in _rows(batch)):
        picker.index([images])

    def record(result: Pick, names: dict[str, str]) -> Record:
        for message in set(result.skipped) - skipped:
            say(f"Skipped: {message}", "yellow")
        skipped.update(result.skipped)
        listed = result.to_dict()
        for match in listed["ranking"]:
            match["image"] = names.get(match["image"]) or os.path.relpath(match["image"], folder)
        return listed

    def start(row: Row) -> Record | Reading:
        cells = {"lang": lang} | {name: cell for name, cell in row.cells.items() if name != "images"}
        try:
            if row.error:
                raise InputError(row.error)
            own = _listed(row, folder)
            if not own and ("images" in row.cells or not images):
                raise InputError(f"{batch}, line {row.line}, lists no images. List some, or leave them to --images.")
            reading = picker.read(PickQuery(**cells))  # type: ignore[arg-type]
            if not own:
                return reading
            result = picker.rank([reading], own, top)[0]
            if result.skipped and not any(Path(path).is_dir() for path in own):
                raise InputError(result.skipped[0])
            return record(result, own)
        except StorageError:
            raise  # It is not this row's fault, and a rerun would keep the row as failed.
        except PolyglanceError as error:
            return {"id": row.cells["id"], "error": str(error)}

    def work(rows: list[Row]) -> list[Record]:
        started = [start(row) for row in rows]
        readings = [item for item in started if isinstance(item, Reading)]
        ranked = map(partial(record, names={}), picker.rank(readings, [images] if images else [], top))
        return [next(ranked) if isinstance(item, Reading) else item for item in started]

    return run_rows(_rows(batch), work, output, total=total, chunk=64) + len(skipped)
