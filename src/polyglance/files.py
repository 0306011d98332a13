"""Where polyglance keeps things, and how it writes a file without ever leaving half of one."""

import errno
import glob
import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from polyglance.errors import StorageError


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
def writing(path: Path) -> Iterator[None]:
    """Blame a failed write on `path`: the system names no file for a full disk, and a scratch file for the rest."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        cure = "Free some disk space, then run the same command" if full else "Check the path and its permissions"
        raise StorageError(f"{path} cannot be written: {error.strerror or error}. {cure}.") from error


def scratch_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")


def discard_scratch(path: Path) -> None:
    """Delete what killed runs left on their way to `path`. Only the run that now owns `path` may call this."""
    for left in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.partial"):
        if left.is_dir():
            shutil.rmtree(left, ignore_errors=True)
        else:
            left.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` only if the block finishes."""
    scratch = scratch_path(path)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            sync(scratch)
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
