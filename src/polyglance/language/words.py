"""Splitting text into words, the same way in every script."""

import unicodedata
from collections.abc import Iterator

import regex

from polyglance.errors import LanguageError
from polyglance.results import Span

# These scripts put no spaces between words, so each of their characters counts as one.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_LETTER = rf"[[\p{{L}}\p{{N}}]--{_UNSPACED}]"
_WORD = regex.compile(rf"{_UNSPACED}\p{{M}}*|{_LETTER}(?:{_LETTER}|[\p{{M}}\u200c\u200d])*", regex.V1)
_IS_UNSPACED = regex.compile(_UNSPACED)
_ENGLISH = regex.compile(r"\{\w\}|[\p{L}\p{N}]+(?:['’](?!s\b)\p{L}+)?|['’]s\b", regex.IGNORECASE)
_CODE = regex.compile(r"[a-z]{2,3}(-[a-z0-9]{2,8})*")
# Arabic and Persian keyboards give different code points for the same letters.
SAME_LETTER = {"ي": "ی", "ى": "ی", "ك": "ک", "ё": "е", "’": "'"}
_FOLD = str.maketrans(SAME_LETTER | dict.fromkeys("\u200c\u200d\u200e\u200f", ""))


def word_spans(text: str) -> Iterator[Span]:
    return (match.span() for match in _WORD.finditer(text))


def fold(text: str) -> str:
    """The form in which words are compared. It is decomposed, so that a Korean stem is a prefix of its inflections."""
    return unicodedata.normalize("NFKD", unicodedata.normalize("NFKC", text).lower().translate(_FOLD))


def folded_words(text: str) -> tuple[str, ...]:
    return tuple(fold(word) for word in _WORD.findall(text))


def is_unspaced(text: str) -> bool:
    """Whether text starts in a script that is written without spaces."""
    return bool(_IS_UNSPACED.match(text))


def language_code(code: str) -> str:
    """A code in its plain form: "pt_BR" becomes "pt-br"."""
    plain = fold(code).strip(" .").replace("_", "-")
    if not _CODE.fullmatch(plain):
        raise LanguageError(f"{code[:40]!r} is not a language code. Use one such as de, sw or pt-br.")
    return plain


def english_words(text: str) -> list[tuple[str, Span]]:
    """The lower-case words of English text or of a phrasebook frame. A possessive 's and a slot each count as one."""
    return [(m[0] if m[0][0] == "{" else m[0].lower().replace("’", "'"), m.span()) for m in _ENGLISH.finditer(text)]
