"""The encoder that mixes a photo with a question, and the decoder whose queries read from it."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def sine_positions(padding: Tensor, width: int) -> Tensor:
    """[B, h, w], true on padding -> [B, h·w, width]: the row's code, then the column's."""
    periods = 10000 ** (2 * (torch.arange(width // 2, device=padding.device) // 2) / (width // 2))
    codes = []
    for axis in (1, 2):
        count = (~padding).cumsum(axis, dtype=torch.float32)
        angles = (2 * math.pi * count / (count.narrow(axis, -1, 1) + 1e-6))[..., None] / periods
        codes.append(torch.stack((angles[..., 0::2].sin(), angles[..., 1::2].cos()), -1).flatten(3))
    return torch.cat(codes, -1).flatten(1, 2)


class _Layer(nn.Module):
    def __init__(self, width: int, heads: int, inner: int, dropout: float) -> None:
        super().__init__()
        self.self_attn = nn.MultiheadAttention(width, heads, dropout, batch_first=True)
        self.linear1, self.linear2 = nn.Linear(width, inner), nn.Linear(inner, width)
        self.norm1, self.drop = nn.LayerNorm(width), nn.Dropout(dropout)

    def attend_to_self(self, x: Tensor, positions: Tensor, padding: Tensor | None = None) -> Tensor:
        placed = x + positions
        return self.norm1(x + self.drop(self.self_attn(placed, placed, x, padding, need_weights=False)[0]))

    def feed_forward(self, x: Tensor) -> Tensor:
        return x + self.drop(self.linear2(self.drop(F.relu(self.linear1(x)))))


class EncoderLayer(_Layer):
    def __init__(self, width: int, heads: int, inner: int, dropout: float) -> None:
        super().__init__(width, heads, inner, dropout)
        self.norm2 = nn.LayerNorm(width)

    def forward(self, x: Tensor, positions: Tensor, padding: Tensor) -> Tensor:
        return self.norm2(self.feed_forward(self.attend_to_self(x, positions, padding)))


class DecoderLayer(_Layer):
    """Despite its name, `cross_attn_image` attends to the question too."""

    def __init__(self, width: int, heads: int, inner: int, dropout: float) -> None:
        super().__init__(width, heads, inner, dropout)
        self.cross_attn_image = nn.MultiheadAttention(width, heads, dropout, batch_first=True)
        self.norm3, self.norm4 = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, y: Tensor, queries: Tensor, memory: Tensor, positions: Tensor, padding: Tensor) -> Tensor:
        y = self.attend_to_self(y, queries)
        read = self.cross_attn_image(y + queries, memory + positions, memory, padding, need_weights=False)[0]
        return self.norm4(self.feed_forward(self.norm3(y + self.drop(read))))


class Encoder(nn.Module):
    def __init__(self, layers: list[EncoderLayer]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, x: Tensor, positions: Tensor, padding: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x, positions, padding)
        return x


class Decoder(nn.Module):
    def __init__(self, layers: list[DecoderLayer], width: int) -> None:
        super().__init__()
        self.layers, self.norm = nn.ModuleList(layers), nn.LayerNorm(width)

    def forward(self, queries: Tensor, memory: Tensor, positions: Tensor, padding: Tensor) -> list[Tensor]:
        """Each layer's output, [B, queries, width]."""
        y, outputs = queries.new_zeros(len(memory), *queries.shape), []
        for layer in self.layers:
            y = layer(y, queries, memory, positions, padding)
            outputs.append(self.norm(y))
        return outputs
