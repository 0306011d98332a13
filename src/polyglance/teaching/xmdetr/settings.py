"""The settings of `teach --method xmdetr`, and the paper's configurations as presets."""

from dataclasses import dataclass, replace

from polyglance.errors import InputError
from polyglance.models.catalog import MULTILINGUAL
from polyglance.teaching.request import Request

OBJECTIVES = {"switching": "dictionary", "masking": "text", "captions": "captions", "questions": "questions"}
"""Each objective, and the input that it needs."""
_STARTS = ("random", "overlap", "raw-overlap", "dictionary")


@dataclass(frozen=True)
class XmdetrSettings:
    """docs/xmdetr.md explains each one. The defaults are the `quick` preset, made for minutes on a CPU."""

    preset: str = "quick"
    objectives: str = ""
    start: str = "dictionary"
    adapters: bool = True
    in_place: bool = False
    first_ratio: float = 0.3
    last_ratio: float = 1.0
    batch: int = 32
    row_rate: float = 2e-3
    rate: float = 5e-4
    decay: bool = True
    photos: int = 32
    photo_size: int = 0
    unanswered: int = 20_000
    text_lines: int = 2_000_000
    augment: bool = True
    normalise_spans: bool = False
    tokenizer: str = MULTILINGUAL.name


_PAPER = XmdetrSettings(start="overlap", in_place=True, row_rate=1e-4, rate=1e-4, decay=False)
PRESETS = {
    "quick": XmdetrSettings(),
    "a": replace(_PAPER, objectives="masking", start="random", adapters=False),
    "b": replace(_PAPER, objectives="masking", adapters=False),
    "c": replace(_PAPER, objectives="switching,masking", adapters=False),
    "d": replace(_PAPER, objectives="switching,masking"),
    "e": replace(_PAPER, objectives="captions,switching", batch=64, row_rate=1e-6, rate=1e-6),
    "few-shot": replace(_PAPER, objectives="questions", batch=16, row_rate=1e-3, rate=1e-3),
}


def read_settings(request: Request) -> XmdetrSettings:
    """The preset with the request's overrides, checked against its inputs. `objectives` comes back filled in."""
    if (preset := str(request.settings.get("preset", "quick"))) not in PRESETS:
        raise InputError(f"There is no preset {preset!r}. Use one of: {', '.join(PRESETS)}.")
    settings = request.configure(replace(PRESETS[preset], preset=preset), may_be_zero=("photo_size",))
    given = {kind for kind in OBJECTIVES.values() if request.files(kind)}
    if request.files("phrasebook"):
        given.add("dictionary")
    # Masking would take half of a short run and starts with a random head, so it runs only when asked for.
    names = [name.strip() for name in settings.objectives.split(",") if name.strip()] or [
        name for name, kind in OBJECTIVES.items() if kind in given and name != "masking"
    ]
    if not names:
        raise InputError("The xmdetr method has nothing to learn from. Give a --dictionary or --questions.")
    for name in names:
        if name not in OBJECTIVES:
            raise InputError(f"There is no objective {name!r}. Use some of: {', '.join(OBJECTIVES)}.")
        if OBJECTIVES[name] not in given:
            raise InputError(f"The objective {name} needs --{OBJECTIVES[name]}. Give it, or choose another preset.")
    if settings.start not in _STARTS:
        raise InputError(f"The setting start cannot be {settings.start!r}. Use one of: {', '.join(_STARTS)}.")
    if settings.photo_size and not 32 <= settings.photo_size <= 1024:
        raise InputError("The setting photo_size must be from 32 to 1,024 pixels, or 0 for the model's own.")
    return replace(settings, objectives=",".join(names))
