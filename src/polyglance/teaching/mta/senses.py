"""Word-sense records in the shape of MTA's T-VWSD data: reading them, their text views, and building them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from polyglance.errors import InputError
from polyglance.images import find_photos
from polyglance.pick.prompts import prompt
from polyglance.pick.wordnet import Lemmas, WordNet, noun_id
from polyglance.tables import read_json

MOST_PHOTOS = 5


@dataclass(frozen=True)
class Record:
    """One sense of one word. `concepts` (short names) and `glosses` are by language; English has a concept always."""

    word: str
    language: str
    sense: str
    concepts: Mapping[str, str]
    glosses: Mapping[str, str]
    photos: tuple[str, ...]

    @property
    def english(self) -> str:
        """The paper's view 1: the key of the gloss loss."""
        return prompt("en", self.concepts["en"], self.glosses.get("en"))

    def english_views(self) -> list[str]:
        """Views 1 and 4, which only the image-text loss takes as queries."""
        return [self.english, *([prompt("en", self.glosses["en"])] if "en" in self.glosses else [])]

    def other_views(self) -> list[str]:
        """Views 2, 3 and 5 to 8: queries of the image-text and gloss losses. A missing gloss drops its views."""
        views = [prompt(code, name, self.glosses.get(code)) for code, name in self.concepts.items() if code != "en"]
        views += [prompt(code, gloss) for code, gloss in self.glosses.items() if code != "en"]
        own = (self.glosses.get(self.language), self.concepts.get(self.language))
        return views + [prompt(self.language, self.word, text) for text in own if text]

    def concept_views(self) -> list[str]:
        """Views 9 and 10: queries of the concept loss, whose key is the bare English concept."""
        return [name for code, name in self.concepts.items() if code != "en"]


def read_records(path: Path, languages: Sequence[str]) -> list[Record]:
    """Read a JSON list of records. Only English and `languages` are kept."""
    stored = read_json(path)
    if not isinstance(stored, list):
        raise InputError(f"{path} is not a list of sense records. Make one with `polyglance senses`.")
    codes = list(dict.fromkeys(["en", *languages]))
    records = []
    for number, entry in enumerate(stored, 1):
        where = f"{path}, record {number},"
        if not isinstance(entry, dict):
            raise InputError(f"{where} is not an object. Give word, word_language, sense_id and en_concept.")
        texts = {key: value.strip() for key, value in entry.items() if isinstance(value, str) and value.strip()}
        lacking = [key for key in ("word", "word_language", "en_concept") if key not in texts]
        if lacking or not isinstance(entry.get("sense_id"), int | str):
            raise InputError(f"{where} has no {(*lacking, 'sense_id')[0]}. Fill it in.")
        if not isinstance(photos := entry.get("image_ids") or [], list):
            raise InputError(f"{where} needs a list as its image_ids.")
        if texts["word_language"] in codes:
            concepts, glosses = (
                {c: texts[k] for c in codes if (k := f"{c}_{x}") in texts} for x in ("concept", "gloss")
            )
            names = tuple(map(str, photos[:MOST_PHOTOS]))
            records.append(
                Record(texts["word"], texts["word_language"], str(entry["sense_id"]), concepts, glosses, names)
            )
    return records


def build_records(wordnet: WordNet, wordnets: Mapping[str, Lemmas], images: Path) -> Iterator[dict[str, Any]]:
    """A record for each language's most ambiguous word for each synset that has photos.

    A photo belongs to the synset in its name or its folder's, as in `n02012849_7.jpg` or `02012849-n/7.jpg`.
    """
    photos = defaultdict(list)
    for path in find_photos(images):
        relative = Path(path).relative_to(images)
        if name := next(filter(None, map(noun_id, reversed(relative.parts))), None):
            photos[name].append(relative.as_posix())
    meanings: dict[tuple[str, str], int] = defaultdict(int)
    for code, lemmas in wordnets.items():
        for word in (word for words in lemmas.words.values() for word in words):
            meanings[code, word] += 1
    for name, files in photos.items():
        if (synset := wordnet.synset(name)) is None:
            continue
        shared = {"sense_id": int(name[:8]), "en_concept": synset.words[0], "en_gloss": synset.definition}
        words = {"en": max(synset.words, key=lambda word: len(wordnet.senses(word)))}
        for code, lemmas in wordnets.items():
            if listed := lemmas.words.get(name):
                counts = {word: meanings[code, word] for word in listed}
                shared[f"{code}_concept"] = min(counts, key=counts.__getitem__)
                words[code] = max(counts, key=counts.__getitem__)
            if name in lemmas.definitions:
                shared[f"{code}_gloss"] = lemmas.definitions[name]
        for code, word in words.items():
            yield {"word": word, "word_language": code, **shared, "image_ids": files[:MOST_PHOTOS]}
