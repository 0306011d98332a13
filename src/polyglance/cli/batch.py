"""Running many rows in order, in bounded memory, into a file that an interrupted run can resume."""

import csv
import hashlib
import io
import json
import os
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from polyglance.errors import InputError
from polyglance.files import discard_scratch, replacing, sha256, writing
from polyglance.processes import chunks, gather, is_main_process, shared_map
from polyglance.tables import read_json, spreadsheet_safe
from polyglance.terminal import progress_bar, say

T = TypeVar("T")
Record = dict[str, Any]


def json_line(record: Record) -> str:
    # A file name that is not valid Unicode is escaped rather than lost.
    return json.dumps(record, ensure_ascii=False).encode(errors="backslashreplace").decode() + "\n"


def print_json(record: Record) -> None:
    sys.stdout.write(json_line(record))


def count_rows(batch: Path, read: Callable[[Path], Iterable[object]]) -> int:
    """Check a batch file before any work. It must be a plain file, since a pipe could not be read a second time."""
    if not batch.is_file():
        raise InputError(f"The batch file {batch} does not exist, or is not a plain file. Check the path.")
    if not (count := sum(1 for _ in read(batch))):
        raise InputError(f"{batch} has no rows under its header. Add some.")
    return count


def run_identity(*inputs: object) -> str:
    """A digest of all that decides a run's output. A file counts by its contents, a folder by where it is."""

    def describe(value: object) -> str:
        return (sha256(value) if value.is_file() else str(value.resolve())) if isinstance(value, Path) else str(value)

    return hashlib.sha256(json.dumps(inputs, default=describe).encode()).hexdigest()


@dataclass
class _Bookmark:
    """How much of an output file is whole, and whose it is. It lives beside the file. `crc` is of the whole part."""

    identity: str
    rows: int = 0
    size: int = 0
    failed: int = 0
    crc: int = 0


class Output:
    """A JSON Lines or CSV file that belongs to one input. `columns` are the CSV's, read from `flat(record)`."""

    def __init__(
        self, path: Path, identity: str, columns: Sequence[str], flat: Callable[[Record], Record] = dict
    ) -> None:
        self.path, self._flat = path, flat
        self._columns = [*columns, "error"] if path.suffix.lower() == ".csv" else None
        self._bookmark_path = path.with_name(f".{path.name}.progress")
        # Only the main process writes, so its view of the file counts.
        bookmark = gather(self._verified(self._resume(identity)) if is_main_process() else None)[0]
        if bookmark is None:
            raise InputError(f"{path} already holds something else. Choose another --out, or delete it.")
        self.done = bookmark
        if is_main_process():
            discard_scratch(self._bookmark_path)

    def append(self, records: list[Record]) -> None:
        if not self.done.size and self._resume(self.done.identity) == self.done:
            self._mark()
        elif self._resume(self.done.identity) != self.done:
            raise InputError(f"Another run is writing {self.path}. Let it finish, or choose another --out.")
        content = self._format(records).encode(errors="backslashreplace")
        with writing(self.path), self.path.open("ab") as file:
            file.truncate(self.done.size)  # Drops whatever an interrupted run left half written.
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        self.done.rows += len(records)
        self.done.size += len(content)
        self.done.crc = zlib.crc32(content, self.done.crc)
        self.done.failed += sum("error" in record for record in records)
        self._mark()

    def _resume(self, identity: str) -> _Bookmark | None:
        size = self.path.stat().st_size if self.path.exists() else 0
        if not size:
            return _Bookmark(identity)
        bookmark = _Bookmark(**read_json(self._bookmark_path)) if self._bookmark_path.exists() else None
        return bookmark if bookmark and bookmark.identity == identity and bookmark.size <= size else None

    def _verified(self, bookmark: _Bookmark | None) -> _Bookmark | None:
        """A bookmark outlives its file, which may since have been edited or replaced."""
        if not bookmark or not bookmark.size:
            return bookmark
        crc = 0
        with self.path.open("rb") as file:
            while block := file.read(min(2**20, bookmark.size - file.tell())):
                crc = zlib.crc32(block, crc)
        return bookmark if crc == bookmark.crc else None

    def _mark(self) -> None:
        with replacing(self._bookmark_path) as scratch:
            scratch.write_text(json.dumps(asdict(self.done)))

    def _format(self, records: list[Record]) -> str:
        if self._columns is None:
            return "".join(map(json_line, records))
        text = io.StringIO()
        writer = csv.writer(text)
        if not self.done.size:
            text.write("\ufeff")  # Without this mark, Excel does not read the file as UTF-8.
            writer.writerow(self._columns)
        writer.writerows([_cell(row.get(column)) for column in self._columns] for row in map(self._flat, records))
        return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, ensure_ascii=False)
    return spreadsheet_safe(value) if isinstance(value, str) else value


@contextmanager
def _resumable(output: Output | None) -> Iterator[None]:
    """Tell someone who presses Ctrl-C what was kept."""
    try:
        yield
    except KeyboardInterrupt:
        if output:
            say(f"Stopped with {output.done.rows:,} rows in {output.path}. Run the same command to resume.", "yellow")
        raise


def run_rows(
    rows: Iterable[T],
    work: Callable[[list[T]], list[Record]],
    output: Output | None,
    *,
    total: int | None = None,
    chunk: int | Callable[[Iterable[T]], Iterable[list[T]]] = 128,
    show: Callable[[Record], None] = print_json,
) -> int:
    """Turn each row into one record, for `output` or else `show`, and return how many are errors.

    `chunk` is a number of rows, or a function that groups them.
    Under `accelerate launch` the chunks are dealt out to the processes, and the main one writes.
    """
    done, failed = (output.done.rows, output.done.failed) if output else (0, 0)
    if output and done:
        left = "nothing is left to do" if done == total else "going on from there"
        say(f"{output.path} already has {done:,} rows of this input; {left}.")
    with _resumable(output), progress_bar(show=output is not None or not sys.stdout.isatty()) as bar:
        task = bar.add_task("Working", total=total, completed=done)
        rest = islice(rows, done, None)
        for records in shared_map(work, chunks(rest, chunk) if isinstance(chunk, int) else chunk(rest)):
            failed += sum("error" in record for record in records)
            bar.advance(task, len(records))
            if not is_main_process():
                continue
            if output:
                output.append(records)
            else:
                for record in records:
                    show(record)
                sys.stdout.flush()
    if failed and output:
        say(f"{failed:,} row{'s' * (failed > 1)} failed; see `error` in {output.path}.", "yellow")
    return failed
