"""What `ask` needs of a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from PIL import Image

from polyglance.results import Box, Span


@dataclass(frozen=True)
class Region:
    """A box in fractions of the photo, tied to characters of the question that the model was given."""

    span: Span
    box: Box
    score: float


@dataclass(frozen=True)
class Reply:
    """English answers with their probabilities, best first, and the evidence for the best."""

    answers: tuple[tuple[str, float], ...]
    regions: tuple[Region, ...]


class AnswerModel(Protocol):
    """A model that answers questions about a photo and points at what they name."""

    name: str
    """What a pack made for this model records as its base model."""

    photo_size: int
    """A photo may be decoded with its short side as small as this."""

    def check_question(self, question: str) -> None:
        """Raise `LimitError` if the model would have to cut the question."""

    def encode_photo(self, photo: Image.Image) -> Any:
        """Everything about an RGB photo that does not depend on the question."""

    def answer(self, photo: Any, questions: Sequence[str], choices: tuple[str, ...] | None = None) -> list[Reply]:
        """Answer each question about an encoded photo, from the lower-case English `choices` if given."""
