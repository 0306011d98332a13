"""MDETR's training augmentation. It never flips a photo, since questions say left and right."""

import random
from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor

from polyglance.models.mdetr.geometry import centred, longest_side, resized
from polyglance.results import Box

_CROP_TRIES = 100


def fractions(boxes: Sequence[Box], size: tuple[float, float]) -> Tensor:
    """Pixel corners -> (cx, cy, w, h) in fractions of the photo, clipped to it."""
    return centred((torch.tensor(boxes, dtype=torch.float32).reshape(-1, 4) / torch.tensor(size * 2)).clamp(0, 1))


def augment(
    photo: Image.Image, boxes: Sequence[Box], photo_size: int, rng: random.Random
) -> tuple[Image.Image, Tensor]:
    """A rescaled and perhaps cropped photo, and its `fractions`. A box that the crop lost has no area.

    The sides below are for the official `photo_size` of 800, and shrink with it.
    """
    scale, window = photo_size / 800, (0.0, 0.0, float(photo.width), float(photo.height))
    placed = fractions(boxes, photo.size)
    if rng.random() < 0.5:
        zoom = rng.choice((400, 500, 600)) * scale / min(photo.size)
        visible = placed[:, 2:].gt(0).all(1)
        for _ in range(_CROP_TRIES):
            width, height = (rng.uniform(384 * scale / zoom, min(side, 1333 * scale / zoom)) for side in photo.size)
            x, y = rng.uniform(0, photo.width - width), rng.uniform(0, photo.height - height)
            window = x, y, x + width, y + height
            moved = [(x0 - x, y0 - y, x1 - x, y1 - y) for x0, y0, x1, y1 in boxes]
            placed = fractions(moved, (width, height))
            if placed[visible, 2:].gt(0).all():
                break
    short_side = round(rng.randrange(480, 801, 32) * scale)
    return resized(photo.crop(window), short_side, longest_side(photo_size)), placed
