"""`polyglance eval xgqa` and `polyglance eval grounding`."""

from pathlib import Path
from statistics import mean
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table
from typer import Argument, Option

from polyglance.cli import options
from polyglance.cli.batch import json_line, print_json
from polyglance.errors import InputError
from polyglance.files import replacing
from polyglance.processes import is_main_process
from polyglance.results import Answer
from polyglance.tables import read_lines
from polyglance.terminal import say
from polyglance.text import printable

_GQA_ANSWERS = "gqa_answer2id_by_type.json"


def xgqa(
    data: Annotated[list[Path], Argument(help="Question files in GQA's format, one for each language.")],
    images: options.Images = None,
    lang: Annotated[str | None, Option(help="The language of a single file. Default: from its name.")] = None,
    answers: Annotated[Path | None, Option(help=f"The closed answer set. Default: a nearby {_GQA_ANSWERS}.")] = None,
    open_answers: Annotated[bool, Option("--open", help="Leave the answer set open.")] = False,
    predictions: Annotated[Path | None, Option(help="Also write every answer here, as JSON Lines.")] = None,
    as_json: options.Json = False,
    model: options.Model = None,
    packs: options.Packs = None,
    device: options.Device = None,
) -> None:
    """Accuracy on xGQA or GQA, by language and question type."""
    if lang and len(data) > 1:
        raise typer.BadParameter("--lang names the language of one file only.")
    if predictions and predictions.exists() and any("answer_english" not in line for line in read_lines(predictions)):
        # In `eval semeval`, this option names a file to read.
        raise InputError(f"--predictions is written to, and {predictions} holds something else. Choose another name.")

    from polyglance.ask.answerer import Answerer
    from polyglance.ask.choices import read_answers
    from polyglance.benchmarks.xgqa import evaluate_xgqa, language_of, read_xgqa

    answerer = Answerer(model, packs or (), device)
    codes = [answerer.languages.check(lang) if lang else language_of(path, answerer.languages.codes) for path in data]
    if len(set(codes)) < len(codes):
        raise InputError("Two of the files are in the same language. Score them one at a time.")
    answers = None if open_answers else answers or _nearby(data[0], _GQA_ANSWERS)
    say(f"Answers are closed to those in {answers}." if answers else "Answers are open.")
    kept: list[Answer] = []
    scores = evaluate_xgqa(
        answerer,
        {code: read_xgqa(path) for code, path in zip(codes, data, strict=True)},
        _photo_folder(images, data[0]),
        read_answers(answers) if answers else None,
        kept.append if predictions else None,
    )
    if not is_main_process():
        return
    if predictions:
        with replacing(predictions) as scratch:
            scratch.write_text("".join(json_line(answer.to_dict()) for answer in kept), "utf-8")
    for code, score in scores.items():
        if score["refused"]:
            say(f"{code}: {score['refused']:,} of the questions could not be read, and count as wrong.", "yellow")
    others = [score["accuracy"] for code, score in scores.items() if code != "en"]
    if as_json:
        print_json({"languages": scores, "mean_without_english": round(mean(others), 2) if others else None})
        return
    kinds = sorted({kind for score in scores.values() for kind in score["by_type"]})
    table = Table("", "Questions", "Accuracy", *map(printable, kinds), "ECE", box=None)
    for code, score in scores.items():
        by_type = (str(score["by_type"].get(kind, "")) for kind in kinds)
        accuracy = f"{score['accuracy']:.1f}" + ("" if score["interval"] is None else f" ± {score['interval']}")
        table.add_row(code, str(score["questions"]), accuracy, *by_type, str(score["calibration_error"]))
    if len(others) > 1:
        table.add_row("mean, not en", "", f"{mean(others):.1f}")
    Console(markup=False, width=110).print(table)


def grounding(
    data: Annotated[list[Path], Argument(help="COCO instances, or JSON Lines of image, phrase and box.")],
    images: options.Images = None,
    lang: Annotated[list[str] | None, Option(help="Ask in this language. Repeatable. Default: en.")] = None,
    absent: Annotated[bool, Option(help="Also ask about absent objects. Needs complete labels.")] = True,
    as_json: options.Json = False,
    model: options.Model = None,
    packs: options.Packs = None,
    device: options.Device = None,
) -> None:
    """How often the best box is right, and how often an absent object gets one."""
    from polyglance.ask.answerer import Answerer
    from polyglance.benchmarks.grounding import evaluate_grounding

    answerer = Answerer(model, packs or (), device)
    codes = [answerer.languages.check(code) for code in lang or ["en"]]
    scores = {
        str(path): evaluate_grounding(answerer, path, _photo_folder(images, path), codes, absent) for path in data
    }
    if not is_main_process():
        return
    if as_json:
        print_json(scores)
        return
    table = Table("File", "Language", "Measure", "%", "Count", box=None)
    for path, by_language in scores.items():
        for code, measures in by_language.items():
            for measure, score in sorted(measures.items(), reverse=True):
                table.add_row(printable(Path(path).name), code, measure, str(score["percent"]), str(score["count"]))
    Console(markup=False).print(table)


def _nearby(path: Path, name: str) -> Path | None:
    return next((folder / name for folder in path.absolute().parents[:2] if (folder / name).exists()), None)


def _photo_folder(given: Path | None, data: Path) -> Path:
    if folder := given or _nearby(data, "images"):
        return folder
    raise InputError(f"There is no `images` folder near {data}. Give the photos' folder with --images.")
