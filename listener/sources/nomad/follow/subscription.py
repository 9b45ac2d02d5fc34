"""One connection to the event stream."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

import aiohttp

from listener.model.times import Micros
from listener.sources.nomad.follow.api import ALL, ALLOCATIONS, Api, NomadError, indexes, names, namespaces, permission
from listener.sources.nomad.intake import KINDS
from listener.streams.framing import LineSplitter, Oversized

HEARTBEAT = b"{}"


class Subscription:
    def __init__(self, api: Api, response: aiohttp.ClientResponse, needs: str, requested_at: Micros) -> None:
        self.requested_at = requested_at
        self._api = api
        self._response = response
        self._needs = needs
        self._splitter = LineSplitter()
        self._early: list[bytes | Oversized] = []

    async def greet(self) -> None:
        while not self._early:
            self._early = await self._read()
        first = self._early.pop(0)
        if first != HEARTBEAT:
            if isinstance(first, bytes) and not first.startswith(b"{"):
                raise self._api.refusal(first, self._needs)
            self._early.insert(0, first)

    async def lines(self) -> list[bytes | Oversized]:
        """Those that the next chunk completes, perhaps none. The end of the stream is an error like any other."""
        if self._early:
            lines, self._early = self._early, []
            return lines
        silence = self._api.timing.silence
        try:
            async with asyncio.timeout(silence):
                return await self._read()
        except TimeoutError:
            raise NomadError(f"the stream from {self._api.shown} was silent for {silence:g} s") from None

    def complaint(self) -> NomadError | None:
        """Nomad's parting words are bare text with no newline."""
        text = self._splitter.unfinished
        return self._api.refusal(text, self._needs) if text[:1].isalpha() else None

    async def _read(self) -> list[bytes | Oversized]:
        try:
            with self._api.translated():
                chunk = await self._response.content.readany()
        except NomadError as error:
            raise self.complaint() or error from None
        if not chunk:
            raise self.complaint() or self._api.refusal(b"", self._needs)
        return self._splitter.feed(chunk)


@contextlib.asynccontextmanager
async def subscribe(api: Api, namespace: str, index: int) -> AsyncIterator[Subscription]:
    """A stream that Nomad has accepted, from this index on or, if that is gone, from its oldest frame."""
    # The default, all topics, takes a management token.
    query = [("namespace", namespace), ("index", str(index)), *(("topic", kind) for kind in KINDS)]
    needs = f"{permission('read-job', namespace)} and {permission(None, namespace)}"
    requested_at, subscription = api.clock.now(), None
    async with contextlib.AsyncExitStack() as stack:
        try:
            async with asyncio.timeout(api.timing.greeting):
                response = await stack.enter_async_context(
                    api.open("/v1/event/stream", query, needs=needs, patience=None)
                )
                subscription = Subscription(api, response, needs, requested_at)
                await subscription.greet()
        except TimeoutError:
            if subscription is None:
                raise NomadError(f"{api.shown} does not answer") from None
            raise subscription.complaint() or await _explain_silence(api, namespace) from None
        yield subscription


async def _explain_silence(api: Api, namespace: str) -> NomadError:
    """Lists give the reason that the stream hides, except for a namespace that the token can't even see."""
    try:
        await indexes(api, namespace)
        if namespace == ALL:
            for visible in names(await namespaces(api)):
                await ALLOCATIONS.page(api, visible, [("per_page", 1)])
    except NomadError as error:
        return error
    message = f"{api.shown} accepts the stream but sends nothing: "
    if namespace == ALL:
        whose = "the token" if api.has_token else "a reader without a token"
        message += f"{whose} may lack read-job in some namespace (grant it, or set `namespaces`), or "
    return NomadError(message + "the event broker is off (enable_event_broker), or a proxy buffers the stream")
