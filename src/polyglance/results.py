"""What `ask` and `pick` return. `to_dict` gives the object that the command and the server print."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from polyglance.images import ImageSource

Box = tuple[float, float, float, float]
Span = tuple[int, int]


@dataclass(frozen=True)
class Query:
    """One question for `Answerer.ask_many`. `name` is what to call a photo that is not given by its path."""

    image: "ImageSource"
    question: str
    lang: str | None = None
    id: str | None = None
    name: str | None = None


@dataclass(frozen=True)
class Evidence:
    """A box, in pixels of the upright photo, tied to the characters `span` of the question as typed."""

    phrase: str
    span: Span
    box: tuple[int, int, int, int]
    score: float


@dataclass(frozen=True)
class Alternative:
    """A runner-up."""

    answer: str
    answer_english: str
    confidence: float


@dataclass(frozen=True)
class Answer:
    """One answered question. `understood_as` is None when the model read the language itself."""

    id: str | None
    image: str | None
    question: str
    language: str
    understood_as: str | None
    answer: str
    answer_english: str
    confidence: float
    alternatives: tuple[Alternative, ...]
    evidence: tuple[Evidence, ...]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class Match:
    """A ranked photo. `similarity` is a cosine; `probability` sums to 1 over all candidates, listed or not."""

    image: str
    similarity: float
    probability: float


@dataclass(frozen=True)
class Sense:
    """A meaning that the phrase may have, with its share of belief. Pass `id` as `sense` to insist on it."""

    id: str
    words: tuple[str, ...]
    gloss: str
    weight: float


@dataclass(frozen=True)
class Pick:
    """The photos for one phrase, best first, and how the phrase was read.

    `word` is the word taken as ambiguous and `senses` its meanings, likeliest first. `understood_as` is the English
    that was searched for beside a phrase in another language. `pack` names the pack whose weights read the phrase.
    `truncated` says that the model could not read the whole phrase and gloss. `skipped` explains each photo left out.
    """

    id: str | None
    phrase: str
    language: str
    word: str | None
    gloss: str | None
    understood_as: str | None
    senses: tuple[Sense, ...]
    pack: str | None
    truncated: bool
    ranking: tuple[Match, ...]
    skipped: tuple[str, ...]

    @property
    def best(self) -> Match:
        return self.ranking[0]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)
