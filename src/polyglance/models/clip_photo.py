"""The image tower of CLIP and SigLIP. `transformers` supplies it with its own preprocessing, whatever the variant."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from polyglance.errors import ModelError
from polyglance.models.hardware import PackedLinear, choose_dtype, pack_linears
from polyglance.processes import chunks

_TOWERS = {"clip": "CLIPVisionModelWithProjection", "siglip": "SiglipVisionModel", "siglip2": "Siglip2VisionModel"}
_MAX_ASPECT = 20


@contextmanager
def _loading(folder: Path) -> Iterator[None]:
    """Keep `transformers` silent about the other tower's weights, and turn its errors into one line."""
    logging = transformers.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except Exception as error:  # Each weight format has its own errors.
        cause = str(error).strip().partition("\n")[0][:200].rstrip(".")
        raise ModelError(
            f"The model in {folder} cannot be loaded ({cause}). Download it again, or save it with its processor."
        ) from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def _pretrained(class_name: str, folder: Path, **options: Any) -> Any:
    model, report = getattr(transformers, class_name).from_pretrained(folder, output_loading_info=True, **options)
    if report["missing_keys"]:
        raise ValueError(f"it lacks {min(report['missing_keys'])}")
    return model


def stored_weights(folder: Path) -> dict[str, Tensor]:
    """Both towers' tensors, from shards or PyTorch's own format, which `transformers` reads without running code."""
    with _loading(folder):
        return _pretrained("AutoModel", folder).state_dict()


class PhotoTower:
    def __init__(self, folder: Path, kind: str, device: torch.device) -> None:
        self._device, self._dtype, self._crops = device, choose_dtype(device), kind == "clip"
        with _loading(folder):
            config = transformers.AutoConfig.from_pretrained(folder)
            if kind == "clip":  # The tower's own copy of this setting is often left at its default.
                config.vision_config.projection_dim = config.projection_dim
            self._processor = AutoImageProcessor.from_pretrained(folder, backend="pil")
            # Left with `requires_grad`: without it, SigLIP's pooling copies a weight matrix for every patch.
            self._model = _pretrained(_TOWERS[kind], folder, config=config.vision_config, dtype=self._dtype).to(device)
        encoder = getattr(self._model, "vision_model", self._model).encoder
        pack_linears(encoder)
        for mlp in (layer.mlp for layer in encoder.layers):
            # The exact GELU, which oneDNN fuses, differs from SigLIP's approximation by less than bfloat16 resolves.
            gelu = config.vision_config.hidden_act.startswith("gelu") and self._dtype == torch.bfloat16
            if gelu and isinstance(mlp.fc1, PackedLinear):
                mlp.fc1.forward, mlp.activation_fn = partial(mlp.fc1.forward, gelu=True), nn.Identity()  # type: ignore[method-assign]
        # On a CPU, larger batches fall out of its caches.
        self._batch = 4 * torch.get_num_threads() if device.type == "cpu" else 64
        self.size: int = getattr(config.vision_config, "image_size", 512)

    def prepare(self, photo: Image.Image) -> dict[str, Tensor]:
        """One RGB photo as the tower's input. Safe to call from several threads."""
        width, height = photo.size
        if self._crops and max(width, height) > _MAX_ASPECT * min(width, height):
            # CLIP scales the short side up before it crops the centre, which for a strip could take gigabytes.
            across, down = min(width, _MAX_ASPECT * height), min(height, _MAX_ASPECT * width)
            left, top = (width - across) // 2, (height - down) // 2
            photo = photo.crop((left, top, left + across, top + down))
        if (factor := min(photo.size) // (2 * self.size)) > 1:
            photo = photo.reduce(factor)
        # Naming the layout keeps a photo one or three pixels high from being read as channels first.
        return dict(self._processor(np.asarray(photo), input_data_format="channels_last", return_tensors="pt"))

    def encode(self, prepared: Sequence[dict[str, Tensor]]) -> Tensor:
        return torch.cat([self._encode_batch(batch) for batch in chunks(prepared, self._batch)])

    @torch.inference_mode()
    def _encode_batch(self, prepared: Sequence[dict[str, Tensor]]) -> Tensor:
        inputs = {name: torch.cat([photo[name] for photo in prepared]).to(self._device) for name in prepared[0]}
        output = self._model(**inputs | {"pixel_values": inputs["pixel_values"].to(self._dtype)})
        return F.normalize((output.image_embeds if self._crops else output.pooler_output).float(), dim=-1).cpu()
