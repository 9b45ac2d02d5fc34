"""The schedule of a listener's background work on the database: upgrades, retention and tallies."""

import asyncio
import time
from collections.abc import Callable, Sequence
from datetime import timedelta

import structlog

from listener.model.errors import AlloclogError
from listener.model.retention import Limits
from listener.pipeline.scrubber import Scrubber
from listener.pipeline.tracebacks import whereabouts
from listener.service.reconnect import ReconnectingConnection
from listener.service.recorder import Recorder
from listener.store.database import Database
from listener.store.transactions import DATABASE_ERRORS, Connection, OutageError, explain
from listener.store.upkeep.tallies import tally
from listener.upkeep.retention.prune import Pruning, describe, over_limit
from listener.upkeep.upgrade import upgrade

_FIRST_SECONDS = 5
_ROUND_SECONDS = 30
_CHECK_SECONDS = 600
# A frozen connection raises nothing, so each step has a time limit, far above what one takes.
_STEP_TIMEOUT = 600


def attach(recorders: Sequence[Recorder], database: Database, scrubber: Scrubber, limits: Limits) -> None:
    """Every recorder offers to do the work and one does it, so that it goes on when a cluster is given up."""

    def is_behind() -> bool:
        return any(recorder.spool.is_behind() for recorder in recorders)

    upkeep = Upkeep(database, scrubber, limits, is_behind)
    for recorder in recorders:
        recorder.helpers.append(upkeep.run)


class Upkeep:
    def __init__(
        self, database: Database, scrubber: Scrubber, limits: Limits, is_behind: Callable[[], bool] = lambda: False
    ) -> None:
        self._scrubber = scrubber
        self._limits = limits
        self._is_behind = is_behind
        self._connection = ReconnectingConnection(database)
        self._log = structlog.get_logger()
        self._turn = asyncio.Lock()
        self._due: dict[str, float] = {}
        self._said: set[tuple[str | None, str]] = set()
        self._deadline = asyncio.timeout(None)
        self._resumed = 0.0

    async def run(self) -> None:
        async with self._turn:
            self._say_once(f"retention: {self._limits}")
            try:
                await asyncio.sleep(_FIRST_SECONDS)
                while True:
                    pause = await self._try_round()
                    await asyncio.sleep(pause)
            finally:
                self._connection.close()

    async def _try_round(self) -> float:
        """Returns the seconds until the next. Nothing that goes wrong here may end the recording."""
        try:
            await self._connection.attempt(self.do_round, None)
        except OutageError:  # The recorders report it.
            return _ROUND_SECONDS
        except Exception as error:
            reason = explain(error) if isinstance(error, (AlloclogError, *DATABASE_ERRORS)) else whereabouts(error)
            self._log.warning(f"upgrading or pruning failed, and is tried again in ten minutes: {reason}")
            return _CHECK_SECONDS
        return _ROUND_SECONDS

    async def do_round(self, connection: Connection) -> None:
        """Do whatever is due."""
        self._resumed = time.monotonic()
        async with asyncio.timeout(_STEP_TIMEOUT) as self._deadline:
            await self._upgrade(connection)
            if self._is_due("check"):
                await self._prune(connection)
                self._due["check"] = time.monotonic() + _CHECK_SECONDS
            await self._tally(connection)

    async def _upgrade(self, connection: Connection) -> None:
        """An upgrade makes the database grow, so it waits while the disk is nearly full. Pruning goes on."""
        cluster, database = None, self._connection.database
        if database.disk_problem():
            return
        async for cluster in upgrade(connection, self._scrubber):
            if database.disk_problem():
                return
            self._say_once("upgrading what was stored under earlier rules; `alloclog status` shows how far", cluster)
            await self._pause()
        if cluster:
            self._log.info("old history has today's masks and rules")

    async def _tally(self, connection: Connection) -> None:
        """Skip tallies during a backlog: each write would invalidate the one just made."""
        if not self._is_behind():
            async for _ in tally(connection):
                await self._pause()
                if self._is_behind():
                    return

    async def _prune(self, connection: Connection) -> None:
        pruning = Pruning(connection, self._pause)
        now, chosen = await pruning.survey(self._limits)
        for cluster, limits in chosen.items():
            if limits != self._limits:
                self._say_once(f"retention, for the sake of another listener: {limits}", cluster)
        await pruning.logs(chosen, now)
        if (age := self._limits.history) and self._is_due("history"):
            await pruning.history(chosen, now)
            # Each pass reads again all that is old and still needed, so passes are rare.
            self._due["history"] = time.monotonic() + min(age / 24, timedelta(hours=6)).total_seconds()
        for cluster, counts in pruning.dropped.items():
            if dropped := describe(counts):
                self._log.info(f"retention removed {dropped}", cluster=cluster)
        pruning.dropped.clear()
        if limit := self._limits.max_size:
            cutoff, size = await pruning.fit(chosen, limit)
            for cluster, counts in pruning.dropped.items():
                if dropped := describe(counts):
                    reason = f"to stay under retention.max_size, removed {dropped}"
                    self._log.warning(f"{reason}, last stored by {cutoff:%Y-%m-%d %H:%M:%S}Z", cluster=cluster)
            if size > limit:
                self._log.warning(over_limit(size))
        for cluster, notes in pruning.notes.items():
            for note in sorted(notes):
                self._log.warning(note, cluster=cluster)

    async def _pause(self) -> None:
        """Sleep as long as the last step ran, so that upkeep holds the cluster's lock at most half the time."""
        self._deadline.reschedule(None)
        await asyncio.sleep(min(time.monotonic() - self._resumed, 5))
        self._resumed = time.monotonic()
        self._deadline.reschedule(asyncio.get_running_loop().time() + _STEP_TIMEOUT)

    def _is_due(self, chore: str) -> bool:
        return time.monotonic() >= self._due.get(chore, 0)

    def _say_once(self, text: str, cluster: str | None = None) -> None:
        if (cluster, text) not in self._said:
            self._said.add((cluster, text))
            (self._log.bind(cluster=cluster) if cluster else self._log).info(text)
