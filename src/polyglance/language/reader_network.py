"""The reader's trained part: a small encoder and decoder over the frozen multilingual encoder."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from polyglance.models.bert import Ragged, attention

PAD, UNKNOWN, START, END = range(4)
MAX_TOKENS = 128
_LOGIT_SCALE = 0.6


@dataclass(frozen=True)
class ReaderShape:
    """`taps` are the frozen encoder's layers that are read, counted from 0. `width` is also that encoder's."""

    width: int = 384
    heads: int = 6
    hidden: int = 768
    encoder_layers: int = 2
    decoder_layers: int = 3
    taps: tuple[int, ...] = (3, 8, 11)


@dataclass(frozen=True)
class Source:
    """Questions as the network sees them. Each token has a bag of English pieces, its hint from the word list."""

    layout: Ragged
    states: Tensor
    ids: Tensor
    hint_pieces: Tensor
    hint_weights: Tensor
    hint_offsets: Tensor


def _table(rows: int, width: int, scale: float = 0.0, sparse: bool = False) -> nn.Embedding:
    weight = torch.randn(rows, width) * scale if scale else torch.zeros(rows, width)
    return nn.Embedding.from_pretrained(weight, freeze=False, sparse=sparse, padding_idx=0 if sparse else None)


class _Block(nn.Module):
    """Pre-norm. Residual branches start at zero and cross-attention as a copy, so meaning passes from step one."""

    def __init__(self, shape: ReaderShape, cross: bool) -> None:
        super().__init__()
        width, self.heads = shape.width, shape.heads
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3 if cross else 2))
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, shape.hidden), nn.Linear(shape.hidden, width)
        for tensor in (*self.out.parameters(), *self.down.parameters()):
            nn.init.zeros_(tensor)
        if cross:
            self.query, self.key, self.value, self.mix = (nn.Linear(width, width, bias=False) for _ in range(4))
            nn.init.eye_(self.value.weight)
            nn.init.eye_(self.mix.weight)

    def split(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, -1))

    def project(self, x: Tensor) -> list[Tensor]:
        return [self.split(part) for part in self.qkv(self.norms[0](x)).chunk(3, -1)]

    def finish(self, x: Tensor, mixed: Tensor, layout: Ragged, memory: "_Memory | None" = None) -> Tensor:
        x = x + self.out(mixed.flatten(1))
        if memory:
            query = layout.heads(self.split(self.query(self.norms[2](x))))
            x = x + self.mix(layout.unpad(attention(query, *memory).transpose(1, 2)).flatten(1))
        return x + self.down(F.gelu(self.up(self.norms[1](x))))


_Memory = tuple[Tensor, Tensor, Tensor | None]


class ReaderNetwork(nn.Module):
    """Writes English pieces, and points from each at the tokens that it came from.

    `row_ids` are the sorted token ids that have a learned row; the first is a placeholder for all the others.
    """

    row_ids: Tensor

    def __init__(self, shape: ReaderShape, piece_count: int, row_ids: Tensor) -> None:
        super().__init__()
        width, self.shape = shape.width, shape
        self.register_buffer("row_ids", row_ids)
        self.rows = _table(len(row_ids), width, sparse=True)
        self.pieces = _table(piece_count, width, 1.0)
        self.piece_bias = nn.Parameter(torch.zeros(piece_count))
        self.source_positions, self.positions = _table(MAX_TOKENS, width, 0.3), _table(MAX_TOKENS, width, 0.3)
        self.read = nn.Linear(len(shape.taps) * width, width)
        self.encoder = nn.ModuleList(_Block(shape, cross=False) for _ in range(shape.encoder_layers))
        self.decoder = nn.ModuleList(_Block(shape, cross=True) for _ in range(shape.decoder_layers))
        self.encoder_norm, self.decoder_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.point_from, self.point_at = nn.Linear(2 * width, 64), nn.Linear(width, 64)
        with torch.no_grad():
            self.read.weight.zero_()
            self.read.weight[:, -2 * width :] = torch.eye(width).repeat(1, 2) / 2

    def encode(self, source: Source) -> Tensor:
        """[source tokens, width]"""
        row = torch.searchsorted(self.row_ids, source.ids).clamp(max=len(self.row_ids) - 1)
        hints = F.embedding_bag(
            source.hint_pieces, self.pieces.weight, source.hint_offsets, None, mode="sum",
            per_sample_weights=source.hint_weights,
        )  # fmt: skip
        x = self.read(source.states) + self.rows(row * (self.row_ids[row] == source.ids)) + hints
        x = x + self.source_positions(source.layout.position)
        for block in self._blocks(self.encoder):
            x = block.finish(x, source.layout.attend(*block.project(x)), source.layout)  # type: ignore[arg-type]
        return self.encoder_norm(x)

    def decode(self, encoded: Tensor, source: Ragged, previous: Tensor, layout: Ragged) -> Tensor:
        """The states [target tokens, width] that predict each piece, given all the `previous` ones."""
        x = self._embed(previous, layout.position)
        for block, memory in zip(self._blocks(self.decoder), self._memories(encoded, source), strict=True):
            q, k, v = block.project(x)
            x = block.finish(x, layout.attend(q, k, v, causal=True), layout, memory)
        return self.decoder_norm(x)

    def logits(self, states: Tensor) -> Tensor:
        return F.linear(states * (_LOGIT_SCALE * self.shape.width**-0.5), self.pieces.weight, self.piece_bias)

    def pointers(self, states: Tensor, pieces: Tensor, encoded: Tensor, source: Ragged) -> Tensor:
        """Log-probabilities [questions, pieces, source tokens], from padded states and the pieces they wrote."""
        queries = self.point_from(torch.cat([states, self.pieces(pieces).to(states.dtype)], -1))
        scores = queries @ source.pad(self.point_at(encoded)).transpose(1, 2) / 8
        return scores.float().masked_fill(~source.mask[:, None], -1e4).log_softmax(-1)

    def write(self, source: Source, temperature: float = 0.0) -> tuple[Tensor, Tensor, Tensor]:
        """Read greedily, or by sampling: the pieces and their log-probabilities [questions, length], and pointers."""
        encoded = self.encode(source)
        blocks, memories = self._blocks(self.decoder), self._memories(encoded, source.layout)
        count, device = len(source.layout.lengths), encoded.device
        limit = min(MAX_TOKENS, 2 * max(source.layout.lengths) + 8)
        pieces = torch.full((count, limit), END, device=device)
        log_probabilities = torch.zeros(count, limit, device=device)
        states = encoded.new_zeros(count, limit, self.shape.width)
        past: list[list[Tensor]] = [[] for _ in blocks]
        active, previous = torch.arange(count, device=device), torch.full((count,), START, device=device)
        layout = Ragged([1] * count, device)
        for step in range(limit):
            x = self._embed(previous, torch.full_like(previous, step))
            for index, block in enumerate(blocks):
                q, *new = (part[:, :, None] for part in block.project(x))
                past[index] = [torch.cat(pair, 2) for pair in zip(past[index], new, strict=True)] if step else new
                mixed = attention(q, past[index][0], past[index][1])
                x = block.finish(x, mixed, layout, memories[index])
            x = self.decoder_norm(x)
            scores = self.logits(x).float().log_softmax(-1)
            previous = (scores / temperature).softmax(-1).multinomial(1)[:, 0] if temperature else scores.argmax(-1)
            pieces[active, step], states[active, step] = previous, x.to(states.dtype)
            log_probabilities[active, step] = scores.gather(1, previous[:, None])[:, 0]
            if not (going := previous != END).all():
                if not going.any():
                    break
                active, previous = active[going], previous[going]
                past = [[tensor[going] for tensor in pair] for pair in past]
                memories = [(k[going], v[going], mask if mask is None else mask[going]) for k, v, mask in memories]
                layout = Ragged([1] * len(active), device)
        pieces, states = pieces[:, : step + 1], states[:, : step + 1]
        return pieces, log_probabilities[:, : step + 1], self.pointers(states, pieces, encoded, source.layout)

    def _embed(self, pieces: Tensor, positions: Tensor) -> Tensor:
        return 0.5 * self.pieces(pieces) + self.positions(positions)

    def _memories(self, encoded: Tensor, source: Ragged) -> list[_Memory]:
        return [
            (source.heads(b.split(b.key(encoded))), source.heads(b.split(b.value(encoded))), source.key_mask)
            for b in self._blocks(self.decoder)
        ]

    @staticmethod
    def _blocks(stack: nn.ModuleList) -> list[_Block]:
        return [block for block in stack if isinstance(block, _Block)]
