"""The server's socket. It is opened before the models load, so that a port in use is reported at once."""

import socket
from ipaddress import ip_address
from urllib.parse import quote

from polyglance.errors import InputError


def listen(host: str, port: int) -> socket.socket:
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        opened = socket.create_server(address[:2], family=family)  # type: ignore[arg-type]
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise InputError(f"Cannot listen on {host} port {port}: {cause}. Choose another --host or --port.") from error
    # asyncio turns off Nagle's algorithm only on a socket that names its protocol. Left on, it adds 40 ms to a reply.
    return socket.socket(family, kind, protocol, opened.detach())


def page_url(address: str, port: int, token: str | None) -> str:
    """The token goes after the "#", which browsers never send, so no proxy's log can hold it."""
    ip = ip_address(address)
    host = socket.gethostname() if ip.is_unspecified else f"[{ip}]" if ip.version == 6 else str(ip)
    return f"http://{host}:{port}/" + (f"#token={quote(token, safe='')}" if token else "")
