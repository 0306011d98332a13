"""The API: forms in, the command's own JSON objects out."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Form, Request, Response, UploadFile
from fastapi import Query as Parameter
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field
from starlette.requests import ClientDisconnect

from polyglance.packs.languages import LanguageInfo
from polyglance.pick.queries import PickQuery
from polyglance.results import Answer, Pick, Query
from polyglance.server.refusals import Refusal
from polyglance.server.service import Service
from polyglance.server.uploads import MAX_PHOTOS, GuardedRoute
from polyglance.text import MAX_CHARACTERS

T = TypeVar("T")

_MULTIPART = "multipart/form-data"
_NAMES_LISTED = 24
_JPEG: dict[int | str, dict[str, Any]] = {200: {"description": "A JPEG.", "content": {"image/jpeg": {}}}}
Side = Annotated[int, Parameter(ge=16, le=2048, description="The most pixels on a side.")]

router = APIRouter(
    prefix="/api",
    route_class=GuardedRoute,
    responses={
        "4XX": {"model": Refusal, "description": "Bad input, or no access."},
        503: {"model": Refusal, "description": "The queue is full. Try again after `Retry-After` seconds."},
    },
)


class _Form(BaseModel):
    """An unknown field is refused, or a misspelt `lang` would be lost without a word."""

    model_config = ConfigDict(extra="forbid")


class AskForm(_Form):
    image: UploadFile = Field(description="The photo.")
    question: str = Field(description="The question, in any installed language.")
    lang: str | None = Field(None, description="The question's language code. Default: detect it.")
    answers: list[str] = Field([], description="Answer only from these: one a line, or the field repeated.")
    id: str | None = Field(None, max_length=MAX_CHARACTERS, description="Returned as given.")


class PickForm(_Form):
    images: list[UploadFile] = Field([], description=f"Up to {MAX_PHOTOS} photos. Default: the server's folder.")
    phrase: str = Field(description="What to look for.")
    word: str | None = Field(None, description="The ambiguous word. Default: find it.")
    gloss: str | None = Field(None, description="What the phrase means, in its language.")
    sense: str | None = Field(None, description="The sense to use, by its id in an earlier reply.")
    lang: str | None = Field(None, description="The phrase's language code. Default: detect it.")
    top: int = Field(10, ge=1, le=1000, description="How many photos to list.")
    id: str | None = Field(None, max_length=MAX_CHARACTERS, description="Returned as given.")


class PreviewForm(_Form):
    image: UploadFile = Field(description="The photo.")


@dataclass(frozen=True)
class Folder:
    """How many photos the server's folder holds, and the names of the first few."""

    count: int
    first: list[str]


@router.post("/ask", response_model=Answer)
async def ask(request: Request, form: Annotated[AskForm, Form(media_type=_MULTIPART)]) -> Response:
    """Answer a question about a photo, with boxes as evidence."""
    name, photo = await _read(form.image, "photo")
    answers = [line for field in form.answers for line in field.splitlines() if line.strip()]
    query = Query(photo, form.question, form.lang, form.id, name)
    return JSONResponse((await _queued(request, lambda service: service.ask(query, answers or None))).to_dict())


@router.post("/pick", response_model=Pick)
async def pick(request: Request, form: Annotated[PickForm, Form(media_type=_MULTIPART)]) -> Response:
    """Rank photos for a phrase, best first."""
    photos: dict[str, bytes] = {}
    for position, image in enumerate(form.images, 1):
        name, photo = await _read(image, str(position))
        while name in photos:
            name = f"{name} ({position})"
        photos[name] = photo
    phrase = PickQuery(form.phrase, form.word, form.gloss, form.lang, form.sense, form.id)
    result = await _queued(request, lambda service: service.pick(phrase, tuple(photos.items()), form.top))
    return JSONResponse(result.to_dict())


@router.get("/languages")
async def languages(request: Request) -> list[LanguageInfo]:
    """List the installed languages. Pick also tries any language that its model reads."""
    return request.app.state.service.languages


@router.get("/photos")
async def folder(request: Request) -> Folder:
    """Describe the server's folder of photos. Without one, `count` is 0."""
    gallery = request.app.state.service.gallery
    names = gallery.names if gallery else []
    return Folder(len(names), names[:_NAMES_LISTED])


@router.get("/photos/{name:path}", response_class=Response, responses=_JPEG)
async def folder_photo(request: Request, name: str, side: Side = 640) -> Response:
    """Show a photo from the server's folder, by the name that a ranking gives it."""
    jpeg = await _queued(request, lambda service: service.folder_preview(name, side))
    return Response(jpeg, media_type="image/jpeg", headers={"Cache-Control": "private, max-age=300"})


@router.post("/preview", response_class=Response, responses=_JPEG)
async def preview(
    request: Request, form: Annotated[PreviewForm, Form(media_type=_MULTIPART)], side: Side = 640
) -> Response:
    """Turn any photo, HEIC included, into a small upright JPEG that a browser can show."""
    name, photo = await _read(form.image, "photo")
    return Response(await _queued(request, lambda service: service.preview(photo, name, side)), media_type="image/jpeg")


async def _read(upload: UploadFile, unnamed: str) -> tuple[str, bytes]:
    content = await upload.read()
    await upload.close()  # Otherwise two copies would wait in the queue.
    return upload.filename or unnamed, content


async def _queued(request: Request, submit: Callable[[Service], Future[T]]) -> T:
    """Check the input away from the event loop, then wait for the result. A client that hangs up loses its place."""
    job = await run_in_threadpool(submit, request.app.state.service)
    result = asyncio.wrap_future(job)
    hang_up: asyncio.Future[Any] = asyncio.create_task(_hang_up(request))
    try:
        await asyncio.wait((result, hang_up), return_when=asyncio.FIRST_COMPLETED)
        if not result.done():
            raise ClientDisconnect
        return result.result()
    finally:
        result.cancel()
        hang_up.cancel()
        # An error's traceback holds this frame. With the futures it would form a cycle that keeps the upload alive.
        del job, result


async def _hang_up(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
