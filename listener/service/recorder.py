"""Records one cluster: a reader into the spool, a writer out of it, and a lease that says both are alive."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import structlog

from listener.model.checkpoint import Checkpoint, Lease, furthest, unjoined
from listener.model.errors import AlloclogError
from listener.model.retention import Limits
from listener.pipeline.batches import Stored
from listener.pipeline.scrubber import Scrubber
from listener.pipeline.spool import Spool
from listener.pipeline.spool_file import SpoolDamagedError, SpoolUnwritableError
from listener.pipeline.tracebacks import whereabouts
from listener.service.feed import SpoolFeed
from listener.service.leases import LEASE_SECONDS, RENEW_SECONDS, claim
from listener.service.reconnect import ReconnectingConnection
from listener.service.writer import LOST, Writer
from listener.sources import Scheduler
from listener.store import clusters, secrets
from listener.store.database import Database
from listener.store.retention.limits import state_limits
from listener.store.transactions import Connection, OutageError, transaction
from listener.streams.feed import Follower
from listener.streams.tasks import Backoff, first, together

Work = Callable[[], Coroutine[None, None, None]]

# How long a listener waits for the database at its start and its stop, when it can go on without it.
_PATIENCE_SECONDS = 3
_DAMAGED = "the spool was damaged"


@dataclass(frozen=True)
class Cluster:
    name: str
    scheduler: Scheduler
    follower: Follower


class Recorder:
    def __init__(
        self, cluster: Cluster, database: Database, data_dir: Path, spool_limit: int, scrubber: Scrubber, limits: Limits
    ) -> None:
        self.cluster = cluster
        self.scrubber = scrubber
        self._limits = limits
        self._unregistered_key: str | None = scrubber.masker.key_id
        self._log = structlog.get_logger().bind(cluster=cluster.name)
        self.database = database
        self.spool = Spool(data_dir, cluster.name, spool_limit, scrubber)
        self.spool.disk_problem = database.spool_problem
        self._news = asyncio.Event()
        self.feed = SpoolFeed(cluster.name, self.spool, self._claim, self._news.set)
        self.writes = ReconnectingConnection(database, self._database_changed)
        # The lease has a connection of its own, so that it is renewed while the writer waits for a lock.
        self._lease_connection = ReconnectingConnection(database, self._database_changed)
        self.writer = Writer(
            cluster.name, cluster.scheduler, self.spool, self.writes, scrubber, self._stored, self._lost
        )
        self._reposition = asyncio.Event()
        self._rewind_to: Checkpoint | None = None
        self._outage: set[str] = set()
        self.writer_fault: str | None = None
        self.given_up: str | None = None
        self.revisions = 0
        self.failures: Counter[str] = Counter()
        self.helpers: list[Work] = []
        """Background tasks that run beside the reader, and stop with it."""

    @property
    def database_problem(self) -> str | None:
        return self.writes.problem or self._lease_connection.problem

    async def run(
        self, stop: asyncio.Event, started: Callable[[], object] = lambda: None, *, patient: bool = False
    ) -> None:
        """Record until told to stop. Raises AlloclogError only for what no retry can mend.

        A first start also fails if the database is away, unless it is `patient`: most likely the URL is wrong.
        """
        try:
            await self.spool.open()
            await first(stop.wait(), self._resume(patient=patient or self.spool.was_used))
            started()
            while not stop.is_set():
                try:
                    await self._record(stop)
                except SpoolDamagedError as damage:
                    self.feed.interrupt(_DAMAGED)
                    await first(stop.wait(), self._replace_spool(damage))
        finally:
            await self._leave()

    async def _record(self, stop: asyncio.Event) -> None:
        storing = self._restart_on_fault("the writer", self.writer.keep_storing, self._writer_failed)
        await first(
            self._read_until(stop),
            self.spool.keep_writing(),
            storing,
            self._restart_on_fault("the lease", self._keep_lease),
        )

    async def _read_until(self, stop: asyncio.Event) -> None:
        reader = self._restart_on_fault("the reader", self._read, self.feed.interrupt)
        helpers = [self._restart_on_fault("a background task", helper) for helper in self.helpers]
        await first(together(reader, *helpers, usual=SpoolDamagedError), stop.wait())
        # What the database doesn't take in time stays in the spool for the next start.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0 if self.writes.problem else _PATIENCE_SECONDS):
                await self.spool.until(lambda: self.spool.is_empty)

    async def _restart_on_fault(self, name: str, work: Work, failed: Callable[[str], None] | None = None) -> None:
        """Start the work again after a fault of alloclog's own."""
        backoff = Backoff(1, 30)
        while True:
            try:
                return await work()
            except (AlloclogError, SpoolDamagedError):
                raise
            except Exception as error:
                (failed or self._log.error)(f"{name} failed unexpectedly ({whereabouts(error)})")
                await asyncio.sleep(backoff.pause())

    async def _resume(self, *, patient: bool) -> None:
        try:
            if self.spool.checkpoint.streams:
                stored = await self._lease_connection.attempt(self._register, _PATIENCE_SECONDS)
            elif patient:
                stored = await self._lease_connection.persist(self._register)
            else:
                stored = await self._lease_connection.attempt(self._register, None, quietly=True)
        except OutageError as error:
            if not patient:
                raise AlloclogError(str(error)) from None
            return
        own = self.spool.checkpoint
        kept = unjoined(own, stored)
        if self.spool.is_empty and stored.identity.epoch <= own.identity.epoch:
            # With nothing spooled, the database knows best where recording stands: it may be another, or restored.
            stored.reset_reason = own.reset_reason if stored.identity == own.identity else None
            self.spool.checkpoint = stored
            self.spool.committed.clear()
        else:
            self.spool.checkpoint = furthest(own, stored)
        self.spool.checkpoint.streams.update(kept)
        if self.spool.was_damaged:
            self.feed.blame(_DAMAGED)

    async def _register(self, connection: Connection) -> Checkpoint:
        async with transaction(connection):
            await clusters.register(connection, self.cluster.name, self.cluster.scheduler.name)
            self.scrubber.learn(await secrets.read_redactions(connection))
            return await clusters.checkpoint(connection, self.cluster.name)

    async def _claim(self, marks: Sequence[str]) -> Checkpoint:
        await self._lease_connection.persist(self._register)
        return await claim(
            self._lease_connection, self.cluster.name, self.spool.listener, self.spool.checkpoint.identity, marks
        )

    async def _replace_spool(self, damage: BaseException) -> None:
        await self.spool.set_aside(damage)
        self.feed.adopt(await self._lease_connection.persist(self._register))

    async def _read(self) -> None:
        while True:
            if self.spool.problem:
                self.feed.interrupt(self.spool.problem)
                await self.spool.until(lambda: not self.spool.problem)
            if self._reposition.is_set():
                await self._move_cursors()
            await first(self.cluster.follower.follow(self.feed), self.spool.blocked(), self._reposition.wait())

    async def _move_cursors(self) -> None:
        """Take the cursors from the database. Call it only while the follower is stopped, which has its own copy."""
        self._reposition.clear()
        stored, self._rewind_to = self._rewind_to, None
        if stored:
            self.feed.rewind(stored, LOST)
        else:
            self.feed.adopt(await self._lease_connection.persist(self._register))

    def _stored(self, stored: Stored) -> None:
        self.writer_fault = None
        self.revisions += stored.revisions
        self.failures.update(failure.cause for failure in stored.failures)
        for reject in stored.rejects:
            self.feed.count_reject(reject)
        if stored.epoch > self.spool.checkpoint.identity.epoch:
            # Another listener noticed a wipe or a restore first.
            self._reposition.set()

    def _lost(self, stored: Checkpoint) -> None:
        self._log.warning(f"{LOST}; reading again from where it stands")
        self._rewind_to = self._rewind_to or stored
        self._reposition.set()

    def _writer_failed(self, fault: str) -> None:
        if fault != self.writer_fault:
            self._log.error(f"{fault}; its batch stays in the spool, and is tried again")
        self.writer_fault = fault

    async def _keep_lease(self) -> None:
        while True:
            self._news.clear()
            with contextlib.suppress(OutageError):
                await self._lease_connection.attempt(partial(self._renew, seconds=LEASE_SECONDS), LEASE_SECONDS)
            await asyncio.sleep(0.2)
            await first(self._news.wait(), asyncio.sleep(1 if self._lease_connection.problem else RENEW_SECONDS))

    async def _renew(self, connection: Connection, seconds: float) -> None:
        lease = Lease(self.spool.listener, dict(self.feed.streams), self.spool.backlog)
        # A listener that is refused the name must leave no trace of its key or its retention.
        connected = any(not state.problem for state in lease.streams.values())
        key = self._unregistered_key if connected else None
        async with transaction(connection):
            await clusters.end_stalled_writers(connection)
            await clusters.register(connection, self.cluster.name, self.cluster.scheduler.name)
            others = key and await clusters.add_mask_key(connection, self.cluster.name, key)
            await clusters.renew(connection, self.cluster.name, lease, seconds)
            if connected:
                await state_limits(connection, self.cluster.name, lease.listener, self._limits)
            self.scrubber.learn(await secrets.read_redactions(connection))
        if key:
            self._unregistered_key = None
        if others:
            self._log.warning(
                "this cluster's secrets were also masked with another key, and masks of different keys "
                "can't be compared; give all its listeners the same ALLOCLOG_MASK_KEY"
            )

    def _database_changed(self) -> None:
        """Log each reason once in an outage, whichever connection meets it and however often."""
        for problem in filter(None, (self.writes.problem, self._lease_connection.problem)):
            if problem not in self._outage:
                self._outage.add(problem)
                plan = "spooling" if self.spool.checkpoint.streams else "waiting"
                self._log.warning(f"{problem}; {plan} until the database is back")
        if self._outage and not self.database_problem:
            self._outage.clear()
            self._log.info("the database is back")
        if not self.writes.problem:
            self._news.set()

    async def _leave(self) -> None:
        with contextlib.suppress(SpoolUnwritableError, SpoolDamagedError):
            await self.spool.write()
        if self.feed.streams and not self._lease_connection.problem:
            with contextlib.suppress(OutageError, AlloclogError):
                await self._lease_connection.attempt(partial(self._renew, seconds=0), _PATIENCE_SECONDS, quietly=True)
        if self.spool.backlog.records:
            self._log.info(f"{self.spool.backlog.records} records stay in the spool for the next start")
        self.writes.close()
        self._lease_connection.close()
        await self.spool.close()
        await self.cluster.follower.close()
