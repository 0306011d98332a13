"""MTA (Yang et al.): tune the text tower so that other languages land near the right photos and near their English.

The photos are frozen and encoded once, and their whole table stands in for the paper's image queue. Sense records
feed all three of the paper's losses. Word and sentence pairs can feed only the concept loss; with no photos to hold
the space in place, they are also drawn toward the frozen tower's English, and English is kept where it was.
"""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass

import torch
from torch import Tensor

from polyglance.errors import InputError, PackError
from polyglance.language.pairs import Pair, format_pairs, read_word_list
from polyglance.models.clip import ClipModel
from polyglance.models.clip_text import Weights
from polyglance.packs.format import Pack, open_pack, word_list_name
from polyglance.pick.languages import IDENTITY, require_fit, synset_list_name
from polyglance.pick.prompts import prompt
from polyglance.processes import chunks
from polyglance.teaching.mta import data
from polyglance.teaching.mta.senses import Record
from polyglance.teaching.mta.text_tuning import TunedTower
from polyglance.teaching.objectives.alignment import KeyQueue, MomentumCopy, contrastive
from polyglance.teaching.request import Request
from polyglance.teaching.teach import Learned, PackLesson
from polyglance.terminal import say

USES = ("dictionary", "phrasebook", "sentences", "senses")

_MAY_BE_ZERO = ("blocks", "rank", "weight_decay", "momentum", "image_loss", "language_loss", "anchor_loss")


@dataclass(frozen=True)
class Settings:
    """`docs/picking.md` explains each, and gives the paper's."""

    blocks: int = 1
    rank: int = 32
    learning_rate: float = 1e-3
    weight_decay: float = 0.05
    batch_records: int = 12
    batch_pairs: int = 48
    most_pairs: int = 6000
    most_held_out: int = 200
    temperature: float = 0.02
    momentum: float = 0.995
    queue: int = 35_000
    normalize_targets: bool = True
    image_loss: float = 1.0
    language_loss: float = 1.0
    anchor_loss: float = 10.0
    keep_dictionary: bool = True


def plan(request: Request) -> PackLesson:
    start = open_pack(request.start) if request.start else None
    defaults = Settings()
    if start:
        if start.manifest.method != "mta":
            raise PackError(f"The pack {start.folder} is not for `pick`. Give --from one that is.")
        defaults = Settings(blocks=start.manifest.settings["blocks"], rank=start.manifest.settings["rank"])
    settings = request.configure(defaults, _MAY_BE_ZERO)
    if settings.momentum > 1:
        raise InputError("The setting momentum must be from 0 to 1.")
    if (settings.blocks, settings.rank) != (defaults.blocks, defaults.rank) and start:
        raise InputError(f"To go on from {start.folder}, keep its blocks and rank.")
    return MtaLesson(request, settings, start)


