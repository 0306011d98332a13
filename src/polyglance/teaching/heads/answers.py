"""Teaching the answer head from answered English questions, while holding it to plain BLIP on everyday ones."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from polyglance.benchmarks.xgqa import calibration_error
from polyglance.images import load_photo
from polyglance.models.bert import Ragged
from polyglance.models.blip.answers import AnswerHead, position_inputs, takes_position, tempered
from polyglance.models.blip.model import BlipModel, Draft
from polyglance.models.blip.network import BlipNetwork
from polyglance.models.blip.positions import KINDS
from polyglance.models.blip.search import Choices, search
from polyglance.processes import chunks
from polyglance.teaching.english import Question
from polyglance.teaching.loop import Lesson

_ANSWERED_A_STEP, _EVERYDAY_A_STEP = 24, 16


@dataclass(frozen=True)
class Case:
    """A question as plain BLIP drafted it. An everyday question has no `answer`: BLIP's own is the one to keep."""

    draft: Draft
    answer: str | None


def draft_cases(model: BlipModel, photo: Path, answered: Sequence[Question], everyday: Sequence[str]) -> list[Case]:
    encoded = model.encode_photo(load_photo(photo).pixels)
    drafts = model.draft(encoded, [*(question.text for question in answered), *everyday], None)
    answers = [*(question.answer for question in answered), *[None] * len(everyday)]
    return [Case(draft, answer) for draft, answer in zip(drafts, answers, strict=True)]


class AnswerLesson(Lesson):
    """`network` must be unpacked, so that gradients pass through it. Scores are closed to `choices`."""

    clip_norm = 1.0

    def __init__(
        self, network: BlipNetwork, cases: Sequence[Case], held_out: Sequence[Case], choices: Sequence[str]
    ) -> None:
        self.network, self.device = network, network.device
        self._answered, self._everyday = ([c for c in cases if (c.answer is None) == kind] for kind in (False, True))
        self._held_out = held_out
        self._choices = Choices({network.answer_ids(choice): choice for choice in choices}, self.device)
        config = network.text_encoder.config
        self.model = self.head = AnswerHead(config.hidden_size, config.num_hidden_layers).to(self.device)
        self.optimizers = [torch.optim.AdamW(self.head.parameters(), 1e-3, weight_decay=0.05)]
        self._fit_positions([*cases, *held_out])

    def losses(self, rng: random.Random, step: int, progress: float) -> dict[str, Tensor]:
        answered, everyday = rng.sample(self._answered, _ANSWERED_A_STEP), rng.sample(self._everyday, _EVERYDAY_A_STEP)
        own = [rng.choices(list(c.draft.answers), list(c.draft.answers.values()))[0] for c in everyday]
        answers = [self.network.answer_ids(answer) for answer in (*(case.answer or "" for case in answered), *own)]
        logits, targets, _ = self.network.answer_logits(
            *self._states([*answered, *everyday]), answers, self.head.adapters
        )
        split = sum(map(len, answers[: len(answered)]))
        with torch.no_grad():
            plain = self.network.answer_logits(*self._states(everyday), answers[len(answered) :])[0].log_softmax(-1)
        drift = F.kl_div(logits[split:].log_softmax(-1), plain, reduction="sum", log_target=True)
        answering = F.cross_entropy(logits[:split], targets[:split], reduction="sum")
        return {"answers": answering / len(answered), "drift": 2 * drift / len(everyday)}

    def score(self) -> dict[str, float]:
        """Also sets the temperature, on these held-out questions."""
        answered, everyday = ([c for c in self._held_out if (c.answer is None) == kind] for kind in (False, True))
        found = self._search(answered, self._choices)

        def outcomes(temperature: float) -> tuple[list[bool], list[float]]:
            self.head.temperature.fill_(temperature)
            best = [self.head.rank(each, c.draft.position, None)[0] for each, c in zip(found, answered, strict=True)]
            return [answer == c.answer for (answer, _), c in zip(best, answered, strict=True)], [p for _, p in best]

        def squared_error(temperature: float) -> float:
            return sum((right - p) ** 2 for right, p in zip(*outcomes(temperature), strict=True))

        right, confidences = outcomes(min((0.7 + 0.05 * step for step in range(30)), key=squared_error))
        pairs = zip(self._search(everyday, None), (case.draft.answers for case in everyday), strict=True)
        kept = [max(new, key=new.__getitem__) == max(old, key=old.__getitem__) for new, old in pairs]
        return {
            "accuracy": sum(right) / len(right),
            "calibration error": calibration_error(right, confidences),
            "everyday answers unchanged": sum(kept) / len(kept),
        }

    def _states(self, cases: Sequence[Case]) -> tuple[Tensor, Ragged]:
        return torch.cat([c.draft.states for c in cases]), Ragged([len(c.draft.states) for c in cases], self.device)

    def _search(self, cases: Sequence[Case], choices: Choices | None) -> list[dict[str, float]]:
        batches = (
            search(self.network, *self._states(b), len(b), choices, self.head.adapters) for b in chunks(cases, 64)
        )
        return [answers for batch, _ in batches for answers in batch]

    def _fit_positions(self, cases: Sequence[Case]) -> None:
        """Ridge logistic regression for each kind of position question, pulled towards trusting BLIP and boxes alike."""
        for kind in range(len(KINDS)):
            rows = [
                (position_inputs(tempered(case.draft.answers, 1), position), case.answer == position.answers[0])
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
