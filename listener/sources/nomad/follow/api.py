"""Nomad's HTTP API at one address. Whatever goes wrong becomes one line that is safe to show."""

import contextlib
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import quote, urlencode

import aiohttp
from yarl import URL

from listener.model.errors import UsageError
from listener.sources.nomad.follow.credentials import Address, Credentials
from listener.streams.coverage import ClusterClock, monotonic
from listener.streams.decoding import MAX_RECORD_BYTES, Document, UnreadableError, decode, mapping, mappings
from listener.streams.intake import position_of
from listener.streams.network import USER_AGENT, describe_failure
from listener.streams.tasks import together


@dataclass(frozen=True)
class Timing:
    """Durations are in seconds."""

    # An address that drops packets should cost less than Nomad's buffer lasts under load.
    connect: float = 5
    # Nomad greets a subscriber at once. Since 1.11 it refuses one by sending nothing, and leaves the socket open.
    greeting: float = 5
    # Nomad's own, fixed interval between heartbeats.
    heartbeat: float = 30
    # A heartbeat and a half. A stream that Nomad has given up on may be silent and still open.
    silence: float = 45
    # A server without a leader holds a request for five seconds before it says so.
    request: float = 15
    # A page of a large cluster is slow to begin on a busy leader.
    page: float = 60
    # A probe is a few reads of one row each. It sets how far coverage lags on a quiet cluster.
    probe: float = 10
    # Replay comes from memory, so only a server that is behind takes this long to reach the cursor.
    replay: float = 10
    # Longer than a committed write takes to be applied and published. What looks like a rollback must outlast it.
    settle: float = 1
    # The old token may be revoked right after a rotation, which silences its stream.
    token: float = 1
    # Below the idle timeout of common load balancers.
    blocking_query: float = 45
    # The least time between two checks that the namespaces are unchanged. Coverage of a busy cluster lags by as much.
    namespaces: float = 1
    # Repairs what Nomad does without an event, such as collecting allocations.
    reconcile: float = 3600
    # Nomad publishes a retired key for at least this long, unless an operator removes it.
    key_overlap: float = 3600
    # The longest pause between attempts. Nomad's buffer can be six seconds long.
    backoff: float = 3
    # About 3 MB of allocation stubs.
    page_size: int = 1000
    # Enough to hide latency, and far below Nomad's limit of 100 connections from one address.
    fetches: int = 4


Query = Sequence[tuple[str, str | int]]

_MAX_QUOTE = 200
_DENIALS = ("permission denied", "acl token not found", "acl token expired")


