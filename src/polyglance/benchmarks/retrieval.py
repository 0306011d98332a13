"""Retrieval: rank a whole set of photos for each phrase. Unlike SemEval, it needs only the correct photos."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import regex

from polyglance.benchmarks.semeval import Instance, pair_files, read_instances, read_phrases, read_rows
from polyglance.errors import InputError
from polyglance.processes import chunks
from polyglance.tables import read_strict_table

if TYPE_CHECKING:
    from polyglance.pick.picker import Picker


@dataclass(frozen=True)
class Task:
    """With `closed`, only the instances' own photos compete, as a language's ImageNet classes do."""

    instances: list[Instance]
    closed: bool = False


@dataclass(frozen=True)
class Outcome:
    """The rank of each instance's photo among `photos`. Instances without a usable photo are `missing`."""

    ranks: dict[Instance, int]
    photos: int
    missing: list[Instance]


def read_task(path: Path) -> Task:
    """Read ImageNet labels (`synset⇥name`), a SemEval data file, or a table of image, phrase and optional word."""
    rows = read_rows(path)
    if not rows:
        raise InputError(f"{path} is empty. Give a file of phrases.")
    first = rows[0][1]
    if len(first) == 2 and regex.fullmatch(r"n\d{8}", first[0]):
        if bad := next((number for number, fields in rows if len(fields) != 2), None):
            raise InputError(f"{path}, line {bad}, needs a synset, a tab and a name.")
        return Task([Instance(name, synset) for _, (synset, name) in rows], closed=True)
    if len(first) == 12 and "phrase" not in first:
        return Task(read_instances(*pair_files([path])[0]))
    if not any("phrase" in field.lower() for _, fields in rows for field in fields):
        raise InputError(
            f"{path} has no header with the columns image and phrase. Add one, or give SemEval's data "
            "or ImageNet's labels as they come: separated by tabs, with no title or header."
        )
    table = read_strict_table(path, ["image", "phrase"], ["word", "gloss"])
    return Task([Instance(row["phrase"], row["image"], row.get("word"), gloss=row.get("gloss")) for row in table])


def retrieve(picker: "Picker", task: Task, language: str, images: Path) -> Outcome:
    """A photo is named by its path under `images`, with or without its suffix."""
    from polyglance.pick.photos import name_photos

    by_name = name_photos(images)
    present = [instance for instance in task.instances if instance.gold in by_name]
    if not present:
        example = task.instances[0].gold if task.instances else "any"
        raise InputError(f"{images} has none of the correct photos, such as {example}. Check --images.")
    gallery: Sequence[str] = [by_name[instance.gold] for instance in present] if task.closed else [str(images)]
    picker.index(gallery)
    ranks, photos = {}, 0
    for part in chunks(zip(present, read_phrases(picker, present, language), strict=True), 64):
        for (instance, _), result in zip(part, picker.rank([r for _, r in part], gallery, None), strict=True):
            order = [match.image for match in result.ranking]
            photos = len(order)
            if by_name[instance.gold] in order:
                ranks[instance] = order.index(by_name[instance.gold]) + 1
    return Outcome(ranks, photos, [instance for instance in task.instances if instance not in ranks])
