"""Finding each question's likeliest answers, open or from a closed list, for a whole batch at once."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from polyglance.models.bert import Ragged, attention
from polyglance.models.blip.network import BlipNetwork, read_questions

Tokens = tuple[int, ...]

_WIDTH = 4
_LONGEST_ANSWER = 20
_PLAUSIBLE_TOKENS = 200
# Beyond the first runner-up, an answer this far behind the leader is not followed.
_MARGIN = math.log(12)
# Once the leader and a runner-up are complete, only a rival this close is.
_RIVAL = math.log(3)


class Choices:
    """A closed answer set, as a tree of tokens."""

    def __init__(self, answers: Mapping[Tokens, str], device: torch.device) -> None:
        self.answers, self.listed = answers, frozenset(answers.values())
        following: dict[Tokens, dict[int, None]] = {}
        for tokens in answers:
            for length, token in enumerate(tokens):
                following.setdefault(tokens[:length], {})[token] = None
        self.following = {prefix: torch.tensor(list(tokens), device=device) for prefix, tokens in following.items()}


@dataclass(frozen=True)
class _Path:
    tokens: Tokens
    score: float
    parent: int = 0


def search(
    network: BlipNetwork,
    states: Tensor,
    layout: Ragged,
    count: int,
    choices: Choices | None = None,
) -> tuple[list[dict[str, float]], Tensor]:
    """Beam search for the first `count` questions' answers and probabilities; closed answers share all of it.

    Also gives every question's yes logit, which is all that a probe needs.
    """
    decoder, device = network.text_decoder.bert, network.device
    memory, mask = network.question_memory(states, layout), layout.key_mask
    beams = {question: [_Path((), 0.0)] for question in range(len(layout.lengths))}
    finished: list[list[_Path]] = [[] for _ in beams]
    passed_over = [0.0] * len(beams)
    past: dict[int, tuple[Tensor, Tensor]] = {}

    def remember(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        k, v = k[:, :, None], v[:, :, None]
        if layer not in past:  # A lone token can only attend to itself.
            past[layer] = k, v
            return v[:, :, 0]
        past[layer] = torch.cat([past[layer][0][parents], k], 2), torch.cat([past[layer][1][parents], v], 2)
        return attention(q[:, :, None], *past[layer])[:, :, 0]

    while True:
        paths = [path for beam in beams.values() for path in beam]
        step, parents = len(paths[0].tokens), torch.tensor([path.parent for path in paths], device=device)
        last = torch.tensor([path.tokens[-1] if step else network.answer_start for path in paths], device=device)
        cross = read_questions(memory, mask, Ragged([len(beam) for beam in beams.values()], device))
        hidden = decoder(decoder.embeddings(last, torch.full_like(last, step)), remember, cross)[-1]
        logits = network.predict(hidden)
        if not step:
            yes_logits, logits, paths = network.yes_logits(logits), logits[:count], paths[:count]
        options = iter(enumerate(_options(logits.log_softmax(-1), paths, choices, network) if paths else ()))

        for question, beam in beams.items():
            grown = []
            for path, (row, (tokens, rest)) in zip(beam, options, strict=False):
                grown += [_Path((*path.tokens, token), path.score + score, row) for token, score in tokens]
                passed_over[question] += math.exp(path.score) * rest
            ranked = sorted([*finished[question], *grown], key=lambda path: -path.score)
            kept = _worth_keeping(ranked, network.answer_end)
            passed_over[question] += sum(math.exp(path.score) for path in ranked if path not in kept)
            finished[question] = [path for path in kept if path.tokens[-1] == network.answer_end]
            beams[question] = [path for path in kept if path.tokens[-1] != network.answer_end]
        if not any(beams.values()):
            break
        if not all(beams.values()):
            going = torch.tensor([bool(beam) for beam in beams.values()], device=device)
            memory, mask = [(k[going], v[going]) for k, v in memory], mask if mask is None else mask[going]
            beams = {question: beam for question, beam in beams.items() if beam}

    results = []
    for paths, rest in zip(finished[:count], passed_over, strict=False):
        total = max(1e-300, sum(math.exp(path.score) for path in paths) + rest) if choices else 1.0
        answers: dict[str, float] = {}
        for path in paths:
            text = choices.answers[path.tokens] if choices else _spell(network, path.tokens)
            answers[text] = answers.get(text, 0) + math.exp(path.score) / total
        results.append(answers)
    return results, yes_logits


def _worth_keeping(ranked: list[_Path], end: int) -> list[_Path]:
    """Each further step reads all the decoder's weights, so none is spent on a distant runner-up."""
    near = [path for place, path in enumerate(ranked) if place < 2 or path.score > ranked[0].score - _MARGIN][:_WIDTH]
    ended = [path for path in ranked if path.tokens[-1] == end]
    if len(ended) < 2 or ended[0] is not ranked[0]:
        return near
    return [p for p in ranked if p in ended[:2] or (p in near and (p in ended or p.score > ended[0].score - _RIVAL))][
        :_WIDTH
    ]


def _options(
    scores: Tensor, paths: list[_Path], choices: Choices | None, network: BlipNetwork
) -> list[tuple[list[tuple[int, float]], float]]:
    """Each path's best next tokens with their log-probabilities, and the probability of its other allowed tokens."""
    if choices:
        options = []
        for row, path in zip(scores, paths, strict=True):
            allowed = choices.following[path.tokens]
            values = row[allowed]
            best, places = values.topk(min(_WIDTH, len(allowed)))
            rest = float(values.exp().sum() - best.exp().sum()) if len(allowed) > _WIDTH else 0.0
            options.append((list(zip(allowed[places].tolist(), best.tolist(), strict=True)), max(0.0, rest)))
        return options
    if len(paths[0].tokens) >= _LONGEST_ANSWER:
        return [([(network.answer_end, score)], 0.0) for score in scores[:, network.answer_end].tolist()]
    if not paths[0].tokens:
        scores[:, network.answer_end] = -torch.inf
    # BLIP learned with label smoothing, which strews a tenth of each step's probability over the whole vocabulary.
    best, tokens = scores.topk(min(_PLAUSIBLE_TOKENS, scores.shape[1]))
    best, tokens = best.log_softmax(1)[:, :_WIDTH], tokens[:, :_WIDTH]
    return [(list(zip(*row, strict=True)), 0.0) for row in zip(tokens.tolist(), best.tolist(), strict=True)]


def _spell(network: BlipNetwork, tokens: Tokens) -> str:
    text: str = network.tokenizer.decode(tokens[:-1])
    for mark in "-:'/":  # Word pieces put spaces around these: "t - shirt", "10 : 30".
        text = text.replace(f" {mark} ", mark)
    return text
