"""The answer head: adapters in BLIP's decoder, the say that boxes have in position questions, and calibration."""

import math
from collections.abc import Container

import torch
from torch import Tensor, nn

from polyglance.models.bert import Adapter
from polyglance.models.blip.positions import KINDS, Position

_FLOOR = 0.02


class AnswerHead(nn.Module):
    """Untrained, it changes no ranking.

    `position_weights` has, for each kind of position question, logistic weights for BLIP's own log-odds, the three
    features of the boxes, and a constant.
    """

    position_weights: Tensor
    temperature: Tensor

    def __init__(self, width: int = 768, layers: int = 12) -> None:
        super().__init__()
        self.adapters = nn.ModuleDict({str(layer): Adapter(width, 32) for layer in range(0, layers, 2)})
        self.register_buffer("position_weights", torch.tensor([[1.0, 0, 0, 0, 0]] * len(KINDS)))
        self.register_buffer("temperature", torch.tensor(1.0))

    def rank(
        self, answers: dict[str, float], position: Position | None, allowed: Container[str] | None
    ) -> tuple[tuple[str, float], ...]:
        """Calibrated answers, best first."""
        answers = tempered(answers, float(self.temperature))
        if position and takes_position(answers, position, allowed):
            weights = self.position_weights[position.kind].tolist()
            odds = sum(w * x for w, x in zip(weights, position_inputs(answers, position), strict=True))
            first, second = position.answers
            mass = answers.get(first, 0) + answers.get(second, 0)
            answers |= {first: mass / (1 + math.exp(-odds)), second: mass / (1 + math.exp(odds))}
        return tuple(sorted(answers.items(), key=lambda item: -item[1]))


def takes_position(answers: dict[str, float], position: Position, allowed: Container[str] | None) -> bool:
    """Boxes decide only where BLIP, too, took the question for that two-way choice, so a misparse does no harm."""
    open_to_both = allowed is None or all(answer in allowed for answer in position.answers)
    return open_to_both and max(answers, key=answers.__getitem__) in position.answers


def position_inputs(answers: dict[str, float], position: Position) -> list[float]:
    first, second = (answers.get(answer, 0) + _FLOOR for answer in position.answers)
    return [math.log(first / second), *position.features, 1.0]


def tempered(answers: dict[str, float], temperature: float) -> dict[str, float]:
    """Temperature scaling. The answers that the search did not reach count together as one more."""
    powers = {answer: probability ** (1 / temperature) for answer, probability in answers.items()}
    total = sum(powers.values()) + max(0.0, 1 - sum(answers.values())) ** (1 / temperature)
    return {answer: power / total for answer, power in powers.items()}
