"""The languages that a list of packs serves: their word lists, and which one a text is in."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from polyglance.errors import LanguageError
from polyglance.language.detection import Detector, guess_language
from polyglance.language.lexicon import Lexicon
from polyglance.language.words import language_code
from polyglance.packs.finding import SHIPPED, by_language, served_as, word_lists
from polyglance.packs.format import Pack

# Each language's name for itself.
NAMES = {
    "en": "English",
    "bn": "বাংলা",
    "de": "Deutsch",
    "fa": "فارسی",
    "id": "Bahasa Indonesia",
    "it": "Italiano",
    "ko": "한국어",
    "pt": "Português",
    "ru": "Русский",
    "zh": "中文",
}


@dataclass(frozen=True)
class LanguageInfo:
    """`pack` is "shipped" or a folder. English needs none."""

    code: str
    name: str
    task: str
    method: str | None
    pack: str | None


def describe(packs: Sequence[Pack], task: str) -> list[LanguageInfo]:
    """English, then each language of a task's packs with the pack that serves it."""
    return [LanguageInfo("en", NAMES["en"], task, None, None)] + [
        LanguageInfo(code, NAMES.get(code, code), task, pack.manifest.method, _origin(pack))
        for code, pack in sorted(by_language(packs).items())
        if code != "en"
    ]


def _origin(pack: Pack) -> str:
    return "shipped" if pack.folder.parent == SHIPPED else str(pack.folder)


class Languages:
    """What `ask` knows of each language. Word lists are read when they are first used."""

    def __init__(self, packs: Sequence[Pack]) -> None:
        self.packs = {code: pack for code, pack in by_language(packs).items() if code != "en"}
        self._all = packs
        self.codes = ["en", *sorted(self.packs)]
        self.lexicon = cache(self._load_lexicon)
        self._detector = Detector(self.packs, self.lexicon)

    def resolve(self, text: str, lang: str | None) -> str:
        """The language that `text` will be read in: `lang` if given, else the detected one."""
        if not lang:
            if code := self._detector.detect(text):
                return code
            if (guess := guess_language(text)) in self.codes:
                raise self._unknown("Cannot tell which language the question is in", guess)
            raise self._unknown(f"The question is in no language that polyglance has (it looks like {guess})", guess)
        code = self.check(lang)
        if (code == "en" or self.lexicon(code).words) and not self._detector.is_written_in(text, code):
            raise self._unknown(f"The question is not written in the script of {code}", guess_language(text))
        return code

    def check(self, lang: str) -> str:
        """The installed language for a code. "pt-BR" falls back to "pt"."""
        code = language_code(lang)
        if found := served_as(code, self.codes):
            return found
        raise self._unknown(f"There is no pack for the language {code}", code)

    def _unknown(self, cause: str, code: str) -> LanguageError:
        teach = f"polyglance teach {'CODE' if code in self.codes else code} --dictionary FILE"
        return LanguageError(f"{cause}. Choose from {' '.join(self.codes)} with --lang, or add one: `{teach}`.")

    def _load_lexicon(self, code: str) -> Lexicon:
        """The first word list for the language: a pack that was taught without words borrows another's."""
        return Lexicon(next(word_lists(self._all, code), ()))
