"""The operator API of masters and agents. Whatever goes wrong becomes one line that is safe to show."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Self

import aiohttp
from yarl import URL

from listener.model.errors import UsageError
from listener.sources.mesos.follow.credentials import API, Credentials
from listener.streams.coverage import ClusterClock, monotonic
from listener.streams.decoding import MAX_RECORD_BYTES, Document, UnreadableError, decode, encode, mapping
from listener.streams.network import USER_AGENT, describe_failure


@dataclass(frozen=True)
class Timing:
    """In seconds."""

    connect: float = 5
    # A master builds the whole snapshot of a large cluster before it sends a byte.
    answer: float = 60
    # Unless the master names another.
    heartbeat: float = 15
    # So many heartbeats are missed before a connection counts as dead.
    silent_beats: float = 3
    # No event tells of a drain, a reservation, or an idle agent that has become unreachable.
    agents: float = 60
    # After this long, a new leader by default gives up on the agents that have not returned.
    recovery: float = 600
    # The longest pause between attempts. Each that succeeds costs the master a snapshot.
    backoff: float = 5


# Masters can point at each other for a moment during an election.
_MAX_REDIRECTS = 3
# A charset after the content type gets 415.
_HEADERS = {"Content-Type": "application/json", "Accept": "application/json", "User-Agent": USER_AGENT}


class MesosError(OSError):
    """The cluster can't be read just now."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def shown(url: URL) -> str:
    return str(url).removesuffix(API)


class Api:
    """One attempt's connections and credentials: the next attempt inherits no dead socket and no old password."""

    def __init__(self, credentials: Credentials, timing: Timing) -> None:
        self.timing = timing
        self.clock = ClusterClock()
        self._credentials = credentials
        try:
            self._authorization, self._tls = credentials.authorization(), credentials.tls()
        except UsageError as error:
            raise MesosError(str(error)) from None

    async def __aenter__(self) -> Self:
        connector = aiohttp.TCPConnector(ssl=self._tls or True)
        self._session = aiohttp.ClientSession(
            connector=connector, headers=_HEADERS, cookie_jar=aiohttp.DummyCookieJar()
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def call(self, url: URL, name: str, **arguments: object) -> Document:
        """The answer, without its envelope."""
        content = bytearray()
        async with self.open(url, {"type": name} | ({name.lower(): arguments} if arguments else {})) as response:
            while chunk := await self.read(response, self.timing.answer):
                content += chunk
                if len(content) > MAX_RECORD_BYTES:
                    raise MesosError(f"{shown(url)} sent more than the limit of {MAX_RECORD_BYTES >> 20} MiB")
        with contextlib.suppress(UnreadableError):
            if (answer := mapping(decode(bytes(content)))).get("type") == name:
                return mapping(answer.get(name.lower()))
        raise MesosError(f"{shown(url)} does not answer like Mesos")

    @contextlib.asynccontextmanager
    async def open(self, url: URL, call: Document) -> AsyncIterator[aiohttp.ClientResponse]:
        """A response with status 200. Its `url` is the leader's."""
        for _ in range(_MAX_REDIRECTS + 1):
            login = self._authorization if self._credentials.trusts(url) else None
            requested = monotonic()
            with self._translated(url):
                async with asyncio.timeout(self.timing.answer):
                    response = await self._session.post(
                        url,
                        data=encode(call),
                        headers={"Authorization": login} if login else None,
                        allow_redirects=False,
                        timeout=aiohttp.ClientTimeout(total=None, connect=self.timing.connect),
                    )
            async with response:
                if response.status == 200:
                    self.clock.observe(response.headers.get("Date"), requested)
                    yield response
                    return
                if response.status != 307:
                    raise MesosError(self._refusal(url, response.status), response.status)
                url = _leader(url, response.headers.get("Location", ""))
        raise MesosError("the masters redirect to each other: they do not agree on a leader")

    async def read(self, response: aiohttp.ClientResponse, patience: float) -> bytes:
        """Empty at the end."""
        with self._translated(response.url):
            async with asyncio.timeout(patience):
                return await response.content.readany()

    def _refusal(self, url: URL, status: int) -> str:
        """The server's own words are left out: a proxy's may repeat the request's headers."""
        name = shown(url)
        if status == 401 and not self._authorization:
            return f"{name} asks for a login: set MESOS_HTTP_AUTH, `http_auth` or `http_auth_file` to user:password"
        if status == 401 and not self._credentials.trusts(url):
            return f"{name} asks for the login, which goes only to hosts in `address` or `trusted_hosts`: add it there"
        return {
            401: f"{name} refuses the login: check the user and the password",
            403: f"{name} forbids this to the user: check its ACLs",
            404: f"{name} has no operator API: it must be a Mesos master of version 1.1 or later",
            503: f"{name} has no leader, or its leader is still recovering",
        }.get(status, f"{name} answered {status}" + (": is this a master?" if status in (400, 501) else ""))

    @contextlib.contextmanager
    def _translated(self, url: URL) -> Iterator[None]:
        """Wrap network calls only: an OSError of the feed is no fault of the cluster."""
        try:
            yield
        except (aiohttp.ClientError, OSError, UnicodeError) as error:
            raise MesosError(_describe(error, url)) from None


def _leader(url: URL, location: str) -> URL:
    """Mesos names it without a scheme, so that the client keeps its own."""
    with contextlib.suppress(ValueError):
        leader = url.join(URL(location))
        if leader.host and leader.scheme == url.scheme:
            return leader.with_user(None).with_query(None)
    raise MesosError(
        f"{shown(url)} redirects to something other than an {url.scheme}:// address, which is not followed"
    )


def _describe(error: Exception, url: URL) -> str:
    return describe_failure(error, shown(url), tls=url.scheme == "https", advice="check `ca_cert` and `client_cert`")
