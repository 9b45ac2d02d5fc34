"""Who may see the history, and what a browser may do with it."""

import base64
import contextlib
import hmac
import ipaddress
import os
from pathlib import Path

from aiohttp import web
from msgspec import Struct

from listener.model.errors import UsageError
from listener.settings import WebSettings

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_SHORTEST_TOKEN = 16


class Guard(Struct, frozen=True):
    token: bytes | None
    hosts: frozenset[str]
    withheld: str | None
    """Why nobody may see the pages on this address."""

    def refusal(self, request: web.Request) -> web.Response | None:
        if self.withheld:
            return refuse(request, 403, self.withheld)
        if not self._knows(request.headers.get("Host", "")):
            return refuse(request, 403, "this server is not known by that name; add it to web.hosts in the config")
        if self.token and not hmac.compare_digest(_offered(request), self.token):
            response = refuse(request, 401, "send the token as a bearer token, or as the password of any user")
            response.headers["WWW-Authenticate"] = 'Basic realm="alloclog", charset="UTF-8"'
            return response
        return None

    def _knows(self, header: str) -> bool:
        """Another site can point a name of its own at this address, but it can't be an IP address or hold the token."""
        name = _host_name(header)
        return (
            name == "localhost"
            or name in self.hosts
            or _address(name) is not None
            or (bool(self.token) and not self.hosts)
        )


def guard_for(host: str, settings: WebSettings) -> Guard:
    token, address = _token(settings), _address(host)
    local = address.is_loopback if address else host.lower() == "localhost"
    withheld = (
        "on an address that is not loopback, the pages and the API need a token in ALLOCLOG_WEB_TOKEN or "
        "web.token_file, or web.behind_proxy = true if a proxy in front does the sign-in"
    )
    hosts = frozenset(map(_host_name, settings.hosts))
    return Guard(token, hosts, None if local or token or settings.behind_proxy else withheld)


def refuse(request: web.Request, status: int, message: str) -> web.Response:
    if request.path.startswith("/api/"):
        return web.json_response({"error": message}, status=status, headers=HEADERS)
    return web.Response(status=status, text=f"alloclog: {message}\n", headers=HEADERS)


def _token(settings: WebSettings) -> bytes | None:
    token = os.fsencode(os.environ.get("ALLOCLOG_WEB_TOKEN", ""))
    if not token and not settings.token_file:
        return None
    try:
        token = (token or Path(settings.token_file or "").expanduser().read_bytes()).strip()
    except OSError as error:
        raise UsageError(f"cannot read web.token_file {settings.token_file}: {error.strerror}") from None
    if len(token) < _SHORTEST_TOKEN:
        raise UsageError(f"the web token needs at least {_SHORTEST_TOKEN} characters; try `openssl rand -hex 24`")
    return token


def _offered(request: web.Request) -> bytes:
    scheme, _, value = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            return base64.b64decode(value).partition(b":")[2]
    return value.strip().encode(errors="surrogateescape") if scheme.lower() == "bearer" else b""


def _host_name(header: str) -> str:
    name, colon, port = header.lower().rpartition(":")
    return (name if colon and port.isdecimal() else header.lower()).strip("[]").removesuffix(".")


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
