"""`polyglance eval semeval` and `polyglance eval retrieval`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table
from typer import Argument, Option

from polyglance.benchmarks import retrieval as retrieving
from polyglance.benchmarks import semeval as official
from polyglance.benchmarks.semeval import Scores
from polyglance.cli import options
from polyglance.cli.batch import print_json
from polyglance.errors import InputError
from polyglance.pick.prompts import Glosses, Prompt
from polyglance.processes import is_main_process
from polyglance.terminal import say
from polyglance.text import printable

Lang = Annotated[str | None, Option("--lang", help="Default: the code that starts each file's name, else en.")]
_HEADINGS = {"hr@1": "HR@1", "r@1": "R@1", "mrr": "MRR"}


def semeval(
    data: Annotated[list[Path], Argument(help="Data files. Their gold files are found beside them, or follow.")],
    images: options.Images = None,
    predictions: Annotated[
        list[Path] | None, Option(help="Score these rankings instead: one file for each data file, or their folder.")
    ] = None,
    out: Annotated[Path | None, Option(help="A folder for the rankings, in the official format.")] = None,
    gloss_file: Annotated[Path | None, Option(help="Stored glosses: a table of word, phrase and gloss.")] = None,
    lang: Lang = None,
    as_json: options.Json = False,
    glosses: options.GlossSource = Glosses.wordnet,
    prompt: options.PromptStyle = Prompt.glossed,
    llm_url: options.LlmUrl = None,
    llm_model: options.LlmModel = None,
    wordnet: options.WordnetFile = None,
    model: options.Model = None,
    packs: options.Packs = None,
    device: options.Device = None,
) -> None:
    """Score SemEval-2023 Task 1: HR@1 and MRR among each phrase's 10 photos."""
    if bool(images) == bool(predictions):
        raise typer.BadParameter("Give --images to rank the photos, or --predictions to score rankings.")
    pairs = official.pair_files(data)
    files = [data_file for data_file, _ in pairs]
    names = _set_names(files, lang)
    sets = [official.read_instances(*pair) for pair in pairs]
    if gloss_file:
        sets = [official.with_glosses(instances, gloss_file) for instances in sets]
    if images:
        picker = options.Glossing(glosses, prompt, llm_url, llm_model, wordnet).picker(model, packs, device)
        languages = [lang or official.language_of(path) for path in files]
        runs = [official.predict(picker, each, code, images) for each, code in zip(sets, languages, strict=True)]
    else:
        given = _prediction_files(predictions or [], names)
        runs = [(official.read_predictions(path, each), set()) for path, each in zip(given, sets, strict=True)]

    scores, ranks = {}, {}
    for name, instances, (rankings, missing) in zip(names, sets, runs, strict=True):
        ranks[name] = official.gold_ranks(instances, rankings, missing)
        counts = {"instances": len(instances), "missing_photos": len(missing)}
        scores[name] = counts | official.rank_scores(ranks[name], "hr@1")
        if missing:
            partial = sum(not missing.isdisjoint(instance.candidates) for instance in instances)
            say(
                f"{name}: {len(missing):,} photos are missing or unreadable, such as {min(missing)}. {partial:,} "
                f"instances lack a candidate, and {len(instances) - len(ranks[name]):,} lack their answer and are "
                "not scored. Do not compare these figures with published ones.",
                "yellow",
            )
        if out and is_main_process():
            official.write_predictions(out / f"prediction.{name}.txt", rankings)
    _report(scores, official.summary(ranks, "hr@1"), as_json)


def retrieval(
    data: Annotated[list[Path], Argument(help="SemEval data files, ImageNet labels, or tables of image and phrase.")],
    images: Annotated[Path, Option("--images", help="The photos to rank.")],
    lang: Lang = None,
    as_json: options.Json = False,
    glosses: options.GlossSource = Glosses.wordnet,
    prompt: options.PromptStyle = Prompt.glossed,
    llm_url: options.LlmUrl = None,
    llm_model: options.LlmModel = None,
    wordnet: options.WordnetFile = None,
    model: options.Model = None,
    packs: options.Packs = None,
    device: options.Device = None,
) -> None:
    """Rank a whole folder for each phrase: R@1 and MRR."""
    tasks = [retrieving.read_task(path) for path in data]
    names = _set_names(data, lang)

    picker = options.Glossing(glosses, prompt, llm_url, llm_model, wordnet).picker(model, packs, device)
    scores, ranks = {}, {}
    for name, path, task in zip(names, data, tasks, strict=True):
        outcome = retrieving.retrieve(picker, task, lang or official.language_of(path), images)
        ranks[name] = [outcome.ranks[instance] for instance in task.instances if instance in outcome.ranks]
        counts = {"instances": len(task.instances), "photos": outcome.photos}
        scores[name] = counts | official.rank_scores(ranks[name], "r@1")
        if outcome.missing:
            count, example = len(outcome.missing), outcome.missing[0].gold
            say(f"{name}: {count:,} phrases are not scored, as their photo, such as {example}, is missing.", "yellow")
    _report(scores, official.summary(ranks, "r@1"), as_json)


def _set_names(files: Sequence[Path], lang: str | None) -> list[str]:
    """Each set goes by its language or, where two share one, by its file's name."""
    for names in ([lang or official.language_of(path) for path in files], [path.stem for path in files]):
        if len(set(names)) == len(names):
            return names
    raise InputError("Two data files have the same name. Give each set once, under its own name.")


def _prediction_files(given: list[Path], names: Sequence[str]) -> list[Path]:
    if len(given) == 1 and given[0].is_dir():
        found = [sorted(path for path in given[0].iterdir() if name in path.name.split(".")) for name in names]
        if lacking := next((name for name, paths in zip(names, found, strict=True) if len(paths) != 1), None):
            raise InputError(f"{given[0]} needs exactly one file named like prediction.{lacking}.txt.")
        return [paths[0] for paths in found]
    if len(given) != len(names):
        raise typer.BadParameter("Give --predictions once for each data file, or once with their folder.")
    return given


def _report(sets: dict[str, Scores], overall: dict[str, Scores], as_json: bool) -> None:
    if not is_main_process():
        return
    if as_json:
        print_json({"sets": sets, **overall})
        return
    columns = list(next(iter(sets.values())))
    table = Table("", box=None)
    for column in columns:
        table.add_column(_HEADINGS.get(column, column.replace("_", " ").capitalize()), justify="right")
    for name, scores in (sets | overall if len(sets) > 1 else sets).items():
        values = [scores.get(column) for column in columns]
        table.add_row(
            printable(name), *("" if v is None else f"{v:.2f}" if isinstance(v, float) else str(v) for v in values)
        )
    Console(markup=False).print(table)
