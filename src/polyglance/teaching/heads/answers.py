"""Teaching the answer head from answered English questions. BLIP runs once; the head then fits in seconds."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from polyglance.benchmarks.xgqa import calibration_error
from polyglance.images import load_photo
from polyglance.models.blip.answers import AnswerHead, position_inputs, takes_position, tempered
from polyglance.models.blip.model import BlipModel, Draft
from polyglance.models.blip.positions import KINDS
from polyglance.teaching.gqa import Question
from polyglance.teaching.loop import Lesson

_BATCH = 256


@dataclass(frozen=True)
class Case:
    """A question as BLIP drafted it. An everyday question has no `answer`: BLIP's own confidence is the one to keep."""

    draft: Draft
    answer: str | None

    @property
    def target(self) -> float:
        best = max(self.draft.answers, key=self.draft.answers.__getitem__)
        return min(1.0, self.draft.answers[best]) if self.answer is None else float(best == self.answer)


def draft_cases(
    model: BlipModel, photo: Path, answered: Sequence[Question], choices: tuple[str, ...], everyday: Sequence[str]
) -> list[Case]:
    encoded = model.encode_photo(load_photo(photo).pixels)
    drafts = model.draft(encoded, [question.text for question in answered], choices)
    cases = [Case(draft, question.answer) for draft, question in zip(drafts, answered, strict=True)]
    return cases + [Case(draft, None) for draft in (model.draft(encoded, everyday, None) if everyday else ())]


class AnswerLesson(Lesson):
    def __init__(self, cases: Sequence[Case], held_out: Sequence[Case]) -> None:
        self._cases, self._held_out = [case for case in cases if not case.draft.position], held_out
        self.device = cases[0].draft.states.device
        self.model = self.head = AnswerHead(cases[0].draft.states.shape[1]).to(self.device)
        self.optimizers = [torch.optim.AdamW(self.head.parameters(), 1e-3, weight_decay=5)]
        self._fit_positions([*cases, *held_out])

    def losses(self, rng: random.Random, step: int, progress: float) -> dict[str, Tensor]:
        cases = rng.choices(self._cases, k=_BATCH)
        found = pad_sequence([torch.tensor(list(case.draft.answers.values())) for case in cases], batch_first=True)
        temperatures = self.head.temperatures([case.draft.states for case in cases])
        confidence = tempered(found.to(self.device), temperatures[:, None]).amax(1)
        return {"calibration": F.mse_loss(confidence, confidence.new_tensor([case.target for case in cases]))}

    def score(self) -> dict[str, float]:
        cases = [case for case in self._held_out if case.answer]
        temperatures = self.head.temperatures([case.draft.states for case in cases]).tolist()
        best = [
            self.head.rank(c.draft.answers, t, c.draft.position, None)[0]
            for c, t in zip(cases, temperatures, strict=True)
        ]
        right = [answer == case.answer for (answer, _), case in zip(best, cases, strict=True)]
        return {"calibration error": calibration_error(right, [confidence for _, confidence in best])}

    def _fit_positions(self, cases: Sequence[Case]) -> None:
        """Ridge logistic regression for each kind of position question, pulled towards trusting both sources."""
        for kind in range(len(KINDS)):
            rows = [
                (position_inputs(case.draft.answers, position), case.answer == position.answers[0])
                for case in cases
                if (position := case.draft.position) and position.kind == kind and case.answer in position.answers
                if takes_position(case.draft.answers, position, None)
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
