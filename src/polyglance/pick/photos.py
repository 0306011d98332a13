"""From files, folders and photos in memory to a stream of vectors. Only files are cached on disk."""

import hashlib
import os
import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from polyglance.errors import ImageError, InputError
from polyglance.images import ImageSource, check_photo, find_photos, load_photo
from polyglance.models.protocols import MatchingModel
from polyglance.pick.cache import PhotoCache, open_cache, stamps
from polyglance.processes import chunks, process_count, shared_map
from polyglance.terminal import progress_bar

NamedPhoto: TypeAlias = tuple[str, ImageSource]
Photos: TypeAlias = ImageSource | Iterable[ImageSource | NamedPhoto]
Source: TypeAlias = str | NamedPhoto

ENCODE_BATCH = 32
_LOOKUP_BATCH = 1024
_DECODERS = 4  # Each may hold a whole decoded photo.


@dataclass
class Encoded:
    """Some photos' names and float16 vectors, and a message for each photo that had to be left out."""

    names: list[str] = field(default_factory=list)
    rows: list[bytes] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    def vectors(self) -> Tensor:
        return torch.frombuffer(bytearray().join(self.rows), dtype=torch.float16).view(len(self.rows), -1).float()


def list_sources(photos: Photos) -> list[Source]:
    """Paths as text, and anything in memory as (name, photo). One with no name is called by its position."""
    single = isinstance(photos, str | os.PathLike | bytes | Image.Image | np.ndarray)
    if not single and not isinstance(photos, Iterable):
        raise ImageError(f"Photos are paths, bytes, PIL images or NumPy arrays, not {type(photos).__name__}.")
    sources: list[Source] = []
    for position, photo in enumerate([photos] if single else photos):  # type: ignore[arg-type]
        if isinstance(photo, str | os.PathLike):
            if not os.path.lexists(photo):
                raise ImageError(f"{os.fspath(photo)} does not exist. Check the path.")
            sources.append(os.fspath(photo))
        else:
            sources.append(photo if isinstance(photo, tuple) else (str(position), photo))
    return sources


