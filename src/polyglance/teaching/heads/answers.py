"""Teaching the answer head from answered English questions. BLIP runs once; the head then fits in seconds."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from polyglance.benchmarks.xgqa import calibration_error
from polyglance.images import load_photo
from polyglance.models.blip.answers import CUES, AnswerHead, Draft, position_inputs
from polyglance.models.blip.model import BlipModel
from polyglance.models.blip.positions import KINDS
from polyglance.teaching.gqa import Question
from polyglance.teaching.loop import Lesson

# Gaussian priors on the weights, against the summed loss. Chosen by cross-validation over the training photos.
_RIDGES = {"doubt.weight": 300.0, "traits": 1.0, "cues": 5.0}


@dataclass(frozen=True)
class Case:
    """A question as BLIP drafted it. An everyday question has no `answer`: BLIP's own confidence is the one to keep."""

    draft: Draft
    answer: str | None

    def target(self, width: int) -> list[float]:
        """A share for each of `width` candidates, and then for all the other answers."""
        known = self.draft.answers if self.answer is None else {self.answer: 1.0}
        shares = [known.get(answer, 0.0) for answer in self.draft.candidates]
        return [*shares, *[0.0] * (width - len(shares)), max(0.0, 1 - sum(shares))]


def draft_cases(
    model: BlipModel, photo: Path, answered: Sequence[Question], choices: tuple[str, ...], everyday: Sequence[str]
) -> list[Case]:
    """Half of the everyday questions are left open."""
    encoded = model.encode_photo(load_photo(photo).pixels)
    closed, free = [*(question.text for question in answered), *everyday[::2]], everyday[1::2]
    drafts = model.draft([encoded] * len(closed), closed, choices)
    drafts += model.draft([encoded] * len(free), free, None) if free else []
    answers = [*(question.answer for question in answered), *[None] * len(everyday)]
    return [Case(draft, answer) for draft, answer in zip(drafts, answers, strict=True)]


class AnswerLesson(Lesson):
    """Every step takes all the cases."""

    def __init__(self, cases: Sequence[Case], held_out: Sequence[Case]) -> None:
        self._held_out, self.device = held_out, cases[0].draft.states.device
        self.model = self.head = head = AnswerHead(cases[0].draft.states.shape[1]).to(self.device)
        counts = Counter(token for case in cases for token in set(case.draft.tokens))
        common = [token for token, count in counts.most_common() if count < 0.9 * len(cases)][:CUES]
        head.cue_tokens[: len(common)] = torch.tensor(common)
        ranked = [case for case in cases if not case.draft.takes_position]
        self._inputs = head.inputs([case.draft for case in ranked])
        self._targets = torch.tensor([case.target(self._inputs[2].shape[1]) for case in ranked], device=self.device)
        groups = [{"params": head.doubt.parameters(), "lr": 2e-3}, {"params": [head.traits, head.cues], "lr": 3e-2}]
        self.optimizers = [torch.optim.Adam(groups)]
        self._fit_positions([*cases, *held_out])

    def losses(self, rng: random.Random, step: int, progress: float) -> dict[str, Tensor]:
        with torch.autocast(self.device.type, enabled=False):
            misfit = -(self._targets * self.head(*self._inputs)).sum()
        prior = torch.stack([ridge * self.head.get_parameter(name).square().sum() for name, ridge in _RIDGES.items()])
        return {"answers": (misfit + prior.sum()) / len(self._targets)}

    def score(self) -> dict[str, float]:
        best = [answers[0] for answers in self.head.rank([case.draft for case in self._held_out])]
        pairs = list(zip(self._held_out, best, strict=True))
        right, confidence = zip(*((said == case.answer, p) for case, (said, p) in pairs if case.answer), strict=True)
        kept = [said == next(iter(case.draft.answers)) for case, (said, _) in pairs if not case.answer]
        return {
            "accuracy": sum(right) / len(right),
            "calibration error": calibration_error(right, confidence),
            "everyday answers kept": sum(kept) / max(1, len(kept)),
        }

    def _fit_positions(self, cases: Sequence[Case]) -> None:
        """Ridge logistic regression for each kind of position question, pulled towards trusting both sources."""
        for kind in range(len(KINDS)):
            rows = [
                (position_inputs(case.draft.answers, position), case.answer == position.answers[0])
                for case in cases
                if (position := case.draft.position) and position.kind == kind and case.answer in position.answers
                if case.draft.takes_position
            ]
            if rows:
                inputs, wanted = (torch.tensor(column, dtype=torch.float32) for column in zip(*rows, strict=True))
                self.head.position_weights[kind] = logistic_fit(inputs, wanted, torch.tensor([0.5, 1, 0, 0, 0]))


def logistic_fit(inputs: Tensor, wanted: Tensor, prior: Tensor, strength: float = 1.5) -> Tensor:
    """Newton's method, with a Gaussian prior on the weights."""
    weights = prior.clone()
    for _ in range(20):
        p = (inputs @ weights).sigmoid()
        curvature = inputs.T @ (inputs * (p * (1 - p))[:, None]) + strength * torch.eye(len(prior))
        weights -= torch.linalg.solve(curvature, inputs.T @ (p - wanted) + strength * (weights - prior))
    return weights
