"""BLIP's three networks. A photo's cross-attention keys and values are computed once and serve all its questions.

`transformers` drops the decoder's cross-attention mask, so its padded batches change answers. Here they do not.
"""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from PIL import Image
from safetensors import safe_open
from tokenizers import Encoding, Tokenizer
from torch import Tensor, nn
from torch.nn import functional as F

from polyglance.errors import ModelError
from polyglance.models.bert import Attend, Bert, BertConfig, Ragged, attention
from polyglance.models.blip.vision import Vision
from polyglance.models.catalog import ANSWERS, model_folder
from polyglance.models.hardware import choose_dtype
from polyglance.models.integers import has_integers
from polyglance.models.weights import checked_file, load_frozen
from polyglance.packs.finding import SHIPPED
from polyglance.packs.format import open_pack
from polyglance.tables import read_json

_DEFAULT_FINGERPRINT = "dd35823a3757"
_TABLES = ("text_encoder.embeddings.word_embeddings.weight", "text_decoder.bert.embeddings.word_embeddings.weight")


@dataclass(frozen=True)
class EncodedPhoto:
    """`memory` has each question layer's keys and values, [1, heads, tokens, head width].

    `log_sizes` and `owners` are those of the vision tower's `Tokens`.
    `patches` are the vision states [3, patches, width] a third, two thirds and all of the way up.
    """

    memory: list[tuple[Tensor, Tensor]]
    log_sizes: Tensor | None
    owners: Tensor
    patches: Tensor


class _Predictions(nn.Module):
    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        width = config.hidden_size
        norm = nn.LayerNorm(width, config.layer_norm_eps)
        self.transform = nn.ModuleDict({"dense": nn.Linear(width, width), "LayerNorm": norm})
        self.decoder = nn.Linear(width, config.vocab_size, bias=False)
        self.bias = nn.Parameter(torch.zeros(config.vocab_size))

    def forward(self, x: Tensor) -> Tensor:
        return self.decoder(self.transform["LayerNorm"](F.gelu(self.transform["dense"](x)))).float().add_(self.bias)


class _Decoder(nn.Module):
    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.bert = Bert(config, cross_attention=True)
        self.cls = nn.ModuleDict({"predictions": _Predictions(config)})


