"""From a request to a pack: choose the recipe, train, and write the result with its card."""

from abc import abstractmethod
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from polyglance.errors import InputError, PackError
from polyglance.files import writing
from polyglance.packs.finding import taught_folder
from polyglance.packs.format import Manifest, check_destination, open_pack, write_pack
from polyglance.processes import is_main_process
from polyglance.teaching.card import card_files
from polyglance.teaching.loop import Budget, Lesson, Report, train
from polyglance.teaching.request import INPUTS, Request

METHODS = {"reader": "ask", "xmdetr": "ask", "mta": "pick"}


@dataclass(frozen=True)
class Learned:
    """What a recipe puts in its pack. `files` maps names, such as word lists, to their text."""

    base_model: str
    settings: dict[str, Any]
    tensors: dict[str, Tensor]
    files: dict[str, str]


class PackLesson(Lesson):
    """A lesson whose result is a pack. Each module in `recipes` has `plan(request) -> PackLesson` and `USES`."""

    @abstractmethod
    def learned(self) -> Learned: ...


def teach(request: Request, out: Path | None = None, overwrite: bool = False, **loaded: Any) -> tuple[Path, Report]:
    """Teach a pack and return its folder. After an interruption, the same request resumes.

    `loaded` goes to the recipe's `plan`, for runs in one process that share a model.
    """
    if METHODS.get(request.method) != request.task:
        methods = " or ".join(method for method, task in METHODS.items() if task == request.task)
        raise InputError(f"The method {request.method} does not teach `{request.task}`. Use {methods}.")
    recipe = import_module(f"polyglance.teaching.recipes.{request.method}")
    for kind in INPUTS:
        for path in request.files(kind):
            if kind not in recipe.USES:
                raise InputError(f"The {request.method} method has no use for --{kind}. Leave it out.")
            if not path.is_file():
                raise InputError(f"The --{kind} file {path} does not exist. Check the path.")
    folder = (out or taught_folder() / f"{request.task}-{'-'.join(request.languages)}").resolve()
    fingerprint = request.fingerprint()
    checkpoint = folder.with_name(f".{folder.name}.{fingerprint}.checkpoint")
    # A run that was killed between writing its pack and deleting its checkpoint may replace its own pack.
    overwrite = overwrite or (checkpoint.exists() and _taught_by(folder) == fingerprint)
    check_destination(folder, overwrite)
    with writing(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)

    torch.manual_seed(request.seed)
    lesson: PackLesson = recipe.plan(request, **loaded)
    report = train(lesson, Budget(request.minutes, request.steps, request.seed), checkpoint)
    if is_main_process():
        learned = lesson.learned()
        run = {"seed": request.seed, "steps": report.steps, "minutes": round(report.seconds / 60, 1)}
        data = [
            {"input": kind, "file": path.name, "licence": request.licences.get(kind, "unspecified")}
            for kind in INPUTS
            for path in request.files(kind)
        ]
        manifest = Manifest(
            task=request.task,
            method=request.method,
            languages=list(request.languages),
            base_model=learned.base_model,
            settings=learned.settings | run | {"request": fingerprint},
            data=list({tuple(entry.values()): entry for entry in data}.values()),
            scores={"before": report.before, "after": report.after},
            licence=request.licences.get("pack", "unspecified"),
        )
        write_pack(folder, manifest, learned.tensors, learned.files | card_files(manifest, report), overwrite)
        checkpoint.unlink(missing_ok=True)
    return folder, report


def _taught_by(folder: Path) -> str | None:
    try:
        return open_pack(folder).manifest.settings.get("request")
    except PackError:
        return None
