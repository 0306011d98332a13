"""`polyglance teach`."""

import sys
import tomllib
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table
from typer import Argument, Option

from polyglance.cli import options
from polyglance.errors import InputError
from polyglance.files import replacing
from polyglance.language.words import language_code
from polyglance.processes import is_main_process
from polyglance.tables import read_lines
from polyglance.teaching.request import INPUTS, Request
from polyglance.terminal import say


class Task(StrEnum):
    ask = "ask"
    pick = "pick"


class Method(StrEnum):
    reader = "reader"
    xmdetr = "xmdetr"
    mta = "mta"


def _input(description: str) -> Any:
    return Option(help=description, rich_help_panel="Inputs (repeatable; {lang} in a path stands for each code)")


Files = list[Path] | None


def teach(
    codes: Annotated[list[str], Argument(help="The languages' codes, such as sw.")],
    task: Annotated[Task, Option(help="Which command learns the language.")] = Task.ask,
    method: Annotated[Method | None, Option(help="Default: reader for ask, mta for pick.")] = None,
    dictionary: Annotated[Files, _input("Two columns: English and its translation. Enough on its own.")] = None,
    phrasebook: Annotated[Files, _input("Words, frames and whole questions. See `polyglance template`.")] = None,
    sentences: Annotated[Files, _input("Two columns: an English sentence and its translation.")] = None,
    text: Annotated[Files, _input("Plain text in the language (xmdetr).")] = None,
    captions: Annotated[Files, _input("A table of image, english and caption (xmdetr).")] = None,
    questions: Annotated[Files, _input("Answered questions in the language, about photos in --images.")] = None,
    senses: Annotated[Files, _input("T-VWSD records (mta).")] = None,
    english: Annotated[Files, _input("English questions to code-switch, beside the built-in ones.")] = None,
    images: options.Images = None,
    start: Annotated[Path | None, Option("--from", help="The pack to go on from.")] = None,
    minutes: Annotated[float | None, Option(min=0.01, help="How long to train. Default: 10.")] = None,
    steps: Annotated[int | None, Option(min=1, help="Train this many steps instead.")] = None,
    seed: int = 0,
    config: Annotated[Path | None, Option(help="A TOML file of the method's settings.")] = None,
    setting: Annotated[list[str] | None, Option("--set", help="One setting, as name=value.")] = None,
    out: Annotated[Path | None, Option(help="The pack's folder. Default: where every command finds it.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the pack that is there.")] = False,
    model: options.Model = None,
    device: options.Device = None,
) -> None:
    """Teach a language from a word list. After an interruption, the same command resumes."""
    if minutes and steps:
        raise typer.BadParameter("Give --minutes or --steps, not both.")
    given = (dictionary, phrasebook, sentences, text, captions, questions, senses, english)
    if not any(given):
        raise typer.BadParameter("Give something to learn from, such as --dictionary FILE.")
    settings = _read_settings(config, setting or [])
    request = Request(
        languages=tuple(dict.fromkeys(map(language_code, codes))),
        inputs={kind: tuple(paths) for kind, paths in zip(INPUTS, given, strict=True) if paths},
        task=task.value,
        method=(method or (Method.reader if task is Task.ask else Method.mta)).value,
        images=images,
        start=start,
        model=model,
        device=device,
        minutes=minutes or 10,
        steps=steps,
        seed=seed,
        licences=settings.pop("licences", {}),
        settings=settings,
    )

    from polyglance.teaching.teach import teach as run

    try:
        folder, report = run(request, out, overwrite)
    except KeyboardInterrupt:
        say("Stopped. Run the same command to resume.", "yellow")
        sys.exit(130)
    if is_main_process() and report.after:
        table = Table("Held-out score", "Before", "After", box=None)
        for name, after in report.after.items():
            table.add_row(name, f"{report.before.get(name, float('nan')):.3f}", f"{after:.3f}")
        Console(markup=False).print(table)
    say(f"Saved the pack in {folder}." + (" Use it with --pack." if out else ""), "green")


def _read_settings(config: Path | None, assignments: list[str]) -> dict[str, Any]:
    try:
        settings = tomllib.loads("\n".join(read_lines(config))) if config else {}
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{config} is not valid TOML: {error}.") from error
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise typer.BadParameter(f"--set takes name=value, not {assignment!r}.")
        try:
            settings[name.strip()] = tomllib.loads(f"value = {value}")["value"]
        except tomllib.TOMLDecodeError:
            settings[name.strip()] = value  # A bare word.
    licences = settings.get("licences", {})
    if not isinstance(licences, dict) or not all(isinstance(credit, str) for credit in licences.values()):
        raise InputError('The setting licences must be a table of text. Under [licences], write pack = "CC BY 4.0".')
    return settings


def template(
    out: Annotated[Path, Argument(help="The file to write, such as phrasebook.tsv.")],
    lines: Annotated[int, Option(min=1, help="How many lines to translate.")] = 1000,
    dictionary: Annotated[Path | None, Option(help="Words that this dictionary has come later.")] = None,
) -> None:
    """Write a phrasebook for a speaker to fill in, most useful lines first."""
    from polyglance.language.pairs import read_dictionary
    from polyglance.teaching.template import phrasebook_template

    if out.exists():
        raise InputError(f"{out} already exists, and may hold someone's work. Choose another name.")
    translated = {english for english, _ in read_dictionary(dictionary)} if dictionary else set()
    with replacing(out) as scratch:
        scratch.write_text(phrasebook_template(lines, translated), "utf-8")
    say(f"Wrote {out}. Fill it in with an editor or a spreadsheet, then give it to `teach` with --phrasebook.")
