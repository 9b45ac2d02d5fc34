"""One SUBSCRIBE call."""

import contextlib
from collections.abc import AsyncIterator

import aiohttp
from yarl import URL

from listener.sources.mesos.follow.api import Api, MesosError, shown
from listener.streams.decoding import Document, UnreadableError, decode, mapping
from listener.streams.limits import MAX_RECORD_BYTES

_MAX_DIGITS = 20


class FramingError(ValueError):
    """Nothing after this can be read."""


class RecordSplitter:
    def __init__(self) -> None:
        self._held = bytearray()
        self._length: int | None = None
        self._fault: str | None = None

    def feed(self, chunk: bytes) -> list[bytes]:
        """The records that this chunk completes. Those before a fault are returned, and `check` raises it."""
        held, records = self._held, []
        held += chunk
        while self._fault is None:
            if self._length is None and not self._read_length():
                break
            assert self._length is not None
            if len(held) < self._length:
                break
            if record := bytes(held[: self._length]):
                records.append(record)
            del held[: self._length]
            self._length = None
        return records

    def check(self) -> None:
        if self._fault:
            raise FramingError(self._fault)

    def _read_length(self) -> bool:
        digits, newline, _ = bytes(self._held[: _MAX_DIGITS + 1]).partition(b"\n")
        if (digits or newline) and (not digits.isdigit() or len(digits) > _MAX_DIGITS):
            self._fault = "something other than RecordIO"
        elif newline and int(digits) > MAX_RECORD_BYTES:
            self._fault = f"a record longer than the limit of {MAX_RECORD_BYTES >> 20} MiB"
        elif newline:
            self._length = int(digits)
            del self._held[: len(digits) + 1]
        return self._length is not None


_LONGEST_HEARTBEAT = 3600


class Subscription:
    def __init__(self, api: Api, response: aiohttp.ClientResponse) -> None:
        self.leader = response.url
        self.subscribed: Document = {}
        """The first event, which holds the snapshot."""
        self.heartbeat = api.timing.heartbeat
        """The seconds between two heartbeats."""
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
        self.heartbeat, self._patience = beat, beat * timing.silent_beats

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
