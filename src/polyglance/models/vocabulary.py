"""What an `xmdetr` pack puts into a frozen text encoder: another tokenizer, embedding rows for it, and adapters."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from tokenizers import Tokenizer, normalizers
from torch import Tensor, nn
from torch.nn import functional as F

from polyglance.errors import ModelError
from polyglance.language.words import SAME_LETTER
from polyglance.models.bert import Adapter, Bert, Ragged
from polyglance.models.catalog import model_folder
from polyglance.tables import read_json

MAX_TOKENS = 255
"""MDETR has a slot for only this many tokens of a question."""
WORD_START = "▁"
# XLM-R's common pieces score about -8, so an added word beats any split of itself but no longer piece.
_ADDED_SCORE = -10.0


@dataclass(frozen=True)
class Embedded:
    """Questions ready for a text encoder: flat vectors, each token's characters, and the adapters to run with."""

    tokens: Tensor
    layout: Ragged
    offsets: list[list[tuple[int, int]]]
    adapters: nn.ModuleDict | None = None


def load_tokenizer(name: str, added: Sequence[str] = ()) -> Tokenizer:
    """A SentencePiece tokenizer such as XLM-R's, with `added` pieces after its own.

    It folds case and look-alike letters itself, so that training and asking cannot normalise differently.
    """
    stored = read_json(model_folder(name, ["tokenizer.json"]) / "tokenizer.json")
    if not isinstance(pieces := stored["model"].get("vocab"), list):
        raise ModelError(f"{name} does not have a SentencePiece unigram tokenizer. Use one such as XLM-R's.")
    pieces += [[piece, _ADDED_SCORE] for piece in added]
    tokenizer = Tokenizer.from_str(json.dumps(stored | {"padding": None, "truncation": None}))
    own = [tokenizer.normalizer] if tokenizer.normalizer else []
    same = [normalizers.Replace(*letters) for letters in SAME_LETTER.items()]
    tokenizer.normalizer = normalizers.Sequence([*own, normalizers.Lowercase(), *same])
    return tokenizer


class Vocabulary(nn.Module):
    """A token's vector is a fixed mixture of the frozen model's own rows, plus a learned row if its data touched it.

    So the table of 250,002 rows is never built. `start_ids` and `row_ids` are sorted and begin with -1, whose entries
    are zero and serve every token that is not listed. `places`, `gain` and `shift` stand for changes to the frozen
    position embeddings and their layer norm.
    """

    start_ids: Tensor
    start_sources: Tensor
    start_shares: Tensor
    row_ids: Tensor

    def __init__(self, encoder: Bert, tokenizer: Tokenizer, starts: Mapping[int, Mapping[int, float]]) -> None:
        """`starts` maps a token to the shares of the frozen rows that it starts as."""
        super().__init__()
        self.tokenizer, self._config = tokenizer, encoder.config
        self._frozen = (encoder.embeddings,)  # In a tuple, so that it is not saved or trained with this module.
        mixtures = [{}, *(starts[token] for token in sorted(starts))]
        most, width = max(1, *map(len, mixtures)), encoder.config.hidden_size
        sources = [[*each, *[0] * (most - len(each))] for each in mixtures]
        shares = [[*each.values(), *[0.0] * (most - len(each))] for each in mixtures]
        self.register_buffer("start_ids", torch.tensor([-1, *sorted(starts)]))
        self.register_buffer("start_sources", torch.tensor(sources, dtype=torch.int32))
        self.register_buffer("start_shares", torch.tensor(shares, dtype=torch.float16))
        self.register_buffer("row_ids", torch.tensor([-1]))
        self.rows = nn.Parameter(torch.zeros(1, width))
        self.places = nn.Parameter(torch.zeros(MAX_TOKENS, width))
        self.gain, self.shift = nn.Parameter(torch.zeros(width)), nn.Parameter(torch.zeros(width))
        self.adapters = nn.ModuleDict()
        self.to(encoder.embeddings.LayerNorm.weight.device)

    @classmethod
    def restore(cls, encoder: Bert, tokenizer: Tokenizer, tensors: Mapping[str, Tensor]) -> Self:
        """From a saved `state_dict`."""
        vocabulary = cls(encoder, tokenizer, {})
        device = vocabulary.rows.device
        if any(name.startswith("adapters.") for name in tensors):
            vocabulary.add_adapters()
        for name in ("start_ids", "start_sources", "start_shares", "row_ids"):
            setattr(vocabulary, name, torch.empty_like(tensors[name]))
        vocabulary.rows = nn.Parameter(torch.empty(tensors["rows"].shape))
        vocabulary.load_state_dict(tensors)
        return vocabulary.to(device).eval()

    def add_adapters(self) -> None:
        for layer in range(self._config.num_hidden_layers):
            if str(layer) not in self.adapters:
                self.adapters[str(layer)] = Adapter(self._config.hidden_size).to(self.rows.device)

    def add_rows(self, tokens: set[int], deviation: float) -> None:
        """Make these tokens trainable. A new row is zero, or random if the token has no start."""
        ids = torch.tensor(sorted(tokens.union(self.row_ids.tolist())), device=self.row_ids.device)
        rows = deviation * torch.randn(len(ids), self.rows.shape[1]).to(ids.device)
        rows[_find(self.start_ids, ids) > 0] = 0
        rows[torch.searchsorted(ids, self.row_ids)] = self.rows.detach()
        self.row_ids, self.rows = ids, nn.Parameter(rows)

    def vectors(self, ids: Tensor) -> Tensor:
        """The word vectors of these tokens. The rows' gradient is sparse."""
        start = _find(self.start_ids, ids)
        sources = self._frozen[0].word_embeddings(self.start_sources[start]).float()
        mixed = (sources * self.start_shares[start, :, None]).sum(1)
        return mixed + F.embedding(_find(self.row_ids, ids), self.rows, padding_idx=0, sparse=True)

    def embed_ids(self, ids: Tensor, layout: Ragged) -> Tensor:
        embedded = self._frozen[0].finish(self.vectors(ids) + self.places[layout.position], layout.position)
        return (embedded * (1 + self.gain) + self.shift).to(embedded.dtype)

    def embed(self, texts: Sequence[str], limit: int = MAX_TOKENS) -> Embedded:
        """A text of over `limit` tokens loses those before its end token."""
        encodings = [self.tokenizer.encode(text) for text in texts]
        ids, layout = Ragged.of([cut(each.ids, limit) for each in encodings], self.rows.device)
        offsets = [cut(each.offsets, limit) for each in encodings]
        return Embedded(self.embed_ids(ids, layout), layout, offsets, self.adapters)


def cut(tokens: list, limit: int) -> list:
    return tokens if len(tokens) <= limit else [*tokens[: limit - 1], tokens[-1]]


def _find(listed: Tensor, ids: Tensor) -> Tensor:
    """Each id's place in a sorted list, or 0."""
    places = torch.searchsorted(listed, ids).clamp(max=len(listed) - 1)
    return places * (listed[places] == ids)
