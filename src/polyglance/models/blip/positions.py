"""Geometry for parsed questions: choosing among a thing's instances, and measuring the position asked about."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from polyglance.models.blip.boxes import Instance
from polyglance.models.blip.phrases import Link, Relation, Thing

_PHOTO = Instance((0, 0, 1, 1), 1.0)
# The axis of each relation, and the sign that makes the offset positive when it holds (or is "left", or "top").
_DIRECTIONS = {
    Relation.LEFT: (0, -1),
    Relation.RIGHT: (0, 1),
    Relation.ABOVE: (1, -1),
    Relation.BELOW: (1, 1),
    Relation.WHICH_SIDE: (0, -1),
    Relation.WHICH_HEIGHT: (1, -1),
}
KINDS = ("which side", "which height", "in a part of the photo", "beside a thing", "over or under a thing")


@dataclass(frozen=True)
class Found:
    """The logit that a thing is in the photo, and where it would be, best first."""

    presence: float
    instances: list[Instance]


@dataclass(frozen=True)
class Position:
    """A two-way question: its index in `KINDS`, its two answers, and what the boxes say for the first."""

    kind: int
    answers: tuple[str, str]
    features: tuple[float, float, float]


def place(things: Sequence[Thing], found: Sequence[Found | None]) -> list[Found | None]:
    """Reweigh each thing's instances by where the question puts it ("the cup left of the plate")."""
    placed = list(found)
    for index in reversed(range(len(things))):  # What a thing is placed against usually comes after it.
        link, own = things[index].placed, placed[index]
        if link and own and (others := _others(link, placed)):
            weighed = [replace(each, quality=each.quality * _fit(each, link, others)) for each in own.instances]
            placed[index] = Found(own.presence, sorted(weighed, key=lambda each: -each.quality))
    return placed


def asked_position(things: Sequence[Thing], placed: Sequence[Found | None]) -> Position | None:
    for thing, own in zip(things, placed, strict=True):
        link = thing.asked
        if not (link and own and link.relation in _DIRECTIONS and (others := _others(link, placed))):
            continue
        pairs = [
            (math.tanh(_offset(each, other, link.relation) / 0.12), (each.quality * other.quality) ** 3 + 1e-12)
            for each in own.instances
            for other in others
        ]
        total, heaviest = sum(weight for _, weight in pairs), max(weight for _, weight in pairs)
        expected = sum(lean * weight for lean, weight in pairs) / total
        any_instance = max(lean for lean, weight in pairs if weight > 0.25 * heaviest)
        features = expected, any_instance, math.tanh(own.presence / 2)
        if link.relation == Relation.WHICH_SIDE:
            return Position(0, ("left", "right"), (expected, 0, 0))
        if link.relation == Relation.WHICH_HEIGHT:
            return Position(1, ("top", "bottom") if link.other is None else ("above", "below"), (expected, 0, 0))
        return Position(2 if link.other is None else 3 + _DIRECTIONS[link.relation][0], ("yes", "no"), features)
    return None


def _others(link: Link, placed: Sequence[Found | None]) -> list[Instance]:
    if link.other is None:
        return [] if link.relation == Relation.NEAR else [_PHOTO]
    other = placed[link.other]
    return other.instances if other else []


def _offset(instance: Instance, other: Instance, relation: Relation) -> float:
    axis, sign = _DIRECTIONS[relation]
    return sign * (instance.centre[axis] - other.centre[axis])


def _fit(instance: Instance, link: Link, others: list[Instance]) -> float:
    """From 0.15 to 1: how well an instance stands as the link says, against the other thing's likeliest instances."""

    def against(other: Instance) -> float:
        if link.relation in _DIRECTIONS:
            softness = 0.12 if other is _PHOTO else 0.04
            return 1 / (1 + math.exp(-(_offset(instance, other, link.relation) - softness) / softness))
        a, b = instance.box, other.box
        gaps = [max(a[axis], b[axis]) - min(a[axis + 2], b[axis + 2]) for axis in (0, 1)]
        return 1 / (1 + math.exp((max(gaps) - 0.03) / 0.05))

    return 0.15 + 0.85 * max(against(other) * other.quality / max(others[0].quality, 1e-9) for other in others)
