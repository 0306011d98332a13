"""Which pack serves a language: one that was named, else one that the user taught, else a shipped one."""

import os
from collections.abc import Container, Iterator, Sequence
from pathlib import Path

from polyglance.errors import InputError, PackError
from polyglance.files import data_folder
from polyglance.language.pairs import Pair, read_word_list
from polyglance.packs.format import MANIFEST, Pack, open_pack, pack_folders
from polyglance.terminal import say

SHIPPED = Path(__file__).parent / "shipped"


def taught_folder() -> Path:
    return data_folder() / "packs"


def find_packs(task: str, named: Sequence[str | os.PathLike[str]] = ()) -> list[Pack]:
    """The packs for "ask" or "pick", in order of precedence. Among taught packs the newest comes first.

    A named pack must open. A taught one that does not is reported and passed over, so it cannot stop other languages.
    """
    if isinstance(named, str | os.PathLike):
        raise InputError(f"packs takes a list of folders. Write packs=[{os.fspath(named)!r}].")
    packs = [open_pack(Path(folder)) for folder in named]
    for pack in packs:
        if pack.manifest.task != task:
            raise PackError(f"The pack {pack.folder} is for `{pack.manifest.task}`, not `{task}`.")
    taught = sorted(pack_folders(taught_folder()), key=lambda folder: -(folder / MANIFEST).stat().st_mtime)
    for folder in [*taught, *pack_folders(SHIPPED)]:
        try:
            packs.append(open_pack(folder))
        except PackError as error:
            say(f"Skipped: {error}", "yellow")
    return [pack for pack in packs if pack.manifest.task == task]


def for_task(task: str, folders: Sequence[Path]) -> list[Path]:
    """Those of some named packs that are for `task`, where a command takes the packs of both."""
    return [folder for folder in folders if open_pack(folder).manifest.task == task]


def by_language(packs: Sequence[Pack]) -> dict[str, Pack]:
    """Each language's first pack."""
    return {code: pack for pack in reversed(packs) for code in pack.manifest.languages}


def served_as(code: str, installed: Container[str]) -> str | None:
    """The code itself if it is installed, else its plain language if that is: "pt" serves "pt-br"."""
    return next((each for each in (code, code.partition("-")[0]) if each in installed), None)


def word_lists(packs: Sequence[Pack], code: str) -> Iterator[list[Pair]]:
    """A language's word list from each pack that has one, each read only when it is reached."""
    return (read_word_list(path) for pack in packs if (path := pack.word_list(code)))
