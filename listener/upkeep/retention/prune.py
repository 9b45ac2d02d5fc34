"""Applies the limits of age and size, a step at a time."""

import contextlib
import itertools
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from datetime import UTC, datetime, timedelta

from listener.sources import SCHEDULERS
from listener.store import clusters, compression, tombstones
from listener.store.retention import finding, sizes
from listener.store.retention.removing import Removal
from listener.store.transactions import Connection, transaction
from listener.store.write_queue import parts
from listener.upkeep.retention.jobs_and_nodes import Waiting
from listener.upkeep.retention.step import Step

Dropped = dict[str, Counter[str]]
"""For each cluster, rows by table."""

_BEGINNING = datetime(1970, 1, 1, tzinfo=UTC)
_PAGE = 500
_SAMPLE_PAGES = 2000
# Well below the limit, so that it is not met again at once.
_AIM = 0.9
# Less than a listener waits before it reports the database as away.
_HOLD_UP_SECONDS = 10
YOUNGEST = timedelta(hours=1)
"""No size limit takes what is younger: its scheduler may have more to say of it."""


class _InTheWayError(Exception):
    """A rehearsal has held up a writer for long enough."""


async def _hurry() -> None:
    pass


class Pruning:
    def __init__(
        self, connection: Connection, pause: Callable[[], Awaitable[None]] = _hurry, page: int = _PAGE
    ) -> None:
        self._connection = connection
        self._pause = pause
        self._page = page
        self._rehearsing = False
        self._layout: sizes.Layout | None = None
        self.dropped: Dropped = defaultdict(Counter)
        self.gave_way = False
        """Whether the rehearsal stopped early, since it keeps each cluster's lock to its end."""

    @contextlib.asynccontextmanager
    async def rehearsal(self) -> AsyncIterator[None]:
        """Each step depends on those before, so only doing them all, and undoing them, gives true numbers."""
        async with transaction(self._connection):
            # Citus tells no sizes in a transaction that has written.
            self._layout = await sizes.read_layout(self._connection)
            await self._connection.execute("SAVEPOINT rehearsal")
            self._rehearsing = True
            try:
                yield
            except _InTheWayError:
                self.gave_way = True
            self._rehearsing = False
            await self._connection.execute("ROLLBACK TO rehearsal")

    async def survey(self) -> tuple[datetime, dict[str, str]]:
        """The database's time, and the scheduler of each cluster whose rules this release has."""
        async with self._transaction():
            known = await clusters.select(self._connection)
            now = await self._connection.fetchval("SELECT now()")
        return now, {cluster: scheduler for cluster, scheduler in known.items() if scheduler in SCHEDULERS}

    async def history(self, chosen: Mapping[str, str], cutoff: datetime) -> None:
        """Remove what was last stored by then, as far as nothing kept needs it."""
        largest = 10 * self._page
        for cluster, scheduler in chosen.items():
            waiting: Waiting = {}
            after = _BEGINNING
            while after < cutoff:
                # Without the lock, since the way to it may lead past all that other clusters keep.
                async with self._transaction(read_only=True):
                    page, reached = await finding.page(self._connection, cluster, after, cutoff, self._page)
                # What a list or `db retire` found absent is one batch, however much. In parts, all are met at first,
                # and can go whole only on a second round.
                rounds = [after, reached] if len(page) > largest else [reached]
                for until, part in itertools.product(rounds, parts(page, largest)):
                    async with self._step(cluster) as remove:
                        await Step(remove, SCHEDULERS[scheduler].rules, waiting, cutoff).run(part, until)
                after = reached
            await self._leftovers(cluster, cutoff)

    async def most_allocations(self, cluster: str, cutoff: datetime) -> int:
        """How many `history` could remove, told without the lock. Some may stay for a job that lives on."""
        async with self._transaction(read_only=True):
            return await finding.count_expired(self._connection, cluster, cutoff)

    async def logs(self, chosen: Iterable[str], cutoff: datetime) -> None:
        for cluster in chosen:
            more = True
            while more:
                async with self._step(cluster) as remove:
                    more = await remove.logs(cutoff)

    async def fit(self, limit: int) -> tuple[datetime | None, int]:
        """Remove the oldest history of all clusters, if it is over the limit. Returns up to when, and the size left."""
        now, known = await self.survey()
        cutoff = None
        while True:
            # One snapshot, so that two listeners at work together arrive at the same time and not at twice the loss.
            async with self._transaction(read_only=True):
                measured = (await sizes.measure(self._connection, _SAMPLE_PAGES, self._layout)).values()
                size, revisions = sum(each.bytes for each in measured), sum(each.revisions for each in measured)
                if size <= limit or cutoff == now - YOUNGEST:
                    return cutoff, size
                excess = int(revisions * (1 - _AIM * limit / size))
                reached = await sizes.time_of(self._connection, cutoff or _BEGINNING, excess)
            cutoff = min(reached or now, now - YOUNGEST)
            await self.history(known, cutoff)

    async def _leftovers(self, cluster: str, cutoff: datetime) -> None:
        async with self._transaction(read_only=True):
            unused = await compression.unused(self._connection, cluster, cutoff)
        more = True
        while more:
            async with self._step(cluster) as remove:
                if not (more := await remove.rejects(cutoff)):
                    await remove.spans(cutoff)
                    await remove.dictionaries(unused, cutoff)
                    await tombstones.expire(self._connection, cluster)

    def _transaction(self, *, read_only: bool = False) -> contextlib.AbstractAsyncContextManager[None]:
        return contextlib.nullcontext() if self._rehearsing else transaction(self._connection, read_only=read_only)

    @contextlib.asynccontextmanager
    async def _step(self, cluster: str) -> AsyncIterator[Removal]:
        remove = Removal(self._connection, cluster)
        async with self._transaction():
            await clusters.lock_name(self._connection, cluster)
            # The planner expects an early hit in a table where many rows share a value, and here most probes miss.
            await self._connection.execute("SET LOCAL enable_seqscan = off")
            yield remove
        self.dropped[cluster] += remove.counts
        if self._rehearsing and await clusters.has_kept_waiting(self._connection, _HOLD_UP_SECONDS):
            raise _InTheWayError
        await self._pause()


def describe(counts: Counter[str]) -> str:
    """Empty if nothing went that a view shows."""
    names = {"allocations": "allocation", "instances": "job instance", "revisions": "revision", "logs": "log tail"}
    names |= {"rejects": "reject", "spans": "coverage span"}
    return ", ".join(f"{n:,} {name}{'s' * (n != 1)}" for table, name in names.items() if (n := counts[table]))


def over_limit(size: int) -> str:
    return (
        f"the history takes {size / 1e6:,.1f} MB, more than retention.max_size; "
        "all that is left is live, needed by what is live, or less than an hour old"
    )
