"""BLIP as an `AnswerModel`: questions, and probes for the things that they name, run as one batch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

import torch
from PIL import Image
from torch import Tensor

from polyglance.errors import LimitError, ModelError
from polyglance.models.blip.answers import Draft
from polyglance.models.blip.boxes import Scene, attention_maps, instances
from polyglance.models.blip.heads import Heads
from polyglance.models.blip.network import BlipNetwork, EncodedPhoto
from polyglance.models.blip.phrases import Thing
from polyglance.models.blip.positions import Found, asked_position, place
from polyglance.models.blip.probes import Probe, tokenize_probes
from polyglance.models.blip.search import Choices, search
from polyglance.models.protocols import Region, Reply
from polyglance.processes import chunks

_BATCH = 64
_MOST_PROBES_KEPT = 1000
# Further instances of a thing are shown if they are nearly as good as its best.
_RUNNER_UP_SHARE = 0.7
# The presence logit above which a thing gets a box, chosen on held-out training photos. A "no" casts doubt on it.
_PRESENT, _PRESENT_DESPITE_NO = -0.5, 0.5


@dataclass
class BlipPhoto:
    """An encoded photo, and the things already looked for in it."""

    encoded: EncodedPhoto
    scene: Scene | None
    found: dict[Probe, Found] = field(default_factory=dict)


class BlipModel:
    """Without `heads` it is plain BLIP: the same speed-ups, but no evidence."""

    def __init__(self, network: BlipNetwork, heads: Heads | None, name: str, photo_size: int) -> None:
        self.network, self.heads, self.name, self.photo_size = network, heads, name, photo_size
        self.choices = lru_cache(maxsize=8)(self._make_choices)

    def check_question(self, question: str) -> None:
        limit = self.network.text_encoder.config.max_position_embeddings
        if (length := len(self.network.tokenize([question])[0])) > limit:
            raise LimitError(f"The question has {length} tokens; {self.name} reads at most {limit}. Shorten it.")

    @torch.no_grad()
    def encode_photo(self, photo: Image.Image) -> BlipPhoto:
        encoded = self.network.encode_photo(photo, self.photo_size)
        return BlipPhoto(encoded, self.heads.boxes.scene(encoded.patches) if self.heads else None)

    @torch.no_grad()
    def answer(self, photo: BlipPhoto, questions: Sequence[str], choices: tuple[str, ...] | None = None) -> list[Reply]:
        replies: list[Reply] = []
        for batch in chunks(questions, _BATCH):
            drafts = self.draft(photo, batch, choices)
            if self.heads:
                replies += self._finish(self.heads, photo, drafts)
            else:
                replies += [Reply(tuple(sorted(d.answers.items(), key=lambda item: -item[1])), ()) for d in drafts]
        return replies

    @torch.no_grad()
    def draft(self, photo: BlipPhoto, questions: Sequence[str], choices: tuple[str, ...] | None) -> list[Draft]:
        things = self._things(photo, questions)
        answers, states = self._run(photo, questions, [thing for each in things for thing in each], choices)
        allowed, drafts = self.choices(choices).listed if choices else None, []
        rows = zip(questions, self.network.tokenize(questions), states, answers, things, strict=False)
        for question, tokens, state, reached, named in rows:
            placed = _placed(photo, named)
            presence, position = [found.presence for found in placed if found], asked_position(named, placed)
            drafts.append(Draft(question, tokens.ids, state, reached, allowed, named, presence, position))
        return drafts

    @torch.no_grad()
    def locate(self, photo: BlipPhoto, texts: Sequence[str]) -> list[tuple[Region, ...]]:
        """The evidence for the things that English texts name, without answering them."""
        things = self._things(photo, texts)
        self._run(photo, [], [thing for each in things for thing in each], None)
        return [_regions(photo, each, _PRESENT) for each in things]

    def _things(self, photo: BlipPhoto, texts: Sequence[str]) -> list[list[Thing]]:
        """What each text names. This starts a batch, so it is also the safe moment to forget old probes."""
        if len(photo.found) > _MOST_PROBES_KEPT:
            photo.found.clear()
        return self.heads.parser.things(self.network, texts) if self.heads else [[] for _ in texts]

    def _finish(self, heads: Heads, photo: BlipPhoto, drafts: list[Draft]) -> list[Reply]:
        """Rank the answers, then look for the things that answer."""
        ranked = heads.answers.rank(drafts)
        things = [list(draft.things) for draft in drafts]
        asking = [(row, i) for row, each in enumerate(things) for i, thing in enumerate(each) if not thing.noun]
        if asking:
            parsed = heads.parser.things(self.network, [ranked[row][0][0] for row, _ in asking])
            for (row, index), named in zip(asking, parsed, strict=True):
                if named and named[0].noun:
                    things[row][index] = replace(things[row][index], modifiers=named[0].modifiers, noun=named[0].noun)
            self._run(photo, [], [things[row][index] for row, index in asking], None)
        return [
            Reply(answers, _regions(photo, each, _PRESENT_DESPITE_NO if answers[0][0] in ("no", "0") else _PRESENT))
            for answers, each in zip(ranked, things, strict=True)
        ]

    def _run(
        self, photo: BlipPhoto, questions: Sequence[str], things: list[Thing], choices: tuple[str, ...] | None
    ) -> tuple[list[dict[str, float]], Sequence[Tensor]]:
        """One pass through BLIP: answers the questions, and adds the things to `photo.found`."""
        network = self.network
        probes = [p for p in dict.fromkeys((t.modifiers, t.noun) for t in things if t.noun) if p not in photo.found]
        if not questions and not probes:
            return [], []
        probe_tokens, weights = tokenize_probes(network, probes)
        embedded, layout = network.embed([*network.tokenize(questions), *probe_tokens])
        queries: list[Tensor] = []
        states = network.encode_questions(embedded, layout, [(photo.encoded, len(embedded))], queries=queries)
        if not states.isfinite().all():
            raise ModelError(f"{self.name} gave numbers that are not finite. Download it again, or use --device cpu.")
        closed = self.choices(choices) if choices else None
        answers, yes_logits = search(network, states, layout, len(questions), closed)
        if probes and self.heads and photo.scene:
            maps = attention_maps(photo.encoded, [q[-weights.shape[1] :] for q in queries], weights)
            quality, boxes = self.heads.boxes(maps, [(photo.scene, len(probes))])
            presence = self.heads.boxes.present(yes_logits[len(questions) :], quality).tolist()
            photo.found |= zip(probes, map(Found, presence, instances(quality, boxes)), strict=True)
        return answers, states.split(layout.lengths)

    def _make_choices(self, choices: tuple[str, ...]) -> Choices:
        tokens = {self.network.answer_ids(choice): choice for choice in reversed(choices)}
        return Choices(tokens, self.network.device)


def _placed(photo: BlipPhoto, things: list[Thing]) -> list[Found | None]:
    return place(things, [photo.found.get((thing.modifiers, thing.noun)) for thing in things])


def _regions(photo: BlipPhoto, things: list[Thing], threshold: float) -> tuple[Region, ...]:
    regions = []
    for thing, found in zip(things, _placed(photo, things), strict=True):
        if found and found.presence > threshold:
            best, presence = max(found.instances[0].quality, 1e-9), 1 / (1 + math.exp(-found.presence))
            regions += [
                Region(thing.span, instance.box, presence * instance.quality / best)
                for instance in found.instances
                if instance.quality >= _RUNNER_UP_SHARE * best
            ]
    return tuple(regions)
