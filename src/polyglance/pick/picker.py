"""`Picker`: rank photos for a phrase."""

import os
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from polyglance.errors import ImageError, InputError
from polyglance.models.clip import ClipModel
from polyglance.pick.languages import PickLanguages
from polyglance.pick.llm import LanguageModel
from polyglance.pick.photos import PhotoEncoder, Photos, list_sources
from polyglance.pick.prompts import Glosses, Prompt
from polyglance.pick.queries import PickQuery, QueryReader, Reading
from polyglance.results import Match, Pick

if TYPE_CHECKING:
    from polyglance.models.multilingual import MultilingualEncoder

PathLike = str | os.PathLike[str]


class Picker:
    """Finds the photos that a phrase means. No call changes another's result, and threads may share it.

    `model` is a CLIP or SigLIP hub name or folder, and `packs` come before the installed ones. `glosses` is "wordnet",
    "llm" (with `llm_url` and `llm_model`) or "none"; `prompt` is "translated", "glossed" or "phrase".
    `wordnet` is an Open Multilingual Wordnet file in the phrases' language. The vectors of the last `keep_photos`
    photos given as bytes stay in memory, at under 2 KB each.
    """

    def __init__(
        self,
        model: str | None = None,
        packs: Sequence[PathLike] = (),
        device: str | None = None,
        *,
        glosses: str = "wordnet",
        prompt: str = "glossed",
        llm_url: str | None = None,
        llm_model: str | None = None,
        wordnet: PathLike | None = None,
        progress: bool = False,
        keep_photos: int = 0,
    ) -> None:
        for value, kind in ((glosses, Glosses), (prompt, Prompt)):
            if value not in list(kind):
                raise InputError(f"{kind.__name__.lower()} must be one of {', '.join(kind)}, not {value!r}.")
        if (llm_url or llm_model) and glosses != Glosses.llm:
            raise InputError("A language model is asked only with --glosses llm. Add that, or leave --llm-url out.")
        llm = LanguageModel(llm_url, llm_model) if glosses == Glosses.llm else None
        self.model = ClipModel(model, device)
        self._photos = PhotoEncoder(self.model, progress, keep_photos)
        self._encoder: MultilingualEncoder | None = None
        self._lock = threading.Lock()
        languages = PickLanguages(self.model, packs, wordnet)
        self._reader = QueryReader(self.model, languages, Glosses(glosses), Prompt(prompt), llm, self._embed)

    def pick(
        self,
        phrase: str,
        photos: Photos,
        *,
        word: str | None = None,
        gloss: str | None = None,
        lang: str | None = None,
        sense: str | None = None,
        top: int | None = 10,
    ) -> Pick:
        """Rank `photos`: files, folders, bytes, PIL images or arrays, the last three alone or as (name, photo).

        Photos in memory are never written to disk. One that cannot be decoded is listed in `skipped`.
        """
        sources = list_sources(photos)
        return self.rank([self.read(PickQuery(phrase, word, gloss, lang, sense))], sources, top)[0]

    def read(self, query: PickQuery) -> Reading:
        """The half of `pick` that needs no photos."""
        return self._reader.read(query)

    def rank(self, readings: Sequence[Reading], photos: Photos, top: int | None = 10) -> list[Pick]:
        """The other half, in one pass over the photos for any number of readings. `top=None` lists every photo."""
        if top is not None and top < 1:
            raise InputError(f"top must be at least 1, not {top}.")
        sources = list_sources(photos)
        if not readings:
            return []
        vectors = pad_sequence([reading.vectors for reading in readings], batch_first=True)
        priors = pad_sequence([reading.weights for reading in readings], batch_first=True).log()[..., None]
        lengths, scale = vectors.norm(dim=2, keepdim=True), self.model.logit_scale
        names: list[str] = []
        skipped: list[str] = []
        # For each reading, the best photos so far: their logits, cosines and places in `names`.
        kept = torch.empty(len(readings), 0, 3, dtype=torch.float64)
        total = torch.full((len(readings),), -torch.inf, dtype=torch.float64)
        for part in self._photos.stream(sources):
            skipped += part.skipped
            if not part.names:
                continue
            products = vectors @ part.vectors().T
            each = priors + scale * products
            logits = each.double().logsumexp(1)
            cosines = (products / lengths).gather(1, each.max(1, keepdim=True).indices)[:, 0]
            places = torch.arange(len(names), len(names) + len(part.names)).expand_as(logits)
            kept = torch.cat([kept, torch.stack([logits, cosines, places], 2)], 1)
            kept = kept if top is None else _best(kept, top)
            total = total.logaddexp(logits.logsumexp(1))
            names += part.names
        if not names:
            where = f" in {sources[0]}" if len(sources) == 1 and isinstance(sources[0], str) else ""
            raise ImageError(skipped[0] if skipped else f"There are no photos{where}. Give photos or a folder of them.")
        kept = _best(kept, top)
        kept[..., 0] = (kept[..., 0] - total[:, None]).exp()
        rankings = (
            tuple(Match(names[int(place)], round(cosine, 4), share) for share, cosine, place in row)
            for row in kept.tolist()
        )
        left_out = tuple(skipped)
        return [
            replace(r.pick, ranking=ranking, skipped=left_out) for r, ranking in zip(readings, rankings, strict=True)
        ]

    def index(self, paths: Sequence[PathLike]) -> None:
        """Encode files and folders ahead of time. Under `accelerate launch`, call it in every process."""
        self._photos.index([os.fspath(path) for path in paths])

    def _embed(self, texts: Sequence[str]) -> Tensor:
        with self._lock:
            if self._encoder is None:
                from polyglance.models.multilingual import MultilingualEncoder

                self._encoder = MultilingualEncoder(self.model.device)
        return self._encoder.embed(texts)


def _best(kept: Tensor, top: int | None) -> Tensor:
    """Each reading's highest logits. Ties keep the photos' own order."""
    order = kept[..., 0].argsort(dim=1, descending=True, stable=True)[:, :top]
    return kept.take_along_dim(order[..., None], 1)
