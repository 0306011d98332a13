"""Reading dictionaries, phrasebooks and sentence pairs as people make them."""

from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from pathlib import Path

import regex

from polyglance.errors import InputError
from polyglance.language.words import folded_words
from polyglance.tables import DELIMITERS, read_lines, read_records

Pair = tuple[str, str]
Record = tuple[int, list[str]]

_ENGLISH_HEADERS = {"english", "en", "eng", "english word", "english words", "englisch", "inglês", "inglese", "anglais"}
_PLAIN_HEADERS = {"word", "source", "term", "headword"}, {"translation", "target", "meaning", "translations"}
_ALTERNATIVES = regex.compile(r"[,;/|\n،؛，；、]")
_NOTE = regex.compile(r"\([^()]*\)|\[[^\[\]]*\]")
_SLOT = regex.compile(r"\{[^{}]*\}")
_SAMPLE = 2000


def read_dictionary(path: Path) -> list[Pair]:
    """(lower-case English, translation), one for each word in a cell. Notes in brackets are dropped."""

    def entries(cell: str) -> list[str]:
        return [" ".join(part.split()) for part in _ALTERNATIVES.split(_NOTE.sub(" ", cell)) if part.strip()]

    return list(
        dict.fromkeys(
            (english.lower().removeprefix("to ") if english.count(" ") == 1 else english.lower(), translation)
            for _, (left, right) in _read_columns(path, words=True)
            for english in entries(left)
            for translation in entries(right)
        )
    )


def read_sentences(path: Path) -> list[Pair]:
    return [(english, translation) for _, (english, translation) in _read_columns(path) if english and translation]


def read_phrasebook(path: Path) -> list[Pair]:
    """Lines in file order. An empty translation drops the word; a lone "?" marks a line not filled in yet."""
    pairs = []
    for number, (english, translation) in _read_columns(path):
        slots = _SLOT.findall(english)
        if bad := next((slot for slot in slots if not regex.fullmatch(r"\{[A-Za-z]\}", slot)), None):
            raise InputError(f"{path}, line {number}: {bad} is not a slot. Use {{A}}, {{B}}, {{C}}, {{x}} or {{y}}.")
        if stray := next((slot for slot in _SLOT.findall(translation) if slot not in slots), None):
            raise InputError(f"{path}, line {number}: the translation has {stray}, but the English does not.")
        if english and translation != "?":
            pairs.append((regex.sub(r"(?<!\{)\p{Lu}", lambda letter: letter[0].lower(), english), translation))
    return pairs


def format_pairs(pairs: Iterable[Pair]) -> str:
    """The text of a pack's word list."""
    return "".join(f"{' '.join(english.split())}\t{' '.join(other.split())}\n" for english, other in pairs)


def read_word_list(path: Path) -> list[Pair]:
    """Read what `format_pairs` wrote. Nothing is guessed."""
    return [(english, other) for english, _, other in (line.partition("\t") for line in read_lines(path))]


@cache
def common_english() -> frozenset[str]:
    """The words of questions about photos."""
    return frozenset(files("polyglance.language").joinpath("english.txt").read_text("utf-8").split())


