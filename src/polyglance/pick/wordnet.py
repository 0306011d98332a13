"""The nouns of Princeton WordNet 3.0, read in place from its own files, and other languages' words for them."""

import bisect
import io
import mmap
import os
import shutil
import tarfile
import tempfile
import urllib.request
from dataclasses import dataclass
from http.client import HTTPException
from itertools import islice
from pathlib import Path

import regex

from polyglance.errors import InputError
from polyglance.files import data_folder, replacing
from polyglance.tables import DELIMITERS, read_lines, read_records

SOURCE = "https://wordnetcode.princeton.edu/3.0/WordNet-3.0.tar.gz"
NO_WORDNET = "WordNet is not installed. Run `polyglance download`, or install Debian's wordnet-base."
_FILES = ("noun.exc", "index.noun", "data.noun")
_SYSTEM_FOLDERS = ("/usr/share/wordnet", "/usr/share/wordnet-3.0/dict", "/usr/local/WordNet-3.0/dict")
_PLURALS = (("s", ""), ("es", ""), ("ies", "y"), ("men", "man"))
_THINGS = (5, 6, 8, 13, 17, 20)  # The lexicographer files animal, artifact, body, food, object and plant.
_SYNSET = regex.compile(r"(?|(\d{8})-([nvars])|(?<![^\W_])n(\d{8})()(?!\d))", regex.IGNORECASE)


@dataclass(frozen=True)
class Synset:
    """One meaning. `id` is like "02012849-n"; `parents` are the ids of what it is a kind, instance or member of."""

    id: str
    words: tuple[str, ...]
    definition: str
    parents: tuple[str, ...]


def find_wordnet() -> Path | None:
    """The folder of an installed WordNet: `WNSEARCHDIR`, the downloaded one, or the system's."""
    folders = (os.environ.get("WNSEARCHDIR"), data_folder() / "wordnet", *_SYSTEM_FOLDERS)
    return next((Path(f) for f in folders if f and all((Path(f) / name).is_file() for name in _FILES)), None)


def download_wordnet(url: str = SOURCE) -> Path:
    """Fetch WordNet's nouns into the data folder, and return where they are. Each file carries its licence."""
    folder = data_folder() / "wordnet"
    try:
        with tempfile.TemporaryFile() as download:
            with urllib.request.urlopen(url, timeout=60) as reply:
                shutil.copyfileobj(reply, download)
            download.seek(0)
            with tarfile.open(fileobj=download) as archive:
                # Members are read by name and never extracted, so the archive cannot choose where it writes.
                members = {Path(member.name).name: member for member in archive if member.isfile()}
                contents = {name: (archive.extractfile(members[name]) or io.BytesIO()).read() for name in _FILES}
    except (OSError, EOFError, HTTPException, tarfile.TarError, KeyError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0].rstrip(":")
        raise InputError(
            f"WordNet could not be downloaded from {url} ({cause}). Try again, or install Debian's wordnet-base."
        ) from error
    for name, content in contents.items():
        with replacing(folder / name) as scratch:
            scratch.write_bytes(content)
    return folder


def noun_id(text: str) -> str | None:
    """The noun synset that a text names, as "02012849-n" or ImageNet's "n02012849"."""
    match = _SYNSET.search(text)
    return f"{match[1]}-n" if match and match[2].lower() in ("n", "") else None


