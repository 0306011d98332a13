"""Where polyglance keeps things, and how it writes a file without ever leaving half of one."""

import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs


def data_folder() -> Path:
    """Taught packs and WordNet. `POLYGLANCE_DATA` moves it."""
    return Path(os.environ.get("POLYGLANCE_DATA") or platformdirs.user_data_path("polyglance"))


def cache_folder() -> Path:
    """What can be computed again: photo vectors and glosses. `POLYGLANCE_CACHE` moves it."""
    return Path(os.environ.get("POLYGLANCE_CACHE") or platformdirs.user_cache_path("polyglance"))


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sync(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` only if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        yield scratch
        sync(scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