def _read_columns(path: Path, words: bool = False) -> list[Record]:
    """(line number, [English, translation]), whatever the separator, header, title and order of the columns."""
    lines = ["" if line.lstrip('" ').startswith("#") else line.replace("\xa0", " ") for line in read_lines(path)]
    delimiter = _delimiter(path, [line for line in lines if line.strip()][:_SAMPLE], words)
    if delimiter == " ":  # MUSE's form.
        records = [(number, line.split(None, 1)) for number, line in enumerate(lines, 1) if line.strip()]
    else:
        records = list(read_records(lines, delimiter))
    starts = (sum(map(bool, cells)) > 1 or (not words and _drops_a_word(cells)) for _, cells in records)
    del records[: next((i for i, start in enumerate(starts) if start), len(records))]  # Titles.
    if words and delimiter == "\t":
        records = [(number, _split_at_space(cells)) for number, cells in records]
    if not records:
        raise InputError(f"{path} has no pairs. Write English, a tab and the translation on each line.")

    if header := _header(records):
        position, columns = header
        names = records[position][1]
        records = [record for record in records[position + 1 :] if record[1] != names]
        width = len(names)
    else:
        used = [i for i in range(max(len(c) for _, c in records)) if any(_is_text(c[i:][:1]) for _, c in records)]
        if len(used) < 2:
            raise InputError(f"{path} has only one column of words. Put the translation beside the English.")
        columns, width = _english_first(path, records, used[0], used[1]), used[1] + 1

    pairs = []
    for number, cells in records:
        cells += [""] * (width - len(cells))
        english, translation = cells[columns[0]], cells[columns[1]]
        if extra := [cell for cell in cells[width:] if cell]:
            if words and delimiter != "\t" and columns == (width - 2, width - 1):
                translation = ";".join([translation, *extra])  # Several translations, typed without quotes.
            else:
                raise InputError(
                    f"{path}, line {number}, has more than two columns. Quote text that holds {delimiter!r}, "
                    "or add a header that names the English column, with the translation next to it."
                )
        pairs.append((number, [english, translation]))
    return pairs


def _delimiter(path: Path, sample: list[str], words: bool) -> str:
    """The separator that nearly every line has. Of several, the one that most often gives exactly two cells."""
    widths = {d: [len(cells) for _, cells in read_records(sample, d)] for d in DELIMITERS}
    usual = [d for d, counts in widths.items() if sum(count > 1 for count in counts) > 0.6 * len(counts)]
    if words and not usual:
        return " "
    if not usual and sample:
        raise InputError(f"{path} does not have two columns. Separate English and its translation with a tab.")
    return "\t" if "\t" in usual or not usual else max(usual, key=lambda d: (widths[d].count(2), d == ";"))


def _split_at_space(cells: list[str]) -> list[str]:
    """MUSE's files put a space on some lines where others have a tab. "hot dog" alone is just not translated."""
    if len(cells) != 1:
        return cells
    parts = cells[0].split(None, 1)
    return cells if common_english().issuperset(folded_words(parts[-1])) else parts


def _header(records: list[Record]) -> tuple[int, tuple[int, int]] | None:
    """The header's place among the records, and the English and translation columns.

    "english" is also a word to translate, so it makes a header only with nothing but titles above it.
    """
    for position, (_, cells) in enumerate(records[:10]):
        names = [cell.casefold() for cell in cells]
        if sum(map(bool, names)) < 2:
            continue
        english = next((i for i, name in enumerate(names) if name in _ENGLISH_HEADERS), None)
        others = [i for i, name in enumerate(names) if i != english and name and name not in ("id", "no", "no.", "#")]
        named = [i for i in others if names[i] in _PLAIN_HEADERS[1]]
        if english is not None and others:
            return position, (english, min(named or others, key=lambda i: (abs(i - english), -i)))
        if named and (source := [i for i in others if names[i] in _PLAIN_HEADERS[0]]):
            swapped = _englishness(records, named[0]) > _englishness(records, source[0])
            return position, (named[0], source[0]) if swapped else (source[0], named[0])
        break
    return None


def _drops_a_word(cells: list[str]) -> bool:
    return len(cells) == 2 and cells[0] in common_english()


def _is_text(cells: list[str]) -> bool:
    return any(character.isalpha() for cell in cells for character in cell)


def _englishness(records: list[Record], column: int) -> int:
    sample = records[:: 1 + len(records) // _SAMPLE]
    words = {word for _, cells in sample for cell in cells[column:][:1] for word in folded_words(cell)}
    return len(words & common_english())


def _english_first(path: Path, records: list[Record], first: int, second: int) -> tuple[int, int]:
    left, right = _englishness(records, first), _englishness(records, second)
    if right > 1.5 * left:
        return second, first
    if right > left:
        raise InputError(f"{path}: cannot tell which column is English. Add the header `english` above it on line 1.")
    return first, second
