"""Applies the limits of age and size, a step at a time."""

import contextlib
import itertools
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial

from listener.model.retention import Limits
from listener.sources import SCHEDULERS
from listener.store import clusters, compression, tombstones
from listener.store.retention import finding, sizes
from listener.store.retention.limits import in_force
from listener.store.retention.removing import Removal
from listener.store.revisions import RevisionKey
from listener.store.transactions import Connection, parts, savepoint, transaction
from listener.store.upkeep.upgrade import has_old_rows
from listener.upkeep.retention.evidence import RuleError
from listener.upkeep.retention.jobs_and_nodes import Waiting
from listener.upkeep.retention.step import Step

Dropped = dict[str, Counter[str]]
"""For each cluster, rows by table."""

_BEGINNING = datetime(1970, 1, 1, tzinfo=UTC)
_PAGE = 500
_SAMPLE_PAGES = 2000
# Pruning aims at this share of the size limit, so that the limit is not reached again at once.
_AIM = 0.9
# A dry run gives way after this long, which is before a waiting listener would report an outage.
_HOLD_UP_SECONDS = 10
_NOT_UPGRADED = "its history is not pruned until `run` or `db upgrade` has upgraded it"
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
        self.notes: dict[str, set[str]] = defaultdict(set)
        """For each cluster, why history that is past its limits was kept."""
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

    async def survey(self, own: Limits) -> tuple[datetime, dict[str, Limits]]:
        """The database's time, and the limits of each cluster for a process whose settings are `own`."""
        async with self._transaction():
            return await self._connection.fetchval("SELECT now()"), await in_force(self._connection, own)

    async def history(self, chosen: Mapping[str, Limits], now: datetime) -> None:
        for cluster, limits in chosen.items():
            if limits.history:
                await self.history_until(cluster, now - limits.history)

    async def history_until(self, cluster: str, cutoff: datetime) -> None:
        """Remove what was last stored by then, as far as nothing kept needs it."""
        async with self._transaction(read_only=True):
            scheduler = SCHEDULERS.get((await clusters.select(self._connection)).get(cluster, ""))
            known = await clusters.find(self._connection, cluster)
            # What a revision stands for is learned from today's rules, so the rows must be theirs too.
            if await has_old_rows(self._connection, cluster):
                self.notes[cluster].add(_NOT_UPGRADED)
                return
        waiting: Waiting = {}
        after = _BEGINNING
        while scheduler and known and after < cutoff:
            # The page is found without the lock, since the search may pass all that other clusters keep.
            async with self._transaction(read_only=True):
                page, reached = await finding.page(self._connection, cluster, after, cutoff, self._page)
            # What a list or `db retire` found absent is one batch, however much. Its parts take two rounds: the first
            # meets all of them, and only the second can remove an object whole.
            largest = 10 * self._page
            step = partial(Step, known.bound(scheduler.rules), known.rules, waiting, cutoff)
            for until in [after, reached] if len(page) > largest else [reached]:
                for part in parts(page, largest):
                    await self._prune_part(cluster, known.rules, step, part, until, after)
            after = reached
        await self._leftovers(cluster, cutoff)

    async def _prune_part(
        self,
        cluster: str,
        version: int,
        step: Callable[[Removal], Step],
        part: Sequence[RevisionKey],
        until: datetime,
        after: datetime,
    ) -> None:
        """If a rule fails, it is unknown what is needed. The part is halved, and what meets the fault is kept."""
        async with self._step(cluster) as remove:
            known = await clusters.find(self._connection, cluster)
            if known is None or known.wanted > version:  # The operator's rules have changed meanwhile.
                self.notes[cluster].add(_NOT_UPGRADED)
                return
            try:
                async with savepoint(self._connection):
                    await step(remove).run(part, until)
                return
            except RuleError as error:
                remove.counts.clear()
                self.notes[cluster].add(f"some old history is kept, since a rule failed on it ({error})")
        if len(part) > 1:
            for each, half in itertools.product(sorted({after, until}), parts(part, (len(part) + 1) // 2)):
                await self._prune_part(cluster, version, step, half, each, after)

    async def most_allocations(self, cluster: str, cutoff: datetime) -> int:
        """How many `history` could remove, told without the lock. Some may stay for a job that lives on."""
        async with self._transaction(read_only=True):
            return await finding.count_expired(self._connection, cluster, cutoff)

    async def logs(self, chosen: Mapping[str, Limits], now: datetime) -> None:
        for cluster, limits in chosen.items():
            more = True
            while more and limits.logs:
                async with self._step(cluster) as remove:
                    more = await remove.logs(now - limits.logs)
                    if limits.excerpts and not more:
                        more = await remove.excerpts(now - limits.excerpts)

    async def fit(self, chosen: Mapping[str, Limits], limit: int) -> tuple[datetime | None, int]:
        """Remove the oldest history of the clusters that have this size limit, if together they are over it.

        Returns up to when it was removed, and the size that is left.
        """
        limited = [cluster for cluster, limits in chosen.items() if limits.max_size == limit]
        async with self._transaction():
            now = await self._connection.fetchval("SELECT now()")
        cutoff = None
        while True:
            # One snapshot, so that two listeners at work together arrive at the same time and not at twice the loss.
            async with self._transaction(read_only=True):
                found = await sizes.measure(self._connection, _SAMPLE_PAGES, self._layout)
                measured = [found[cluster] for cluster in limited if cluster in found]
                size, revisions = sum(each.bytes for each in measured), sum(each.revisions for each in measured)
                if size <= limit or cutoff == now - YOUNGEST:
                    return cutoff, size
                excess = int(revisions * (1 - _AIM * limit / size))
                reached = await sizes.time_of(self._connection, limited, cutoff or _BEGINNING, excess)
            cutoff = min(reached or now, now - YOUNGEST)
            for cluster in limited:
                await self.history_until(cluster, cutoff)

    async def _leftovers(self, cluster: str, cutoff: datetime) -> None:
        async with self._transaction(read_only=True):
            unused = await compression.unused(self._connection, cluster, cutoff)
        more = True
        while more:
            async with self._step(cluster) as remove:
                if not (more := await remove.rejects(cutoff)):
                    await remove.spans(cutoff)
                    await remove.orphans(cutoff)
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
