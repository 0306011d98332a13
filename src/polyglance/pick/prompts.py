"""The texts that stand for a phrase: MTA's three prompts (Yang et al.), and a WordNet sense's."""

from enum import StrEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from polyglance.pick.wordnet import Synset

# The paper's languages. Any other goes without a prefix.
_PREFIXES = {"en": "A photo of ", "it": "Una foto di ", "fa": " عکس "}
NEUTRAL = ("a photo", "a photo of a thing")


class Glosses(StrEnum):
    wordnet = "wordnet"
    llm = "llm"
    none = "none"


class Prompt(StrEnum):
    """The paper's Prompts 1, 2 and 3."""

    translated = "translated"
    glossed = "glossed"
    phrase = "phrase"


def prompt(language: str, *parts: str | None) -> str:
    """The phrase comes first, so that a text that is too long loses only the end of its gloss."""
    return _PREFIXES.get(language.partition("-")[0], "") + ", ".join(part for part in parts if part)


def sense_texts(synset: "Synset", kind: str) -> tuple[str, ...]:
    """Three wordings, whose mean finds photos better than any one. Names matter more than the definition."""
    names = ", ".join(synset.words[:4])
    return f"{names}, {kind}, {synset.definition}", names, f"{synset.words[0]} ({kind})"
