"""The one training loop. Every method is a `Lesson`; the loop owns time, checkpoints and processes."""

import pickle
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from polyglance.errors import ModelError, StorageError
from polyglance.files import discard_scratch, replacing
from polyglance.models.hardware import autocast
from polyglance.processes import gather, is_main_process, process_count, process_group
from polyglance.terminal import progress_bar, say

CHECKPOINT_SECONDS = 45


class Lesson(ABC):
    """Something to learn. What the optimizers hold is what is trained, averaged between processes and checkpointed."""

    model: nn.Module
    """Set to training mode for `losses` and to evaluation mode for `score`."""

    device: torch.device
    optimizers: list[Optimizer]
    clip_norm: float | None = None

    @abstractmethod
    def losses(self, rng: random.Random, step: int, progress: float) -> dict[str, Tensor]:
        """Draw a batch with `rng` alone, and return its weighted losses by name. `progress` runs from 0 to 1."""

    @abstractmethod
    def score(self) -> dict[str, float]:
        """Scores on held-out data."""

    def rate(self, progress: float) -> float:
        """The share of each optimizer's learning rate to use: constant for half the run, then linear to zero."""
        return min(1.0, 2 * (1 - progress))

    def state(self) -> dict[str, Tensor]:
        """Any other tensors that a resumed run needs, such as queues. They are restored in place."""
        return {}


@dataclass(frozen=True)
class Budget:
    """How long to train: `steps` if given, else `minutes`."""

    minutes: float = 10
    steps: int | None = None
    seed: int = 0

    def progress(self, steps: int, seconds: float) -> float:
        return steps / self.steps if self.steps else seconds / (60 * self.minutes)


@dataclass
class Report:
    """`losses` maps each loss to its [step, value] history."""

    before: dict[str, float]
    after: dict[str, float] = field(default_factory=dict)
    steps: int = 0
    seconds: float = 0.0
    losses: dict[str, list[list[float]]] = field(default_factory=dict)


def train(lesson: Lesson, budget: Budget, checkpoint: Path | None = None) -> Report:
    """Run a lesson, resuming from `checkpoint` if it exists. The caller deletes it once the result is safe."""
    parameters = list(_parameters(lesson))
    if process_count() > 1:
        process_group()
    resumed = gather(_read(checkpoint) if checkpoint and is_main_process() else None)[0]
    if resumed:
        report = _restore(lesson, resumed)
        say(f"Resuming from step {report.steps:,}.")
    else:
        report = Report(before=_score(lesson))
    rank = process_group().process_index if process_count() > 1 else 0
    groups = [group for optimizer in lesson.optimizers for group in optimizer.param_groups]
    for group in groups:
        group.setdefault("initial_lr", group["lr"])

    torch.set_flush_denormal(True)  # Vanishing probabilities otherwise slow a CPU down severalfold.
    lesson.model.train()
    saved_at = report.seconds
    with progress_bar() as bar:
        task = bar.add_task("Teaching", total=1)
        # The main process's clock decides, so that all of them stop at the same step.
        while (progress := gather(budget.progress(report.steps, report.seconds))[0]) < 1:
            started = time.monotonic()
            rng = random.Random(f"{budget.seed}/{report.steps}/{rank}")
            torch.manual_seed(rng.getrandbits(63))
            for group in groups:
                group["lr"] = group["initial_lr"] * lesson.rate(progress)
            losses = _step(lesson, parameters, rng, report.steps, progress)
            for name, value in losses.items():
                report.losses.setdefault(name, []).append([report.steps, value])
            report.steps += 1
            report.seconds += time.monotonic() - started
            bar.update(task, completed=progress, description=f"Teaching, loss {sum(losses.values()):.3f}")
            if checkpoint and is_main_process() and report.seconds - saved_at > CHECKPOINT_SECONDS:
                _save(lesson, report, checkpoint)
                saved_at = report.seconds
    report.after = _score(lesson)
    return report


def _step(lesson: Lesson, parameters: list[Tensor], rng: random.Random, step: int, progress: float) -> dict[str, float]:
    with autocast(lesson.device):
        losses = lesson.losses(rng, step, progress)
    total = torch.stack([loss.float() for loss in losses.values()]).sum()
    if not total.isfinite():
        raise ModelError(f"The loss stopped being finite at step {step}. Lower the learning rate with --config.")
    total.backward()
    if process_count() > 1:
        _average_gradients(parameters)
    if lesson.clip_norm:
        dense = [p for p in parameters if p.grad is not None and not p.grad.is_sparse]
        nn.utils.clip_grad_norm_(dense, lesson.clip_norm)
    for optimizer in lesson.optimizers:
        optimizer.step()
        optimizer.zero_grad()
    return {name: loss.item() for name, loss in losses.items()}


def _average_gradients(parameters: list[Tensor]) -> None:
    """Unlike DistributedDataParallel, this copes with sparse rows and with steps that use only part of the model."""
    from accelerate.utils import reduce

    kinds = gather([None if p.grad is None else p.grad.is_sparse for p in parameters])
    for parameter, sparse in zip(parameters, zip(*kinds, strict=True), strict=True):
        if any(kind is not None for kind in sparse):
            own = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad.to_dense()
            mean = reduce(own, "mean")
            parameter.grad = mean.to_sparse(1) if any(sparse) else mean


def _parameters(lesson: Lesson) -> Iterator[Tensor]:
    for optimizer in lesson.optimizers:
        for group in optimizer.param_groups:
            yield from group["params"]


def _score(lesson: Lesson) -> dict[str, float]:
    lesson.model.eval()
    with torch.no_grad(), autocast(lesson.device):
        return {name: round(value, 4) for name, value in lesson.score().items()}


def _save(lesson: Lesson, report: Report, path: Path) -> None:
    state = {
        "report": asdict(report),
        "tensors": [tensor.detach() for tensor in (*_parameters(lesson), *lesson.state().values())],
        "optimizers": [optimizer.state_dict() for optimizer in lesson.optimizers],
    }
    with replacing(path) as scratch:
        try:
            torch.save(state, scratch)
        except RuntimeError as error:
            raise StorageError(f"{path} cannot be written. Free some disk space, then run the same command.") from error


def _read(path: Path) -> dict | None:
    discard_scratch(path)
    try:
        return torch.load(path, map_location="cpu", weights_only=True) if path.exists() else None
    except (RuntimeError, EOFError, OSError, pickle.UnpicklingError) as error:
        raise StorageError(f"The checkpoint {path} cannot be read. Delete it to start again.") from error


def _restore(lesson: Lesson, state: dict) -> Report:
    with torch.no_grad():
        for tensor, saved in zip((*_parameters(lesson), *lesson.state().values()), state["tensors"], strict=True):
            tensor.copy_(saved)
    for optimizer, saved in zip(lesson.optimizers, state["optimizers"], strict=True):
        optimizer.load_state_dict(saved)
    return Report(**state["report"])
