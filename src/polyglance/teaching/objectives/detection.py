"""MDETR's matcher and losses (Kamath et al. 2021): boxes, the words that they belong to, and typed answers."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional as F

from polyglance.models.mdetr.geometry import corners
from polyglance.models.mdetr.network import SLOTS, TYPES, Prediction
from polyglance.processes import gather
from polyglance.results import Span

WEIGHTS = {"soft token": 1.0, "box": 5.0, "giou": 2.0, "alignment": 1.0, "answer": 25.0}
_NO_OBJECT_WEIGHT = 0.1
_TEMPERATURE = 0.07


@dataclass(frozen=True)
class Targets:
    """One question's boxes [n, 4] as (cx, cy, w, h), and the tokens that each owns, [n, SLOTS]."""

    boxes: Tensor
    tokens: Tensor


def make_targets(
    boxes: Tensor, spans: Sequence[Sequence[Span]], offsets: Sequence[Span], normalise: bool = False
) -> Targets:
    """Tie each box to the tokens that its character spans touch. A box that touches none is dropped.

    The official weights were trained on 0/1 rows. With `normalise`, a long phrase weighs no more than a short one.
    """
    tokens = torch.zeros(len(spans), SLOTS)
    for row, owned in enumerate(spans):
        for index, (first, last) in enumerate(offsets[: SLOTS - 1]):
            if any(max(first, start) < min(last, end) for start, end in owned):
                tokens[row, index] = 1
    kept = tokens.any(1)
    tokens = tokens[kept].to(boxes.device)
    return Targets(boxes[kept], tokens / tokens.sum(1, keepdim=True) if normalise else tokens)


def generalised_iou(a: Tensor, b: Tensor) -> Tensor:
    """Of (cx, cy, w, h) boxes, which broadcast."""
    areas = a[..., 2:].prod(-1) + b[..., 2:].prod(-1)
    a, b = corners(a), corners(b)
    shared = (a[..., 2:].minimum(b[..., 2:]) - a[..., :2].maximum(b[..., :2])).clamp(min=0).prod(-1)
    hull = (a[..., 2:].maximum(b[..., 2:]) - a[..., :2].minimum(b[..., :2])).prod(-1)
    union = areas - shared
    return shared / union - (hull - union) / hull


@torch.no_grad()
def match(slots: Tensor, boxes: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
    """The cheapest one-to-one assignment for one question, as (target indices, their queries)."""
    cost = (
        -WEIGHTS["soft token"] * (slots.softmax(-1) * targets.tokens[:, None]).sum(-1)
        + WEIGHTS["box"] * (boxes - targets.boxes[:, None]).abs().sum(-1)
        - WEIGHTS["giou"] * generalised_iou(boxes, targets.boxes[:, None])
    )
    # A diverged model must reach the training loop's check on the loss, not stop here.
    rows, queries = linear_sum_assignment(cost.nan_to_num().cpu())
    return torch.as_tensor(rows, device=boxes.device), torch.as_tensor(queries, device=boxes.device)


def detection_losses(prediction: Prediction, targets: Sequence[Targets | None]) -> dict[str, Tensor]:
    """Unweighted losses. `None` means that a question's boxes are unknown, which is not the same as having none."""
    known = {index: each for index, each in enumerate(targets) if each is not None}
    counts = gather(sum(len(each.boxes) for each in known.values()))
    if not known:
        return {}
    wanted = torch.zeros_like(prediction.slots)
    found, true = [], []
    for index, each in known.items():
        rows, queries = match(prediction.slots[index], prediction.boxes[index], each)
        wanted[index, :, -1] = _NO_OBJECT_WEIGHT
        wanted[index, queries] = each.tokens[rows]
        found.append(prediction.boxes[index, queries])
        true.append(each.boxes[rows])
    sums = {
        "soft token": -(wanted * prediction.slots.log_softmax(-1)).sum(),
        "box": (torch.cat(found) - torch.cat(true)).abs().sum(),
        "giou": (1 - generalised_iou(torch.cat(found), torch.cat(true))).sum(),
    }
    if prediction.query_vectors is not None and prediction.token_vectors is not None:
        similarity = (prediction.query_vectors @ prediction.token_vectors.mT).float() / _TEMPERATURE
        similarity = similarity.masked_fill(~prediction.token_mask[:, None], -1e4)
        positive = wanted[..., : similarity.shape[-1]] > 0
        sums["alignment"] = (_contrast(similarity, positive) + _contrast(similarity.mT, positive.mT)) / 2
    return {name: total / max(1, sum(counts) / len(counts)) for name, total in sums.items()}


def _contrast(similarity: Tensor, positive: Tensor) -> Tensor:
    count = positive.sum(-1)
    return (similarity.logsumexp(-1) - (similarity * positive).sum(-1) / count.clamp(min=1))[count > 0].sum()


def answer_losses(answers: dict[str, Tensor], types: Tensor, wanted: Sequence[Tensor]) -> dict[str, Tensor]:
    """Unweighted cross-entropy of the type head, and of each type's head over the questions of that type.

    `types` is each question's distribution over `TYPES`, and `wanted` its distribution over the answers of the
    likeliest type. Labels are one-hot; a frozen teacher's are soft.
    """
    losses, likeliest = {"type": F.cross_entropy(answers["type"], types)}, types.argmax(1).tolist()
    for position, name in enumerate(TYPES):
        if rows := [row for row, kind in enumerate(likeliest) if kind == position]:
            losses[name] = F.cross_entropy(answers[name][rows], torch.stack([wanted[row] for row in rows]))
    return losses
