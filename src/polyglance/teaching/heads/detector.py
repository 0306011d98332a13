"""More training boxes: an open-vocabulary detector labels photos that have none. It is never used at inference."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from polyglance.images import load_photo
from polyglance.models.hardware import choose_dtype, pack_linears
from polyglance.terminal import track

DETECTOR = "google/owlvit-base-patch32"
_SURE, _LIKELY = 0.16, 0.6


@torch.no_grad()
def detect(photos: Sequence[Path], nouns: Sequence[str], device: torch.device) -> Iterator[dict[str, Any]]:
    """Rows of `image`, `phrase` and `box`: for each noun that the detector is sure of, its likely instances."""
    from transformers import OwlViTForObjectDetection, OwlViTProcessor

    processor: Any = OwlViTProcessor.from_pretrained(DETECTOR)
    model: Any = OwlViTForObjectDetection.from_pretrained(DETECTOR, dtype=choose_dtype(device))
    pack_linears(model.to(device).owlvit.vision_model)
    tokens = processor.tokenizer([f"a photo of a {noun}" for noun in nouns], padding=True, return_tensors="pt")
    queries = model.owlvit.text_projection(model.owlvit.text_model(**tokens.to(device)).pooler_output)[None]
    side, images = model.config.vision_config.image_size, processor.image_processor
    for path in track(photos, "Detecting"):
        photo = load_photo(path)
        scaled = np.asarray(photo.pixels.resize((side, side), Image.Resampling.BICUBIC)) / 255
        pixels = torch.tensor((scaled - images.image_mean) / images.image_std).permute(2, 0, 1)
        grid = model.image_embedder(pixels[None].to(device, model.dtype))[0]
        scores = model.class_predictor(grid.flatten(1, 2), queries)[0][0].float().sigmoid()
        centres, sizes = model.box_predictor(grid.flatten(1, 2), grid)[0].float().chunk(2, 1)
        boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], 1).clamp(0, 1).cpu() * torch.tensor(
            photo.size * 2
        )
        best = scores.amax(0)
        kept = (best > _SURE) & (scores > _LIKELY * best) & (scores > _LIKELY * scores.amax(1, keepdim=True))
        for place, noun in kept.nonzero().tolist():
            yield {"image": path.name, "phrase": nouns[noun], "box": [round(x, 1) for x in boxes[place].tolist()]}
