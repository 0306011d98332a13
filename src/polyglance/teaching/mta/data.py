"""What MTA learns from: a request's sense records, word pairs and photos, with some senses held out."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor

from polyglance.errors import InputError
from polyglance.language.pairs import Pair, read_dictionary, read_phrasebook, read_sentences
from polyglance.models.protocols import MatchingModel
from polyglance.pick.photos import PhotoEncoder, name_photos
from polyglance.pick.wordnet import NO_WORDNET, WordNet, find_wordnet, is_wordnet_file, read_lemmas
from polyglance.teaching.mta.senses import Record, read_records
from polyglance.teaching.request import Request
from polyglance.terminal import say

T = TypeVar("T")

FEWEST = 20
_SENTENCE_SHARE = 0.2


@dataclass
class Material:
    """One language's pairs. `words` all go in the pack's word list; `synsets` pairs a synset id with a word."""

    words: list[Pair] = field(default_factory=list)
    sentences: list[Pair] = field(default_factory=list)
    synsets: list[Pair] = field(default_factory=list)


def read_material(request: Request, code: str) -> Material:
    """A dictionary may also be an Open Multilingual Wordnet file, whose English then comes from WordNet."""
    material = Material()
    for path in request.files("phrasebook", code):
        material.words += [pair for pair in read_phrasebook(path) if pair[1] and "{" not in pair[0]]
    for path in request.files("dictionary", code):
        if not is_wordnet_file(path):
            material.words += read_dictionary(path)
            continue
        if (folder := find_wordnet()) is None:
            raise InputError(f"{path} is a wordnet, whose English comes from Princeton's. {NO_WORDNET}")
        wordnet = WordNet(folder)
        for name, words in read_lemmas(path).words.items():
            if synset := wordnet.synset(name):
                material.words += [(synset.words[0].lower(), word) for word in words]
                material.synsets += [(name, word) for word in words]
    for path in request.files("sentences", code):
        material.sentences += read_sentences(path)
    return material


def choose_pairs(material: Material, limit: int, seed: int) -> list[Pair]:
    """At most `limit` pairs. Names of things come first, as they are what photos show."""
    rng = random.Random(seed)
    words, sentences = (
        rng.sample(pairs, len(pairs)) for pairs in (list(dict.fromkeys(material.words)), material.sentences)
    )
    sentences = sentences[: max(int(limit * _SENTENCE_SHARE), limit - len(words))]
    room = limit - len(sentences)
    if len(words) > room and (folder := find_wordnet()):
        wordnet = WordNet(folder)
        things = islice((pair for pair in words if wordnet.names_a_thing(pair[0])), room)
        words = list(dict.fromkeys([*things, *words]))
    return words[:room] + sentences


def hold_out(items: Sequence[T], sense: Callable[[T], str], most: int, seed: int) -> tuple[list[T], list[T]]:
    """Training items, and one item for each of a tenth of the senses, none of which is trained on in any form."""
    first = {sense(item): item for item in reversed(items)}
    held = set(random.Random(seed).sample(sorted(first), min(most, max(2, len(first) // 10), len(first) // 2)))
    return [item for item in items if sense(item) not in held], [first[name] for name in sorted(held)]


def read_senses(request: Request) -> list[Record]:
    return [record for path in request.files("senses") for record in read_records(path, request.languages)]


def encode_photos(model: MatchingModel, records: Sequence[Record], folder: Path | None) -> dict[str, Tensor]:
    """Each usable photo's vector, by its id in the records. The photo cache makes this free after the first time."""
    ids = dict.fromkeys(photo for record in records for photo in record.photos)
    if not ids:
        return {}
    if folder is None:
        raise InputError("The sense records name photos. Give their folder with --images.")
    paths = name_photos(folder)
    files = list(dict.fromkeys(paths[photo] for photo in ids if photo in paths))
    encoder, vectors = PhotoEncoder(model, progress=True), dict[str, Tensor]()
    encoder.index(files)
    for part in encoder.stream(files):
        vectors |= zip(part.names, part.vectors() if part.names else torch.empty(0), strict=True)
    found = {photo: vectors[paths[photo]] for photo in ids if paths.get(photo) in vectors}
    if lost := [photo for photo in ids if photo not in found]:
        if not found:
            raise InputError(f"{folder} has none of the records' photos, such as {lost[0]}. Check --images.")
        say(f"{len(lost):,} of {len(ids):,} photos are missing or unreadable, such as {lost[0]}.", "yellow")
    return found
