"""Notices that the cluster behind an address was wiped or restored, and proves that a stream missed nothing.

The server never says so: a watch from a version that it has not reached is silent, and later delivers another
history. So each stream asks here after it has opened an answer, and before it believes any of it.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

import msgspec
from msgspec import Struct

from listener.model.times import Micros
from listener.sources.kubernetes.follow.api import (
    Api,
    Stream,
    current_version,
    exactly,
    fetch_past,
    version_of,
    versions_at,
)
from listener.sources.kubernetes.follow.errors import ClusterError, UnavailableError, UnreadableAnswerError
from listener.streams.decoding import mapping, storable
from listener.streams.intake import position_of


class LastChange(Struct, frozen=True, omit_defaults=True):
    """The newest change seen in a stream. Without a name, it says only that nothing changed after this version."""

    version: int = 0
    namespace: str = ""
    name: str = ""
    uid: str = ""
    deleted: bool = False

    @classmethod
    def of(cls, item: object, *, deleted: bool = False) -> "LastChange":
        metadata = mapping(mapping(item).get("metadata"))
        namespace, name, uid = (storable(str(metadata.get(key) or "")) for key in ("namespace", "name", "uid"))
        return cls(position_of(version_of(item)), namespace, name, uid, deleted)


class Cursor(Struct, frozen=True, omit_defaults=True):
    version: str = ""
    last: LastChange | None = None
    """None after a change that could not be read."""
    listed: int = 0
    """The version of the last list. Objects may have been deleted unseen before it, but not after."""

    @property
    def last_change(self) -> LastChange:
        return self.last or LastChange(position_of(self.version))

    def text(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def parse(cls, text: str | None) -> "Cursor":
        """Release 0.2.0 stored the bare resource version."""
        if text and text.startswith("{"):
            return msgspec.json.decode(text, type=cls)
        return cls(text or "", LastChange(position_of(text)))


class DiscontinuityError(Exception):
    """All streams must stop. Without a reason it is the identity that differs, which the feed judges."""

    def __init__(self, restored: str | None = None) -> None:
        self.restored = restored


@dataclass(frozen=True)
class Watermark:
    """Every change made before this time has at most this version."""

    version: str
    at: Micros


async def cluster_uid(api: Api) -> str:
    return str(mapping((await api.get("/api/v1/namespaces/kube-system")).get("metadata")).get("uid") or "")


class Continuity:
    def __init__(self, api: Api, uid: str) -> None:
        self._api = api
        self._uid = uid
        self._highest: dict[Stream, int] = {}
        self._broken: DiscontinuityError | None = None

    def saw(self, stream: Stream, version: str) -> None:
        self._highest[stream] = max(self._highest.get(stream, 0), position_of(version))

    async def verify(self, stream: Stream, path: str) -> Watermark:
        # Copy the versions first: one that another stream sees during the request may rightly be above its answer.
        highest, asked = dict(self._highest), self._api.clock.now()
        version = await current_version(self._api, path)
        # Ask for the uid second. The list has just worked, so a 403 can't come from a server still loading its roles.
        if await self._is_another_cluster():
            self._broken = self._broken or DiscontinuityError()
        elif reason := await self._regression(stream, position_of(version), highest):
            self._broken = self._broken or DiscontinuityError(reason)
        if self._broken:
            raise self._broken
        self.saw(stream, version)
        return Watermark(version, asked)

    async def _is_another_cluster(self) -> bool:
        try:
            return await cluster_uid(self._api) not in ("", self._uid)
        except UnavailableError as error:
            if error.status == 404 and self._uid:  # A wiped server serves a moment before it creates the namespace.
                raise
            return False

    async def _regression(self, stream: Stream, current: int, highest: dict[Stream, int]) -> str | None:
        """The evidence of a counter that went back. A quiet stream's cursor may predate the backup, so others count."""
        if 0 < current < highest.get(stream, 0):
            return _went_back(highest[stream], current)
        ahead = sorted((other for other in highest if highest[other] > current), key=highest.__getitem__, reverse=True)
        # Large clusters keep Events in an etcd of their own, with its own counter.
        for events in (False, True):
            if reason := await self._ask(
                [each for each in ahead if (each.resource.kind == "Event") == events], highest
            ):
                return reason
        return None

    async def _ask(self, streams: Sequence[Stream], highest: dict[Stream, int]) -> str | None:
        for stream in streams:
            try:
                current = position_of(await current_version(self._api, (await stream.locate(self._api)).path))
            except UnavailableError:
                continue
            return _went_back(highest[stream], current) if 0 < current < highest[stream] else None
        return None


def _went_back(seen: int, current: int) -> str:
    return f"the cluster was restored: its resource version went back from {seen} to {current}"


# What a server that has just restarted may answer for a moment; None is a failed connection.
TRANSIENT = (None, 401, 403, 429, 503)
_STEP = 50
# A server is slow just after its restart, and a connection may have gone silent. So the proof ends only at this many.
_TIMEOUTS = 4


async def unchanged_versions(api: Api, path: str, since: int, until: int, newest: int) -> AsyncIterator[int]:
    """Proves that nothing changed after `since`, and yields each version reached, so that a retry starts from there.

    `newest` is the last version at which an object is known to have been written.
    It stops short of `until` if something changed, or if that can't be told. Raises only what is worth another try.
    """
    if not 0 < since < until <= since + api.timing.proof_revisions:
        return
    count, reached, position, timeouts = None, since, since, 0
    while reached < until and timeouts < _TIMEOUTS:
        end = min(reached + _STEP, until)
        try:
            async with asyncio.timeout(api.timing.proof_step):
                if count is None and (count := await _count_untouched(api, path, newest, until)) is None:
                    return
                # No single write both adds and removes an object, so a constant count means that none did either.
                while position < min(end + 1, until):
                    if await _count_at(api, path, position) != count:
                        return
                    position += 1
        except TimeoutError:
            timeouts += 1
        except UnreadableAnswerError:
            return
        except ClusterError as error:
            if error.status in TRANSIENT:
                raise
            return
        else:
            yield (reached := end)


async def _count_untouched(api: Api, path: str, since: int, until: int) -> int | None:
    """How many objects there were at the end, unless one of them was written after the start."""
    count = 0
    async for version in versions_at(api, path, until):
        if not 0 < position_of(version) <= since:
            return None
        count += 1
    return count


async def _count_at(api: Api, path: str, position: int) -> int | None:
    page = await fetch_past(api, path, {"limit": 1, **exactly(position)})
    return len(page.items) + page.remaining if page.version == str(position) and page.remaining is not None else None
