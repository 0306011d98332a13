"""Teaching the box head. BLIP runs once per view of a photo; the head then trains on what was kept."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from PIL import ImageOps
from torch import Tensor
from torch.nn import functional as F

from polyglance.benchmarks.grounding import Objects
from polyglance.images import load_photo
from polyglance.models.blip.boxes import BoxHead, attention_maps, cell_centres, instances, on_cells, overlaps
from polyglance.models.blip.network import BlipNetwork
from polyglance.models.blip.probes import tokenize_probes
from polyglance.teaching.loop import Lesson

_PHOTOS_A_STEP, _PHRASES_A_PHOTO, _ABSENT_A_PHOTO = 8, 5, 2


@dataclass(frozen=True)
class View:
    """One crop of a photo. For each phrase: attention maps, BLIP's yes logit, and boxes (none if it is absent)."""

    patches: Tensor
    maps: Tensor
    yes_logits: Tensor
    boxes: list[Tensor]


@torch.no_grad()
def make_view(
    network: BlipNetwork, size: int, path: Path, objects: Objects, absent: Sequence[str], rng: random.Random | None
) -> View | None:
    """The whole photo, or with `rng` a random crop that may be flipped."""
    photo = load_photo(path)
    width, height = (rng.uniform(0.55, 1) if rng else 1 for _ in range(2))
    left, top = (rng.uniform(0, 1 - side) if rng else 0 for side in (width, height))
    window, scale = torch.tensor([left, top, left + width, top + height]), torch.tensor(photo.size * 2)
    pixels = photo.pixels.crop(tuple((window * scale).tolist()))
    flipped = rng is not None and rng.random() < 0.6

    visible = {}
    for phrase, listed in objects.items():
        whole = (torch.tensor(listed) / scale - window[:2].repeat(2)) / torch.tensor([width, height] * 2)
        boxes = whole.clamp(0, 1)
        boxes = boxes[overlaps(whole, boxes) > 0.25]
        if len(boxes) and (boxes[:, 2:] - boxes[:, :2]).prod(1).max() > 0.004:
            visible[phrase] = _mirrored(boxes) if flipped else boxes
    if not visible:
        return None
    shuffled = (rng or random.Random(path.name)).sample
    phrases = shuffled(list(visible), min(len(visible), 8)) + shuffled(absent, min(len(absent), _ABSENT_A_PHOTO))

    encoded = network.encode_photo(ImageOps.mirror(pixels) if flipped else pixels, size)
    tokens, weights = tokenize_probes(network, [("", phrase) for phrase in phrases])
    embedded, layout = network.embed(tokens)
    queries: list[Tensor] = []
    states = network.encode_questions(embedded, layout, [(encoded, len(embedded))], queries=queries)
    yes_logits = network.yes_logits(network.answer_logits(states, layout, [[0]] * len(phrases))[0])
    boxes_by_phrase = [visible.get(phrase, torch.empty(0, 4)).to(network.device) for phrase in phrases]
    return View(on_cells(encoded.patches), attention_maps(encoded, queries, weights), yes_logits, boxes_by_phrase)


