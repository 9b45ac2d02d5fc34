"""Looks now and then for what needs attention in a cluster, for the metrics, the webhook and the capture of logs."""

import asyncio
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta

from listener.analysis import incidents, overdue
from listener.analysis.incidents import Incident
from listener.analysis.overdue import Overdue, Scheduled
from listener.analysis.snapshot import snapshot
from listener.service.reconnect import ReconnectingConnection
from listener.service.recorder import Recorder
from listener.store.database import Database
from listener.store.transactions import Connection, OutageError

_LEAST_PAUSE = 10
# A slow look is followed by a longer pause, so that looking takes at most this share of the database's time.
_SHARE = 0.02
_TIMEOUT = 120
# A look at a backlog's half-stored work is slow and says little, so it waits for this many seconds at most.
_PATIENCE = 30
_FRESH = timedelta(minutes=5)


def attach(recorders: Sequence[Recorder], *, for_metrics: bool) -> "dict[str, Attention]":
    found = {}
    for recorder in recorders:
        name = recorder.cluster.name
        found[name] = Attention(name, recorder.database, for_metrics=for_metrics)
        found[name].is_behind = recorder.spool.is_behind
        recorder.helpers.append(found[name].run)
    return found


class Attention:
    """Each list is None while the database can't be asked, and is replaced by a new one at each look."""

    def __init__(self, cluster: str, database: Database, *, for_metrics: bool) -> None:
        self._cluster = cluster
        self._connection = ReconnectingConnection(database)
        self._for_metrics = for_metrics
        self.is_wanted = for_metrics
        """Set by whoever reads `overdue`. Without a reader, the database is left alone."""
        self.is_behind: Callable[[], bool] = lambda: False
        self.incidents: list[Incident] | None = None
        """The open ones."""
        self.scheduled: list[Scheduled] | None = None
        self.overdue: list[Overdue] | None = None

    def still_overdue(self) -> list[Overdue]:
        """Without what was so when the history last was complete, if that is long ago."""
        recently = datetime.now(UTC) - _FRESH
        return [each for each in self.overdue or () if each.judged_at > recently]

    async def run(self) -> None:
        try:
            while True:
                began, is_first = time.monotonic(), self.overdue is None
                try:
                    if self.is_wanted:
                        await self._connection.attempt(self._look, _TIMEOUT)
                except OutageError:  # The recorder reports it.
                    self.incidents = self.scheduled = self.overdue = None
                    began = time.monotonic()
                # The first look on a connection also plans its queries, so it says little of the next.
                await asyncio.sleep(max(_LEAST_PAUSE, 0 if is_first else (time.monotonic() - began) / _SHARE))
                for _ in range(_PATIENCE):
                    if self.is_behind():
                        await asyncio.sleep(1)
        finally:
            self._connection.close()

    async def _look(self, connection: Connection) -> None:
        now = datetime.now(UTC)
        async with snapshot(connection) as views:
            self.overdue = await overdue.listed(views, self._cluster)
            if self._for_metrics:
                self.scheduled = await overdue.scheduled(views, self._cluster)
                self.incidents = await incidents.listed(
                    views, now - incidents.LULL, now + incidents.LULL, {"cluster": [self._cluster]}
                )
