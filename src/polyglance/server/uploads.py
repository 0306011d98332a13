"""Reading a request's form: within the limits, and without touching the disk."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine
from contextlib import aclosing, asynccontextmanager
from typing import Any
from urllib.parse import parse_qsl

from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser

from polyglance.errors import InputError, LimitError
from polyglance.server.refusals import busy

MAX_REQUEST_BYTES = 50_000_000
MAX_PHOTOS = 200
MAX_HELD_BYTES = 4 * MAX_REQUEST_BYTES
STALL_SECONDS = 30.0
_MAX_FIELDS = 1000
_MAX_FIELD_BYTES = 2**20
_REPEATABLE = ("images", "answers")


class _InMemoryParser(MultiPartParser):
    spool_max_size = MAX_REQUEST_BYTES  # Starlette's own moves any upload over 1 MB to a temporary file.


class Uploads:
    """Counts the bytes of all unanswered requests as they arrive, so that many clients cannot fill the memory."""

    def __init__(self) -> None:
        self._held = 0

    @asynccontextmanager
    async def form(self, request: Request) -> AsyncIterator[FormData]:
        received = 0

        async def chunks() -> AsyncGenerator[bytes, None]:
            nonlocal received
            async with aclosing(request.stream()) as stream:
                while chunk := await _next_chunk(stream):
                    received += len(chunk)
                    self._held += len(chunk)
                    _check_size(received)
                    if self._held > MAX_HELD_BYTES:
                        raise busy()
                    yield chunk

        _check_size(int(request.headers.get("content-length", 0)))
        try:
            async with aclosing(chunks()) as body:
                form = await _parse(request, body)
            for name in form:
                if name not in _REPEATABLE and len(form.getlist(name)) > 1:
                    raise InputError(f"The field {name[:40]!r} is given more than once. Send one request for each.")
            yield form
        finally:
            self._held -= received


async def _next_chunk(stream: AsyncIterator[bytes]) -> bytes:
    try:
        async with asyncio.timeout(STALL_SECONDS):
            return await anext(stream)
    except TimeoutError:
        raise HTTPException(408, "The upload stopped part of the way. Send it again.") from None


def _check_size(size: int) -> None:
    if size > MAX_REQUEST_BYTES:
        raise LimitError(f"The request is over the limit of {MAX_REQUEST_BYTES // 10**6} MB. Send smaller photos.")


async def _parse(request: Request, body: AsyncGenerator[bytes, None]) -> FormData:
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind == "application/x-www-form-urlencoded":
        return await _parse_plain(body)
    if kind != "multipart/form-data":
        raise HTTPException(415, "The request is not a form. Send multipart/form-data, as `curl -F` does.")
    parser = _InMemoryParser(
        request.headers, body, max_files=MAX_PHOTOS, max_fields=_MAX_FIELDS, max_part_size=_MAX_FIELD_BYTES
    )
    try:
        return await parser.parse()
    except MultiPartException as error:
        if error.message.startswith("Too many files"):
            raise LimitError(f"The request is over the limit of {MAX_PHOTOS} photos. Send fewer.") from None
        raise InputError(f"The form cannot be read. {error.message}") from None


async def _parse_plain(body: AsyncIterator[bytes]) -> FormData:
    """What HTTP libraries send when there is no file. Starlette would read `curl -d`'s bare UTF-8 as Latin-1."""
    content = bytearray()
    async for chunk in body:
        content += chunk
        if len(content) > _MAX_FIELD_BYTES:
            raise LimitError("A form without files is limited to 1 MB. Send photos as multipart/form-data.")
    try:
        return FormData([*parse_qsl(content.decode(), errors="strict", max_num_fields=_MAX_FIELDS)])
    except ValueError:
        raise InputError("The form cannot be read. Send text as UTF-8, and photos as multipart/form-data.") from None


class _ParsedRequest(Request):
    """Hands FastAPI the form that was already read."""

    def __init__(self, request: Request, form: FormData) -> None:
        super().__init__(request.scope, request.receive)
        self._parsed = form

    async def form(self, **limits: Any) -> FormData:  # type: ignore[override]
        return self._parsed


class GuardedRoute(APIRoute):
    """An API route. FastAPI reads the body before any dependency runs, so access is checked here, ahead of both."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            state = request.app.state
            state.access.check(request.headers)
            if request.method != "POST":
                return await handle(request)
            async with state.uploads.form(request) as form:
                return await handle(_ParsedRequest(request, form))

        return guarded
