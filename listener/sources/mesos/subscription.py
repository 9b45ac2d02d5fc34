"""One SUBSCRIBE call."""

import contextlib
from collections.abc import AsyncIterator

import aiohttp
from yarl import URL

from listener.sources.mesos.api import Api, MesosError, shown
from listener.sources.mesos.recordio import FramingError, RecordSplitter
from listener.streams.decoding import Document, UnreadableError, decode, mapping

_LONGEST_HEARTBEAT = 3600


class Subscription:
    def __init__(self, api: Api, response: aiohttp.ClientResponse) -> None:
        self.leader = response.url
        self.subscribed: Document = {}
        """The first event, which holds the snapshot."""
        self._api = api
        self._response = response
        self._splitter = RecordSplitter()
        self._patience = api.timing.answer
        self._early: list[bytes] = []

    async def greet(self) -> None:
        first, *self._early = await self.records()
        with contextlib.suppress(UnreadableError):
            self.subscribed = mapping(decode(first))
        if self.subscribed.get("type") != "SUBSCRIBED":
            raise MesosError(f"{shown(self.leader)} does not answer like a Mesos master: it sent no snapshot")
        beat = mapping(self.subscribed.get("subscribed")).get("heartbeat_interval_seconds")
        timing = self._api.timing
        beat = beat if isinstance(beat, int | float) and 0 < beat <= _LONGEST_HEARTBEAT else timing.heartbeat
        self._patience = beat * timing.silent_beats

    async def records(self) -> list[bytes]:
        """At least one. The stream has no end but a MesosError."""
        records, self._early = self._early, []
        while not records:
            try:
                self._splitter.check()
            except FramingError as error:
                raise MesosError(f"{shown(self.leader)} sent {error}") from None
            if not (chunk := await self._api.read(self._response, self._patience)):
                raise MesosError(f"{shown(self.leader)} ended the stream")
            records = self._splitter.feed(chunk)
        return records


@contextlib.asynccontextmanager
async def subscribe(api: Api, master: URL) -> AsyncIterator[Subscription]:
    async with api.open(master, {"type": "SUBSCRIBE"}) as response:
        subscription = Subscription(api, response)
        await subscription.greet()
        yield subscription
