"""Masked language modelling (Devlin et al. 2019) through the frozen text encoder, with no photo."""

import random
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from polyglance.models.bert import Bert, Ragged
from polyglance.models.vocabulary import Vocabulary

LONGEST_TEXT = 128
_CHOSEN = 0.15


class MaskedWords(nn.Module):
    """The head is tied to the embedding rows, and chooses among `tokens`: those that the text holds, sorted."""

    tokens: Tensor

    def __init__(self, width: int, tokens: Sequence[int]) -> None:
        super().__init__()
        self.head = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.LayerNorm(width))
        self.bias = nn.Parameter(torch.zeros(len(tokens)))
        self.register_buffer("tokens", torch.tensor(tokens))
        self._listed = tokens

    def forward(
        self, encoder: Bert, vocabulary: Vocabulary, texts: Sequence[Sequence[int]], rng: random.Random
    ) -> Tensor:
        """The mean cross-entropy at the chosen positions of tokenised texts."""
        ids, layout = Ragged.of(texts, self.tokens.device)
        lengths = torch.tensor(layout.lengths, device=ids.device)[layout.owner]
        inner = ((layout.position > 0) & (layout.position < lengths - 1)).nonzero().flatten().tolist()
        chosen = rng.sample(inner, max(1, round(_CHOSEN * len(inner))))
        mask, shown = vocabulary.tokenizer.token_to_id("<mask>"), ids.tolist()
        for place in chosen:
            shown[place] = rng.choices((mask, rng.choice(self._listed), shown[place]), (8, 1, 1))[0]
        embedded = vocabulary.embed_ids(ids.new_tensor(shown), layout)
        states = encoder(embedded, layout, adapters=vocabulary.adapters)[-1][chosen].float()
        logits = F.linear(self.head(states), vocabulary.vectors(self.tokens), self.bias)
        return F.cross_entropy(logits.float(), torch.searchsorted(self.tokens, ids[chosen]))
