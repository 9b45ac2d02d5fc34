"""Samples running work within a budget of requests, and spools a summary for each run.

It learns what runs from the stored history, so it adds nothing to the way of a revision, and it pauses while recording
is behind. A reading waits until the history has caught up with it: only then is it certain which run it is of.
"""

import asyncio
import contextlib
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from functools import partial
from itertools import islice

import structlog

from listener.model import times
from listener.model.times import MINUTE, SECOND, Micros
from listener.model.usage.readings import Reading, RunSpan, Target, run_of
from listener.pipeline.tracebacks import whereabouts
from listener.service.reconnect import ReconnectingConnection
from listener.service.recorder import Recorder
from listener.service.sampling.ledger import Ledger
from listener.service.sampling.rota import Rota
from listener.settings import UsageSettings
from listener.store.transactions import Connection, OutageError, transaction
from listener.store.usage import running
from listener.streams.coverage import monotonic
from listener.streams.decoding import storable
from listener.streams.meters import Meter, NotServedError, Read
from listener.streams.tasks import together

_TICK_SECONDS = 1
_REST_SECONDS = 0.02
_QUERY_SECONDS = 60
_READ_SECONDS = 60
# A session holds one token and one address.
_SESSION_SECONDS = 30
_WARN_SECONDS = 600
_RELOAD = 10 * MINUTE
# How long a node takes to report that a task has restarted, and a stream that has just connected to catch up.
_SETTLE, _CATCH_UP = 2 * SECOND, 8 * SECOND
# Each transaction has its price, so readings are gathered for a while, unless work has just ended.
_GATHER = 8 * SECOND
# Recording is behind when the oldest entry of the spool has waited so long, or more than a batch waits.
_BEHIND = 5 * SECOND
_MOST_WAITING = 200_000
_AT_A_TIME = 200
_MOST_SPOOLED = 500


def attach(recorders: Sequence[Recorder], settings: UsageSettings) -> None:
    for recorder in recorders:
        if settings.enabled and (meter := recorder.cluster.follower.meter):
            recorder.helpers.append(Sampler(recorder, meter, settings).run)