class BoxLesson(Lesson):
    clip_norm = 2.0

    def __init__(self, views: Sequence[View], held_out: Sequence[View]) -> None:
        self._views, self._held_out, self.device = views, held_out, views[0].maps.device
        self.model = self.head = BoxHead(views[0].maps.shape[-1], views[0].patches.shape[-1]).to(self.device)
        self.optimizers = [torch.optim.AdamW(self.head.parameters(), 3e-3, (0.9, 0.98), weight_decay=0.1)]

    def rate(self, progress: float) -> float:
        return min(0.05 + 30 * progress, 1.0, (1 - progress) / 0.8)

    def losses(self, rng: random.Random, step: int, progress: float) -> dict[str, Tensor]:
        maps, scenes, truths, yes_logits = [], [], [], []
        for view in rng.sample(self._views, min(len(self._views), _PHOTOS_A_STEP)):
            rows = rng.sample(range(len(view.boxes)), min(len(view.boxes), _PHRASES_A_PHOTO))
            order, move = _symmetry(rng, view.maps.shape[1], self.device)
            maps.append(view.maps[rows][:, order])
            scenes.append((self.head.scene(view.patches[:, order]), len(rows)))
            truths += [move(view.boxes[row]) for row in rows]
            yes_logits.append(view.yes_logits[rows])
        stacked = torch.cat(maps)
        heads_kept = F.dropout(torch.ones_like(stacked[:, :1]), 0.1)
        quality, boxes = self.head(stacked * heads_kept, scenes)
        present = torch.tensor([len(truth) > 0 for truth in truths], device=self.device)
        padded = torch.nn.utils.rnn.pad_sequence(truths, batch_first=True)
        with torch.autocast(self.device.type, enabled=False):
            logits = self.head.present(torch.cat(yes_logits), quality)
            # Absent things are rarer in training than present ones, but matter as much.
            presence = F.binary_cross_entropy_with_logits(logits, present.float(), 1 + 3 * (~present).float())
            return _box_losses(quality[present], boxes[present], padded[present]) | {"presence": 0.3 * presence}

    def score(self) -> dict[str, float]:
        hits, shown, false = [], [], []
        for view in self._held_out:
            quality, boxes = self.head(view.maps, [(self.head.scene(view.patches), len(view.maps))])
            present = (self.head.present(view.yes_logits, quality) > 0).tolist()
            for found, truth, boxed in zip(instances(quality, boxes), view.boxes, present, strict=True):
                if not len(truth):
                    false.append(boxed)
                elif (truth[:, 2:] - truth[:, :2]).prod(1).max() > 0.01:
                    hits.append(bool(overlaps(truth.new_tensor(found[0].box), truth).max() >= 0.5))
                    shown.append(boxed)
        named = {"best box at IoU 0.5": hits, "present things boxed": shown, "absent things boxed": false}
        return {name: sum(flags) / max(1, len(flags)) for name, flags in named.items()}


def _symmetry(rng: random.Random, patches: int, device: torch.device) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """A mirror image of the patch grid half of the time, and what it does to boxes. It costs no pass through BLIP."""
    order = torch.arange(patches, device=device)
    if rng.random() < 0.5:
        return order, lambda boxes: boxes
    mirrored = order.view(round(patches**0.5), -1).flip(1).flatten()
    return mirrored, _mirrored


def _mirrored(boxes: Tensor) -> Tensor:
    return torch.stack([1 - boxes[:, 2], boxes[:, 1], 1 - boxes[:, 0], boxes[:, 3]], 1)


def _box_losses(quality: Tensor, boxes: Tensor, truths: Tensor) -> dict[str, Tensor]:
    """Each patch learns the box whose middle it is nearest to, and how good its own guess is."""
    centres = cell_centres(quality.shape[1], quality.device)[None, :, None]
    middles, sizes = (truths[..., :2] + truths[..., 2:])[:, None] / 2, (truths[..., 2:] - truths[..., :2])[:, None]
    offsets = (centres - middles).abs() / (sizes / 2).clamp(min=0.7 * quality.shape[1] ** -0.5)
    central = (-1.5 * offsets.square().sum(-1)).exp() * (offsets.amax(-1) < 1) * (sizes.prod(-1) > 0)
    weight, nearest = central.max(-1)
    wanted = truths.gather(1, nearest[..., None].expand(-1, -1, 4))
    iou = overlaps(boxes, wanted)
    hull = (torch.maximum(boxes[..., 2:], wanted[..., 2:]) - torch.minimum(boxes[..., :2], wanted[..., :2])).prod(-1)
    areas = sum((each[..., 2:] - each[..., :2]).prod(-1) for each in (boxes, wanted))
    giou = iou - 1 + areas / (1 + iou) / hull.clamp(min=1e-9)
    share = weight / weight.sum(1, keepdim=True).clamp(min=1e-6)

    target = iou.detach() * weight**0.35
    focal = F.binary_cross_entropy_with_logits(quality, target, reduction="none") * (quality.sigmoid() - target).abs()
    best = (iou.detach() ** 3 * weight) / (iou.detach() ** 3 * weight).sum(1, keepdim=True).clamp(min=1e-9)
    return {
        "overlap": 3 * ((1 - giou) * share).sum(1).mean(),
        "quality": (focal.sum(1) / (4 + target.sum(1))).mean(),
        "ranking": -0.2 * (best * quality.log_softmax(1)).sum(1).mean(),
    }
