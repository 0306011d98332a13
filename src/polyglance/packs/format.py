"""A pack on disk: `pack.json`, the learned tensors, word lists and a card. It never holds a pickle."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from polyglance.errors import InputError, PackError
from polyglance.files import discard_scratch, scratch_path, sha256, sync, writing
from polyglance.tables import read_json

if TYPE_CHECKING:
    from torch import Tensor

FORMAT = 1
MANIFEST = "pack.json"
WEIGHTS = "weights.safetensors"
_SCALE = ":scale"
_REPLACED = ".replaced"


@dataclass(frozen=True)
class Manifest:
    """`scores` maps "before" and "after" to held-out scores; `data` lists each input's name and licence."""

    task: str
    method: str
    languages: list[str]
    base_model: str
    settings: dict[str, Any] = field(default_factory=dict)
    data: list[dict[str, str]] = field(default_factory=list)
    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    licence: str = "unspecified"


@dataclass(frozen=True)
class Pack:
    """An opened pack. Files are checked against their recorded SHA-256 when they are read."""

    folder: Path
    manifest: Manifest
    checksums: dict[str, str]

    def file(self, name: str) -> Path:
        path = self.folder / name
        if not path.is_file() or sha256(path) != self.checksums.get(name):
            raise PackError(f"The pack {self.folder} is damaged: {name} is missing or changed. Copy or teach it again.")
        return path

    def tensors(self) -> "dict[str, Tensor]":
        """The learned tensors. One stored as int8 beside its row scales comes back as float32."""
        from safetensors.torch import load_file

        stored = load_file(self.file(WEIGHTS))
        return {
            name: tensor * stored[name + _SCALE] if name + _SCALE in stored else tensor.clone()
            for name, tensor in stored.items()
            if not name.endswith(_SCALE)
        }

    def word_list(self, language: str) -> Path | None:
        name = word_list_name(language)
        return self.file(name) if name in self.checksums else None

    def require_base(self, model: str) -> None:
        if self.manifest.base_model != model:
            raise PackError(
                f"The pack {self.folder} was taught for {self.manifest.base_model}, not {model}. "
                "Use that model, or teach the pack again for this one."
            )


def word_list_name(language: str) -> str:
    return f"words/{language}.tsv"


def pack_folders(parent: Path) -> list[Path]:
    """The packs in a folder, without any that is still being written."""
    names = {path.name for path in parent.glob("[!.]*")}
    names |= {path.name[1:].removesuffix(_REPLACED) for path in parent.glob(f".?*{_REPLACED}")}
    return [folder for name in sorted(names) if ((folder := _current(parent / name)) / MANIFEST).is_file()]


def open_pack(folder: str | Path) -> Pack:
    folder = _current(Path(folder))
    if not (folder / MANIFEST).is_file():
        raise PackError(f"{folder} is not a pack: it has no {MANIFEST}. Give the folder that `teach` wrote.")
    try:
        stored = read_json(folder / MANIFEST)
        if (version := stored.pop("format")) > FORMAT:
            raise PackError(f"The pack {folder} has format {version}; this release reads {FORMAT}. Upgrade polyglance.")
        checksums, manifest = dict(stored.pop("files")), Manifest(**stored)
        if not isinstance(manifest.languages, list) or not all(isinstance(code, str) for code in manifest.languages):
            raise TypeError("languages must be a list of codes")
    except (InputError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise PackError(f"The pack {folder} is damaged: {MANIFEST} cannot be read. Copy or teach it again.") from error
    return Pack(folder, manifest, checksums)


def check_destination(folder: Path, overwrite: bool) -> None:
    """Refuse to replace a pack unasked, and ever to replace anything that is not a pack."""
    if (_current(folder) / MANIFEST).exists():
        if not overwrite:
            raise PackError(f"{folder} already holds a pack. Choose another --out, or add --overwrite.")
    elif folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise PackError(f"{folder} exists and is not a pack. Choose a new or empty folder for --out.")


def discard_leftovers(folder: Path) -> None:
    """Delete what an interrupted `write_pack` left beside `folder`, unless that is the only whole pack."""
    if folder.exists() and _set_aside(folder).exists():
        _set_aside(folder).rename(scratch_path(folder))  # So that a half-deleted pack is never taken for one.
    discard_scratch(folder)


def write_pack(
    folder: Path,
    manifest: Manifest,
    tensors: "Mapping[str, Tensor]",
    files: Mapping[str, str],
    overwrite: bool = False,
) -> Pack:
    """Write a whole pack beside `folder`, then move it into place. `files` maps names to their text."""
    from safetensors.torch import save

    folder = folder.resolve()
    check_destination(folder, overwrite)
    contents = {name: text.encode() for name, text in files.items()}
    contents[WEIGHTS] = save({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()})
    with _replacing_folder(folder) as scratch:
        for name, content in contents.items():
            _write(scratch / name, content)
        checksums = {name: sha256(scratch / name) for name in sorted(contents)}
        stored = {"format": FORMAT, **asdict(manifest), "files": checksums}
        _write(scratch / MANIFEST, f"{json.dumps(stored, indent=2, ensure_ascii=False)}\n".encode())
    return open_pack(folder)


def quantized(tensors: "Mapping[str, Tensor]") -> "dict[str, Tensor]":
    """Store each large matrix as int8 with a scale per row, a quarter of the size. `Pack.tensors` undoes it."""
    stored = dict(tensors)
    for name, tensor in tensors.items():
        if tensor.is_floating_point() and tensor.ndim == 2 and tensor.numel() > 20_000:
            scale = tensor.float().abs().amax(1, keepdim=True).clamp(min=1e-8) / 127
            stored[name], stored[name + _SCALE] = (tensor / scale).round().char(), scale
    return stored


def _set_aside(folder: Path) -> Path:
    return folder.parent / f".{folder.name}{_REPLACED}"


def _current(folder: Path) -> Path:
    """No one rename swaps two folders. Between the two that do, and after a kill there, the old pack still serves."""
    return _set_aside(folder) if not folder.exists() and _set_aside(folder).is_dir() else folder


@contextmanager
def _replacing_folder(folder: Path) -> Iterator[Path]:
    scratch, old = scratch_path(folder), _set_aside(folder)
    try:
        with writing(folder):
            discard_leftovers(folder)
            yield scratch
            if folder.exists():
                folder.rename(old)
            scratch.rename(folder)
    finally:
        discard_leftovers(folder)


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    sync(path)
