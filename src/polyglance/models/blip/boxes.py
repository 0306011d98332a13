"""The box head: from where BLIP looks for a phrase, and which patches belong together, to boxes.

It sees no words, so it carries over to any noun.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from polyglance.models.blip.network import EncodedPhoto
from polyglance.results import Box

_LEARNED_AFFINITIES, _AFFINITY_WIDTH = 2, 32
_CANDIDATES = 24
# The head sees at most this many cells a side, whatever the size of the photo.
_SIDE = 20
_MOST_INSTANCES = 5


@dataclass(frozen=True)
class Instance:
    """A box in fractions of the photo. `quality` estimates how well it overlaps a true instance."""

    box: Box
    quality: float

    @property
    def centre(self) -> tuple[float, float]:
        return (self.box[0] + self.box[2]) / 2, (self.box[1] + self.box[3]) / 2


@dataclass(frozen=True)
class Scene:
    """What the head needs of a photo: `features` [patches, width] and `affinity` [kinds, patches, patches]."""

    features: Tensor
    affinity: Tensor


def attention_maps(photo: EncodedPhoto, queries: list[Tensor], weights: Tensor) -> Tensor:
    """Log attention [phrases, patches, layers × heads]. `weights` [phrases, tokens] average each phrase's queries."""
    pooled = weights.to(queries[0].dtype) @ torch.stack(queries).flatten(2)
    pooled = pooled.unflatten(2, queries[0].shape[1:]).transpose(1, 2) * queries[0].shape[-1] ** -0.5
    scores = torch.cat([q @ keys[0].transpose(1, 2) for q, (keys, _) in zip(pooled, photo.memory, strict=True)])
    maps = scores.index_select(-1, photo.owners).log_softmax(-1)[..., 1:]
    return on_cells(((maps + math.log(maps.shape[-1])).clamp(min=-6) / 2).permute(1, 2, 0).contiguous())


def on_cells(patches: Tensor) -> Tensor:
    """[rows, patches, width] as [rows, the head's cells, width]."""
    if (side := math.isqrt(patches.shape[1])) <= _SIDE:
        return patches
    grid = patches.unflatten(1, (side, side)).permute(0, 3, 1, 2)
    return F.interpolate(grid, (_SIDE, _SIDE), mode="bilinear").permute(0, 2, 3, 1).flatten(1, 2)


def overlaps(first: Tensor, second: Tensor) -> Tensor:
    """IoU of boxes [..., 4], broadcast against each other."""
    inner = torch.minimum(first[..., 2:], second[..., 2:]) - torch.maximum(first[..., :2], second[..., :2])
    shared = inner.clamp(min=0).prod(-1)
    areas = (first[..., 2:] - first[..., :2]).prod(-1) + (second[..., 2:] - second[..., :2]).prod(-1)
    return shared / (areas - shared).clamp(min=1e-9)


def cell_centres(count: int, device: torch.device) -> Tensor:
    """(x, y) of each patch, [patches, 2]."""
    side = round(count**0.5)
    steps = (torch.arange(side, device=device) + 0.5) / side
    return torch.cartesian_prod(steps, steps).flip(1)


