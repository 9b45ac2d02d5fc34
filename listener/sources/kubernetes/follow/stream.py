"""Follows one stream: a list, then one short watch after another."""

import asyncio
import random
import time

from msgspec.structs import replace

from listener.model import times
from listener.model.entries import Entry, Listing, Reject
from listener.model.times import Micros
from listener.sources.kubernetes.follow.api import (
    Api,
    Location,
    Query,
    Reply,
    Stream,
    exactly,
    fetch,
    fetch_undecoded,
    named,
    version_of,
)
from listener.sources.kubernetes.follow.continuity import Continuity, Cursor, LastChange, Watermark, unchanged_versions
from listener.sources.kubernetes.follow.errors import (
    ClusterError,
    ExpiredError,
    UnavailableError,
    UnreadableAnswerError,
)
from listener.sources.kubernetes.follow.restores import check_history
from listener.sources.kubernetes.intake import KubernetesIntake, object_id
from listener.streams.coverage import StreamCoverage
from listener.streams.decoding import mapping
from listener.streams.feed import Feed
from listener.streams.framing import LineSplitter, Oversized
from listener.streams.intake import position_of
from listener.streams.masks import Masker
from listener.streams.tasks import Backoff

UNPROVEN = "the server could not show that it still had the history that was recorded"
EXPIRED = "the server's history no longer reached back to the last resource version seen"


