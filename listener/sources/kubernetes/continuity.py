"""Notices that the cluster behind an address was wiped or restored.

The server never says so: a watch from a version that it has not reached is silent, and later delivers another
history. So each stream asks here after it has opened an answer, and before it believes any of it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from listener.model import times
from listener.model.times import Micros
from listener.sources.kubernetes import pages
from listener.sources.kubernetes.api import Api
from listener.sources.kubernetes.api_resources import Stream
from listener.sources.kubernetes.problems import UnavailableError
from listener.streams.decoding import mapping
from listener.streams.intake import position_of


class DiscontinuityError(Exception):
    """All streams must stop. Without a reason it is the identity that differs, which the feed judges."""

    def __init__(self, restored: str | None = None) -> None:
        self.restored = restored


@dataclass(frozen=True)
class Checkpoint:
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

    async def verify(self, stream: Stream, path: str) -> Checkpoint:
        # Only what was seen before the question can contradict the answer.
        highest, asked = dict(self._highest), times.now()
        version = await pages.current_version(self._api, path)
        # In this order, a 403 is not the false one of a server that has yet to load its roles.
        if await self._is_another_cluster():
            self._broken = self._broken or DiscontinuityError()
        elif reason := await self._regression(stream, position_of(version), highest):
            self._broken = self._broken or DiscontinuityError(reason)
        if self._broken:
            raise self._broken
        self.saw(stream, version)
        return Checkpoint(version, asked)

    async def _is_another_cluster(self) -> bool:
        try:
            return await cluster_uid(self._api) not in ("", self._uid)
        except UnavailableError as error:
            if error.status == 404 and self._uid:  # A wiped server serves a moment before it creates the namespace.
                raise
            return False

    async def _regression(self, stream: Stream, current: int, highest: dict[Stream, int]) -> str | None:
        """A quiet stream's own cursor may predate the backup, so those that are ahead of it are asked too."""
        if 0 < current < highest.get(stream, 0):
            return _restored(highest[stream], current)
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
                current = position_of(await pages.current_version(self._api, (await stream.locate(self._api)).path))
            except UnavailableError:
                continue
            return _restored(highest[stream], current) if 0 < current < highest[stream] else None
        return None


def _restored(seen: int, current: int) -> str:
    return f"the cluster was restored: its resource version went back from {seen} to {current}"
