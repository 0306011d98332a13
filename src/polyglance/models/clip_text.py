"""The text tower of CLIP and SigLIP, as functions over a table of weights.

A pack or a momentum copy is then only another table that shares most of its tensors, so nothing is ever patched in
place. It also starts without `transformers`, whose import takes longer than a query.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional as F

from polyglance.errors import ModelError

Weights = Mapping[str, Tensor]

TOKEN_TABLE = "text_model.embeddings.token_embedding.weight"
DOWN, UP = ":down", ":up"
# `transformers` leaves a setting out of config.json when it has its default value.
_DEFAULTS: dict[bool, dict[str, Any]] = {
    True: {"num_attention_heads": 8, "hidden_act": "quick_gelu", "layer_norm_eps": 1e-5},
    False: {"num_attention_heads": 12, "hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6},
}
_ACTIVATIONS = {
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
    "gelu_pytorch_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "gelu": F.gelu,
}


@dataclass(frozen=True)
class Tokens:
    """`ids` is [texts, positions]; `ends` is the position that stands for each text; `cut` marks overlong ones."""

    ids: Tensor
    ends: Tensor
    cut: list[bool]


def block_prefix(block: int) -> str:
    return f"text_model.encoder.layers.{block}."


def changed(weights: Weights, learned: Weights) -> dict[str, Tensor]:
    """The float32 tensors that `learned` alters. It holds differences: whole, or as `:up` @ `:down`."""
    result = {}
    for name, tensor in learned.items():
        if not name.endswith(DOWN):
            target = name.removesuffix(UP)
            difference = tensor.float() @ learned[target + DOWN].float() if name.endswith(UP) else tensor
            result[target] = weights[target].float() + difference.to(weights[target].device)
    return result


class TextTower:
    """CLIP (`causal`) pools the end-of-text token. SigLIP pools the last position and attends to its padding."""

    def __init__(self, weights: Weights, config: Mapping[str, Any], tokenizer: Tokenizer, pad: str, causal: bool):
        settings = _DEFAULTS[causal] | dict(config)
        if settings["hidden_act"] not in _ACTIVATIONS:
            raise ModelError(f"The activation {settings['hidden_act']} is not CLIP's or SigLIP's. Use another model.")
        self.weights = weights
        self.causal = causal
        self.depth = sum(name.endswith(".mlp.fc1.weight") for name in weights)
        self.projection = "text_projection" if causal else "text_model.head"
        self._positions = weights["text_model.embeddings.position_embedding.weight"]
        self.context, self.width = self._positions.shape
        self.device = self._positions.device
        self.dtype = weights[f"{self.projection}.weight"].dtype
        self._heads, self._epsilon = settings["num_attention_heads"], settings["layer_norm_eps"]
        self._activation = _ACTIVATIONS[settings["hidden_act"]]
        self._tokenizer = tokenizer
        tokenizer.enable_truncation(self.context)
        # SigLIP was trained on exactly `context` positions and collapses on fewer.
        tokenizer.enable_padding(pad_id=tokenizer.token_to_id(pad), length=None if causal else self.context)

    def tokenize(self, texts: Sequence[str]) -> Tokens:
        encodings = self._tokenizer.encode_batch([" ".join(text.lower().split()) for text in texts])
        ends = [sum(encoding.attention_mask) - 1 if self.causal else self.context - 1 for encoding in encodings]
        ids = torch.tensor([encoding.ids for encoding in encodings])
        return Tokens(ids, torch.tensor(ends, device=self.device), [bool(e.overflowing) for e in encodings])

    def lower(self, ids: Tensor, blocks: int) -> Tensor:
        """The frozen states [texts, positions, width] after the first `blocks` blocks."""
        table = self.weights[TOKEN_TABLE]
        states = table[ids.to(table.device)].to(self.device).float() + self._positions[: ids.shape[1]]
        for block in range(blocks):
            states = self._block(states, self.weights, block_prefix(block))
        return states

    def upper(self, states: Tensor, ends: Tensor, first: int, weights: Weights) -> Tensor:
        """Unit vectors [texts, dimensions], from the states that enter block `first`."""
        states = states.float()
        for block in range(first, self.depth - 1):
            states = self._block(states, weights, block_prefix(block))
        pooled = self._block(states, weights, block_prefix(self.depth - 1), ends)[:, 0]
        pooled = self._norm(pooled, weights, "text_model.final_layer_norm")
        return F.normalize(self._linear(pooled, weights, self.projection).float(), dim=-1)

    def _block(self, states: Tensor, weights: Weights, prefix: str, ends: Tensor | None = None) -> Tensor:
        """With `ends`, only the pooled position is computed, which is a sixth of the work."""
        source = asking = self._norm(states, weights, prefix + "layer_norm1").to(self.dtype)
        mask = None
        if ends is not None:
            rows = torch.arange(len(states), device=self.device)
            states, asking = states[rows, ends, None], source[rows, ends, None]
            mask = (torch.arange(source.shape[1], device=self.device) <= ends[:, None])[:, None, None]
        query, key, value = (
            self._linear(x, weights, f"{prefix}self_attn.{name}_proj").unflatten(-1, (self._heads, -1)).transpose(1, 2)
            for name, x in (("q", asking), ("k", source), ("v", source))
        )
        mixed = F.scaled_dot_product_attention(query, key, value, mask, is_causal=self.causal and mask is None)
        states = states + self._linear(mixed.transpose(1, 2).flatten(2), weights, prefix + "self_attn.out_proj")
        hidden = self._linear(self._norm(states, weights, prefix + "layer_norm2"), weights, prefix + "mlp.fc1")
        return states + self._linear(self._activation(hidden), weights, prefix + "mlp.fc2")

    def _linear(self, x: Tensor, weights: Weights, name: str) -> Tensor:
        bias = weights.get(f"{name}.bias")
        weight = weights[f"{name}.weight"].to(self.dtype)
        return F.linear(x.to(self.dtype), weight, None if bias is None else bias.to(self.dtype))

    def _norm(self, x: Tensor, weights: Weights, name: str) -> Tensor:
        scale, shift = weights[f"{name}.weight"].float(), weights[f"{name}.bias"].float()
        return F.layer_norm(x, (self.width,), scale, shift, self._epsilon)