class Watcher:
    def __init__(self, stream: Stream, api: Api, continuity: Continuity, feed: Feed, masker: Masker) -> None:
        self._stream = stream
        self._api = api
        self._timing = api.timing
        self._continuity = continuity
        self._feed = feed
        self._clock = api.clock
        self._masker = masker
        self._intake = self._new_intake()
        self._coverage = StreamCoverage(feed, stream.name, api.clock)
        self._cursor = Cursor.parse(self._coverage.cursor)
        self._interrupted = True
        """Whether the connection has broken since the server's history was last compared with the cursor."""
        self._backoff = Backoff()
        self._unavailable_backoff = Backoff(ceiling=self._timing.unavailable)
        self._failed_inside = False
        """A watch that fails after its 200 is not called connected again until it delivers."""
        continuity.saw(stream, self._cursor.version)

    async def run(self) -> None:
        location = None
        while True:
            try:
                location = location or await self._stream.locate(self._api)
                if self._coverage.cursor is None:
                    await self._list(location)
                pause = 0 if await self._resume(location.path) else self._backoff.pause()
            except ClusterError as error:
                self._interrupted = True
                self._report(self._stream.explain(error))
                if isinstance(error, UnavailableError):
                    location, pause = None, self._unavailable_backoff.pause()
                else:
                    self._unavailable_backoff.reset()
                    pause = max(self._backoff.pause(), min(error.retry_after, self._timing.retry_after))
            await asyncio.sleep(pause)

    def _new_intake(self) -> KubernetesIntake:
        intake = KubernetesIntake(self._masker, live=True)
        intake.now = self._clock.now
        return intake

    async def _list(self, location: Location) -> None:
        """Any failure starts the list over. The token that a 410 offers would join two snapshots."""
        # An intake drops what it has seen before, and an attempt that failed may have seen more than it spooled.
        self._intake = self._new_intake()
        newest = LastChange()
        kind, namespace = self._stream.resource.kind, self._stream.namespace
        ids: list[str] = []
        query: Query = {"limit": self._timing.page_size}
        first: tuple[str, Micros] | None = None
        while True:
            try:
                page, readable = await fetch_undecoded(self._api, location.path, query), True
            except UnreadableAnswerError:
                page, readable = await fetch(self._api, location.path, query, whole=False), False
            # The snapshot was taken at some time before its answer, and only what follows it will be watched.
            first = first or (page.version, self._clock.latest())
            entries: list[Entry] = []
            on_page = []
            for item in page.take_items():
                newest = max(newest, LastChange.of(item), key=lambda change: change.version)
                if readable:
                    entries += self._intake.listed(kind, location.api_version, item)
                else:
                    entries += await self._fetch_alone(location, item, page.version)
                on_page.append(object_id(mapping(item)))
            await self._continuity.verify(self._stream, location.path)
            if entries:
                await self._feed.put(entries)
            if kind != "Event" and any(on_page):
                ids.append("\0".join(filter(None, on_page)))
            if not page.token:
                break
            query = {"limit": self._timing.page_size, "continue": page.token}
        version, at = first
        listing = Listing(kind, position_of(version), at, ids, [namespace] if namespace else None)
        # An Event that is gone has merely expired.
        ending = [] if kind == "Event" else [listing]
        self._cursor, self._interrupted = Cursor(version, newest, position_of(version)), False
        await self._feed.put([*ending, self._coverage.begin(self._cursor.text(), at)])

    async def _fetch_alone(self, location: Location, outline: object, version: str) -> list[Entry]:
        """Fetch one item of a page that is too large or too deep, so that it can't take its neighbours with it."""
        metadata = mapping(mapping(outline).get("metadata"))
        path = self._stream.within(location.path, str(metadata.get("namespace") or ""))
        query = {**named(metadata.get("name")), **exactly(version)}
        kind = self._stream.resource.kind
        try:
            page = await fetch(self._api, path, query)
        except UnreadableAnswerError:
            return [self._intake.reject(f"Kubernetes {kind} {metadata.get('name')}: too large or too deep", outline)]
        return [entry for item in page.items for entry in self._intake.listed(kind, location.api_version, item)]

    async def _resume(self, path: str) -> bool:
        """Watch once. Returns whether the cursor moved, in which case the next watch may follow without a pause."""
        if self._interrupted:
            await self._continuity.verify(self._stream, path)
            if not await check_history(self._api, self._stream, path, self._cursor):
                self._coverage.lose(UNPROVEN)
                return False
            self._interrupted = False
        try:
            return await self._watch(path)
        except ExpiredError as expired:
            since, newest = position_of(self._cursor.version), self._cursor.last_change.version
            async for version in unchanged_versions(self._api, path, since, expired.oldest, newest):
                await self._continuity.verify(self._stream, path)
                await self._advance([], str(version), None)
                if version == expired.oldest:
                    return True
            self._coverage.lose(EXPIRED)
            return False

    async def _watch(self, path: str) -> bool:
        start = self._cursor.version
        length = random.randint(*self._timing.watch)
        query: Query = {"watch": 1, "resourceVersion": start, "allowWatchBookmarks": "true", "timeoutSeconds": length}
        asked = time.monotonic()
        async with self._api.open(path, query) as reply:
            overdue = time.monotonic() + length + self._timing.slack
            watermark = await self._continuity.verify(self._stream, path)
            if not self._failed_inside:
                self._report(None)
            if _reached(start, watermark.version):
                await self._advance([], start, watermark.at)
            splitter, busy = LineSplitter(), time.monotonic()
            while chunk := await reply.chunk(max(overdue - time.monotonic(), self._timing.slack)):
                if await self._take(splitter.feed(chunk), reply, watermark):
                    busy = time.monotonic()
        ended = time.monotonic()
        self._interrupted = not asked + length <= ended <= overdue
        # A server also ends a watch cleanly when it sheds a slow reader or shuts down, and a frozen connection
        # can deliver that end at any later time. Only an end on time, after silence, shows that nothing is queued.
        if not self._interrupted and ended - busy >= length / 2 and not splitter.unfinished:
            await self._advance([], watermark.version, watermark.at)
            self._note_success()
            return True
        return self._cursor.version != start

    async def _take(self, lines: list[bytes | Oversized], reply: Reply, watermark: Watermark) -> bool:
        """Spool the lines of one chunk. Returns False if they were all bookmarks."""
        entries: list[Entry] = []
        cursor, proven, changes, failure = self._cursor.version, None, not lines, None
        last = self._cursor.last
        for line in lines:
            event = self._intake.parse(line)
            if isinstance(event, Reject):
                entries.append(event)
                changes, last = True, None
                continue
            item = mapping(event.get("object"))
            if event.get("type") == "ERROR":
                failure = reply.error(position_of(item.get("code")), item)
                break
            if event.get("type") != "BOOKMARK":
                changes, last = True, LastChange.of(item, deleted=event.get("type") == "DELETED")
            cursor = _later(cursor, version_of(item))
            self._intake.newest = 0
            entries += self._intake.change(event)
            # Anyone may write a time in the future, and it proves nothing.
            if self._intake.newest <= self._clock.now():
                proven = times.latest(proven, self._intake.newest)
        if entries or cursor != self._cursor.version:
            self._cursor = replace(self._cursor, last=last)
            passed = watermark.at if _reached(cursor, watermark.version) else None
            await self._advance(entries, cursor, times.latest(proven, passed))
        if failure:
            self._failed_inside = not isinstance(failure, ExpiredError)
            raise failure
        if lines:
            self._note_success()
        return changes

    async def _advance(self, entries: list[Entry], version: str, proven: Micros | None) -> None:
        self._cursor = replace(self._cursor, version=_later(self._cursor.version, version))
        self._continuity.saw(self._stream, self._cursor.version)
        await self._feed.put([*entries, self._coverage.advance(self._cursor.text(), proven)])

    def _note_success(self) -> None:
        self._backoff.reset()
        self._unavailable_backoff.reset()
        if self._failed_inside:
            self._failed_inside = False
            self._report(None)

    def _report(self, problem: str | None) -> None:
        self._feed.report(self._stream.name, problem, optional=self._stream.optional)


def _reached(cursor: str, version: str) -> bool:
    return cursor == version or 0 < position_of(version) <= position_of(cursor)


def _later(cursor: str, version: str) -> str:
    """A lagging cache can send a bookmark from before the cursor. Versions that are no numbers count as newer."""
    return cursor if not version or _reached(cursor, version) else version
