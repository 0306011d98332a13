"""Encoded photos: decoded ahead of the model, and kept for a follow-up question."""

import hashlib
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from polyglance.errors import PolyglanceError
from polyglance.images import ImageSource, Photo, load_photo, source_name
from polyglance.models.protocols import AnswerModel
from polyglance.results import Query

_AHEAD = 2


@dataclass(frozen=True, eq=False)
class Seen:
    encoded: Any
    size: tuple[int, int]


def photo_key(source: ImageSource) -> Hashable:
    """Equal only for the same picture. An object in memory may be changed, so its int key holds for one call only."""
    if isinstance(source, bytes):
        return hashlib.sha256(source).digest()
    if (name := source_name(source)) is None:
        return id(source)
    try:
        stat = Path(name).stat()
    except (OSError, ValueError):
        return name
    return name, stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


class RecentPhotos:
    def __init__(self, model: AnswerModel, keep: int) -> None:
        self._model, self._keep = model, keep
        self._recent: OrderedDict[Hashable, Seen] = OrderedDict()

    def encode(self, photos: Sequence[tuple[Hashable, Query]]) -> Iterator[tuple[Hashable, Seen | PolyglanceError]]:
        """Each photo once, those that are still in memory first."""
        new = deque((key, query) for key, query in photos if key not in self._recent)
        for key in [key for key, _ in photos if key in self._recent]:
            self._recent.move_to_end(key)
            yield key, self._recent[key]
        loading: deque[tuple[Hashable, Future[Photo]]] = deque()
        with ThreadPoolExecutor(1) as decoder:
            while new or loading:
                while new and len(loading) < _AHEAD:
                    key, query = new.popleft()
                    loading.append((key, decoder.submit(load_photo, query.image, self._model.photo_size, query.name)))
                key, future = loading.popleft()
                try:
                    photo = future.result()
                except PolyglanceError as error:
                    yield key, error.with_traceback(None)
                    continue
                seen = Seen(self._model.encode_photo(photo.pixels), photo.size)
                if not isinstance(key, int):
                    self._recent[key] = seen
                    if len(self._recent) > self._keep:
                        self._recent.popitem(last=False)
                yield key, seen