class BlipNetwork(nn.Module):
    """Gradients reach the embedded tokens and adapters that are passed in, unless it was loaded packed."""

    name: str
    _shortcuts: bool

    def __init__(self, folder: Path) -> None:
        super().__init__()
        config, preprocessing = read_json(folder / "config.json"), read_json(folder / "preprocessor_config.json")
        if config.get("model_type") != "blip":
            raise ModelError(f"{folder} holds a {config.get('model_type')} model. `ask` needs BLIP or MDETR.")
        text = BertConfig.read(config["text_config"])
        self.vision_model = Vision(config["vision_config"])
        self.text_encoder = Bert(text, cross_attention=True)
        self.text_decoder = _Decoder(text)
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self.tokenizer.encode_special_tokens = True  # "[SEP]" in a question is text.
        self.answer_start: int = config["text_config"]["bos_token_id"]
        self.answer_end: int = config["text_config"]["sep_token_id"]
        # BLIP was trained with [ENC], which follows [DEC], in place of [CLS]; `transformers` leaves that out.
        self.question_start = self.answer_start + 1
        self.native_size: int = config["vision_config"]["image_size"]
        self._mean, self._std = (np.array(preprocessing[key], np.float32) * 255 for key in ("image_mean", "image_std"))

    @classmethod
    def load(cls, model: str, device: torch.device, pack: bool = True) -> Self:
        """Packed on a CPU, the default model takes two measured shortcuts: merged tokens and 8-bit layers."""
        folder = model_folder(model, ANSWERS.files)
        with torch.device("meta"):
            network = cls(folder)
        weights, tied = folder / "model.safetensors", {"text_decoder.cls.predictions.decoder.weight": _TABLES[1]}
        network.name = _name(weights, network.text_encoder.config.num_hidden_layers)
        exact = os.environ.get("POLYGLANCE_EXACT") == "1"
        network._shortcuts = pack and not exact and network.name == ANSWERS.name and device.type == "cpu"
        grids = open_pack(SHIPPED / "blip-grids").tensors() if network._shortcuts and has_integers() else None
        load_frozen(network, weights, device, choose_dtype(device), pack, _TABLES, tied, grids)
        return network

    @property
    def device(self) -> torch.device:
        return self.vision_model.post_layernorm.weight.device

    def tokenize(self, questions: Sequence[str]) -> list[Encoding]:
        return [self.tokenizer.encode(question) for question in questions]

    def embed(self, questions: Sequence[Encoding]) -> tuple[Tensor, Ragged]:
        ids, layout = Ragged.of([[self.question_start, *question.ids[1:]] for question in questions], self.device)
        return self.text_encoder.embeddings(ids, layout.position), layout

    def answer_ids(self, answer: str) -> tuple[int, ...]:
        return (*self.tokenizer.encode(answer, add_special_tokens=False).ids, self.answer_end)

    @torch.no_grad()
    def encode_photo(self, photo: Image.Image, size: int) -> EncodedPhoto:
        scaled = np.asarray(photo.resize((size, size), Image.Resampling.BICUBIC, reducing_gap=3), np.float32)
        pixels = torch.from_numpy((scaled - self._mean) / self._std).permute(2, 0, 1).to(self.device)
        stages = self.vision_model(pixels, self._shortcuts)
        last, dtype = stages[-1], stages[-1].states.dtype
        memory = [
            (keys.transpose(0, 1).contiguous()[None], values.transpose(0, 1).contiguous()[None])
            for keys, values in self.text_encoder.memory(last.states)
        ]
        patches = torch.stack([stage.states.to(dtype)[stage.owners[1:]] for stage in stages])
        return EncodedPhoto(memory, last.log_sizes(dtype), last.owners, patches)

    def encode_questions(
        self,
        embedded: Tensor,
        layout: Ragged,
        photos: Sequence[tuple[EncodedPhoto, int]],
        adapters: nn.ModuleDict | None = None,
        queries: list[Tensor] | None = None,
    ) -> Tensor:
        """Question states [tokens, width]. Each photo comes with how many of the flat tokens ask about it.

        `queries` receives each layer's cross-attention queries, from which attention maps can be made later.
        """

        def look(layer: int, q: Tensor) -> Tensor:
            if queries is not None:
                queries.append(q)
            parts = zip(photos, q.split([count for _, count in photos]), strict=True)
            seen = [
                attention(q.transpose(0, 1)[None], *photo.memory[layer], photo.log_sizes) for (photo, _), q in parts
            ]
            return torch.cat([part[0].transpose(0, 1) for part in seen])

        return self.text_encoder(embedded, layout, look, adapters)[-1]

    def question_memory(self, states: Tensor, layout: Ragged) -> list[tuple[Tensor, Tensor]]:
        """Each decoder layer's keys and values, [questions, heads, longest, head width]."""
        return [(layout.heads(k), layout.heads(v)) for k, v in self.text_decoder.bert.memory(states)]

    def answer_logits(
        self, states: Tensor, layout: Ragged, answers: Sequence[Sequence[int]]
    ) -> tuple[Tensor, Tensor, Ragged]:
        """For one given answer a question: logits [answer tokens, vocabulary], the tokens, and their layout."""
        previous, rows = Ragged.of([[self.answer_start, *answer[:-1]] for answer in answers], self.device)
        decoder = self.text_decoder.bert
        hidden = decoder(
            decoder.embeddings(previous, rows.position),
            lambda _, q, k, v: rows.attend(q, k, v, causal=True),
            read_questions(self.question_memory(states, layout), layout.key_mask, rows),
        )
        return self.predict(hidden[-1]), Ragged.of(answers, self.device)[0], rows

    def yes_logits(self, first_logits: Tensor) -> Tensor:
        """How much likelier "yes" is than "no", from the logits of each answer's first token."""
        return first_logits[:, self.answer_ids("yes")[0]] - first_logits[:, self.answer_ids("no")[0]]

    def predict(self, hidden: Tensor) -> Tensor:
        return self.text_decoder.cls["predictions"](hidden)


def _name(weights: Path, layers: int) -> str:
    """A name from the weights themselves, so that a copy in a folder is the same model as the one on the hub."""
    norms = [
        "vision_model.post_layernorm",
        *(f"text_encoder.encoder.layer.{i}.output.LayerNorm" for i in range(layers)),
    ]
    with checked_file(weights), safe_open(weights, "pt") as file:
        sample = torch.cat([file.get_tensor(f"{norm}.bias") for norm in norms]).bfloat16().float()
    fingerprint = hashlib.sha256(sample.numpy().tobytes()).hexdigest()[:12]
    return ANSWERS.name if fingerprint == _DEFAULT_FINGERPRINT else f"blip-{fingerprint}"


def read_questions(memory: list[tuple[Tensor, Tensor]], mask: Tensor | None, rows: Ragged) -> Attend:
    """The decoder's cross-attention. `rows` groups its tokens by question."""
    return lambda layer, q: rows.unpad(attention(rows.heads(q), *memory[layer], mask).transpose(1, 2))