class MtaLesson(PackLesson):
    clip_norm = 1.0

    def __init__(self, request: Request, settings: Settings, start: Pack | None) -> None:
        self._settings = settings
        self._read(request, start)
        self._base = ClipModel(request.model, request.device)
        self.device = self._base.device
        if start:
            require_fit(start, self._base)
        photos = data.encode_photos(self._base, [*self._records, *self._held_records], request.images)
        self._photos = {name: vector.to(self.device) for name, vector in photos.items()}
        trained = dict.fromkeys(name for record in self._records for name in record.photos if name in photos)
        self._columns = {name: column for column, name in enumerate(trained)}
        self._table = torch.stack([self._photos[name] for name in trained]) if trained else None
        if not settings.language_loss and not (settings.image_loss and trained):
            raise InputError("These settings leave no loss to train on. Raise language_loss, or give photos.")

        self.model = self._tower = TunedTower(self._base.text_tower, settings.blocks, settings.rank)
        with torch.no_grad():
            for name, tensor in (start.tensors() if start else {}).items():
                self._tower.learned[name].copy_(tensor)
            self._teacher = MomentumCopy(self._tower.current(), settings.momentum)
        self.optimizers = [
            torch.optim.AdamW(self._tower.parameters(), settings.learning_rate, weight_decay=settings.weight_decay)
        ]
        senses = [*(record.sense for record in self._records), *(english for english, _ in self._pairs)]
        self._ids = {sense: number for number, sense in enumerate(dict.fromkeys(senses))}
        tower = self._base.text_tower
        slots, width = min(settings.queue, len(self._ids)), len(tower.weights[f"{tower.projection}.weight"])
        self._queues = {name: KeyQueue(slots, width, self.device) for name in ("gloss", "concept")}

    def _read(self, request: Request, start: Pack | None) -> None:
        """Everything that can be wrong with the inputs shows here, before a model is loaded."""
        most, seed = self._settings.most_held_out, request.seed
        records = data.read_senses(request)
        self._records, self._held_records = data.hold_out(records, lambda record: record.sense, most, seed)
        self._languages = request.languages
        self._files: dict[str, str] = {}
        self._held_pairs: dict[str, list[Pair]] = {}
        pairs: list[Pair] = []
        for code in request.languages:
            material = data.read_material(request, code) if code != "en" else data.Material()
            chosen = data.choose_pairs(material, self._settings.most_pairs // len(request.languages), seed)
            named = [
                (record.concepts["en"].lower(), record.concepts[code]) for record in records if code in record.concepts
            ]
            if (count := len(set(material.words + material.sentences + named))) < data.FEWEST:
                raise InputError(f"There are only {count} usable entries for {code}. Give at least {data.FEWEST}.")
            kept, self._held_pairs[code] = data.hold_out(chosen, lambda pair: pair[0], most, seed)
            pairs += kept
            lists = {word_list_name(code): material.words + named, synset_list_name(code): material.synsets}
            for name, entries in lists.items():
                earlier = read_word_list(start.file(name)) if start and name in start.checksums else []
                if self._settings.keep_dictionary and code != "en" and (entries or earlier):
                    self._files[name] = format_pairs(dict.fromkeys(entries + earlier))
        held = {english for each in self._held_pairs.values() for english, _ in each}
        self._pairs = [pair for pair in pairs if pair[0] not in held]

    def rate(self, progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2

    def losses(self, rng: random.Random, step: int, progress: float) -> dict[str, Tensor]:
        settings = self._settings
        records = rng.sample(self._records, min(settings.batch_records, len(self._records)))
        pairs = rng.sample(self._pairs, min(settings.batch_pairs, len(self._pairs))) if settings.language_loss else []
        weights = self._tower.current()
        self._teacher.update(weights)
        losses: dict[str, Tensor] = {}

        def views(of: Callable[[Record], list[str]]) -> tuple[list[str], list[Record]]:
            return [text for r in records for text in of(r)], [r for r in records for _ in of(r)]

        texts, owners = views(Record.other_views)
        others = self._tower(texts, weights) if texts else None
        if settings.image_loss and self._table is not None:
            texts, english_owners = views(Record.english_views)
            queries = torch.cat([self._tower(texts, weights), *([] if others is None else [others])])
            losses["image-text"] = settings.image_loss * self._to_photos(queries, english_owners + owners)
        if not settings.language_loss:
            return losses

        half = settings.language_loss / 2
        if others is not None:
            keys = [(record.sense, record.english) for record in records]
            losses["gloss"] = half * self._to_english("gloss", others, [owner.sense for owner in owners], keys)
        texts, owners = views(Record.concept_views)
        if texts or pairs:
            queries = self._tower([*(other for _, other in pairs), *texts], weights)
            senses = [*(english for english, _ in pairs), *(owner.sense for owner in owners)]
            keys = [*((english, english) for english, _ in pairs), *((r.sense, r.concepts["en"]) for r in records)]
            losses["concept"] = half * self._to_english("concept", queries, senses, keys)
            if pairs and settings.anchor_loss:
                losses["anchor"] = settings.anchor_loss * self._drift(queries[: len(pairs)], pairs, weights)
        return losses

    def _to_photos(self, queries: Tensor, owners: Sequence[Record]) -> Tensor:
        assert self._table is not None
        positive = torch.zeros(len(queries), len(self._table), dtype=torch.bool)
        for row, owner in enumerate(owners):
            positive[row, [self._columns[name] for name in owner.photos if name in self._columns]] = True
        return self._contrast(queries, self._table, positive.to(self.device))

    def _to_english(self, name: str, queries: Tensor, senses: Sequence[str], keys: Sequence[tuple[str, str]]) -> Tensor:
        """`keys` are (sense, English text). They meet the queue as it stood, and then join it."""
        with torch.no_grad():
            vectors = self._tower([text for _, text in keys], self._teacher.weights)
        ids = torch.tensor([self._ids[sense] for sense, _ in keys], device=self.device)
        wanted = torch.tensor([self._ids[sense] for sense in senses], device=self.device)
        candidates, candidate_ids = self._queues[name].after(vectors, ids)
        self._queues[name].push(vectors, ids)
        return self._contrast(queries, candidates, wanted[:, None] == candidate_ids)

    def _contrast(self, queries: Tensor, keys: Tensor, positive: Tensor) -> Tensor:
        return contrastive(queries, keys, positive, self._settings.temperature, self._settings.normalize_targets)

    def _drift(self, translations: Tensor, pairs: Sequence[Pair], weights: Weights) -> Tensor:
        """How far the translations, and the English itself, are from the English as the frozen tower reads it."""
        english = [text for text, _ in pairs]
        with torch.no_grad():
            frozen = self._tower(english, {})
        return 2 - ((translations + self._tower(english, weights)) * frozen).sum(1).mean()

    def score(self) -> dict[str, float]:
        weights, scores = self._tower.current(), {}

        def encode(texts: Sequence[str], replaced: Weights) -> Tensor:
            return torch.cat([self._tower(batch, replaced) for batch in chunks(texts, 64)])

        def recall(queries: Tensor, keys: Tensor, answers: Sequence[int]) -> float:
            with torch.autocast(self.device.type, enabled=False):
                return ((queries @ keys.T).argmax(1).cpu() == torch.tensor(answers)).float().mean().item()

        shown = [(r, name) for r in self._held_records for name in [n for n in r.photos if n in self._photos][:1]]
        for code in dict.fromkeys(["en", *self._languages]):
            if own := [i for i, (record, _) in enumerate(shown) if code in record.concepts]:
                queries = encode([prompt(code, shown[i][0].concepts[code]) for i in own], weights)
                photos = torch.stack([self._photos[name] for _, name in shown])
                scores[f"{code} name to photo, R@1"] = recall(queries, photos, own)
            named = [(r.concepts["en"], r.concepts[code]) for r in self._held_records if code in r.concepts]
            if code != "en" and (pairs := self._held_pairs[code] or named):
                english, others = zip(*pairs, strict=True)
                frozen = encode(english, {})
                scores[f"{code} to English, R@1"] = recall(encode(others, weights), frozen, range(len(pairs)))
                scores[f"English beside {code}, cosine to before"] = (
                    (encode(english, weights) * frozen).sum(1).mean().item()
                )
        return scores

    def state(self) -> dict[str, Tensor]:
        queues = {key: tensor for name, queue in self._queues.items() for key, tensor in queue.state(name).items()}
        return self._teacher.weights | queues

    def learned(self) -> Learned:
        if cut := self._tower.cut:
            say(f"{len(cut):,} texts were longer than the model reads, and lost their ends.", "yellow")
        settings = asdict(self._settings) | {IDENTITY: self._base.text_identity, "texts_cut": len(cut)}
        tensors = {name: tensor.detach().half() for name, tensor in self._tower.learned.items()}
        return Learned(self._base.name, settings, tensors, self._files)