class Sampler:
    def __init__(self, recorder: Recorder, meter: Meter, settings: UsageSettings) -> None:
        self._recorder = recorder
        self._cluster = recorder.cluster.name
        self._meter = meter
        self._settings = settings
        self._log = structlog.get_logger().bind(cluster=self._cluster)
        self._rota = Rota(settings.rate, meter.resolution, lists=meter.lists)
        self._ledger = Ledger()
        self._waiting: deque[tuple[Micros, Reading]] = deque(maxlen=_MOST_WAITING)
        """With the time at which each was read."""
        self._following_since: Micros | None = None
        self._noted: datetime | None = None
        """The newest change of an allocation that the rota knows."""
        self._reload_at = 0
        self._hurry_until = 0
        self._spool_at = 0
        self._warned_at = -math.inf
        self._has_advised = False

    async def run(self) -> None:
        """Until cancelled. Nothing that a cluster does can make it raise."""
        reconnecting = ReconnectingConnection(self._recorder.database)
        try:
            await together(self._keep_reading(), self._keep_accounts(reconnecting), usual=OSError)
        finally:
            reconnecting.close()
            if unspooled := self._ledger.take():
                self._recorder.spool.add(unspooled)

    async def _keep_reading(self) -> None:
        slots = asyncio.Semaphore(self._settings.concurrency)
        while True:
            targets = await self._next()
            end = time.monotonic() + _SESSION_SECONDS
            try:
                async with self._meter.session() as read, asyncio.TaskGroup() as group:
                    while targets:
                        for target in targets:
                            await slots.acquire()
                            group.create_task(self._read(read, target)).add_done_callback(lambda _: slots.release())
                        await asyncio.sleep(len(targets) / self._settings.rate)
                        targets = await self._next(end)
            except OSError as error:
                self._warn(str(error))
                await asyncio.sleep(_TICK_SECONDS)

    async def _next(self, end: float = math.inf) -> list[Target]:
        """Up to half a second's budget. Requests that go out together take far less CPU than single ones."""
        while time.monotonic() < end:
            # An outage of the database leaves the listener idle, so it is no reason to stop.
            if self._following_since and (self._recorder.database_problem or not self._is_behind()):
                due = iter(partial(self._rota.take, times.now()), None)
                if targets := list(islice(due, math.ceil(self._settings.rate / 2))):
                    return targets
            await asyncio.sleep(_TICK_SECONDS / 4)
        return []

    async def _read(self, read: Read, target: Target) -> None:
        try:
            async with asyncio.timeout(_READ_SECONDS):
                readings = await read(target)
        except NotServedError as error:
            self._rota.rest(target, times.now())
            # Work that has just begun or ended can lack figures on any cluster.
            if not self._has_advised and (not target.allocation_id or target.allocation_id in self._rota):
                self._has_advised = True
                self._log.info(f"some usage is not measured: {error}")
        except Exception as error:
            # Only a meter's own errors are known to quote no secret.
            self._warn(str(error) or "it timed out" if isinstance(error, OSError) else whereabouts(error))
        else:
            now = times.now()
            self._waiting.extend((now, reading) for reading in readings)

    async def _keep_accounts(self, reconnecting: ReconnectingConnection) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            streams = [state for state in self._recorder.feed.streams.values() if not state.optional]
            is_following = streams and not any(state.problem for state in streams)
            self._following_since = (self._following_since or times.now()) if is_following else None
            # A large cluster's first list takes much memory, which the rota can have afterwards.
            awaits_list = self._meter.lists and self._noted is None and self._recorder.feed.is_listing
            if self._following_since and not self._is_behind() and not awaits_list:
                with contextlib.suppress(OutageError):
                    await self._update_rota(reconnecting)
                    if monotonic() < self._hurry_until or monotonic() >= self._spool_at:
                        await self._spool(reconnecting)

    async def _spool(self, reconnecting: ReconnectingConnection) -> None:
        is_done = await self._credit(reconnecting)
        if due := self._ledger.take(times.now(), _MOST_SPOOLED):
            await self._recorder.feed.put(due)
        if is_done and len(due) < _MOST_SPOOLED:
            self._spool_at = monotonic() + _GATHER

    def _is_behind(self) -> bool:
        spool = self._recorder.spool
        return spool.is_behind() or (spool.backlog.since is not None and spool.backlog.since < times.now() - _BEHIND)

    async def _update_rota(self, reconnecting: ReconnectingConnection) -> None:
        """Now and then all is read again, since retention and a restored database announce nothing."""
        reloads = self._noted is None or monotonic() >= self._reload_at

        async def read(connection: Connection) -> datetime:
            async with transaction(connection, read_only=True):
                newest = await running.last_change(connection, self._cluster)
                if reloads:
                    self._rota.doubt_all()
                    await self._note(running.unended(connection, self._cluster))
                if self._noted and newest != self._noted:
                    await self._note(running.changed(connection, self._cluster, self._noted))
                return newest

        self._noted = await reconnecting.attempt(read, _QUERY_SECONDS)
        if reloads:
            now = times.now()
            self._rota.drop_doubted()
            self._ledger.forget(now - _RELOAD)
            self._reload_at = monotonic() + _RELOAD

    async def _note(self, pages: AsyncIterator[list[running.Running]]) -> None:
        async for page in pages:
            now = times.now()
            for work in page:
                self._rota.note(work, now)
                if work.failed_at or not work.is_alive:
                    self._ledger.hasten(work.id)
                    self._hurry_until = monotonic() + _GATHER
            await asyncio.sleep(_REST_SECONDS)

    async def _credit(self, reconnecting: ReconnectingConnection) -> bool:
        """Takes the readings that the stored history has passed, for one tick at most. False if more are to come."""
        stored_until = self._recorder.spool.backlog.since or times.now()
        if self._following_since is None or stored_until < self._following_since + _CATCH_UP:
            return False
        end = time.monotonic() + _TICK_SECONDS
        while time.monotonic() < end:
            ready: list[tuple[Micros, Reading]] = []
            while self._waiting and self._waiting[0][0] + _SETTLE <= stored_until and len(ready) < _AT_A_TIME:
                ready.append(self._waiting.popleft())
            if not ready:
                return True
            readings = [reading for _, reading in ready]
            try:
                runs = await reconnecting.attempt(partial(self._runs, readings=readings), _QUERY_SECONDS)
            except OutageError:
                self._waiting.extendleft(reversed(ready))
                raise
            now = times.now()
            for reading in readings:
                if run := run_of(reading, runs.get((reading.namespace, reading.holder, reading.task), ())):
                    self._ledger.credit(run, reading, now)
                    if run.allocation_id not in self._rota:
                        self._ledger.hasten(run.allocation_id)
            await asyncio.sleep(_REST_SECONDS)
        return False

    async def _runs(
        self, connection: Connection, readings: Sequence[Reading]
    ) -> dict[tuple[str, str, str], list[RunSpan]]:
        holders, since = {storable(each.holder) for each in readings}, min(each.since for each in readings)
        async with transaction(connection, read_only=True):
            return await running.runs_of(connection, self._cluster, holders, max(since, 0), by_name=self._meter.lists)

    def _warn(self, problem: str) -> None:
        if time.monotonic() >= self._warned_at + _WARN_SECONDS:
            self._warned_at = time.monotonic()
            self._log.info(f"a sample of usage was missed: {problem}")
