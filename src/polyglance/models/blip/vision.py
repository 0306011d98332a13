"""BLIP's vision transformer, at any photo size. Submodules carry the checkpoint's names."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from polyglance.models.bert import attention
from polyglance.models.hardware import linear_gelu


class _Layer(nn.Module):
    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        width, hidden, self.heads = config["hidden_size"], config["intermediate_size"], config["num_attention_heads"]
        self.layer_norm1, self.layer_norm2 = (nn.LayerNorm(width, config["layer_norm_eps"]) for _ in range(2))
        self.self_attn = nn.ModuleDict({"qkv": nn.Linear(width, 3 * width), "projection": nn.Linear(width, width)})
        self.mlp = nn.ModuleDict({"fc1": nn.Linear(width, hidden), "fc2": nn.Linear(hidden, width)})

    def forward(self, x: Tensor) -> Tensor:
        dtype = self.layer_norm1.weight.dtype
        qkv = self.self_attn["qkv"](self.layer_norm1(x.to(dtype)))
        q, k, v = qkv.view(1, len(x), 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        x = x + self.self_attn["projection"](attention(q, k, v)[0].transpose(0, 1).flatten(1))
        return x + self.mlp["fc2"](linear_gelu(self.mlp["fc1"], self.layer_norm2(x.to(dtype))))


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

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """The states [1 + patches, width] after each layer, from square normalised pixels. The last is the output.

        The running sum stays in float32, where bfloat16 would lose most.
        """
        x, states = self.embeddings(pixels), []
        for layer in self.encoder["layers"].children():
            states.append(x := layer(x))
        return [*states[:-1], self.post_layernorm(x.to(self.post_layernorm.weight.dtype))]
