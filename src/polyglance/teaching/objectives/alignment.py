"""MTA's contrastive loss (Yang et al.), and the queues and momentum encoder that supply its keys."""

from collections.abc import Mapping

import torch
from torch import Tensor

EMPTY = -100


def contrastive(queries: Tensor, keys: Tensor, positive: Tensor, temperature: float, normalize: bool = True) -> Tensor:
    """Cross-entropy from queries [R, D] to keys [K, D], which carry no gradient. `positive` [R, K] marks the matches.

    With `normalize`, every row weighs the same however many keys match it. Rows that none match are left out.
    """
    with torch.autocast(queries.device.type, enabled=False):  # bfloat16 is too coarse for logits of this size.
        scores = (queries.float() @ keys.detach().float().T / temperature).log_softmax(1)
    counts = positive.sum(1)
    losses = -(scores * positive).sum(1) / (counts.clamp(min=1) if normalize else 1)
    return losses.sum() / (counts > 0).sum().clamp(min=1)


class KeyQueue:
    """A ring of recent keys with their sense ids. Slots that were never filled take no part in a loss."""

    def __init__(self, slots: int, width: int, device: torch.device) -> None:
        self.keys = torch.zeros(slots, width, device=device)
        self.ids = torch.full((slots,), EMPTY, device=device)
        self.pointer = torch.zeros((), dtype=torch.long)

    def after(self, keys: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
        """A batch's keys and ids, followed by the queue's."""
        filled = self.ids != EMPTY
        return torch.cat([keys, self.keys[filled]]), torch.cat([ids, self.ids[filled]])

    def push(self, keys: Tensor, ids: Tensor) -> None:
        slots = len(self.ids)
        keys, ids = keys[-slots:], ids[-slots:]
        places = (int(self.pointer) + torch.arange(len(ids), device=ids.device)) % slots
        self.keys[places], self.ids[places] = keys.detach(), ids
        self.pointer.add_(len(ids)).remainder_(slots)

    def state(self, name: str) -> dict[str, Tensor]:
        return {f"{name}.keys": self.keys, f"{name}.ids": self.ids, f"{name}.pointer": self.pointer}


class MomentumCopy:
    """A separate copy of the trained weights that trails them. With momentum 0 it is always equal to them."""

    def __init__(self, weights: Mapping[str, Tensor], momentum: float) -> None:
        self.weights = {name: tensor.detach().clone() for name, tensor in weights.items()}
        self._momentum = momentum

    @torch.no_grad()
    def update(self, weights: Mapping[str, Tensor]) -> None:
        for name, tensor in self.weights.items():
            tensor.lerp_(weights[name], 1 - self._momentum)
