"""The answer head: ranking a closed set of answers, the say of boxes in position questions, and calibration."""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from polyglance.language.words import folded_words
from polyglance.models.blip.phrases import Thing
from polyglance.models.blip.positions import KINDS, Position

CUES = 120
_TRAITS, _CUED_TRAITS = 8, 3
_FLOOR = 0.02
_SIGNS = {"yes": 1, "no": -1}
# The probability of a yes or no that the search passed over, and what it must rise to if it is to be shown.
_UNSEEN, _WORTH_SHOWING = 0.003, 0.05


@dataclass(frozen=True)
class Draft:
    """A question before its answers are ranked. `allowed` is its closed set, if it has one.

    `tokens` and `states` are the question encoder's. `presence` has a logit for each thing that was looked for.
    """

    question: str
    tokens: list[int]
    states: Tensor
    answers: dict[str, float]
    allowed: Container[str] | None
    things: list[Thing]
    presence: list[float]
    position: Position | None

    @property
    def candidates(self) -> dict[str, float]:
        unseen = [word for word in _SIGNS if self.allowed and word in self.allowed and word not in self.answers]
        return self.answers | dict.fromkeys(unseen, _UNSEEN)

    @property
    def takes_position(self) -> bool:
        """Boxes decide only where BLIP, too, took the question for that two-way choice, so a misparse does no harm."""
        if not self.position or not all(self.allowed is None or a in self.allowed for a in self.position.answers):
            return False
        return max(self.answers, key=self.answers.__getitem__) in self.position.answers


class AnswerHead(nn.Module):
    """Untrained, it changes no ranking.

    BLIP is well calibrated on everyday questions and far too sure of compositional ones, so each question gets its own
    doubt, which raises its temperature. In a closed set, the same doubt gives weight to each answer's `_traits`; the
    first few weights shift with the common words, `cue_tokens`, that the question holds. `position_weights` has, for
    each kind of position question, logistic weights for BLIP's own log-odds, the boxes' three features and a constant.
    """

    cue_tokens: Tensor
    position_weights: Tensor

    def __init__(self, width: int = 768) -> None:
        super().__init__()
        self.doubt = nn.Linear(width, 1)
        nn.init.zeros_(self.doubt.weight)
        nn.init.constant_(self.doubt.bias, -1)
        self.traits, self.cues = nn.Parameter(torch.zeros(_TRAITS)), nn.Parameter(torch.zeros(CUES, _CUED_TRAITS))
        self.register_buffer("cue_tokens", torch.full((CUES,), -1))
        self.register_buffer("position_weights", torch.tensor([[1.0, 0, 0, 0, 0]] * len(KINDS)))

    def inputs(self, drafts: Sequence[Draft]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """For `forward`: each question's mean state and cues, and its candidates' probabilities and traits."""
        device = self.traits.device
        summary = torch.stack([draft.states.float().mean(0) for draft in drafts])
        tokens = pad_sequence([torch.tensor(draft.tokens) for draft in drafts], batch_first=True).to(device)
        probabilities = [torch.tensor(list(draft.candidates.values())) for draft in drafts]
        traits = [torch.tensor(_traits(draft), dtype=torch.float32) for draft in drafts]
        return (
            F.layer_norm(summary, summary.shape[-1:]),
            (tokens[..., None] == self.cue_tokens).any(1).float(),
            pad_sequence(probabilities, batch_first=True).to(device),
            pad_sequence(traits, batch_first=True).to(device),
        )

    def forward(self, summary: Tensor, cues: Tensor, probabilities: Tensor, traits: Tensor) -> Tensor:
        """Log-probabilities [questions, candidates + 1]. The last stands for all the answers that were not reached."""
        doubt = self.doubt(summary).float().sigmoid()
        weights = self.traits + F.pad(cues @ self.cues, (0, _TRAITS - _CUED_TRAITS))
        everything = torch.cat([probabilities, (1 - probabilities.sum(-1, keepdim=True)).clamp(min=1e-4)], -1)
        bonus = F.pad((traits * weights[:, None]).sum(-1), (0, 1))
        return (everything.clamp(min=1e-30).log() / (1 + 2 * doubt) + 2 * doubt * bonus).log_softmax(-1)

    def rank(self, drafts: Sequence[Draft]) -> list[tuple[tuple[str, float], ...]]:
        """Each question's calibrated answers, best first."""
        ranked = []
        for draft, shares in zip(drafts, self(*self.inputs(drafts)).exp().tolist(), strict=True):
            pairs = zip(draft.candidates, shares, strict=False)
            answers = {answer: share for answer, share in pairs if answer in draft.answers or share > _WORTH_SHOWING}
            if draft.position and draft.takes_position:
                answers = self._placed(draft.answers, draft.position)
            ranked.append(best_first(answers))
        return ranked

    def _placed(self, answers: dict[str, float], position: Position) -> dict[str, float]:
        weights = self.position_weights[position.kind].tolist()
        odds = sum(w * x for w, x in zip(weights, position_inputs(answers, position), strict=True))
        first, second = position.answers
        mass = answers.get(first, 0) + answers.get(second, 0)
        return answers | {first: mass / (1 + math.exp(-odds)), second: mass / (1 + math.exp(odds))}


def best_first(answers: dict[str, float]) -> tuple[tuple[str, float], ...]:
    return tuple(sorted(answers.items(), key=lambda item: -item[1]))


def position_inputs(answers: dict[str, float], position: Position) -> list[float]:
    first, second = (answers.get(answer, 0) + _FLOOR for answer in position.answers)
    return [math.log(first / second), *position.features, 1.0]


def _traits(draft: Draft) -> list[list[float]]:
    """What BLIP misjudges about listed answers. Open answers keep its own order, as any synonym will do there."""
    if draft.allowed is None:
        return [[0.0] * _TRAITS] * len(draft.answers)
    question, nouns = f" {' '.join(folded_words(draft.question))} ", {t.noun.removesuffix("s") for t in draft.things}
    presence = [math.tanh(logit / 3) for logit in draft.presence] or [0.5]
    rows: list[list[float]] = []
    for answer in draft.candidates:
        words, sign = folded_words(answer), _SIGNS.get(answer, 0)
        offered, named = not sign and f" {' '.join(words)} " in question, answer.removesuffix("s") in nouns
        form = [min(len(words), 3) - 1, answer.endswith("s") and answer[:-1] in draft.allowed]
        rows.append([sign / 2, 2 * abs(sign), 2 * offered, named, *form, sign * min(presence), sign * max(presence)])
    return rows
