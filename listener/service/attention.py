"""Looks now and then for what needs attention in a cluster, so that the metrics can show it without a query."""

import asyncio
import time
from datetime import UTC, datetime

from listener.analysis import incidents
from listener.analysis.incidents import Incident
from listener.analysis.snapshot import snapshot
from listener.service.reconnect import ReconnectingConnection
from listener.store.database import Database
from listener.store.transactions import Connection, OutageError

_LEAST_PAUSE = 10
# A slow look is followed by a longer pause, so that looking takes at most this share of the database's time.
_SHARE = 0.02
_TIMEOUT = 120


class Attention:
    def __init__(self, cluster: str, database: Database) -> None:
        self._cluster = cluster
        self._connection = ReconnectingConnection(database)
        self.incidents: list[Incident] | None = None
        """The open ones; None while the database can't be asked."""

    async def run(self) -> None:
        try:
            while True:
                began = time.monotonic()
                try:
                    await self._connection.attempt(self._look, _TIMEOUT)
                except OutageError:  # The recorder reports it.
                    self.incidents = None
                    began = time.monotonic()
                await asyncio.sleep(max(_LEAST_PAUSE, (time.monotonic() - began) / _SHARE))
        finally:
            self._connection.close()

    async def _look(self, connection: Connection) -> None:
        now = datetime.now(UTC)
        async with snapshot(connection) as views:
            self.incidents = await incidents.listed(
                views, now - incidents.LULL, now + incidents.LULL, clusters=[self._cluster]
            )
