"""From anything that goes wrong to a status and one JSON shape."""

import logging
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from polyglance.errors import ImageError, InputError, LanguageError, LimitError, PolyglanceError
from polyglance.text import printable

RETRY_SECONDS = 2
_INPUT_KINDS = ((LimitError, 413, "limit"), (ImageError, 400, "image"), (LanguageError, 400, "language"))
_STATUS_KINDS = {401: "token", 403: "access", 404: "missing", 503: "busy"}


@dataclass(frozen=True)
class Refusal:
    """`error` gives the cause and the cure. `kind` is input, image, language, limit, token, access, missing, busy or
    server."""

    error: str
    kind: str


def busy(cause: str = "The server is busy") -> HTTPException:
    return HTTPException(503, f"{cause}. Try again in a moment.", {"Retry-After": str(RETRY_SECONDS)})


def refuse(status: int, message: str, kind: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    return JSONResponse(asdict(Refusal(printable(message), kind)), status, headers)


def handle_errors(app: FastAPI) -> None:
    @app.exception_handler(InputError)
    async def bad_input(_: Request, error: InputError) -> JSONResponse:
        status, kind = next(((s, k) for cause, s, k in _INPUT_KINDS if isinstance(error, cause)), (400, "input"))
        # The command's option is a form field here.
        message = re.sub("--lang( ?)", lambda found: "lang=" if found[1] else "lang", str(error))
        return refuse(status, message, kind)

    @app.exception_handler(HTTPException)
    async def refused(_: Request, error: HTTPException) -> JSONResponse:
        return refuse(error.status_code, error.detail, _STATUS_KINDS.get(error.status_code, "input"), error.headers)

    @app.exception_handler(RequestValidationError)
    async def bad_field(_: Request, error: RequestValidationError) -> JSONResponse:
        first = error.errors()[0]
        field = repr(str(first["loc"][:2][-1])[:40])
        messages = {
            "missing": f"The field {field} is missing or empty. Add it.",
            "extra_forbidden": f"There is no field {field}. See /docs for the fields of this route.",
            "value_error": f"The field {field} must be an uploaded file. The server opens no path or URL.",
        }
        return refuse(400, messages.get(first["type"], f"The field {field} is wrong: {first['msg']}."), "input")

    @app.exception_handler(ClientDisconnect)
    async def gone(_: Request, error: ClientDisconnect) -> JSONResponse:
        return refuse(499, "The client hung up.", "input")

    @app.exception_handler(PolyglanceError)
    async def broken(_: Request, error: PolyglanceError) -> JSONResponse:
        """A damaged pack or model is for the operator to mend, and its message names the server's folders."""
        logging.getLogger("uvicorn.error").error(printable(str(error)))
        return refuse(500, "A model or language pack on the server failed. The server's log says why.", "server")

    @app.exception_handler(Exception)
    async def crashed(_: Request, error: Exception) -> JSONResponse:
        return refuse(500, "The server failed on this request. Its log says why.", "server")
