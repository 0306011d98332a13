"""Checks and escapes for text that users give us."""

import unicodedata

from polyglance.errors import InputError, LimitError

MAX_CHARACTERS = 1000
_BIDI_OVERRIDES = frozenset("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def check_text(text: str, what: str) -> None:
    """Refuse a question, phrase or gloss (`what`) that is empty, too long or not valid Unicode."""
    if not isinstance(text, str):
        raise InputError(f"The {what} must be text, not {type(text).__name__}.")
    if len(text) > MAX_CHARACTERS:
        raise LimitError(f"The {what} has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}. Shorten it.")
    if not any(character.isalnum() for character in text):
        raise InputError(f"The {what} is empty: it has no letters or digits. Type one in words.")
    if any("\ud800" <= character <= "\udfff" for character in text):
        raise InputError(f"The {what} holds bytes that are not valid text. Give it as UTF-8.")


def printable(text: str) -> str:
    """Spell out control characters, so that text cannot move a terminal's cursor or break an XML file."""
    return "".join(
        ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs") or c in _BIDI_OVERRIDES or c in "\ufffe\uffff" else c
        for c in text
    )
