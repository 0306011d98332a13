"""What `ask` and `pick` return. `to_dict` gives the object that the command and the server print."""

from dataclasses import asdict, dataclass
from typing import Any

Box = tuple[float, float, float, float]
Span = tuple[int, int]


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
