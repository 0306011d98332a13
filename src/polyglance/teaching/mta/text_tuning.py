"""The part of a CLIP or SigLIP text tower that is trained, over frozen states that are computed once."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from polyglance.errors import InputError
from polyglance.models.clip_text import DOWN, UP, TextTower, Weights, block_prefix, changed
from polyglance.processes import chunks

_FROZEN_BATCH = 16
_KEPT_BYTES = 2_000_000_000


class TunedTower(nn.Module):
    """Differences to the last `blocks` blocks: of rank `rank`, or with rank 0, to every tensor in them.

    They start at zero, so the tower starts as it was. Weight decay pulls it back there rather than toward zero.
    """

    def __init__(self, tower: TextTower, blocks: int, rank: int) -> None:
        super().__init__()
        if not 0 <= blocks <= tower.depth:
            raise InputError(f"The setting blocks must be from 1 to {tower.depth}, or 0 for all of them.")
        self._tower = tower
        self.first = tower.depth - (blocks or tower.depth)
        prefixes = tuple(block_prefix(block) for block in range(self.first, tower.depth))
        self.learned: dict[str, Tensor] = {}
        for name, weight in sorted(tower.weights.items()):
            if name.startswith(prefixes) and not rank:
                self.learned[name] = torch.zeros(weight.shape)
            elif name.startswith(prefixes) and weight.ndim == 2:
                self.learned[name + UP] = torch.zeros(len(weight), rank)
                self.learned[name + DOWN] = torch.randn(rank, weight.shape[1]) / weight.shape[1] ** 0.5
        self.learned = {name: nn.Parameter(x.to(tower.device)) for name, x in self.learned.items()}
        self.trained = nn.ParameterList(self.learned.values())
        self.cut: set[str] = set()
        """The texts seen so far that were longer than the tower reads."""
        self._states: dict[str, Tensor] = {}
        self._kept = 0

    def current(self) -> dict[str, Tensor]:
        """The trained tensors as they stand, differentiable."""
        with torch.autocast(self._tower.device.type, enabled=False):
            return changed(self._tower.weights, self.learned)

    def forward(self, texts: Sequence[str], replaced: Weights) -> Tensor:
        """Unit vectors by the tower with some tensors `replaced`: `current()`, a momentum copy's, or none."""
        states = self._frozen(texts)
        ends = torch.tensor([len(state) - 1 for state in states], device=self._tower.device)
        batch = pad_sequence(states, batch_first=True).to(self._tower.device)
        return self._tower.upper(batch, ends, self.first, {**self._tower.weights, **replaced})

    @torch.no_grad()
    def _frozen(self, texts: Sequence[str]) -> list[Tensor]:
        """The states that enter the first trained block. They are most of the work, so as many as fit are kept."""
        fresh = {}
        for batch in chunks(dict.fromkeys(text for text in texts if text not in self._states), _FROZEN_BATCH):
            tokens = self._tower.tokenize(batch)
            self.cut.update(text for text, cut in zip(batch, tokens.cut, strict=True) if cut)
            states = self._tower.lower(tokens.ids, self.first).to("cpu", self._tower.dtype)
            for text, state, end in zip(batch, states, tokens.ends.tolist(), strict=True):
                fresh[text] = state[: end + 1]
            if self.first and self._kept < _KEPT_BYTES:
                self._states |= {text: fresh[text] for text in batch}
                self._kept += states.nbytes
        return [fresh[text] if text in fresh else self._states[text] for text in texts]
