"""What `pick` knows of each language: the words of both tasks' packs, wordnet files, and taught weights."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from polyglance.errors import PackError
from polyglance.language.detection import Detector
from polyglance.language.lexicon import Lexicon
from polyglance.language.pairs import read_word_list
from polyglance.models.protocols import MatchingModel
from polyglance.packs.finding import find_packs, served_as, word_lists
from polyglance.packs.format import Pack
from polyglance.pick.wordnet import read_lemmas

IDENTITY = "text_identity"


def synset_list_name(language: str) -> str:
    return f"synsets/{language}.tsv"


def fits(pack: Pack, model: MatchingModel) -> bool:
    """Whether a pack was taught for this model. A copy in a folder counts, as its weights tell."""
    names = (pack.manifest.base_model, model.name)
    comparable = names[0] == names[1] or any(Path(name).is_absolute() for name in names)
    return comparable and pack.manifest.settings.get(IDENTITY) == model.text_identity


def require_fit(pack: Pack, model: MatchingModel) -> None:
    if not fits(pack, model):
        pack.require_base(model.name)
        raise PackError(f"The pack {pack.folder} was taught for other weights of {model.name}. Teach it again.")


class PickLanguages:
    """Each language's files are read when it is first used. Word lists serve any model; weights only their own."""

    def __init__(
        self, model: MatchingModel, named: Sequence[str | os.PathLike[str]], wordnet: str | os.PathLike[str] | None
    ) -> None:
        self._model = model
        self._packs = find_packs("pick", named)
        for pack in self._packs[: len(named)]:
            require_fit(pack, model)
        self._word_packs = [*self._packs, *find_packs("ask")]
        lemmas = read_lemmas(Path(wordnet)).words if wordnet else {}
        self._given = [(synset, word) for synset, words in lemmas.items() for word in words]
        self._synsets = cache(self._read_synsets)
        self._words, self._weights = cache(self._read_words), cache(self._read_weights)
        self._codes = [code for pack in self._word_packs for code in pack.manifest.languages]
        self.detector = Detector(self._codes, self.words)

    def words(self, language: str) -> Lexicon:
        return self._words(served_as(language, self._codes))

    def synsets(self, language: str) -> Lexicon:
        """From words to the ids of their synsets."""
        return self._synsets(served_as(language, self._codes))

    def taught(self, language: str) -> tuple[Pack | None, Any]:
        """The pack that reads a language with this model, and its weights."""
        code = served_as(language, self._codes)
        for position, pack in enumerate(self._packs):
            if code in pack.manifest.languages and fits(pack, self._model):
                return pack, self._weights(position)
        return None, None

    def _read_words(self, code: str | None) -> Lexicon:
        """Every pack's list together, since the photos can choose among more meanings than an answer can show."""
        lists = word_lists(self._word_packs, code) if code else ()
        return Lexicon(pair for pairs in lists for pair in pairs if "{" not in pair[0])

    def _read_synsets(self, code: str | None) -> Lexicon:
        name = synset_list_name(code or "")
        paths = [pack.file(name) for pack in self._packs if name in pack.checksums]
        return Lexicon([*self._given, *(pair for path in paths for pair in read_word_list(path))])

    def _read_weights(self, position: int) -> Any:
        return self._model.adapt(self._packs[position].tensors())