def name_photos(folder: Path) -> dict[str, str]:
    """The paths of a folder's photos, by their names under it, with and without the suffix."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Check --images.")
    relative = {Path(path).relative_to(folder): path for path in find_photos(folder)}
    stems = {name.with_suffix("").as_posix(): path for name, path in relative.items()}
    return stems | {name.as_posix(): path for name, path in relative.items()}


def _files(paths: Sequence[str]) -> Iterator[str]:
    """Every photo once, even if it lies in two of the folders."""
    places: dict[Path, str] = {}
    for path in paths:
        places.setdefault(Path(path).resolve(), path)
    for place, path in places.items():
        outer = next((parent for parent in place.parents if parent in places), None)
        if outer is None or any(part.startswith(".") for part in place.relative_to(outer).parts):
            yield from find_photos(path)


class PhotoEncoder:
    """With `progress`, long work shows a bar on a terminal. The last `keep` photos given as bytes stay encoded."""

    def __init__(self, model: MatchingModel, progress: bool = False, keep: int = 0) -> None:
        self._model = model
        self._progress = progress
        self._keep, self._lock = keep, threading.Lock()
        self._recent: OrderedDict[bytes, bytes] = OrderedDict()

    def stream(self, sources: Sequence[Source]) -> Iterator[Encoded]:
        """Vectors in the order of `sources`, a part at a time, so that a folder of any size fits in memory."""
        for on_disk, run in groupby(sources, key=lambda source: isinstance(source, str)):
            group: list[Any] = list(run)
            yield from self._from_files(group) if on_disk else map(self._from_memory, chunks(group, ENCODE_BATCH))

    def index(self, paths: Sequence[str]) -> None:
        """Fill the cache. Under `accelerate launch` every process must call this, and they share the work."""
        if process_count() == 1:
            for _ in self._from_files(paths):
                pass
            return
        with open_cache(self._model.photo_identity) as cache, progress_bar(self._progress) as bar:

            def work(files: list[str]) -> list[tuple[bytes, bytes]]:
                marks = stamps(files)
                new = [(f, mark) for f, mark, row in zip(files, marks, cache.by_stamp(marks), strict=True) if not row]
                return [entry for entry in self._fill(cache, new) if not isinstance(entry, str)]

            task = bar.add_task("Encoding photos", total=sum(1 for _ in _files(paths)))
            for entries in shared_map(work, chunks(_files(paths), ENCODE_BATCH)):
                cache.store([(None, *entry) for entry in entries])  # Another machine has a cache of its own.
                bar.advance(task, ENCODE_BATCH)

    def _from_files(self, paths: Sequence[str]) -> Iterator[Encoded]:
        bar, task, done = progress_bar(self._progress), None, 0
        try:
            with open_cache(self._model.photo_identity) as cache:
                for files in chunks(_files(paths), _LOOKUP_BATCH):
                    marks = stamps(files)
                    rows: list[Any] = cache.by_stamp(marks)
                    missing = [i for i, row in enumerate(rows) if row is None]
                    if len(missing) > ENCODE_BATCH // 2 and task is None and not bar.disable:
                        task = bar.add_task("Encoding photos", total=sum(1 for _ in _files(paths)))
                        bar.start()
                    for batch in chunks(missing, ENCODE_BATCH):
                        for i, entry in zip(
                            batch, self._fill(cache, [(files[i], marks[i]) for i in batch]), strict=True
                        ):
                            rows[i] = entry if isinstance(entry, str) else entry[1]
                        if task is not None:
                            bar.update(task, completed=done + batch[-1] + 1)
                    done += len(files)
                    yield _collect(files, rows) if missing else Encoded(files, rows)
        finally:
            if task is not None:
                bar.stop()

    def _fill(self, cache: PhotoCache, files: Sequence[tuple[str, int | None]]) -> list[tuple[bytes, bytes] | str]:
        """For each (path, stamp), its (digest, vector) or else why not. Contents seen before are not encoded again."""
        digests = _in_threads(_digest, [path for path, _ in files])
        known: dict[bytes, bytes | str | None] = {d: cache.by_digest(d) for d in digests if isinstance(d, bytes)}
        new = {d: path for (path, _), d in zip(files, digests, strict=True) if isinstance(d, bytes) and not known[d]}
        known |= zip(
            new, self._encode([partial(_unchanged, path, digest) for digest, path in new.items()]), strict=True
        )
        results: list[tuple[bytes, bytes] | str] = []
        for (path, _), digest in zip(files, digests, strict=True):
            if isinstance(digest, str):
                results.append(digest)
            else:
                row = known[digest]
                results.append((digest, row) if isinstance(row, bytes) else str(row).replace(new[digest], path, 1))
        if entries := [(m, *r) for (_, m), r in zip(files, results, strict=True) if not isinstance(r, str)]:
            cache.store(entries)
        return results

    def _from_memory(self, photos: list[NamedPhoto]) -> Encoded:
        keys = [hashlib.sha256(p).digest() if self._keep and isinstance(p, bytes) else b"" for _, p in photos]
        with self._lock:
            known = [self._recent.get(key) for key in keys]
        new = iter(self._encode([partial(tuple, photo) for photo, row in zip(photos, known, strict=True) if not row]))
        rows = [row or next(new) for row in known]
        with self._lock:
            for key, row in zip(keys, rows, strict=True):
                if key and isinstance(row, bytes):
                    self._recent[key] = row
                    self._recent.move_to_end(key)
            while len(self._recent) > self._keep:
                self._recent.popitem(last=False)
        return _collect([name for name, _ in photos], rows)

    def _encode(self, readers: Sequence[Any]) -> list[bytes | str]:
        """Each reader gives a (name, photo) when called, so that only the photos being decoded are in memory."""
        if not readers:
            return []
        size = self._model.photo_size

        def prepare(read: Any) -> Any:
            name, source = read()
            return self._model.prepare_photo(load_photo(source, size, name).pixels)

        prepared = _in_threads(prepare, readers)
        good = [photo for photo in prepared if not isinstance(photo, str)]
        vectors = iter(self._model.encode_photos(good).half().numpy() if good else ())
        return [photo if isinstance(photo, str) else next(vectors).tobytes() for photo in prepared]


def _collect(names: Sequence[str], rows: Sequence[bytes | str]) -> Encoded:
    encoded = Encoded()
    for name, row in zip(names, rows, strict=True):
        if isinstance(row, str):
            encoded.skipped.append(row)
        else:
            encoded.names.append(name)
            encoded.rows.append(row)
    return encoded


def _in_threads(work: Any, items: Sequence[Any]) -> list[Any]:
    """`work` for each item, or the message of a photo that cannot be used."""

    def attempt(item: Any) -> Any:
        try:
            return work(item)
        except InputError as error:
            return str(error)
        except OSError as error:
            return f"{error.filename or 'A photo'} cannot be read: {error.strerror or error}."

    with ThreadPoolExecutor(_DECODERS) as pool:
        return list(pool.map(attempt, items))


def _digest(path: str) -> bytes:
    check_photo(path)
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _unchanged(path: str, digest: bytes) -> NamedPhoto:
    """The very bytes that were hashed, or a vector could be filed under another photo's contents."""
    content = Path(path).read_bytes()
    if hashlib.sha256(content).digest() != digest:
        raise ImageError(f"{path} changed while it was being read. Run the command again.")
    return path, content
