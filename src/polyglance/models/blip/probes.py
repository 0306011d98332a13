"""Probes: the short questions by which BLIP is asked whether, and where, a thing is in the photo."""

from collections.abc import Sequence

import torch
from tokenizers import Encoding
from torch import Tensor

from polyglance.models.blip.network import BlipNetwork

Probe = tuple[str, str]
"""A thing's modifiers and its noun."""


def tokenize_probes(network: BlipNetwork, probes: Sequence[Probe]) -> tuple[list[Encoding], Tensor]:
    """The probes' tokens, and weights [probes, all their tokens] that average over each one's noun."""
    # Of the wordings tried on training photos this was the shortest, and told present from absent best.
    texts = [f"any {modifiers} {noun}?" for modifiers, noun in probes]
    encodings = network.tokenize(texts)
    weights, first = torch.zeros(len(probes), sum(map(len, encodings))), 0
    for row, (text, (_, noun), encoding) in enumerate(zip(texts, probes, encodings, strict=True)):
        start = len(text) - len(noun) - 1
        tokens = [first + index for index, span in enumerate(encoding.offsets) if start <= span[0] < len(text) - 1]
        weights[row, tokens] = 1 / max(1, len(tokens))
        first += len(encoding)
    return encodings, weights.to(network.device)
