"""The answer head: the say that boxes have in position questions, and the calibration of confidence."""

import math
from collections.abc import Container

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from polyglance.models.blip.positions import KINDS, Position

_FLOOR = 0.02


class AnswerHead(nn.Module):
    """Untrained, it changes no ranking.

    BLIP is well calibrated on everyday questions and far too sure of compositional ones, so each question gets its own
    temperature. `position_weights` has, for each kind of position question, logistic weights for BLIP's own log-odds,
    the three features of the boxes, and a constant.
    """

    position_weights: Tensor

    def __init__(self, width: int = 768) -> None:
        super().__init__()
        self.doubt = nn.Linear(width, 1)
        nn.init.zeros_(self.doubt.weight)
        nn.init.constant_(self.doubt.bias, -1)
        self.register_buffer("position_weights", torch.tensor([[1.0, 0, 0, 0, 0]] * len(KINDS)))

    def temperatures(self, questions: list[Tensor]) -> Tensor:
        """From 1 to 3, from each question's encoder states [tokens, width]."""
        summary = torch.stack([states.float().mean(0) for states in questions])
        return 1 + 2 * self.doubt(F.layer_norm(summary, summary.shape[-1:])).float()[:, 0].sigmoid()

    def rank(
        self, answers: dict[str, float], temperature: float, position: Position | None, allowed: Container[str] | None
    ) -> tuple[tuple[str, float], ...]:
        """Calibrated answers, best first."""
        shares = tempered(torch.tensor(list(answers.values()), dtype=torch.float64), temperature)
        calibrated = dict(zip(answers, shares.tolist(), strict=True))
        if position and takes_position(answers, position, allowed):
            weights = self.position_weights[position.kind].tolist()
            odds = sum(w * x for w, x in zip(weights, position_inputs(answers, position), strict=True))
            first, second = position.answers
            mass = answers.get(first, 0) + answers.get(second, 0)
            calibrated = answers | {first: mass / (1 + math.exp(-odds)), second: mass / (1 + math.exp(odds))}
        return tuple(sorted(calibrated.items(), key=lambda item: -item[1]))


def takes_position(answers: dict[str, float], position: Position, allowed: Container[str] | None) -> bool:
    """Boxes decide only where BLIP, too, took the question for that two-way choice, so a misparse does no harm."""
    open_to_both = allowed is None or all(answer in allowed for answer in position.answers)
    return open_to_both and max(answers, key=answers.__getitem__) in position.answers


def position_inputs(answers: dict[str, float], position: Position) -> list[float]:
    first, second = (answers.get(answer, 0) + _FLOOR for answer in position.answers)
    return [math.log(first / second), *position.features, 1.0]


def tempered(probabilities: Tensor, temperature: Tensor | float) -> Tensor:
    """Temperature scaling over the last axis. The answers that the search did not reach count together as one more."""
    everything = torch.cat([probabilities, 1 - probabilities.sum(-1, keepdim=True)], -1)
    return (everything.clamp(min=1e-30).log() / temperature).softmax(-1)[..., :-1]
