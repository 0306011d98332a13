"""BLIP's vision transformer, at any photo size. Submodules carry the checkpoint's names."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from polyglance.models.bert import attention
from polyglance.models.hardware import linear_gelu

# Each of these layers merges this share of the photo's patches away. Chosen on training questions.
_MERGING_LAYERS, _MERGED_SHARE = (1, 4, 7), 1 / 9


@dataclass(frozen=True)
class Tokens:
    """`states` [tokens, width]. `owners` gives the token that holds the class token, and then each patch."""

    states: Tensor
    owners: Tensor

    def log_sizes(self, dtype: torch.dtype) -> Tensor | None:
        """Added to attention scores, these give a merged token the weight of all its patches."""
        return self.owners.bincount().log().to(dtype)[None] if len(self.states) < len(self.owners) else None

    def merged(self, keys: Tensor, count: int) -> "Tokens":
        """Token merging (Bolya et al. 2023): the `count` odd tokens that are most like an even one join it.

        Unlike a smaller photo, this takes its savings from sky and walls, and leaves small things alone.
        """
        unit = F.normalize(keys.float(), dim=1)
        likeness, partners = (unit[1::2] @ unit[2::2].T).max(1)
        leaving, places = likeness.topk(count).indices, torch.arange(len(keys), device=keys.device)
        places[1 + 2 * leaving] = 2 + 2 * partners[leaving]
        places = places.unique(return_inverse=True)[1]
        owners, sizes = places[self.owners], self.owners.bincount()
        states = self.states.new_zeros(len(keys) - count, self.states.shape[1])
        return Tokens(states.index_add_(0, places, self.states * (sizes / owners.bincount()[places])[:, None]), owners)


class _Layer(nn.Module):
    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        width, hidden, self.heads = config["hidden_size"], config["intermediate_size"], config["num_attention_heads"]
        self.layer_norm1, self.layer_norm2 = (nn.LayerNorm(width, config["layer_norm_eps"]) for _ in range(2))
        self.self_attn = nn.ModuleDict({"qkv": nn.Linear(width, 3 * width), "projection": nn.Linear(width, width)})
        self.mlp = nn.ModuleDict({"fc1": nn.Linear(width, hidden), "fc2": nn.Linear(hidden, width)})

    def forward(self, tokens: Tokens, merges: int) -> Tokens:
        x, dtype = tokens.states, self.layer_norm1.weight.dtype
        qkv = self.self_attn["qkv"](self.layer_norm1(x.to(dtype))).unflatten(1, (3, self.heads, -1))
        q, k, v = qkv[None].permute(2, 0, 3, 1, 4)
        mixed = attention(q, k, v, tokens.log_sizes(dtype))[0].transpose(0, 1).flatten(1)
        tokens = replace(tokens, states=x + self.self_attn["projection"](mixed))
        if merges:
            tokens = tokens.merged(qkv[:, 1].flatten(1), merges)
        x = tokens.states
        return replace(tokens, states=x + self.mlp["fc2"](linear_gelu(self.mlp["fc1"], self.layer_norm2(x.to(dtype)))))


class _Embeddings(nn.Module):
    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        width, patch = config["hidden_size"], config["patch_size"]
        self.class_embedding = nn.Parameter(torch.zeros(1, 1, width))
        self.patch_embedding = nn.Conv2d(3, width, patch, patch)
        self.position_embedding = nn.Parameter(torch.zeros(1, (config["image_size"] // patch) ** 2 + 1, width))
        self._positions: dict[int, Tensor] = {}

    def forward(self, pixels: Tensor) -> Tensor:
        patches = self.patch_embedding(pixels[None].to(self.class_embedding.dtype))[0]
        return torch.cat([self.class_embedding[0], patches.flatten(1).T]) + self._resized(patches.shape[-1])

    def _resized(self, side: int) -> Tensor:
        if side not in self._positions:
            table = self.position_embedding[0].float()
            grid = table[1:].T.unflatten(1, (round((len(table) - 1) ** 0.5), -1))
            resized = F.interpolate(grid[None], (side, side), mode="bicubic")[0]
            self._positions[side] = torch.cat([table[:1], resized.flatten(1).T])
        return self._positions[side]


class Vision(nn.Module):
    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        self.embeddings = _Embeddings(config)
        layers = nn.ModuleList(_Layer(config) for _ in range(config["num_hidden_layers"]))
        self.encoder = nn.ModuleDict({"layers": layers})
        self.post_layernorm = nn.LayerNorm(config["hidden_size"], config["layer_norm_eps"])

    def forward(self, pixels: Tensor, merge: bool) -> list[Tokens]:
        """The tokens a third, two thirds and all of the way up, from square normalised pixels.

        The running sum stays in float32, where bfloat16 would lose most.
        """
        x, stages = self.embeddings(pixels), []
        tokens = Tokens(x, torch.arange(len(x), device=x.device))
        for index, layer in enumerate(self.encoder["layers"].children()):
            stages.append(tokens := layer(tokens, int(_MERGED_SHARE * len(x)) * (merge and index in _MERGING_LAYERS)))
        output = self.post_layernorm(tokens.states.to(self.post_layernorm.weight.dtype))
        return [*(stages[(len(stages) * third - 1) // 3] for third in (1, 2)), replace(tokens, states=output)]