class WordNet:
    """Opening it reads nothing: the index is sorted, and a synset's id is its place in the data file."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._exceptions, self._index, self._data = map(self._map, _FILES)

    def senses(self, word: str) -> list[Synset]:
        """Every meaning of a noun, singular or plural, commonest first."""
        key = "_".join(word.lower().split())
        forms = [key, *_entry(self._exceptions, key)[1:]]
        forms += [key.removesuffix(plural) + singular for plural, singular in _PLURALS if key.endswith(plural)]
        entries = [entry for form in forms if len(form) > 2 or form == key if (entry := _entry(self._index, form))]
        offsets = dict.fromkeys(offset for entry in entries for offset in entry[-int(entry[2]) :])
        return [synset for offset in offsets if (synset := self.synset(f"{offset}-n"))]

    def synset(self, name: str) -> Synset | None:
        if not (name := noun_id(name) or "") or self._data[int(name[:8]) : int(name[:8]) + 8] != name[:8].encode():
            return None
        head, _, gloss = _line(self._data, int(name[:8])).decode(errors="replace").partition(" | ")
        fields = head.split()
        end = 4 + 2 * int(fields[3], 16)
        pointers = zip(fields[end + 1 :: 4], fields[end + 2 :: 4], strict=False)
        return Synset(
            id=name,
            words=tuple(word.replace("_", " ") for word in fields[4:end:2]),
            definition=gloss.partition('"')[0].strip(" ;:"),
            parents=tuple(f"{offset}-n" for kind, offset in pointers if kind in ("@", "@i", "#m")),
        )

    def parents(self, synset: Synset) -> list[Synset]:
        return [parent for name in synset.parents if (parent := self.synset(name))]

    def names_a_thing(self, word: str) -> bool:
        """Whether a word's commonest sense as a noun is something to photograph, and not a proper name."""
        entry = _entry(self._index, "_".join(word.lower().split()))
        fields = _line(self._data, int(entry[-int(entry[2])])).split() if entry else []
        return bool(fields) and int(fields[1]) in _THINGS and fields[4][:1].islower()

    def _map(self, name: str) -> mmap.mmap:
        try:
            with (self._folder / name).open("rb") as file:
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except ValueError as error:
            raise InputError(f"{self._folder / name} is empty. Install WordNet again.") from error


def _line(file: mmap.mmap, position: int) -> bytes:
    """The line that holds a position."""
    end = file.find(b"\n", position)
    return file[file.rfind(b"\n", 0, position) + 1 : end if end >= 0 else len(file)]


def _entry(file: mmap.mmap, key: str) -> list[str]:
    """The fields of the line of a sorted file that starts with `key`, if there is one."""
    position = bisect.bisect_left(range(len(file)), key.encode(), key=lambda at: _line(file, at).partition(b" ")[0])
    fields = _line(file, position).decode(errors="replace").split()
    return fields if fields[:1] == [key] else []


@dataclass(frozen=True)
class Lemmas:
    """Another language's words and definitions, by noun synset."""

    words: dict[str, list[str]]
    definitions: dict[str, str]


def is_wordnet_file(path: Path) -> bool:
    return any(_SYNSET.match(line.lstrip('" ')) for line in islice(read_lines(path), 20))


def read_lemmas(path: Path) -> Lemmas:
    """Read an Open Multilingual Wordnet file: `synset⇥lemma`, or `synset⇥ita:lemma⇥lemma` and `ita:def` rows."""
    lines = list(read_lines(path))
    first = next((match for line in lines if (match := _SYNSET.match(line.lstrip('" ')))), None)
    after = first.string[first.end() :].lstrip('" ')[:1] if first else ""
    lemmas = Lemmas({}, {})
    for _, cells in read_records(lines, after if after and after in DELIMITERS else "\t"):
        name, rest = noun_id(cells[0]), [cell for cell in cells[1:] if cell]
        if not name or not rest:
            continue
        kind = regex.fullmatch(r"(?:[\w-]+:)?(lemma|def|exe)(?::\w+)?", rest[0]) if len(rest) > 1 else None
        if kind is None or kind[1] == "lemma":
            lemmas.words.setdefault(name, []).append((rest[1] if kind else rest[0]).replace("_", " "))
        elif kind[1] == "def":
            lemmas.definitions.setdefault(name, rest[-1])
    if not lemmas.words:
        raise InputError(
            f"{path} has no nouns. Each line needs a WordNet 3.0 synset like 02012849-n, a tab and a word."
        )
    return lemmas
