"""SemEval-2023 Task 1, visual word sense disambiguation (Raganato et al. 2023): its files and its metrics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

import regex

from polyglance.errors import ImageError, InputError
from polyglance.files import replacing
from polyglance.processes import chunks, shared_map
from polyglance.tables import read_lines, read_strict_table
from polyglance.terminal import track

if TYPE_CHECKING:
    from polyglance.pick.picker import Picker
    from polyglance.pick.queries import Reading

Scores = dict[str, float | int | None]


@dataclass(frozen=True)
class Instance:
    """A phrase and the name of its correct photo, which is among `candidates` where there are any."""

    phrase: str
    gold: str
    word: str | None = None
    candidates: tuple[str, ...] = ()
    gloss: str | None = None


def read_rows(path: Path) -> list[tuple[int, list[str]]]:
    """(line number, fields). Only tabs separate them; quotes are text."""
    lines = enumerate(read_lines(path), 1)
    return [(n, [field.strip() for field in line.rstrip().split("\t")]) for n, line in lines if line.strip()]


def language_of(path: Path) -> str:
    """The code that starts a name such as `fa.test.data.txt` or `bn.tsv`. The trial and training sets are English."""
    match = regex.match(r"([a-z]{2})[._-]", path.name)
    return match[1] if match else "en"


def pair_files(paths: Sequence[Path]) -> list[tuple[Path, Path]]:
    """Each data file with its gold file: those given, in order, or else the one beside it."""
    gold = [path for path in paths if all(len(fields) == 1 for _, fields in read_rows(path))]
    data = [path for path in paths if path not in gold]
    if not data or len(gold) not in (0, len(data)):
        raise InputError(
            f"No line has a tab in {', '.join(map(str, gold))}. A data file needs tabs between its fields. "
            "Give one gold file for each data file, or none."
        )
    gold = gold or [path.with_name(path.name.replace("data", "gold")) for path in data]
    for data_file, gold_file in zip(data, gold, strict=True):
        if gold_file == data_file or not gold_file.is_file():
            raise InputError(f"{data_file} has no gold file beside it. Give that file after it.")
    return list(zip(data, gold, strict=True))


def read_instances(data: Path, gold: Path) -> list[Instance]:
    rows, answers = read_rows(data), read_rows(gold)
    if len(rows) != len(answers):
        raise InputError(f"{data} has {len(rows)} lines but {gold} has {len(answers)}. Give files of the same set.")
    instances = []
    for (number, fields), (_, (answer, *_)) in zip(rows, answers, strict=True):
        if len(fields) < 4:
            raise InputError(f"{data}, line {number}, needs a word, a phrase and image names, separated by tabs.")
        if answer not in fields[2:]:
            raise InputError(f"{data}, line {number}, does not list {answer}, its answer in {gold}. Check the pair.")
        instances.append(Instance(fields[1], answer, fields[0], tuple(fields[2:])))
    return instances


def with_glosses(instances: Sequence[Instance], path: Path) -> list[Instance]:
    """Join a table of word, phrase and gloss on its first two, so that its order cannot matter."""
    glosses = {
        (row["word"], row["phrase"]): row["gloss"] for row in read_strict_table(path, ["word", "phrase", "gloss"])
    }
    if lacking := next((each for each in instances if (each.word, each.phrase) not in glosses), None):
        raise InputError(f"{path} has no gloss for {lacking.word!r} in {lacking.phrase!r}. Add a row for it.")
    return [replace(each, gloss=glosses[each.word, each.phrase]) for each in instances]


def read_predictions(path: Path, instances: Sequence[Instance]) -> list[list[str]]:
    rows = read_rows(path)
    if len(rows) != len(instances):
        raise InputError(f"{path} has {len(rows)} lines for {len(instances)} instances. Give one line for each.")
    for (number, names), instance in zip(rows, instances, strict=True):
        if stray := next((name for name in names if name not in instance.candidates), None):
            raise InputError(
                f"{path}, line {number}: {stray} is not a candidate there. Check the file's set and order."
            )
    return [names for _, names in rows]


def write_predictions(path: Path, rankings: Sequence[Sequence[str]]) -> None:
    with replacing(path) as scratch:
        scratch.write_text("".join("\t".join(ranking) + "\n" for ranking in rankings), "utf-8", newline="\n")


def read_phrases(picker: "Picker", instances: Sequence[Instance], language: str) -> "list[Reading]":
    from polyglance.pick.queries import PickQuery

    def work(part: list[Instance]) -> "list[Reading]":
        return [picker.read(PickQuery(each.phrase, each.word, each.gloss, language)) for each in part]

    parts = list(chunks(instances, 8))
    return [r for part in track(shared_map(work, parts), f"Reading {language} phrases", len(parts)) for r in part]


def predict(
    picker: "Picker", instances: Sequence[Instance], language: str, images: Path
) -> tuple[list[list[str]], set[str]]:
    """Each instance's ranking, and the photos that are missing or unreadable. Those are ranked last."""
    names = dict.fromkeys(name for instance in instances for name in instance.candidates)
    present = {name: str(images / name) for name in names if (images / name).is_file()}
    if not present:
        raise InputError(f"{images} has none of the photos, such as {next(iter(names))}. Check --images.")
    picker.index(list(present.values()))
    rankings, missing = [], set()
    for instance, reading in zip(instances, read_phrases(picker, instances, language), strict=True):
        own = {present[name]: name for name in instance.candidates if name in present}
        try:
            ranked = [own[match.image] for match in picker.rank([reading], own, None)[0].ranking]
        except ImageError:
            ranked = []
        absent = [name for name in instance.candidates if name not in ranked]
        missing.update(absent)
        rankings.append(ranked + absent)
    return rankings, missing


def rank_scores(ranks: Sequence[int | None], first: str) -> Scores:
    """The share of ranks that are 1, under the name `first`, and their mean reciprocal, in percent. None is a miss."""
    if not ranks:
        return {"scored": 0, first: None, "mrr": None}
    hits, reciprocal = fmean(rank == 1 for rank in ranks), fmean(1 / rank if rank else 0 for rank in ranks)
    return {"scored": len(ranks), first: round(100 * hits, 3), "mrr": round(100 * reciprocal, 3)}


def gold_ranks(instances: Sequence[Instance], rankings: Sequence[Sequence[str]], missing: set[str]) -> list[int | None]:
    """The rank of each correct photo. An instance whose correct photo is `missing` cannot be scored."""
    return [
        ranking.index(instance.gold) + 1 if instance.gold in ranking else None
        for instance, ranking in zip(instances, rankings, strict=True)
        if instance.gold not in missing
    ]


def summary(ranks: Mapping[str, Sequence[int | None]], first: str) -> dict[str, Scores]:
    """The paper's "total", which pools all instances, and "average", which weighs each set alike."""
    each = [rank_scores(part, first) for part in ranks.values() if part]
    average: Scores = {k: round(fmean(s[k] or 0 for s in each), 3) if each else None for k in (first, "mrr")}
    return {"total": rank_scores([rank for part in ranks.values() for rank in part], first), "average": average}
