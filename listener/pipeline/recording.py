"""Records one cluster: a reader into the spool, a writer out of it, and a lease that says both are alive."""

import asyncio
import contextlib
import traceback
from collections import Counter
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import structlog

from listener.model.checkpoint import Checkpoint, Lease
from listener.model.errors import AlloclogError
from listener.pipeline.batches import store_batch
from listener.pipeline.feeding import SpoolFeed
from listener.pipeline.link import Link
from listener.pipeline.spool import Spool
from listener.pipeline.spoolfile import SpoolDamagedError, SpoolUnwritableError
from listener.pipeline.tasks import first, leaf
from listener.sources import Scheduler
from listener.store import clusters
from listener.store.database import DATABASE_ERRORS, Connection, Database, explain, transaction
from listener.streams.backoff import Backoff
from listener.streams.feed import Follower

_RENEW_SECONDS = 5
_LEASE_SECONDS = 3 * _RENEW_SECONDS
# How long a listener that could go on without the database waits for it.
_PATIENCE_SECONDS = 3


@dataclass(frozen=True)
class Cluster:
    name: str
    scheduler: Scheduler
    follower: Follower


class Recorder:
    def __init__(self, cluster: Cluster, database: Database, data_dir: Path, spool_limit: int, mask_key: str) -> None:
        self.cluster = cluster
        self._mask_key = mask_key
        self._log = structlog.get_logger().bind(cluster=cluster.name)
        self.spool = Spool(data_dir, cluster.name, spool_limit)
        self._news = asyncio.Event()
        self.feed = SpoolFeed(cluster.name, self.spool, self._has_rival, self._news.set)
        self.writes = Link(database, self._database_changed)
        # Its own connection, so that the lease is renewed while the writer waits for a lock.
        self._chores = Link(database)
        self._overtaken = asyncio.Event()
        self._registered = False
        self.given_up: str | None = None
        self.revisions = 0
        self.failures: Counter[str] = Counter()
        self.helpers: list[Callable[[], Coroutine[None, None, None]]] = []
        """Run beside the reader, and stop with it."""

    async def run(self, stop: asyncio.Event, started: Callable[[], object] = lambda: None) -> None:
        """Until told to stop. Raises AlloclogError only for what no retry can mend."""
        try:
            await self.spool.open()
            await first(stop.wait(), self._resume(must_reach=self.spool.is_empty and not self.spool.checkpoint.streams))
            started()
            while not stop.is_set():
                try:
                    await self._record(stop)
                except* SpoolDamagedError as damaged:
                    await self.spool.set_aside(SpoolDamagedError(damaged.exceptions[0]))
                    self.feed.interrupt("the spool was damaged")
                    await first(stop.wait(), self._adopt_checkpoint())
        finally:
            await self._leave()

    async def _record(self, stop: asyncio.Event) -> None:
        async with asyncio.TaskGroup() as group:
            reading = [group.create_task(work()) for work in (self._read, *self.helpers)]
            others = [group.create_task(work()) for work in (self.spool.keep_writing, self._write, self._keep_lease)]
            await stop.wait()
            for task in reading:
                task.cancel()
            # What the database doesn't take in time stays in the spool for the next start.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(0 if self.writes.problem else _PATIENCE_SECONDS):
                    await self.spool.until(lambda: self.spool.is_empty)
            for task in others:
                task.cancel()

    async def _resume(self, *, must_reach: bool) -> None:
        """With nothing spooled, the database knows best where recording stands: it may be another, or restored."""
        try:
            checkpoint = await self._chores.attempt(self._register, None if must_reach else _PATIENCE_SECONDS)
        except DATABASE_ERRORS as error:
            if must_reach:
                raise AlloclogError(explain(error)) from None
            self._database_changed(explain(error))
            return
        own = self.spool.checkpoint
        if self.spool.is_empty or not own.streams or checkpoint.identity.epoch > own.identity.epoch:
            checkpoint.reset_reason = own.reset_reason if checkpoint.identity == own.identity else None
            self.spool.checkpoint = checkpoint

    async def _register(self, connection: Connection) -> Checkpoint:
        async with transaction(connection):
            await clusters.register(connection, self.cluster.name, self.cluster.scheduler.name)
            if not self._registered and await clusters.add_mask_key(connection, self.cluster.name, self._mask_key):
                self._log.warning(
                    "this cluster's secrets were also masked with another key, and masks of different keys "
                    "can't be compared; give all its listeners the same ALLOCLOG_MASK_KEY"
                )
            self._registered = True
            return await clusters.checkpoint(connection, self.cluster.name)

    async def _adopt_checkpoint(self) -> None:
        self.spool.checkpoint = await self._chores.persist(self._register)

    async def _read(self) -> None:
        backoff = Backoff(1, 30)
        while True:
            if self.spool.problem:
                self.feed.interrupt(self.spool.problem)
                await self.spool.until(lambda: not self.spool.problem)
            if self._overtaken.is_set():
                await self._adopt_checkpoint()
                self._overtaken.clear()
            interruptions = self.spool.until(lambda: self.spool.problem), self._overtaken.wait()
            try:
                await first(self.cluster.follower.follow(self.feed), *interruptions)
            except AlloclogError:
                raise
            except Exception as error:
                # Only where it happened: an exception's text can quote what a cluster sent, unmasked.
                place = traceback.extract_tb(leaf(error).__traceback__)[-1]
                fault = f"{type(leaf(error)).__name__} at {Path(place.filename).name}:{place.lineno}"
                self._log.error(f"the reader failed unexpectedly ({fault}), and starts again")
                self.feed.interrupt(f"the reader failed ({fault})")
                await asyncio.sleep(backoff.pause())

    async def _write(self) -> None:
        while True:
            taken = await self.spool.take()
            work = partial(
                store_batch, cluster=self.cluster.name, scheduler=self.cluster.scheduler, entries=taken.entries
            )
            stored = await self.writes.persist(work)
            await self.spool.drop(taken)
            self.revisions += stored.revisions
            self.failures.update(failure.cause for failure in stored.failures)
            for reject in stored.rejects:
                self.feed.count_reject(reject)
            if stored.epoch > self.spool.checkpoint.identity.epoch:
                # Another listener noticed a wipe or a restore first.
                self._overtaken.set()

    async def _keep_lease(self) -> None:
        while True:
            self._news.clear()
            with contextlib.suppress(*DATABASE_ERRORS):
                await self._chores.attempt(partial(self._renew, seconds=_LEASE_SECONDS), _LEASE_SECONDS)
            await asyncio.sleep(0.2)
            await first(self._news.wait(), asyncio.sleep(_RENEW_SECONDS))

    async def _renew(self, connection: Connection, seconds: float) -> None:
        async with transaction(connection):
            lease = Lease(self.spool.listener, dict(self.feed.streams), self.spool.backlog)
            await clusters.renew(connection, self.cluster.name, lease, seconds)

    async def _has_rival(self) -> bool:
        async def ask(connection: Connection) -> bool:
            async with transaction(connection):
                return await clusters.is_followed_by_another(connection, self.cluster.name, self.spool.listener)

        # Opening an epoch on a guess could mix two clusters' histories for good, so this waits for the database.
        return await self._chores.persist(ask)

    @property
    def database_problem(self) -> str | None:
        return self.writes.problem or self._chores.problem

    def _database_changed(self, problem: str | None) -> None:
        if problem:
            self._log.warning(f"{problem}; spooling until the database is back")
        else:
            self._log.info("the database is back")

    async def _leave(self) -> None:
        with contextlib.suppress(SpoolUnwritableError, SpoolDamagedError):
            await self.spool.write()
        if self._registered:
            with contextlib.suppress(*DATABASE_ERRORS, AlloclogError):
                await self._chores.attempt(partial(self._renew, seconds=0), 1)
        if self.spool.backlog.records:
            self._log.info(f"{self.spool.backlog.records} records stay in the spool for the next start")
        self.writes.close()
        self._chores.close()
        await self.spool.close()
        await self.cluster.follower.close()
