"""Photos as MDETR wants them, and its box format."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def resized(photo: Image.Image, short_side: int, longest: int | None) -> Image.Image:
    """Scale the short side to `short_side`, or to less if the long side would pass `longest`."""
    short, long = sorted(photo.size)
    if longest and long * short_side > longest * short:
        short_side = max(1, round(longest * short / long))
    long_side = short_side * long // short
    if longest and short_side == 1:  # A sliver, whose short side could not shrink any further.
        long_side = min(long_side, longest)
    size = (short_side, long_side) if photo.width < photo.height else (long_side, short_side)
    return photo.resize(size, Image.Resampling.BILINEAR)


def longest_side(photo_size: int) -> int:
    """1333 for the official 800."""
    return photo_size * 1333 // 800


def batch_photos(photos: Sequence[Image.Image], device: torch.device) -> tuple[Tensor, Tensor]:
    """Normalised pixels [B, 3, H, W], padded right and below, and [B, H, W] that is true on the padding."""
    height, width = max(photo.height for photo in photos), max(photo.width for photo in photos)
    pixels = torch.zeros(len(photos), height, width, 3)
    padding = torch.ones(len(photos), height, width, dtype=torch.bool)
    for index, photo in enumerate(photos):
        values = torch.from_numpy(np.array(photo)) / 255
        pixels[index, : photo.height, : photo.width] = (values - torch.tensor(_MEAN)) / torch.tensor(_DEVIATION)
        padding[index, : photo.height, : photo.width] = False
    return pixels.permute(0, 3, 1, 2).to(device), padding.to(device)


def corners(boxes: Tensor) -> Tensor:
    """(cx, cy, w, h) -> (x0, y0, x1, y1)."""
    return torch.cat((boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2), -1)


def centred(boxes: Tensor) -> Tensor:
    """(x0, y0, x1, y1) -> (cx, cy, w, h)."""
    return torch.cat(((boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]), -1)
