"""A listener's background work on the database: retention, tallies, and catching up on an earlier release's history."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from datetime import timedelta

import structlog

from listener.model.errors import AlloclogError
from listener.pipeline.batches import BATCH_ENTRIES
from listener.pipeline.tracebacks import whereabouts
from listener.service.reconnect import Link
from listener.service.recorder import Recorder
from listener.settings import RetentionSettings
from listener.store.connection import CONNECTION_ERRORS
from listener.store.database import Database
from listener.store.transactions import DATABASE_ERRORS, Connection, explain, transaction
from listener.store.upkeep import retire
from listener.store.upkeep.tallies import tally
from listener.upkeep.retention.prune import Pruning, describe, over_limit
from listener.upkeep.upgrade import backfill

_FIRST_SECONDS = 5
_ROUND_SECONDS = 30
_CHECK_SECONDS = 600
# A frozen connection raises nothing. No step takes nearly as long.
_STEP_TIMEOUT = 600


def attach(recorders: Sequence[Recorder], database: Database, settings: RetentionSettings) -> None:
    """Each recorder offers to do the work, and one does, so that it outlasts a cluster that is given up."""

    def is_behind() -> bool:
        return any(recorder.spool.backlog.records > BATCH_ENTRIES for recorder in recorders)

    tender = Tender({recorder.cluster.name for recorder in recorders}, database, settings, is_behind)
    for recorder in recorders:
        recorder.helpers.append(tender.run)


def policy(settings: RetentionSettings) -> str:
    history, logs = (
        f"for {age}" if kept else "forever"
        for age, kept in ((settings.history, settings.history_age), (settings.logs, settings.log_age))
    )
    size = f", or less to stay under {settings.max_size}" if settings.max_size else ""
    return f"ended work is kept {history}{size}; logs are kept {logs}"


class Tender:
    def __init__(
        self,
        own: Collection[str],
        database: Database,
        settings: RetentionSettings,
        is_behind: Callable[[], bool] = lambda: False,
    ) -> None:
        self._own = own
        self._is_behind = is_behind
        self._settings = settings
        self._link = Link(database)
        self._log = structlog.get_logger()
        self._turn = asyncio.Lock()
        self._due: dict[str, float] = {}
        self._said: set[str] = set()
        self._deadline = asyncio.timeout(None)
        self._resumed = 0.0

    async def run(self) -> None:
        async with self._turn:
            self._say_once("policy", f"retention: {policy(self._settings)}")
            try:
                await asyncio.sleep(_FIRST_SECONDS)
                while True:
                    pause = await self._round()
                    await asyncio.sleep(pause)
            finally:
                self._link.close()

    async def _round(self) -> float:
        """Returns the seconds until the next. Nothing that goes wrong here may end the recording."""
        try:
            await self._link.attempt(self.tend, None)
        except CONNECTION_ERRORS as error:
            self._say_once("trouble", f"retention has to wait: {explain(error)}")
            return _ROUND_SECONDS
        except Exception as error:
            reason = explain(error) if isinstance(error, (AlloclogError, *DATABASE_ERRORS)) else whereabouts(error)
            self._log.warning(f"retention failed, and is tried again in ten minutes: {reason}")
            return _CHECK_SECONDS
        self._said.discard("trouble")
        return _ROUND_SECONDS

    async def tend(self, connection: Connection) -> None:
        """One round: whatever is due."""
        self._resumed = time.monotonic()
        async with asyncio.timeout(_STEP_TIMEOUT) as self._deadline:
            replayed: Counter[str] = Counter()
            async for cluster, count in backfill(connection):
                self._say_once("backfill", "applying this release's rules to what an earlier one stored")
                replayed[cluster] += count
                await self._pause()
            if replayed:
                self._say_once("backfilled", f"{replayed.total():,} revisions of an earlier release are up to date")
            if self._is_due("check"):
                await self._prune(connection)
                self._due["check"] = time.monotonic() + _CHECK_SECONDS
            await self._tally(connection)

    async def _tally(self, connection: Connection) -> None:
        """Not during a backlog, which would wait for each sum only to delete it."""
        if not self._is_behind():
            async for _ in tally(connection):
                await self._pause()
                if self._is_behind():
                    return

    async def _prune(self, connection: Connection) -> None:
        settings, pruning = self._settings, Pruning(connection, self._pause)
        now, known = await pruning.survey()
        async with transaction(connection, read_only=True):
            # Another listener's cluster is for that listener's settings to decide.
            foreign = await retire.ever_followed(connection) - set(self._own)
        chosen = {cluster: scheduler for cluster, scheduler in known.items() if cluster not in foreign}
        if settings.log_age:
            await pruning.logs(chosen, now - settings.log_age)
        if (age := settings.history_age) and self._is_due("history"):
            await pruning.history(chosen, now - age)
            # Each pass meets again all that is old and still needed.
            self._due["history"] = time.monotonic() + min(age / 24, timedelta(hours=6)).total_seconds()
        for cluster, counts in pruning.dropped.items():
            if dropped := describe(counts):
                self._log.info(f"retention removed {dropped}", cluster=cluster)
        if settings.size_limit:
            await self._fit(Pruning(connection, self._pause), settings.size_limit)

    async def _fit(self, pruning: Pruning, limit: int) -> None:
        cutoff, size = await pruning.fit(limit)
        for cluster, counts in pruning.dropped.items():
            if dropped := describe(counts):
                reason = f"to stay under retention.max_size, removed {dropped}"
                self._log.warning(f"{reason}, last stored by {cutoff:%Y-%m-%d %H:%M:%S}Z", cluster=cluster)
        if size > limit:
            self._log.warning(over_limit(size))

    async def _pause(self) -> None:
        """As long as the step took, so that a listener that is behind has the lock and the core most of the time."""
        self._deadline.reschedule(None)
        await asyncio.sleep(min(time.monotonic() - self._resumed, 5))
        self._resumed = time.monotonic()
        self._deadline.reschedule(asyncio.get_running_loop().time() + _STEP_TIMEOUT)

    def _is_due(self, chore: str) -> bool:
        return time.monotonic() >= self._due.get(chore, 0)

    def _say_once(self, topic: str, text: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            self._log.info(text)
