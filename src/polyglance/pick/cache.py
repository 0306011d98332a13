"""Photo vectors on disk, in SQLite: processes can share them, and a kill loses only the batch in hand.

A vector belongs to a file's contents, never to its path. A *stamp* (the file's identity, size and times) is a short
cut to it that any edit or move invalidates, after which the contents are hashed again.
"""

import json
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager

from polyglance.errors import StorageError
from polyglance.files import cache_folder, writing

# File systems round times, FAT to 2 seconds, so a file this fresh could be edited again under the same stamp.
SETTLED_NS = 2_500_000_000
_SCHEMA = """
PRAGMA page_size = 16384;
PRAGMA mmap_size = 1000000000;
CREATE TABLE IF NOT EXISTS vectors (id INTEGER PRIMARY KEY, digest BLOB NOT NULL UNIQUE, vector BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS stamps (stamp INTEGER PRIMARY KEY, id INTEGER NOT NULL);
"""


def stamps(paths: Iterable[str]) -> list[int | None]:
    """Each file's stamp; None if it is missing or was changed a moment ago."""
    found: list[int | None] = []
    now = time.time_ns()
    for path in paths:
        try:
            s = os.stat(path)  # noqa: PTH116 (a Path for each file would double the time of a query)
        except (OSError, ValueError):
            found.append(None)
            continue
        # The change time catches editors that put the modification time back.
        changed, modified = s.st_ctime_ns, s.st_mtime_ns
        fresh = abs(now - changed) < SETTLED_NS or abs(now - modified) < SETTLED_NS
        found.append(None if fresh else hash((s.st_dev, s.st_ino, s.st_size, modified, changed)))
    return found


class PhotoCache:
    """One model's vectors, as float16 bytes. Open it with `open_cache`, in the thread that uses it."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def by_stamp(self, wanted: Sequence[int | None]) -> list[bytes | None]:
        rows = self._connection.execute(
            "SELECT vector FROM json_each(?) AS wanted LEFT JOIN stamps ON stamp = wanted.value "
            "LEFT JOIN vectors ON vectors.id = stamps.id",
            [json.dumps(wanted)],
        )
        return [vector for (vector,) in rows]

    def by_digest(self, digest: bytes) -> bytes | None:
        rows = self._connection.execute("SELECT vector FROM vectors WHERE digest = ?", [digest]).fetchall()
        return rows[0][0] if rows else None

    def store(self, entries: Sequence[tuple[int | None, bytes, bytes]]) -> None:
        """Save (stamp, digest, vector) entries in one transaction."""
        with self._connection:
            self._connection.executemany(
                "INSERT OR IGNORE INTO vectors (digest, vector) VALUES (?, ?)", [entry[1:] for entry in entries]
            )
            self._connection.executemany(
                "INSERT OR REPLACE INTO stamps SELECT ?, id FROM vectors WHERE digest = ?",
                [entry[:2] for entry in entries if entry[0] is not None],
            )


@contextmanager
def open_cache(photo_identity: str) -> Iterator[PhotoCache]:
    path = cache_folder() / "photos" / f"{photo_identity}.sqlite"
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=120, isolation_level="IMMEDIATE")) as connection:
            connection.executescript(_SCHEMA)
            yield PhotoCache(connection)
    except sqlite3.Error as error:
        raise StorageError(
            f"The photo cache {path} cannot be used ({error}). Check the free disk space, or delete it."
        ) from error
