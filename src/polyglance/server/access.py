"""Who may use the server.

Listening on loopback is not enough, because any web page that the user opens can make the browser send requests there:
directly (CSRF), or under its own name pointed at 127.0.0.1 (DNS rebinding), which also lets it read the replies.
"""

import secrets
from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from polyglance.errors import InputError
from polyglance.server.refusals import refuse

_LEAST_TOKEN = 16
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob:; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


@dataclass(frozen=True)
class Access:
    """Without a `token`, only this machine's own names are answered. `origins` are other sites that may call."""

    token: str | None = None
    origins: tuple[str, ...] = ()

    @classmethod
    def for_host(cls, host: str, token: str | None, origins: tuple[str, ...] = ()) -> "Access":
        """An address that other machines can reach always gets a token: a random one if none is given."""
        if token and not (len(token) >= _LEAST_TOKEN and all("!" <= character <= "~" for character in token)):
            raise InputError(f"The token must be at least {_LEAST_TOKEN} ASCII characters, with no spaces.")
        origins = tuple(origin.rstrip("/").lower() for origin in origins)
        for origin in origins:
            scheme, _, site = origin.partition("://")
            if scheme not in ("http", "https") or not site or set(site) & set("/*"):
                raise InputError(f"{origin!r} is not an origin. Give one such as http://localhost:5173.")
        return cls(token or (None if is_loopback(host) else secrets.token_urlsafe(24)), origins)

    def knows_host(self, headers: Headers) -> bool:
        """With a token any name will do, as a proxy or a container needs: a rebinding page does not have the token."""
        try:
            return bool(self.token) or is_loopback(urlsplit(f"//{headers.get('host', '')}").hostname or "")
        except ValueError:
            return False

    def check(self, headers: Headers) -> None:
        """Refuse an API call from another site's page, or without the token."""
        if _is_cross_origin(headers) and headers.get("origin") not in self.origins:
            raise HTTPException(403, "Pages on other sites may not call this server. Permit one with --allow-origin.")
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if self.token and not (
            scheme.lower() == "bearer" and secrets.compare_digest(given.encode(), self.token.encode())
        ):
            message = "The token is missing or wrong. Send it in the header `Authorization: Bearer TOKEN`."
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


def _is_cross_origin(headers: Headers) -> bool:
    """Browsers send Sec-Fetch-Site only to HTTPS and loopback addresses. Programs send neither header."""
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")


class HostGuard:
    """Checks every request's Host, and tells browsers to load nothing from elsewhere and to embed nothing of ours."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        app = self._app
        if scope["type"] == "http" and not self._access.knows_host(Headers(scope=scope)):
            message = "The Host header does not name this machine. Use localhost, or start the server with a token."
            app = refuse(403, message, "access")
        await app(scope, receive, send_with_headers)
