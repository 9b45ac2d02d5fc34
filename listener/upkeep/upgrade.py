"""Gives old history today's masks and rules, in short steps beside the recording.

That is due after a release with new ones, and after a change of the operator's own rules.

The new dossiers are built next to the old ones, and take over only when they are complete. No view ever lacks a row,
and no verdict is made from half of its evidence.
"""

from collections.abc import AsyncIterator
from typing import Any

import msgspec

from listener.model.entries import RULES_VERSION, Reject
from listener.pipeline import excerpts
from listener.pipeline.derive import diagnose_gathered, gather_facts
from listener.pipeline.scrubber import Scrubber
from listener.sources import SCHEDULERS, Scheduler
from listener.store import clusters, compression, revisions, secrets
from listener.store import excerpts as stored_excerpts
from listener.store.derived import DERIVED_TABLES
from listener.store.revisions import RevisionKey, key_of
from listener.store.transactions import Connection, transaction
from listener.store.upkeep import upgrade as sql
from listener.store.upkeep.upgrade import Position, Stage
from listener.streams.intake import digest_of

# Each step holds the cluster's lock for about half a second.
_ROWS, _LOGS, _TABLE_PAGES = 500, 100, 2000
_WITH_LEFTOVERS = (*DERIVED_TABLES, "dictionaries")

_Step = tuple[Any, int] | None
"""The place that a step has reached and the number of rows that it handled, or None if its stage is over."""


async def upgrade(connection: Connection, scrubber: Scrubber) -> AsyncIterator[str]:
    """Yields the cluster after each step. It can stop anywhere, and several processes may do it at once."""
    async with transaction(connection, read_only=True):
        pending = await sql.pending(connection)
    for cluster, scheduler in pending.items():
        if scheduler in SCHEDULERS:
            work = _ClusterUpgrade(connection, cluster, SCHEDULERS[scheduler], scrubber)
            while await work.step():
                yield cluster
            if work.has_finished:
                async with transaction(connection):
                    await sql.renew_statistics(connection, (*DERIVED_TABLES, "logs", "excerpts", "rejects"))


class _ClusterUpgrade:
    def __init__(self, connection: Connection, cluster: str, scheduler: Scheduler, scrubber: Scrubber) -> None:
        self._connection = connection
        self._store = (connection, cluster)
        self._scheduler = scheduler
        self._scrubber = scrubber
        self._rules, self._version = scheduler.rules, RULES_VERSION
        """Read again in each step, since the operator's rules can change meanwhile."""
        self.has_finished = False

    async def step(self) -> bool:
        """False if nothing is left that this process can do."""
        async with transaction(self._connection):
            await sql.count_stage(*self._store)
        async with transaction(self._connection):
            await clusters.lock_name(*self._store)
            if (known := await clusters.find(*self._store)) is None:
                return False
            self._rules, self._version = known.bound(self._scheduler.rules), known.wanted
            position = await sql.position(*self._store, self._version)
            return position is not None and await self._advance(position)

    async def _advance(self, position: Position) -> bool:
        # A task's own secrets are found in its log by fingerprints, which only the listeners' key reproduces.
        lacks_key = await secrets.is_foreign_key(*self._store, self._scrubber.masker.key_id)
        if position.stage is Stage.KEY:
            if not lacks_key:
                await sql.enter(*self._store, Stage.LOGS)
            return not lacks_key
        work, following = {
            Stage.REVISIONS: (self._revisions, Stage.VERDICTS),
            Stage.VERDICTS: (self._verdicts, Stage.LEFTOVERS),
            Stage.LEFTOVERS: (self._leftovers, Stage.REJECTS),
            Stage.REJECTS: (self._rejects, Stage.EXCERPTS),
            Stage.EXCERPTS: (self._excerpts, Stage.LOGS),
            Stage.LOGS: (self._logs, Stage.KEY if lacks_key and position.place else None),
        }[position.stage]
        if step := await work(msgspec.msgpack.decode(position.place) if position.place else None):
            await sql.advance(*self._store, msgspec.msgpack.encode(step[0]), step[1])
        else:
            await sql.enter(*self._store, following)
            self.has_finished = position.stage is Stage.LOGS
        return True

    async def _revisions(self, after: Any) -> _Step:
        """Mask each again, pack it with a dictionary that never saw the old masks, and gather its facts."""
        page = await revisions.read_page(*self._store, RevisionKey(*after) if after else revisions.FIRST, _ROWS)
        old = [revision for revision in page if revision.rules < RULES_VERSION]
        new = [self._scrubber.remask(self._scheduler, revision) for revision in old]
        packer = await compression.packer_for(*self._store, [revision.payload for revision in new])
        # `db redact` keeps a revision's digest, and releases up to 0.2.0 left no other sign of its work.
        redacted = {key_of(revision) for revision in old if revision.digest != digest_of(revision.payload)}
        await revisions.rewrite(*self._store, list(zip(old, new, strict=True)), packer, redacted=redacted)
        current = [revision for revision in page if revision.rules >= RULES_VERSION]
        result = await gather_facts(*self._store, self._rules, [*new, *current], self._version)
        await revisions.add_rejects(*self._store, result.rejects)
        return (key_of(page[-1]), len(page)) if page else None

    async def _verdicts(self, after: Any) -> _Step:
        subjects = await sql.subjects(*self._store, after or "", _ROWS, self._version)
        ids = [subject.partition("/")[2] for subject in subjects]
        async with sql.unannounced(*self._store, ids):
            result = await diagnose_gathered(*self._store, self._rules, subjects, self._version)
        await sql.retract_failures(*self._store, ids, self._version)
        await revisions.add_rejects(*self._store, result.rejects)
        return (subjects[-1], len(subjects)) if subjects else None

    async def _leftovers(self, after: Any) -> _Step:
        number, page = after or (0, 0)
        if number == len(_WITH_LEFTOVERS):
            return None
        table = _WITH_LEFTOVERS[number]
        version = self._version if table in DERIVED_TABLES else RULES_VERSION
        count, page = await sql.delete_leftovers(*self._store, table, page, _TABLE_PAGES, version)
        return (number, page) if page else (number + 1, 0), count

    async def _rejects(self, after: Any) -> _Step:
        page: list[Reject] = await anext(revisions.read_rejects(*self._store, after or b""), [])
        changes = [(old, new) for old in page if (new := self._scrubber.remask_reject(self._scheduler, old)) != old]
        await revisions.rewrite_rejects(*self._store, changes)
        return (revisions.digest_of_reject(page[-1]), len(page)) if page else None

    async def _excerpts(self, after: Any) -> _Step:
        """Those that have outlived their tails. The others are made anew with the logs."""
        page = await stored_excerpts.read_page(*self._store, after or ("", ""), _ROWS, outliving=True)
        await excerpts.without_tails(*self._store, page, self._scrubber, self._rules.own.errors, replace=True)
        return ((page[-1].allocation_id, page[-1].run_id), len(page)) if page else None

    async def _logs(self, after: Any) -> _Step:
        page = await sql.logs_after(*self._store, after or ("", "", ""), _LOGS)
        specs = await secrets.specs_of(*self._store, {tail.allocation_id for tail in page})
        masked = self._scrubber.remask_logs(page, specs)
        await sql.rewrite_logs(*self._store, [new for old, new in zip(page, masked, strict=True) if new != old])
        await excerpts.from_tails(*self._store, page, self._scrubber, self._rules.own.errors)
        return ((page[-1].allocation_id, page[-1].run_id, page[-1].stream), len(page)) if page else None
