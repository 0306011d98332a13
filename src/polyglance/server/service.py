"""The models behind their queues. Input is checked before it is queued, so a bad request never waits its turn."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from pathlib import Path

from starlette.exceptions import HTTPException

from polyglance.ask.answerer import Answerer
from polyglance.ask.choices import check_answers
from polyglance.errors import ImageError, InputError, PolyglanceError
from polyglance.images import ImageSource, check_photo
from polyglance.packs.format import Pack
from polyglance.packs.languages import LanguageInfo, describe
from polyglance.pick.picker import Picker
from polyglance.pick.queries import PickQuery
from polyglance.results import Answer, Pick, Query
from polyglance.server.batching import Batcher, on_passing_thread
from polyglance.server.gallery import Gallery, preview
from polyglance.terminal import say
from polyglance.text import check_text

SAMPLES = Path(__file__).parent.parent / "samples"

Uploaded = tuple[tuple[str, bytes], ...]


class Service:
    """Asking, picking and previews each have a queue of `room` places, so that a long search delays no question."""

    def __init__(
        self, answerer: Answerer, picker: Picker, pick_packs: Sequence[Pack], gallery: Gallery | None, room: int
    ) -> None:
        self.gallery = gallery
        self._answerer, self._picker = answerer, picker
        packs = {"ask": list(answerer.languages.packs.values()), "pick": pick_packs}
        self.languages: list[LanguageInfo] = [
            replace(info, pack=_folder_name(info.pack)) for task in packs for info in describe(packs[task], task)
        ]
        self._asks: Batcher[tuple[str, ...] | None, Query, Answer] = Batcher(self._ask_many, room)
        self._picks: Batcher[Uploaded, tuple[PickQuery, int], Pick] = Batcher(
            partial(on_passing_thread, self._pick_many), room
        )
        self._previews: Batcher[int, tuple[ImageSource, str], bytes] = Batcher(_preview_each, room, batch=1)

    @property
    def waiting(self) -> int:
        return len(self._asks) + len(self._picks) + len(self._previews)

    def warm_up(self) -> None:
        """Load the models, and encode the folder's new photos, so that the first client waits for neither."""
        photo = (SAMPLES / "coffee.jpg").read_bytes()
        self.ask(Query(photo, "What is in the cup?", "en"), None).result()
        for code in self._answerer.languages.packs:
            try:
                if word := self._answerer.word("cup", code):
                    self.ask(Query(photo, word, code), None).result()
            except PolyglanceError as error:
                say(f"Questions in {code} may fail: {error}", "yellow")
        self.pick(PickQuery("java drink", lang="en"), (("sample", photo),), 1).result()
        if self.gallery:
            on_passing_thread(self._picker.index, self.gallery.scan())

    def close(self) -> None:
        for batcher in (self._asks, self._picks, self._previews):
            batcher.close()

    def ask(self, query: Query, answers: Sequence[str] | None) -> Future[Answer]:
        check_text(query.question, "question")
        closed = None if answers is None else check_answers(answers)
        check_photo(query.image, query.name)
        self._answerer.languages.resolve(query.question, query.lang)
        return self._asks.submit(closed, query)

    def pick(self, phrase: PickQuery, photos: Uploaded, top: int) -> Future[Pick]:
        """With no `photos`, search the folder."""
        phrase.check()
        if photos:
            _require_one_photo(photos)
        elif not self.gallery:
            raise InputError("There are no photos to pick from. Upload `images`, or start the server with --photos.")
        return self._picks.submit(photos, (phrase, top))

    def preview(self, photo: bytes, name: str, side: int) -> Future[bytes]:
        check_photo(photo, name)
        return self._previews.submit(side, (photo, name))

    def folder_preview(self, name: str, side: int) -> Future[bytes]:
        if not self.gallery:
            raise HTTPException(404, "The server has no folder of photos. Start it with --photos.")
        return self._previews.submit(side, (self.gallery.path(name), name))

    def _ask_many(self, answers: tuple[str, ...] | None, queries: list[Query]) -> Sequence[Answer | Exception]:
        return self._answerer.ask_many(queries, answers)

    def _pick_many(self, photos: Uploaded, requests: list[tuple[PickQuery, int]]) -> list[Pick]:
        """One pass over the photos for all the phrases."""
        readings = [self._picker.read(phrase) for phrase, _ in requests]
        most = max(top for _, top in requests)
        if photos or not self.gallery:
            picks = self._picker.rank(readings, photos, most)
        else:
            try:
                picks = [self.gallery.relative(each) for each in self._picker.rank(readings, self.gallery.scan(), most)]
            except ImageError as error:
                raise ImageError(self.gallery.without_root(str(error))) from None
        return [
            replace(pick, ranking=pick.ranking[:top], pack=_folder_name(pick.pack))
            for pick, (_, top) in zip(picks, requests, strict=True)
        ]


def _preview_each(side: int, photos: list[tuple[ImageSource, str]]) -> list[bytes]:
    return [preview(source, name, side) for source, name in photos]


def _require_one_photo(photos: Uploaded) -> None:
    """As in the command, bad photos are skipped and listed unless there is no good one."""
    for position, (name, content) in enumerate(photos, 1):
        try:
            return check_photo(content, name)
        except InputError:
            if position == len(photos):
                raise


def _folder_name(pack: str | None) -> str | None:
    """Where the server keeps its files is no business of a client's."""
    return pack and Path(pack).name
