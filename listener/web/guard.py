"""Who may see the history, and what a browser may do with it."""

import base64
import contextlib
import hmac
import ipaddress
import os
import secrets
import sys
import tempfile
from pathlib import Path

import structlog
from aiohttp import web
from msgspec import Struct

from listener.model.errors import UsageError
from listener.settings import WebSettings

FILE = "web.token"
_BYTES = 24


def local_token(directory: Path) -> str:
    """Made on first use, and made anew if others could have read it. Raises `OSError`."""
    path = directory / FILE
    with contextlib.suppress(FileNotFoundError):
        if token := _read(path):
            return token
        path.unlink()
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Linked into place when complete: of several processes that start at once, one token wins.
    with tempfile.NamedTemporaryFile("w", dir=directory) as draft, contextlib.suppress(FileExistsError):
        print(secrets.token_hex(_BYTES), file=draft, flush=True)
        os.link(draft.name, path)
    if not (token := _read(path)):
        raise PermissionError(0, "its file system lets other users read it")
    return token


def sign_in_link(host: str, port: int, token: str) -> str:
    return f"{address_of(host, port)}?token={token}"


def address_of(host: str, port: int) -> str:
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


def _read(path: Path) -> str | None:
    status = path.stat()
    if status.st_mode & 0o077 or status.st_uid not in (os.geteuid(), path.parent.stat().st_uid):
        return None
    token = path.read_text(errors="replace").strip()
    return token if len(token) >= 2 * _BYTES and token.isascii() and token.isalnum() else None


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
    local_file: str | None = None
    """The file of the token that alloclog made for loopback, if that is the one in use."""

    def refusal(self, request: web.Request) -> web.Response | None:
        """The answer to a request that may not pass. For a link that signs in, it is a redirect."""
        if self.withheld:
            return refuse(request, 403, self.withheld)
        if not self._knows(request.headers.get("Host", "")):
            return refuse(request, 403, "this server is not known by that name; add it to web.hosts in the config")
        if self.token and self.local_file:
            return _local_refusal(request, self.token)
        if self.token and not hmac.compare_digest(_offered(request), self.token):
            response = refuse(request, 401, "send the token as a bearer token, or as the password of any user")
            response.headers["WWW-Authenticate"] = 'Basic realm="alloclog", charset="UTF-8"'
            return response
        return None

    def invite(self, host: str, port: int) -> None:
        """Tell how to sign in. Only a terminal gets the link, since a pipe or a file may be a log."""
        if not self.token or not self.local_file:
            return
        if terminal := next((stream for stream in (sys.stdout, sys.stderr) if stream and stream.isatty()), None):
            link = sign_in_link(host, port, self.token.decode())
            print(f"To sign in, open this link in a browser:\n\n    {link}\n", file=terminal, flush=True)
        else:
            structlog.get_logger().info(
                f"to sign in to {address_of(host, port)}, add ?token= and what {self.local_file} holds to that address"
            )

    def _knows(self, header: str) -> bool:
        """Another site can point a name of its own at this address, but it can't be an IP address or hold the token."""
        name = _host_name(header)
        return (
            name == "localhost"
            or name in self.hosts
            or _address(name) is not None
            or (bool(self.token) and not self.hosts and not self.local_file)
        )


def guard_for(host: str, settings: WebSettings, data_dir: Path) -> Guard:
    token, address = _token(settings), _address(host)
    hosts = frozenset(map(_host_name, settings.hosts))
    if token or settings.behind_proxy:
        return Guard(token, hosts, None)
    if not (address.is_loopback if address else host.lower() == "localhost"):
        withheld = (
            "on an address that is not loopback, the pages and the API need a token in ALLOCLOG_WEB_TOKEN or "
            "web.token_file, or web.behind_proxy = true if a proxy in front does the sign-in"
        )
        return Guard(None, hosts, withheld)
    try:
        return Guard(local_token(data_dir).encode(), hosts, None, str(data_dir / FILE))
    except OSError as error:
        return Guard(
            None, hosts, f"cannot keep {FILE} in the data directory ({error.strerror}); set ALLOCLOG_WEB_TOKEN"
        )


def refuse(request: web.Request, status: int, message: str) -> web.Response:
    if request.path.startswith("/api/"):
        return web.json_response({"error": message}, status=status, headers=HEADERS)
    return web.Response(status=status, text=f"alloclog: {message}\n", headers=HEADERS)


def _local_refusal(request: web.Request, token: bytes) -> web.Response | None:
    # Browsers share cookies between ports, so each token has a name of its own. The cookie does not reveal the token.
    proof = hmac.new(token, b"cookie", "sha256").hexdigest()
    name, value = f"alloclog-{proof[:8]}", proof[8:]
    if hmac.compare_digest(request.query.get("token", "").encode(errors="replace"), token):
        # The redirect takes the token out of the address bar.
        rest = request.rel_url.without_query_params("token")
        location = f"./{rest.raw_name}?{rest.raw_query_string}".removesuffix("?")
        response = web.Response(status=303, headers=HEADERS | {"Location": location})
        response.set_cookie(name, value, httponly=True, samesite="Lax")
        return response
    cookie = request.cookies.get(name, "").encode(errors="replace")
    if hmac.compare_digest(cookie, value.encode()) or hmac.compare_digest(_offered(request), token):
        return None
    advice = (
        f"open the link that alloclog printed when it started. The token is also in the file {FILE} of its data "
        "directory: add ?token=TOKEN to this address, or send it as a bearer token"
    )
    response = refuse(request, 401, advice)
    response.headers["WWW-Authenticate"] = 'Bearer realm="alloclog"'
    return response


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
