"""What the user asked `teach` to do."""

import dataclasses
import hashlib
import json
import math
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from polyglance.errors import InputError
from polyglance.files import sha256

Settings = TypeVar("Settings")

INPUTS = ("dictionary", "phrasebook", "sentences", "text", "captions", "questions", "senses", "english")
PLACEHOLDER = "{lang}"


@dataclass(frozen=True)
class Request:
    """`inputs` maps each kind in `INPUTS` to its files. `{lang}` in a path stands for each language's code.

    `settings` overrides fields of the method's own settings class.
    """

    languages: tuple[str, ...]
    inputs: Mapping[str, tuple[Path, ...]]
    task: str = "ask"
    method: str = "reader"
    images: Path | None = None
    start: Path | None = None
    model: str | None = None
    device: str | None = None
    minutes: float = 10
    steps: int | None = None
    seed: int = 0
    settings: Mapping[str, Any] = field(default_factory=dict)
    licences: Mapping[str, str] = field(default_factory=dict)

    def files(self, kind: str, language: str | None = None) -> list[Path]:
        """The files of one kind, for one language or for all."""
        paths = self.inputs.get(kind, ())
        if language and len(self.languages) > 1 and (shared := [p for p in paths if PLACEHOLDER not in str(p)]):
            raise InputError(f"{shared[0]} cannot be the {kind} of several languages. Put {PLACEHOLDER} in its path.")
        codes = (language,) if language else self.languages
        return list(dict.fromkeys(Path(str(path).replace(PLACEHOLDER, code)) for path in paths for code in codes))

    def configure(self, defaults: Settings, may_be_zero: Container[str] = ()) -> Settings:
        """A settings dataclass with this request's overrides. A number must be above 0 unless it `may_be_zero`."""
        known = dataclasses.asdict(defaults)  # type: ignore[call-overload]
        for name, value in self.settings.items():
            if name not in known:
                raise InputError(f"The {self.method} method has no setting {name!r}. It has: {', '.join(known)}.")
            expected = type(known[name])
            if known[name] is not None and type(value) is not expected and (type(value), expected) != (int, float):
                raise InputError(f"The setting {name} must be of type {expected.__name__}, like {known[name]!r}.")
            if type(value) in (int, float) and not (0 < value < math.inf or (value == 0 and name in may_be_zero)):
                raise InputError(f"The setting {name} must be {'0 or ' * (name in may_be_zero)}above 0, not {value}.")
        return dataclasses.replace(defaults, **self.settings)  # type: ignore[type-var]

    def fingerprint(self) -> str:
        """The same only for the same request on the same data, which is when a checkpoint may be resumed."""
        contents = [sha256(path) for kind in INPUTS for path in self.files(kind)]
        described = json.dumps([dataclasses.asdict(self), contents], default=str, sort_keys=True)
        return hashlib.sha256(described.encode()).hexdigest()[:16]
