"""Ask about a photo, or pick the right one, in your own language."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from polyglance.errors import PolyglanceError
from polyglance.results import Alternative, Answer, Evidence, Match, Pick, Query, Sense

if TYPE_CHECKING:
    from polyglance.ask.answerer import Answerer
    from polyglance.pick.picker import Picker

__all__ = [
    "Alternative",
    "Answer",
    "Answerer",
    "Evidence",
    "Match",
    "Pick",
    "Picker",
    "PolyglanceError",
    "Query",
    "Sense",
]

# Imported on first use, so that `import polyglance` and `--help` do not pay for torch.
_LAZY = {"Answerer": "polyglance.ask.answerer", "Picker": "polyglance.pick.picker"}


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(import_module(_LAZY[name]), name)
    raise AttributeError(f"module 'polyglance' has no attribute {name!r}")
