"""A small learned parser: which things a question names, how it places them, and which position it asks about."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from polyglance.language.words import english_words
from polyglance.models.bert import Ragged
from polyglance.models.blip.network import BlipNetwork
from polyglance.results import Span


class Tag(IntEnum):
    """In "the red fire truck": OTHER, MODIFIER, PART, HEAD. ASKS is a question word that a thing will answer."""

    OTHER, MODIFIER, PART, HEAD, ASKS = range(5)


class Relation(IntEnum):
    """WHICH_SIDE and WHICH_HEIGHT ask for a choice; the others state or ask about one place."""

    NONE, NEAR, LEFT, RIGHT, ABOVE, BELOW, WHICH_SIDE, WHICH_HEIGHT = range(8)


@dataclass(frozen=True)
class Link:
    """A place relative to the thing at index `other`, or to the photo if that is None."""

    relation: Relation
    other: int | None


@dataclass(frozen=True)
class Thing:
    """`span` covers the noun. A question word that stands for the answer has no `noun`."""

    span: Span
    modifiers: str
    noun: str
    placed: Link | None = None
    asked: Link | None = None


@dataclass(frozen=True)
class Parse:
    """Logits per word: `tags` [questions, words, 5]; for the stated and the asked link, `relations`
    [questions, words, 2, 8] and `targets` [questions, words, 2, words], where a word's own place means the photo."""

    tags: Tensor
    relations: Tensor
    targets: Tensor
    layout: Ragged


class PhraseParser(nn.Module):
    """A two-layer GRU over BLIP's frozen word embeddings, which is how it carries over to nouns it never saw."""

    def __init__(self, embedding_width: int = 768, width: int = 96) -> None:
        super().__init__()
        self.read = nn.Linear(embedding_width, width)
        self.gru = nn.GRU(width, width, num_layers=2, batch_first=True, bidirectional=True)
        self.tag, self.relation = nn.Linear(2 * width, len(Tag)), nn.Linear(2 * width, 2 * len(Relation))
        self.point = nn.Linear(2 * width, 4 * 32)
        self.distance = nn.Parameter(torch.zeros(2, 33))

    def forward(self, network: BlipNetwork, questions: Sequence[Sequence[str]]) -> Parse:
        device = network.device
        distinct = {word: index for index, word in enumerate(dict.fromkeys(w for words in questions for w in words))}
        pieces, bags = Ragged.of([network.answer_ids(word)[:-1] or (0,) for word in distinct], device)
        table = network.text_encoder.embeddings.word_embeddings
        vectors = (bags.pad(table(pieces).float()) * bags.mask[..., None]).sum(1)
        ids, layout = Ragged.of([[distinct[word] for word in words] for words in questions], device)
        x = F.dropout(self.read(F.layer_norm(vectors, vectors.shape[-1:]))[ids], 0.2, self.training)
        packed = pack_padded_sequence(layout.pad(x), torch.tensor(layout.lengths), True, enforce_sorted=False)
        x = pad_packed_sequence(self.gru(packed)[0], batch_first=True)[0]
        queries, keys = self.point(x).unflatten(-1, (2, 2, -1)).unbind(2)
        places = torch.arange(x.shape[1], device=device)
        distance = self.distance[:, (places - places[:, None]).clamp(-16, 16) + 16].transpose(0, 1)
        targets = torch.einsum("bikd,bjkd->bikj", queries, keys) / 4 + 4 * distance
        targets = targets.masked_fill(~layout.mask[:, None, None], -1e4)
        return Parse(self.tag(x), self.relation(x).unflatten(-1, (2, -1)), targets, layout)

    def things(self, network: BlipNetwork, questions: Sequence[str]) -> list[list[Thing]]:
        words = [english_words(question) or [("?", (0, 0))] for question in questions]
        parse = self(network, [[word for word, _ in each] for each in words])
        tags = parse.tags.argmax(-1)
        own = torch.eye(tags.shape[1], dtype=torch.bool, device=tags.device)[None, :, None]
        targets = parse.targets.masked_fill(~(own | (tags == Tag.HEAD)[:, None, None]), -1e4).argmax(-1)
        rows = zip(words, tags.tolist(), parse.relations.argmax(-1).tolist(), targets.tolist(), strict=True)
        return [_things(*row) for row in rows]


def _things(
    words: list[tuple[str, Span]], tags: list[int], relations: list[list[int]], targets: list[list[int]]
) -> list[Thing]:
    heads = [place for place in range(len(words)) if tags[place] in (Tag.HEAD, Tag.ASKS)]
    things = []
    for head in heads:
        first = head
        while tags[head] == Tag.HEAD and first and tags[first - 1] == Tag.PART:
            first -= 1
        start = first
        while tags[head] == Tag.HEAD and start and tags[start - 1] == Tag.MODIFIER:
            start -= 1
        placed, asked = (
            Link(Relation(relation), heads.index(target) if target != head and target in heads else None)
            if relation
            else None
            for relation, target in zip(relations[head], targets[head], strict=True)
        )
        modifiers, noun = (" ".join(word for word, _ in run) for run in (words[start:first], words[first : head + 1]))
        span = (words[first][1][0], words[head][1][1])
        things.append(Thing(span, modifiers, noun if tags[head] == Tag.HEAD else "", placed, asked))
    return things
