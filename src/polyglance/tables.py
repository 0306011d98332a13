"""The one table reader: JSON Lines, CSV or TSV as people save or type them, streamed, gzipped or not."""

import csv
import gzip
import json
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from polyglance.errors import InputError

DELIMITERS = "\t,;|"
MAX_LINE = 10_000_000
_LINES_ABOVE_HEADER = 50
_LINES_IN_A_CELL = 20
_NOT_UTF8 = "is not UTF-8 text. Save the file as UTF-8 (in a spreadsheet: CSV UTF-8)."


@dataclass(frozen=True)
class Row:
    """The non-empty cells of one row, by column. A row that could not be read has an `error` that names its line."""

    line: int
    cells: dict[str, Any]
    error: str | None = None


def read_lines(path: Path, strict: bool = True) -> Iterator[str]:
    """Yield a UTF-8 file's lines. Unless `strict`, a bad byte becomes U+FFFD and is left for the caller to report."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
                if len(line) > MAX_LINE:
                    raise InputError(f"{path}, line {number}, is over the limit of {MAX_LINE:,} characters a line.")
                if (strict and "\ufffd" in line) or ((strict or number == 1) and "\0" in line):
                    raise InputError(f"{path}, line {number}, {_NOT_UTF8}")
                yield "" if line.startswith("```") else line.removesuffix("\n")  # Pasted from a chat or a wiki.
    except (OSError, EOFError, zlib.error) as error:
        raise _unreadable(path, error) from error


def read_json(path: Path) -> Any:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rb") as file:
            return json.load(file)
    except (OSError, EOFError, zlib.error) as error:
        raise _unreadable(path, error) from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error


def read_records(lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield (line number, stripped cells) for each non-empty record.

    A quote that does not close properly was typed as text, so it stays text and never swallows the rows below.
    """
    source, ahead, number = iter(lines), deque[str](), 1
    while True:
        ahead.extend(islice(source, _LINES_IN_A_CELL - len(ahead)))
        if not ahead:
            return
        cells, used = ahead[0].split(delimiter), 1
        if '"' in ahead[0]:
            reader = csv.reader(
                (f"{line}\n" for line in ahead), delimiter=delimiter, strict=True, skipinitialspace=True
            )
            try:
                cells, used = next(reader), reader.line_num
            except csv.Error:
                used = 1
        if any(cells := [cell.strip() for cell in cells]):
            yield number, cells
        for _ in range(used):
            ahead.popleft()
        number += used


def read_table(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> Iterator[Row]:
    """Yield the rows of a table with named columns. A missing header raises at once; a bad row only marks itself.

    Cells are text, except that a JSON list stays a list.
    """
    lines = read_lines(path, strict=False)
    head = list(islice(lines, _LINES_ABOVE_HEADER))
    everything = chain(head, lines)
    columns = {*required, *optional}
    if any(line.lstrip().startswith('{"') or line.lstrip().startswith('{ "') for line in head[:5]) or (
        ".jsonl" in path.suffixes and any(line.strip() for line in head)
    ):
        rows = _json_rows(everything, columns)
    else:
        rows = _delimited_rows(everything, *_find_header(path, head, required, columns))
    return (_checked(path, row, required) for row in rows)


def read_strict_table(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> list[dict[str, Any]]:
    """Every row's cells, for training and benchmark files, where one bad row is an error."""
    rows = list(read_table(path, required, optional))
    if error := next((row.error for row in rows if row.error), None):
        raise InputError(error)
    return [row.cells for row in rows]


def spreadsheet_safe(cell: str) -> str:
    """Keep a spreadsheet from running a CSV cell as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r")) else cell


def _unreadable(path: Path, error: Exception) -> InputError:
    return InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}. Check the file.")


def _column(name: str) -> str:
    name = name.strip().casefold()
    return "lang" if name == "language" else name


def _find_header(path: Path, head: list[str], required: Sequence[str], columns: set[str]) -> tuple[int, str, list[str]]:
    """The first line that names every required column: its number, its delimiter and its names ("" if unused)."""
    headers = [
        (number, delimiter, [_column(cell) if _column(cell) in columns else "" for cell in cells])
        for delimiter in DELIMITERS
        for number, cells in read_records(head, delimiter)
        if set(required) <= {_column(cell) for cell in cells}
    ]
    if not headers:
        raise InputError(f"{path} has no header row with the columns {', '.join(required)}. Add one.")
    number, delimiter, names = min(headers, key=lambda header: (header[0], -len(header[2])))
    if twice := next((name for name in names if name and names.count(name) > 1), None):
        raise InputError(f"{path}, line {number}, has two columns named {twice}. Rename one.")
    return number, delimiter, names


def _delimited_rows(lines: Iterable[str], header: int, delimiter: str, names: list[str]) -> Iterator[Row]:
    for number, cells in read_records(lines, delimiter):
        named = {name: cell for name, cell in zip(names, cells, strict=False) if name and cell}
        if number <= header or (named and all(name == _column(cell) for name, cell in named.items())):
            continue
        extra = f"has more cells than the header. Put quotes around text that holds {delimiter!r}."
        yield Row(number, named, extra if any(cells[len(names) :]) else None)


def _json_rows(lines: Iterable[str], columns: set[str]) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        if not (line := line.strip().strip("[],")) or line.startswith(("#", "//")):
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            yield Row(number, {}, "is not a JSON object. Write one whole object on each line.")
            continue
        cells = {_column(key): value for key, value in record.items() if _column(key) in columns}
        nested = next((key for key, value in cells.items() if isinstance(value, dict)), None)
        cells = {k: v if isinstance(v, list) else str(v) for k, v in cells.items() if v is not None and v != ""}
        yield Row(number, cells, nested and f"has an object as its {nested}. Give text.")


def _checked(path: Path, row: Row, required: Sequence[str]) -> Row:
    error = row.error
    if not error and any("\ufffd" in cell for cell in row.cells.values()):
        error = _NOT_UTF8
    if not error and (missing := [name for name in required if name not in row.cells]):
        error = f"has no {missing[0]}. Fill it in."
    return Row(row.line, row.cells, error and f"{path}, line {row.line}, {error}")