class BoxHead(nn.Module):
    def __init__(self, map_count: int = 144, patch_width: int = 768, width: int = 64) -> None:
        super().__init__()
        kinds = 3 + _LEARNED_AFFINITIES
        self.read_maps = nn.Linear(map_count, width)
        self.read_patches = nn.Linear(patch_width, width + _LEARNED_AFFINITIES * _AFFINITY_WIDTH)
        self.sharpness = nn.Parameter(torch.full((kinds, 1, 1), 2.0))
        self.salience = nn.Linear(width, kinds)
        self.read_groups = nn.Linear(6 * kinds, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(6))
        self.convolutions = nn.ModuleList(nn.Conv2d(width, width, 3, 1, gap, gap) for gap in (1, 2, 1, 3, 5, 1))
        self.norm, self.out = nn.LayerNorm(width), nn.Linear(width, 5)
        self.presence = nn.Linear(2, 1)
        with torch.no_grad():
            self.read_patches.weight.mul_(0.3)
            self.out.weight.mul_(0.1)
            self.out.bias.copy_(torch.tensor([-3.0, 0, 0, 0, 0]))
            self.presence.weight.copy_(torch.tensor([[1.0, 0.0]]))

    def scene(self, patches: Tensor) -> Scene:
        """The part that all of a photo's phrases share."""
        patches = F.layer_norm(on_cells(patches), patches.shape[-1:])
        projected = self.read_patches(F.dropout(patches[-1], 0.3, self.training))
        width = self.norm.weight.shape[0]
        learned = F.normalize(projected[:, width:].unflatten(1, (_LEARNED_AFFINITIES, -1)).transpose(0, 1), dim=-1)
        fixed = F.normalize(patches - patches.mean(1, keepdim=True), dim=-1)
        cosines = torch.cat([vectors @ vectors.transpose(1, 2) for vectors in (fixed, learned)]).float()
        return Scene(projected[:, :width], (cosines.sub_(1) * self.sharpness.float().exp()).exp_())

    def forward(self, maps: Tensor, scenes: list[tuple[Scene, int]]) -> tuple[Tensor, Tensor]:
        """Each patch's quality logit [phrases, patches] and box [phrases, patches, 4].

        Each scene comes with how many of the phrases are about it.
        """
        counts = [count for _, count in scenes]
        x = self.read_maps(maps) + torch.cat([scene.features.expand(count, -1, -1) for scene, count in scenes])
        x = self._convolve(x, range(2))
        centres = cell_centres(x.shape[1], x.device)
        salience = self.salience(x).float().sigmoid()
        with torch.autocast(x.device.type, enabled=False):
            parts = zip(scenes, salience.split(counts), strict=True)
            groups = torch.cat([_group_shapes(scene.affinity, part, centres) for (scene, _), part in parts])
        x = self._convolve(x + self.read_groups(groups.to(x.dtype)), range(2, 6))
        out = self.out(self.norm(x)).float()
        reach = 0.15 * out[..., 1:].clamp(max=2.5).exp()
        return out[..., 0], torch.cat([centres - reach[..., :2], centres + reach[..., 2:]], -1)

    def present(self, yes_logits: Tensor, quality: Tensor) -> Tensor:
        """The logit that each thing is in the photo, from BLIP's own yes or no and from the best box."""
        features = torch.stack([yes_logits.float(), quality.amax(1).detach()], 1)
        return (features * self.presence.weight.float()).sum(1) + self.presence.bias.float()

    def _convolve(self, x: Tensor, blocks: range) -> Tensor:
        side = round(x.shape[1] ** 0.5)
        for block in blocks:
            grid = F.gelu(self.norms[block](x)).unflatten(1, (side, side)).permute(0, 3, 1, 2)
            x = x + self.convolutions[block](grid).permute(0, 2, 3, 1).flatten(1, 2)
        return x


def _group_shapes(affinity: Tensor, salience: Tensor, centres: Tensor) -> Tensor:
    """For each patch, the salient patches that resemble it: their mass, mean salience, offset and spread."""
    moments = torch.cat([torch.ones_like(centres[:, :1]), centres, centres**2], 1)
    weighted = salience.permute(2, 1, 0)[..., None] * moments[:, None]
    sums = (affinity @ weighted.flatten(2)).unflatten(2, weighted.shape[2:]).permute(2, 1, 0, 3)
    mass = sums[..., :1] + 1e-4
    mean = sums[..., 1:3] / mass
    spread = (sums[..., 3:] / mass - mean**2).clamp(min=0).add(1e-4).sqrt()
    share = mass / affinity.sum(-1).T[..., None]
    return torch.cat([mass.log() / 2, 2 * share, 8 * (mean - centres[:, None]), 8 * spread], -1).flatten(2)


def instances(quality: Tensor, boxes: Tensor) -> list[list[Instance]]:
    """Each phrase's distinct boxes, best first. A box is the weighted mean of the candidates that agree with it."""
    scores, places = quality.sigmoid().topk(min(4 * _CANDIDATES, quality.shape[1]))
    boxes = boxes.gather(1, places[..., None].expand(-1, -1, 4)).clamp(0, 1)
    pairwise = overlaps(boxes[:, :, None], boxes[:, None])
    votes = (pairwise > 0.6) * pairwise * scores[:, None] ** 2 + 1e-9 * torch.eye(boxes.shape[1], device=boxes.device)
    merged = votes @ boxes / votes.sum(-1, keepdim=True)
    rows, found = torch.arange(len(scores), device=scores.device), []
    for _ in range(_MOST_INSTANCES):
        score, best = scores.max(1)
        box = merged[rows, best]
        found.append(torch.cat([box, score[:, None]], 1))
        inner = torch.minimum(boxes[..., 2:], box[:, None, 2:]) - torch.maximum(boxes[..., :2], box[:, None, :2])
        inside = inner.clamp(min=0).prod(-1) / (boxes[..., 2:] - boxes[..., :2]).prod(-1).clamp(min=1e-9)
        scores = scores * ((pairwise[rows, best] < 0.3) & (inside < 0.75))
    return [
        [Instance((x0, y0, x1, y1), score) for x0, y0, x1, y1, score in row if score >= 0.3 * row[0][4]]
        for row in torch.stack(found, 1).tolist()
    ]
