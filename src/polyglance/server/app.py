"""The application, and running it until it is told to stop."""

import mimetypes
import socket
from importlib.metadata import version
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from polyglance.server.access import Access, HostGuard
from polyglance.server.refusals import handle_errors
from polyglance.server.routes import router
from polyglance.server.service import SAMPLES, Service
from polyglance.server.uploads import Uploads

STATIC = Path(__file__).parent / "static"
_GRACE_SECONDS = 30


def create_app(service: Service, access: Access) -> FastAPI:
    # FastAPI's own documentation pages load their scripts from the internet, so /docs is ours.
    app = FastAPI(
        title="polyglance",
        summary="Ask about a photo, or pick the right one, in your own language.",
        version=version("polyglance"),
        docs_url=None,
        redoc_url=None,
    )
    app.state.service, app.state.access, app.state.uploads = service, access, Uploads()
    handle_errors(app)
    app.include_router(router)

    @app.get("/healthz")
    async def health() -> dict[str, str | int]:
        """Say that the server is up, and how many requests are waiting. It needs no token."""
        return {"status": "ok", "waiting": service.waiting}

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(STATIC / "index.html")

    @app.get("/docs", include_in_schema=False)
    async def docs() -> FileResponse:
        return FileResponse(STATIC / "docs.html")

    mimetypes.add_type("text/javascript", ".js")  # Windows may say text/plain, which browsers will not run.
    app.mount("/static", StaticFiles(directory=STATIC))
    app.mount("/samples", StaticFiles(directory=SAMPLES))
    if access.origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=access.origins,
            allow_methods=["GET", "POST"],
            allow_headers=["Authorization"],
            expose_headers=["Retry-After"],
        )
    app.add_middleware(HostGuard, access=access)
    return app


class Server(uvicorn.Server):
    """On Ctrl-C or SIGTERM, answers the batch in hand and gives 503 to the requests behind it."""

    def __init__(self, service: Service, access: Access) -> None:
        app = create_app(service, access)
        config = uvicorn.Config(
            app, log_level="warning", server_header=False, ws="none", timeout_graceful_shutdown=_GRACE_SECONDS
        )
        super().__init__(config)
        self._service = service

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.close()
        await super().shutdown(sockets)
