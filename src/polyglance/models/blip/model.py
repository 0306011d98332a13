"""BLIP as an `AnswerModel`: questions, and probes for the things that they name, run as one batch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import groupby
from operator import itemgetter

import torch
from PIL import Image
from tokenizers import Encoding
from torch import Tensor, nn

from polyglance.errors import LimitError, ModelError
from polyglance.models.bert import Ragged
from polyglance.models.blip.answers import Draft, best_first
from polyglance.models.blip.boxes import Scene, attention_maps, instances
from polyglance.models.blip.heads import Heads
from polyglance.models.blip.network import BlipNetwork, EncodedPhoto
from polyglance.models.blip.phrases import Thing
from polyglance.models.blip.positions import Found, asked_position, place
from polyglance.models.blip.probes import Probe, tokenize_probes
from polyglance.models.blip.search import Choices, search
from polyglance.models.protocols import Region, Reply
from polyglance.processes import chunks

_BATCH = 128
_MOST_PROBES_KEPT = 1000
# Further instances of a thing are shown if they are nearly as good as its best.
_RUNNER_UP_SHARE = 0.7
# The presence logit above which a thing gets a box, chosen on held-out training photos. A "no" casts doubt on it.
_PRESENT, _PRESENT_DESPITE_NO = -0.5, 0.5


@dataclass(eq=False)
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
    def answer(
        self, photos: Sequence[BlipPhoto], questions: Sequence[str], choices: tuple[str, ...] | None = None
    ) -> list[Reply]:
        replies: list[Reply] = []
        for seen, batch in zip(chunks(photos, _BATCH), chunks(questions, _BATCH), strict=True):
            drafts = self.draft(seen, batch, choices)
            if self.heads:
                replies += self._finish(self.heads, seen, drafts)
            else:
                replies += [Reply(best_first(draft.answers), ()) for draft in drafts]
        return replies

    @torch.no_grad()
    def draft(
        self, photos: Sequence[BlipPhoto], questions: Sequence[str], choices: tuple[str, ...] | None
    ) -> list[Draft]:
        things, tokens = self._things(photos, questions), self.network.tokenize(questions)
        answers, states = self._run(photos, tokens, things, choices)
        allowed, drafts = self.choices(choices).listed if choices else None, []
        for row, (photo, named) in enumerate(zip(photos, things, strict=True)):
            placed = _placed(photo, named)
            presence, position = [found.presence for found in placed if found], asked_position(named, placed)
            drafts.append(
                Draft(questions[row], tokens[row].ids, states[row], answers[row], allowed, named, presence, position)
            )
        return drafts

    @torch.no_grad()
    def locate(self, photos: Sequence[BlipPhoto], texts: Sequence[str]) -> list[tuple[Region, ...]]:
        """The evidence for the things that English texts name, without answering them."""
        self._run(photos, [], things := self._things(photos, texts), None)
        return [_regions(photo, each, _PRESENT) for photo, each in zip(photos, things, strict=True)]

    def encode_text(
        self,
        photos: Sequence[BlipPhoto],
        embedded: Tensor,
        layout: Ragged,
        adapters: nn.ModuleDict | None = None,
        queries: list[Tensor] | None = None,
    ) -> Tensor:
        """The states [tokens, width] of embedded texts, each about its photo."""
        runs = groupby(zip(photos, layout.lengths, strict=True), key=itemgetter(0))
        counts = [(photo.encoded, sum(length for _, length in run)) for photo, run in runs]
        states = self.network.encode_questions(embedded, layout, counts, adapters, queries)
        if not states.isfinite().all():
            cure = "Teach the pack again." if adapters is not None else "Download it again, or use --device cpu."
            raise ModelError(f"{self.name} gave numbers that are not finite. {cure}")
        return states

    def _things(self, photos: Sequence[BlipPhoto], texts: Sequence[str]) -> list[list[Thing]]:
        """What each text names. This starts a batch, so it is also the safe moment to forget old probes."""
        for photo in photos:
            if len(photo.found) > _MOST_PROBES_KEPT:
                photo.found.clear()
        return self.heads.parser.things(self.network, texts) if self.heads else [[] for _ in texts]

    def _finish(self, heads: Heads, photos: Sequence[BlipPhoto], drafts: list[Draft]) -> list[Reply]:
        """Rank the answers, then look for the things that answer."""
        ranked = heads.answers.rank(drafts)
        things = [list(draft.things) for draft in drafts]
        asking = [(row, i) for row, each in enumerate(things) for i, thing in enumerate(each) if not thing.noun]
        if asking:
            parsed = heads.parser.things(self.network, [ranked[row][0][0] for row, _ in asking])
            for (row, index), named in zip(asking, parsed, strict=True):
                if named and named[0].noun:
                    things[row][index] = replace(things[row][index], modifiers=named[0].modifiers, noun=named[0].noun)
            self._run(photos, [], things, None)
        return [
            Reply(answers, _regions(photo, each, _PRESENT_DESPITE_NO if answers[0][0] in ("no", "0") else _PRESENT))
            for photo, answers, each in zip(photos, ranked, things, strict=True)
        ]

    def _run(
        self,
        photos: Sequence[BlipPhoto],
        questions: list[Encoding],
        things: list[list[Thing]],
        choices: tuple[str, ...] | None,
    ) -> tuple[list[dict[str, float]], Sequence[Tensor]]:
        """One pass through BLIP: answers the questions, if any, and adds each row's things to its photo's `found`."""
        network, wanted = self.network, _new_probes(photos, things)
        if not questions and not wanted:
            return [], []
        tokenized = [tokenize_probes(network, probes) for probes in wanted.values()]
        embedded, layout = network.embed([*questions, *(each for tokens, _ in tokenized for each in tokens)])
        about = [*photos[: len(questions)], *(photo for photo, probes in wanted.items() for _ in probes)]
        queries: list[Tensor] = []
        states = self.encode_text(about, embedded, layout, queries=queries)
        answers, yes_logits = search(
            network, states, layout, len(questions), self.choices(choices) if choices else None
        )
        if wanted and self.heads:
            first, maps = sum(map(len, questions)), []
            for photo, (_, weights) in zip(wanted, tokenized, strict=True):
                maps.append(
                    attention_maps(photo.encoded, [q[first : first + weights.shape[1]] for q in queries], weights)
                )
                first += weights.shape[1]
            scenes = [(photo.scene, len(probes)) for photo, probes in wanted.items() if photo.scene]
            quality, boxes = self.heads.boxes(torch.cat(maps), scenes)
            presence = self.heads.boxes.present(yes_logits[len(questions) :], quality).tolist()
            found = map(Found, presence, instances(quality, boxes))
            for photo, probes in wanted.items():
                photo.found |= {probe: next(found) for probe in probes}
        return answers, states.split(layout.lengths)

    def _make_choices(self, choices: tuple[str, ...]) -> Choices:
        tokens = {self.network.answer_ids(choice): choice for choice in reversed(choices)}
        return Choices(tokens, self.network.device)


def _new_probes(photos: Sequence[BlipPhoto], things: list[list[Thing]]) -> dict[BlipPhoto, list[Probe]]:
    wanted: dict[BlipPhoto, list[Probe]] = {}
    for photo, named in zip(photos, things, strict=True):
        for probe in ((thing.modifiers, thing.noun) for thing in named if thing.noun):
            if probe not in photo.found and probe not in wanted.setdefault(photo, []):
                wanted[photo].append(probe)
    return wanted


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
