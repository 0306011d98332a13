"""What `ask` and `pick` need of a model."""

from collections.abc import Mapping, Sequence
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
    kind: str | None = None
    """The question's type, from a model that decides it first, as MDETR does."""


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

    def answer(
        self, photos: Sequence[Any], questions: Sequence[str], choices: tuple[str, ...] | None = None
    ) -> list[Reply]:
        """Answer each question about its own encoded photo, from the lower-case English `choices` if given.

        It is quickest when the questions about one photo stand together.
        """


class MatchingModel(Protocol):
    """A model that puts texts and photos in one space. Vectors are float32 rows of length 1, on the CPU."""

    name: str
    """What a pack made for this model records as its base model."""

    @property
    def photo_identity(self) -> str:
        """Changes whenever photo vectors would, and is known without loading anything."""

    @property
    def text_identity(self) -> str:
        """The same for every copy of the text tower, wherever it is stored."""

    @property
    def logit_scale(self) -> float:
        """The model's own factor from cosines to logits."""

    @property
    def multilingual(self) -> bool:
        """Whether it reads more than English without a pack."""

    @property
    def photo_size(self) -> int:
        """A photo may be decoded with its short side as small as this."""

    def adapt(self, learned: Mapping[str, Any]) -> Any:
        """A pack's tensors as `weights` for `encode_texts`. The model itself does not change."""

    def encode_texts(self, texts: Sequence[str], weights: Any = None) -> Any: ...

    def would_cut(self, text: str) -> bool:
        """Whether the end of this text is past what the model reads."""

    def prepare_photo(self, photo: Image.Image) -> Any:
        """An RGB photo, made small enough to wait for its batch."""

    def encode_photos(self, prepared: Sequence[Any]) -> Any: ...
