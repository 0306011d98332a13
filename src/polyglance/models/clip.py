"""CLIP and SigLIP models, from a hub name or a folder. Each tower is loaded when it is first needed."""

import hashlib
import threading
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from PIL import Image
from safetensors import SafetensorError, safe_open
from tokenizers import Tokenizer
from torch import Tensor

from polyglance.errors import ModelError
from polyglance.models.catalog import MATCHING, model_folder
from polyglance.models.clip_text import TOKEN_TABLE, TextTower, Weights, block_prefix, changed
from polyglance.models.hardware import choose_device, choose_dtype
from polyglance.processes import chunks
from polyglance.tables import read_json

if TYPE_CHECKING:
    from polyglance.models.clip_photo import PhotoTower

_KINDS = ("clip", "siglip", "siglip2")
_SETTINGS = ("config.json", "tokenizer.json", "tokenizer_config.json")
_WEIGHTS = ("model*.safetensors*", "pytorch_model*.bin*")
_TEXT_BATCH = 16


class ClipModel:
    """A `MatchingModel`. It is safe to share between threads."""

    def __init__(self, model: str | None = None, device: str | None = None) -> None:
        model = str(model or MATCHING.name)
        self.device = choose_device(device)
        self._folder = _fetch(model)
        self.name = str(self._folder.resolve()) if Path(model).expanduser().is_dir() else model
        self._config = read_json(self._folder / "config.json")
        self._kind = self._config["model_type"]
        self._lock = threading.RLock()
        self._text: TextTower | None = None
        self._photo: PhotoTower | None = None

    @property
    def photo_identity(self) -> str:
        files = [path for name in (*_WEIGHTS, "*config.json") for path in sorted(self._folder.glob(name))]
        stamps = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
        return hashlib.sha256(repr(stamps).encode()).hexdigest()[:20]

    @cached_property
    def text_identity(self) -> str:
        tower = self.text_tower
        digest = hashlib.sha256()
        for name in (tower.projection, block_prefix(tower.depth - 1) + "self_attn.v_proj"):
            digest.update(tower.weights[f"{name}.weight"].bfloat16().cpu().view(torch.int16).numpy().tobytes())
        return digest.hexdigest()[:20]

    @property
    def logit_scale(self) -> float:
        return self.text_tower.weights["logit_scale"].exp().item()

    @property
    def multilingual(self) -> bool:
        # The English models have at most 49,408 tokens, and the multilingual ones at least 250,000.
        return len(self.text_tower.weights[TOKEN_TABLE]) > 100_000

    @property
    def photo_size(self) -> int:
        return self._photo_tower.size

    @property
    def text_tower(self) -> TextTower:
        with self._lock:
            if self._text is None:
                self._text = self._load_text()
            return self._text

    def adapt(self, learned: Weights) -> Weights:
        tower = self.text_tower
        altered = changed(tower.weights, learned)
        return {**tower.weights, **{name: x.to(tower.weights[name].dtype) for name, x in altered.items()}}

    @torch.inference_mode()
    def encode_texts(self, texts: Sequence[str], weights: Weights | None = None) -> Tensor:
        tower = self.text_tower
        batches = map(tower.tokenize, chunks(texts, _TEXT_BATCH))
        vectors = [tower.upper(tower.lower(b.ids, 0), b.ends, 0, weights or tower.weights).cpu() for b in batches]
        return self._finite(torch.cat(vectors))

    def would_cut(self, text: str) -> bool:
        return self.text_tower.tokenize([text]).cut[0]

    def prepare_photo(self, photo: Image.Image) -> Any:
        return self._photo_tower.prepare(photo)

    def encode_photos(self, prepared: Sequence[Any]) -> Tensor:
        return self._finite(self._photo_tower.encode(prepared))

    @property
    def _photo_tower(self) -> "PhotoTower":
        with self._lock:
            if self._photo is None:
                from polyglance.models.clip_photo import PhotoTower

                self._photo = PhotoTower(self._folder, self._kind, self.device)
            return self._photo

    def _finite(self, vectors: Tensor) -> Tensor:
        if not vectors.isfinite().all():
            raise ModelError(f"{self.name} gave values that are not finite. Download the model or the pack again.")
        return vectors

    def _load_text(self) -> TextTower:
        dtype = choose_dtype(self.device)
        cast = dtype != torch.float32  # Then even the small tensors are copied, so that the file's pages are let go.
        try:
            stored = self._stored_text_weights()
            # The token table is two thirds of the tower. Left in its file, only the rows in use take memory.
            weights = {TOKEN_TABLE: self._stored_table(stored)} | {
                name: x.to(self.device, dtype if x.ndim == 2 and "embeddings" not in name else torch.float32, copy=cast)
                for name, x in stored.items()
            }
            pad = read_json(self._folder / "tokenizer_config.json")["pad_token"]
            return TextTower(
                weights,
                self._config.get("text_config") or {},
                Tokenizer.from_file(str(self._folder / "tokenizer.json")),
                pad["content"] if isinstance(pad, dict) else pad,
                causal=self._kind == "clip",
            )
        except (SafetensorError, KeyError) as error:
            raise ModelError(f"{self.name} is damaged or incomplete ({error}). Download or save it again.") from error

    def _stored_text_weights(self) -> dict[str, Tensor]:
        wanted = ("text_", "logit_scale")
        if (path := self._folder / "model.safetensors").is_file():
            file = safe_open(path, "pt")
            return {name: file.get_tensor(name) for name in file.offset_keys() if name.startswith(wanted)}
        from polyglance.models.clip_photo import stored_weights

        return {name: x for name, x in stored_weights(self._folder).items() if name.startswith(wanted)}

    def _stored_table(self, stored: dict[str, Tensor]) -> Tensor:
        """Take the token table out of `stored`, mapped anew so that it does not hold the other tensors' pages."""
        table, path = stored.pop(TOKEN_TABLE), self._folder / "model.safetensors"
        return safe_open(path, "pt").get_tensor(TOKEN_TABLE) if path.is_file() else table


def _fetch(model: str) -> Path:
    """A folder with the model's settings and weights. The kind is checked before anything large is downloaded."""
    if model == MATCHING.name:
        return model_folder(model, MATCHING.files)
    config = read_json(model_folder(model, ["config.json"]) / "config.json")
    if not isinstance(config, dict) or config.get("model_type") not in _KINDS:
        raise ModelError(f"{model} is not a CLIP or SigLIP model. Give one that is, or leave --model out.")
    folder = model_folder(model, _SETTINGS)
    if any(any(folder.glob(pattern)) for pattern in _WEIGHTS):
        return folder
    if Path(model).expanduser().is_dir():
        raise ModelError(f"The model folder {model} lacks model.safetensors. Save the whole model there.")
    from huggingface_hub import list_repo_files

    try:
        names = [name for name in list_repo_files(model) if "/" not in name]
    except Exception as error:  # The hub client raises its own, its HTTP library's and the system's errors.
        raise ModelError(f"The weights of {model} could not be downloaded. Check the connection.") from error
    weights = [[name for name in names if Path(name).match(pattern)] for pattern in _WEIGHTS]
    processors = [name for name in names if name.endswith("processor_config.json")]
    return model_folder(model, [*_SETTINGS, *processors, *(weights[0] or weights[1] or ["model.safetensors"])])