class NomadError(OSError):
    """The cluster can't be read just now: try again, at the next address."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class DeniedError(NomadError):
    """The token is missing, unknown, expired or too weak."""


@dataclass(frozen=True)
class Reply:
    body: Any
    index: int
    """Of the last write to the table that was read, in any namespace."""
    next_token: str | None


class Api:
    """One attempt's connections and credentials: the next attempt inherits no dead socket and no old token."""

    def __init__(self, credentials: Credentials, address: Address, timing: Timing) -> None:
        self.timing = timing
        self.clock = ClusterClock()
        self.shown = address.shown
        self._credentials = credentials
        self._address = address
        try:
            self._token = credentials.token()
            self._tls = credentials.tls() if address.base.startswith("https:") else None
        except UsageError as error:
            raise NomadError(str(error)) from None

    async def __aenter__(self) -> Self:
        headers = {
            "User-Agent": USER_AGENT,
            "X-Nomad-Token": self._token,
            "Authorization": self._address.authorization,
        }
        self._session = aiohttp.ClientSession(
            connector=aiohttp.UnixConnector(self._address.socket, limit=0)
            if self._address.socket
            else aiohttp.TCPConnector(limit=0, ssl=self._tls or True),
            headers={name: value for name, value in headers.items() if value},
            timeout=aiohttp.ClientTimeout(total=None, connect=self.timing.connect),
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    @property
    def has_token(self) -> bool:
        return self._token is not None

    def token_rotated(self) -> bool:
        try:
            return self._credentials.token() != self._token
        except UsageError:  # The file is being replaced.
            return False

    async def get(self, path: str, query: Query = (), *, needs: str, patience: float | None = None) -> Reply:
        """A read that only a leader answers. `needs` names the permission, in case it is refused."""
        async with self.open(path, query, needs=needs, patience=patience or self.timing.request) as response:
            content = await self.read(response, MAX_RECORD_BYTES)
        try:
            body = decode(content)
        except UnreadableError:
            raise NomadError(f"{self.shown} does not answer like Nomad: its reply to {path} is not JSON") from None
        headers = response.headers
        return Reply(body, position_of(headers.get("X-Nomad-Index")), headers.get("X-Nomad-NextToken"))

    @contextlib.asynccontextmanager
    async def open(
        self, path: str, query: Query, *, needs: str, patience: float | None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A response with status 200. The path is sent as it is, so quote what goes into it."""
        settings = self._credentials.settings
        if settings.region:
            query = [*query, ("region", settings.region)]
        requested = monotonic()
        with self.translated():
            response = await self._session.get(
                URL(f"{self._address.base}{path}?{urlencode(query)}", encoded=True),
                allow_redirects=False,  # A redirect would carry the token to wherever it points.
                server_hostname=settings.tls_server_name if self._tls else None,
                timeout=aiohttp.ClientTimeout(total=None, connect=self.timing.connect, sock_read=patience),
            )
        async with response:
            if response.status != 200:
                with self.translated():
                    text = await response.content.read(4096)
                raise self.refusal(text, needs, response.status)
            self.clock.observe(response.headers.get("Date"), requested)
            yield response

    async def read(self, response: aiohttp.ClientResponse, limit: int) -> bytes:
        content = bytearray()
        with self.translated():
            async for chunk in response.content.iter_any():
                content += chunk
                if len(content) > limit:
                    raise NomadError(f"a reply from {self.shown} is longer than the limit of {limit >> 20} MiB")
        return bytes(content)

    def refusal(self, body: bytes, needs: str, status: int | None = None) -> NomadError:
        """Nomad's errors are plain text, and their status varies with its version."""
        text = self._quote(body)
        lower = text.lower()
        if status == 403 or any(denial in lower for denial in _DENIALS):
            if not self._token:
                advice = f"set NOMAD_TOKEN, `token` or `token_file` to a token with {needs}"
                return DeniedError(f"{self.shown} refuses to be read without a token: {advice}", 403)
            advice = f"it must be valid and have {needs}"
            return DeniedError(f"{self.shown} refuses the token ({text or 'forbidden'}): {advice}", 403)
        if "no cluster leader" in lower:
            message = f"{self.shown} has no cluster leader"
        elif "no path to region" in lower:
            message = f"{self.shown} knows no region {self._credentials.settings.region!r}"
        elif "eventbroker not configured" in lower:
            message = f"{self.shown} has its event broker turned off: set enable_event_broker = true"
        elif "http request to an https server" in lower:
            message = f"{self.shown} expects TLS: use https://"
        elif status == 401:
            message = f"{self.shown} asks for a login: set NOMAD_HTTP_AUTH or `http_auth`"
        elif status is None:
            message = f"{self.shown} ended the stream" + (f": {text}" if text else "")
        else:
            message = f"{self.shown} answered {status}" + (f": {text}" if text else "")
        return NomadError(message, status)

    @contextlib.contextmanager
    def translated(self) -> Iterator[None]:
        """Wrap network calls only: an OSError of the feed is no fault of the cluster."""
        try:
            yield
        except NomadError:
            raise
        except (aiohttp.ClientError, OSError) as error:
            advice = "check `ca_cert`, `client_cert` and `tls_server_name`"
            raise NomadError(describe_failure(error, self.shown, tls=bool(self._tls), advice=advice)) from None

    def _quote(self, body: bytes) -> str:
        """A server's own words. Proxies answer with whole pages, and some repeat the request's headers."""
        text = body[:4096].decode(errors="replace")
        password = (self._address.login or "").partition(":")[2]
        for secret in filter(None, (self._token, self._address.authorization, password)):
            text = text.replace(secret, "[hidden]")
        text = " ".join("".join(character if character.isprintable() else " " for character in text).split())
        return "" if text.startswith(("<", "{")) else text[:_MAX_QUOTE]


ALL = "*"
"""Every namespace."""


@dataclass(frozen=True)
class Table:
    kind: str
    path: str
    capability: str | None = "read-job"
    """What listing it takes in a namespace. None for nodes, which are in none."""
    stubs: bool = False
    """Whether a list leaves out fields."""

    async def page(self, api: Api, namespace: str, query: Query, patience: float | None = None) -> Reply:
        needs = permission(self.capability, namespace)
        reply = await api.get(f"{self.path}s", [("namespace", namespace), *query], needs=needs, patience=patience)
        if not isinstance(reply.body, list):
            raise NomadError(f"{api.shown} does not answer like Nomad: {self.path}s is not a list")
        return reply

    async def fetch(self, api: Api, namespace: str, own_id: str) -> Document | None:
        path = f"{self.path}/{quote(own_id, safe='', errors='replace')}"
        needs = permission(self.capability and "read-job", namespace)
        # Nomad routes by the path's last part and redirects `//`, so it takes a job named `nightly/summary` for the
        # summary of `nightly`. Such a job stays a stub until an event or an allocation shows it.
        missing = (404, 301, 307, 400, 405) if self is JOBS else (404,)
        try:
            item = mapping((await api.get(path, [("namespace", namespace)], needs=needs)).body)
        except NomadError as error:
            if error.status in missing:
                return None
            raise
        return item if item.get("ID") == own_id else None


JOBS = Table("Job", "/v1/job", "list-jobs", stubs=True)
NODES = Table("Node", "/v1/node", None, stubs=True)
EVALUATIONS = Table("Evaluation", "/v1/evaluation")
DEPLOYMENTS = Table("Deployment", "/v1/deployment")
ALLOCATIONS = Table("Allocation", "/v1/allocation", stubs=True)
TABLES = {table.kind: table for table in (JOBS, NODES, EVALUATIONS, DEPLOYMENTS, ALLOCATIONS)}
"""In the order of listing: what explains an allocation comes before it."""


def permission(capability: str | None, namespace: str) -> str:
    if capability is None:
        return 'node { policy = "read" }'
    return f"the {capability} capability in " + ("every namespace" if namespace == ALL else f"namespace {namespace!r}")


async def newest_evaluation(api: Api, namespace: str) -> int:
    """The index at which the last evaluation was created. All work begins with one, and each has an event."""
    reply = await EVALUATIONS.page(api, namespace, [("per_page", 1), ("reverse", "true")])
    return max((position_of(item.get("CreateIndex")) for item in mappings(reply.body)), default=0)


async def indexes(api: Api, namespace: str) -> dict[str, int]:
    """The last write to each table. An answer also shows that the server has a leader and accepts the token."""
    pages = (table.page(api, namespace, [("per_page", 1)]) for table in TABLES.values())
    replies = await together(*pages, usual=NomadError)
    return {kind: reply.index for kind, reply in zip(TABLES, replies, strict=True)}


async def namespaces(api: Api, changed_after: int | None = None) -> Reply:
    """Those that the token can see. With an index, waits a while for a change."""
    wait = api.timing.blocking_query
    query: Query = [("index", changed_after), ("wait", f"{wait}s")] if changed_after else []
    patience = wait + api.timing.request if changed_after else None
    return await api.get("/v1/namespaces", query, needs=permission("read-job", ALL), patience=patience)


def names(reply: Reply) -> list[str]:
    return [str(namespace.get("Name")) for namespace in mappings(reply.body)]
