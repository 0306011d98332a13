"""A phrase put into English word by word, from a word list. The matching model is tolerant of the grammar."""

import math
from dataclasses import dataclass
from itertools import product

from polyglance.language.lexicon import Lexicon
from polyglance.language.words import word_spans

_MOST_READINGS = 6
_INFLECTED = 0.6  # How far a match that is not letter for letter is trusted.


@dataclass(frozen=True)
class Translation:
    """Possible English readings, likeliest first, and the share of the phrase's letters that they account for."""

    readings: tuple[str, ...] = ()
    coverage: float = 0.0


def translate(phrase: str, lexicon: Lexicon) -> Translation:
    matches = lexicon.matches(phrase)
    if not matches:
        return Translation()
    parts = {match.span: match.english for match in matches}
    for start, end in word_spans(phrase):
        # Names and numbers that the list lacks are often the same in English.
        if phrase[start:end].isascii() and not any(first <= start < last for first, last in parts):
            parts[start, end] = (phrase[start:end],)
    options = [parts[span] for span in sorted(parts)]
    # Widen the earliest choices first, while the number of combinations allows.
    widths = [1] * len(options)
    for width, i in product(range(2, _MOST_READINGS + 1), range(len(options))):
        if width <= len(options[i]) and math.prod(widths) // widths[i] * width <= _MOST_READINGS:
            widths[i] = width
    readings = product(*(option[:width] for option, width in zip(options, widths, strict=True)))
    known = sum(_letters(phrase[slice(*match.span)]) * (1 if match.exact else _INFLECTED) for match in matches)
    return Translation(tuple(dict.fromkeys(map(" ".join, readings))), known / _letters(phrase))


def _letters(text: str) -> int:
    return sum(end - start for start, end in word_spans(text))
