"""The `--photos` folder, and photos made fit for a browser."""

import io
import os
from dataclasses import replace
from pathlib import Path

from starlette.exceptions import HTTPException

from polyglance.errors import InputError
from polyglance.images import ImageSource, find_photos, load_photo
from polyglance.results import Pick
from polyglance.text import printable


def preview(source: ImageSource, name: str, side: int) -> bytes:
    """An upright JPEG of at most `side` pixels a side, without the original's metadata. Few browsers show HEIC."""
    pixels = load_photo(source, side, name).pixels
    pixels.thumbnail((side, side))
    pixels.info.clear()
    file = io.BytesIO()
    pixels.save(file, "JPEG", quality=90)
    return file.getvalue()


class Gallery:
    """Clients know a photo by its name within the folder. A name is looked up in the listing, never used as a path."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise InputError(f"--photos {folder} is not a folder. Check the path.")
        self._root = folder.resolve()
        self._prefix = str(self._root).rstrip(os.sep) + os.sep
        self._paths: dict[str, str] = {}
        self.scan()
        if not self._paths:
            raise InputError(f"There are no photos in {folder}. Give a folder of them.")

    @property
    def names(self) -> list[str]:
        return list(self._paths)

    def scan(self) -> list[str]:
        """List the folder afresh, less any links that lead out of it, and return what `Picker` should search."""
        found = list(find_photos(self._root))
        # A Path for each file would cost more than the search itself.
        inside = [path for path in found if not os.path.islink(path) or self._holds(path)]  # noqa: PTH114
        self._paths = {self._name(path): path for path in inside}
        return [str(self._root)] if len(inside) == len(found) else inside

    def path(self, name: str) -> str:
        path = self._paths.get(name)
        if path is None or not self._holds(path):
            raise HTTPException(404, "There is no such photo in the server's folder.")
        return path

    def relative(self, pick: Pick) -> Pick:
        return replace(
            pick,
            ranking=tuple(replace(match, image=self._name(match.image)) for match in pick.ranking),
            skipped=tuple(map(self.without_root, pick.skipped)),
        )

    def without_root(self, message: str) -> str:
        return printable(message.replace(self._prefix, "", 1).replace(str(self._root), "the server's folder"))

    def _name(self, path: str) -> str:
        return printable(path.removeprefix(self._prefix).replace(os.sep, "/"))

    def _holds(self, path: str) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(self._root)
