"""Post-norm transformer text layers, shared by BLIP, the multilingual encoder and MDETR's RoBERTa.

Submodules carry the names of the published checkpoints, so those load as they are. Tokens of all sequences lie in one
flat [tokens, width] tensor: linear layers never see padding, and only attention pads.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from polyglance.models.hardware import linear_gelu

Attend = Callable[[int, Tensor], Tensor]
"""Cross-attention: (layer index, queries [tokens, heads, head width]) -> values of the same shape."""
SelfAttend = Callable[[int, Tensor, Tensor, Tensor], Tensor]
"""Self-attention: (layer index, queries, keys, values) -> values, each [tokens, heads, head width]."""
# More attention scores than this outgrow a CPU's cache, and their memory goes back to the system after each use.
_MOST_SCORES = 1_500_000
_SHORT_TEXT = 128


@dataclass(frozen=True)
class BertConfig:
    vocab_size: int
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    max_position_embeddings: int = 512
    type_vocab_size: int = 0
    layer_norm_eps: float = 1e-12
    dropout: float = 0.0
    first_position: int = 0

    @classmethod
    def read(cls, config: Mapping[str, Any]) -> Self:
        """From the fields of a `config.json`."""
        return cls(**{field.name: config[field.name] for field in fields(cls) if field.name in config})


def attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, dropout: float = 0.0) -> Tensor:
    """Attention over [batch, heads, tokens, head width]; `mask` is true where a key may be seen, or is added to scores.

    On a CPU the fused kernel is slower than plain products, and its result depends on the padding. So do float32
    sums, in their last bit, which 8-bit layers would magnify; short texts are therefore summed in float64.
    """
    if not q.is_cpu:
        return F.scaled_dot_product_attention(q, k, v, mask, dropout)
    if q.dtype == torch.float32 and k.shape[2] <= _SHORT_TEXT and not torch.is_grad_enabled():
        return attention(q.double(), k.double(), v.double(), mask, dropout).float()
    if q.shape[1] > 1 and q.shape[:3].numel() * k.shape[2] > _MOST_SCORES:
        halves = zip(*(part.chunk(2, 1) for part in (q, k, v)), strict=True)
        return torch.cat([attention(q, k, v, mask, dropout) for q, k, v in halves], 1)
    scores = (q * q.shape[-1] ** -0.5) @ k.transpose(-1, -2)
    if mask is not None:
        scores += mask if mask.is_floating_point() else ~mask * scores.new_tensor(-1e4)
    return F.dropout(scores.softmax(-1), dropout) @ v


class Ragged:
    """Where each sequence lies in a flat tensor."""

    def __init__(self, lengths: Sequence[int], device: torch.device) -> None:
        self.lengths = list(lengths)
        self.mask = torch.arange(max(lengths), device=device) < torch.tensor(lengths, device=device)[:, None]
        self.owner, self.position = self.mask.nonzero(as_tuple=True)
        self.even = min(lengths) == max(lengths)
        self._flat = self.owner * self.mask.shape[1] + self.position
        self._padded = (self.mask.flatten().cumsum(0) - 1).clamp(min=0)

    @classmethod
    def of(cls, sequences: Sequence[Sequence[int]], device: torch.device) -> tuple[Tensor, Self]:
        """Flat token ids, and their layout."""
        ids = torch.tensor([token for sequence in sequences for token in sequence], device=device)
        return ids, cls([len(sequence) for sequence in sequences], device)

    def pad(self, flat: Tensor) -> Tensor:
        """[tokens, ...] -> [sequences, longest, ...]. Padding repeats real tokens; `mask` tells them apart."""
        return (flat if self.even else flat.index_select(0, self._padded)).unflatten(0, self.mask.shape)

    def unpad(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1) if self.even else padded.flatten(0, 1).index_select(0, self._flat)

    def heads(self, flat: Tensor) -> Tensor:
        """[tokens, heads, head width] -> [sequences, heads, longest, head width], as attention wants it."""
        return self.pad(flat).transpose(1, 2)

    @property
    def key_mask(self) -> Tensor | None:
        return None if self.even else self.mask[:, None, None]

    def attend(self, q: Tensor, k: Tensor, v: Tensor, causal: bool = False, dropout: float = 0.0) -> Tensor:
        mask = torch.ones_like(self.mask[0]).expand(self.mask.shape[1], -1).tril() if causal else self.key_mask
        mixed = attention(self.heads(q), self.heads(k), self.heads(v), mask, dropout)
        return self.unpad(mixed.transpose(1, 2))


class Adapter(nn.Module):
    """A Pfeiffer bottleneck (Pfeiffer et al. 2020). It starts by changing nothing."""

    def __init__(self, width: int, reduction: int = 16) -> None:
        super().__init__()
        self.down, self.up = nn.Linear(width, width // reduction), nn.Linear(width // reduction, width)
        nn.init.normal_(self.down.weight, std=0.02)
        for tensor in (self.down.bias, self.up.weight, self.up.bias):
            nn.init.zeros_(tensor)

    def forward(self, x: Tensor) -> Tensor:
        return self.up(F.relu(self.down(x)))


class _Output(nn.Module):
    def __init__(self, inputs: int, config: BertConfig) -> None:
        super().__init__()
        self.dense = nn.Linear(inputs, config.hidden_size)
        self.LayerNorm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.dropout = config.dropout

    def forward(self, x: Tensor, residual: Tensor, adapter: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        x = F.dropout(self.dense(x), self.dropout, self.training) + residual
        return self.LayerNorm(x if adapter is None else x + adapter(self.LayerNorm(x)))


class _Attention(nn.Module):
    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        width = config.hidden_size
        self.self = nn.ModuleDict({name: nn.Linear(width, width) for name in ("query", "key", "value")})
        self.output = _Output(width, config)
        self.head_count = config.num_attention_heads

    def project(self, name: str, x: Tensor) -> Tensor:
        return self.self[name](x).unflatten(-1, (self.head_count, -1))


class _Layer(nn.Module):
    def __init__(self, config: BertConfig, cross_attention: bool) -> None:
        super().__init__()
        self.attention = _Attention(config)
        if cross_attention:
            self.crossattention = _Attention(config)
        self.intermediate = nn.ModuleDict({"dense": nn.Linear(config.hidden_size, config.intermediate_size)})
        self.output = _Output(config.intermediate_size, config)


class _Embeddings(nn.Module):
    def __init__(self, config: BertConfig) -> None:
        super().__init__()

        def table(rows: int) -> nn.Embedding:
            # Drawing a random table on the meta device makes torch import its compiler, which takes a second.
            weight = torch.empty(rows, config.hidden_size)
            return nn.Embedding.from_pretrained(weight if weight.is_meta else weight.normal_(std=0.02), freeze=False)

        self.word_embeddings = table(config.vocab_size)
        self.position_embeddings = table(config.max_position_embeddings)
        self.token_type_embeddings = table(config.type_vocab_size) if config.type_vocab_size else None
        self.LayerNorm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.config = config

    def forward(self, ids: Tensor, positions: Tensor) -> Tensor:
        return self.finish(self.word_embeddings(ids), positions)

    def finish(self, words: Tensor, positions: Tensor) -> Tensor:
        """Add positions to word vectors, which may come from another table."""
        x = words + self.position_embeddings(positions + self.config.first_position)
        if self.token_type_embeddings is not None:
            x = x + self.token_type_embeddings.weight[0]
        return F.dropout(self.LayerNorm(x.to(self.LayerNorm.weight.dtype)), self.config.dropout, self.training)


class Bert(nn.Module):
    def __init__(self, config: BertConfig, cross_attention: bool = False) -> None:
        super().__init__()
        self.config = config
        self.embeddings = _Embeddings(config)
        layers = nn.ModuleList(_Layer(config, cross_attention) for _ in range(config.num_hidden_layers))
        self.encoder = nn.ModuleDict({"layer": layers})

    @property
    def layers(self) -> list[_Layer]:
        return list(self.encoder["layer"].children())  # type: ignore[arg-type]

    def forward(
        self,
        x: Tensor,
        attend: Ragged | SelfAttend,
        cross: Attend | None = None,
        adapters: nn.ModuleDict | None = None,
        layers: range | None = None,
    ) -> list[Tensor]:
        """The states after each layer, from embedded tokens [tokens, width].

        `adapters` are keyed by layer index. They are an argument, not a part, so one frozen model serves many packs.
        """
        states, stack = [], self.layers
        dropout = self.config.dropout if self.training else 0.0
        for index in layers or range(len(stack)):
            layer = stack[index]
            q, k, v = (layer.attention.project(name, x) for name in ("query", "key", "value"))
            mixed = attend.attend(q, k, v, dropout=dropout) if isinstance(attend, Ragged) else attend(index, q, k, v)
            x = layer.attention.output(mixed.flatten(1), x)
            if cross:
                x = layer.crossattention.output(cross(index, layer.crossattention.project("query", x)).flatten(1), x)
            adapter = adapters[str(index)] if adapters is not None and str(index) in adapters else None
            x = layer.output(linear_gelu(layer.intermediate["dense"], x), x, adapter)
            states.append(x)
        return states

    def memory(self, x: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Each layer's cross-attention keys and values [tokens, heads, head width] for the states attended to."""
        return [
            (each.crossattention.project("key", x), each.crossattention.project("value", x)) for each in self.layers
        ]
