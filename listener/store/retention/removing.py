"""Deletes, under the cluster's lock, what retention has found to be of no more use."""

from collections import Counter
from collections.abc import Collection, Iterable
from datetime import datetime

from listener.model import times
from listener.model.entries import MissingLog
from listener.model.logs import NoLog
from listener.model.rows import Fault, Row
from listener.store.excerpts import HAS_TAIL
from listener.store.logs import add_missing
from listener.store.retention import keys
from listener.store.revisions import ONE, RevisionKey
from listener.store.tables import OF_ALLOCATION
from listener.store.transactions import Connection

_LIMIT = 2000


class Removal:
    def __init__(self, connection: Connection, cluster: str) -> None:
        self._connection = connection
        self._cluster = cluster
        self.store = (connection, cluster)
        self.counts: Counter[str] = Counter()
        """Rows by table."""
        self.stranded: set[str] = set()
        """The ids of the rollouts whose versions have gone with their instances."""

    async def allocations(self, ids: Collection[str]) -> None:
        """Each with all its rows, its dossier, its revisions and those of the Events about it."""
        if not ids:
            return
        query = """
            SELECT e.about, e.id FROM events e WHERE cluster = $1 AND about = ANY($2)
            UNION ALL
            -- As the view `events` finds the allocation of an Event that gives only a name.
            SELECT e.about, e.id FROM events e WHERE cluster = $1 AND about = '' AND of_allocation
                AND object_name IN (SELECT name FROM allocations WHERE cluster = $1 AND id = ANY($2))
                AND (SELECT id FROM allocations
                    WHERE cluster = $1 AND name = e.object_name AND namespace = e.namespace AND queued_at <= e.at
                    ORDER BY queued_at DESC, finished_at, id LIMIT 1) = ANY($2)"""
        events = await self._connection.fetch(query, self._cluster, list(ids))
        await self._delete("events", "about = '' AND id = ANY($2)", [own for about, own in events if not about])
        await self.objects([*ids, *(own for _, own in events)])
        for table, column in OF_ALLOCATION.items():
            await self._delete(table, f"{column} = ANY($2)", list(ids))

    async def objects(self, ids: Collection[str]) -> None:
        statement = "DELETE FROM revisions WHERE cluster = $1 AND id = ANY($2) RETURNING kind || '/' || id"
        subjects = [row[0] for row in await self._connection.fetch(statement, self._cluster, list(ids))]
        self.counts["revisions"] += len(subjects)
        await self.dossiers(set(subjects))

    async def dossiers(self, subjects: Collection[str]) -> None:
        for table in ("dossiers", "archived_facts") if subjects else ():
            await self._delete(table, "subject = ANY($2)", list(subjects))

    async def revisions(self, chosen: Collection[RevisionKey]) -> None:
        arguments = [(self._cluster, *key) for key in set(chosen)]
        await self._connection.executemany(f"DELETE FROM revisions WHERE {ONE}", arguments)
        self.counts["revisions"] += len(arguments)

    async def rows(self, rows: Iterable[Row]) -> None:
        for table, wanted, join, found, arrays in keys.matching(rows):
            await self._run(table, f"DELETE FROM {table} t USING {wanted} WHERE {join}", *arrays)
            if faults := [row.id for row in found if isinstance(row, Fault)]:
                await self._delete("signed_failures", "id = ANY($2)", faults)

    async def instances(self, ids: Collection[str], cutoff: datetime) -> None:
        """With their versions. Coverage then begins after their scheduled times, so that none reads as missed."""
        if not ids:
            return
        # Whatever time a run claims, coverage after the cutoff is recent history.
        query = """
            SELECT max(least(scheduled_for, $3)) FROM instances
            WHERE cluster = $1 AND id = ANY($2) AND scheduled_for IS NOT NULL"""
        due = await self._connection.fetchval(query, self._cluster, list(ids), cutoff)
        versions = "SELECT id FROM job_versions WHERE cluster = $1 AND job_instance_id = ANY($2)"
        query = f"SELECT id FROM rollouts WHERE cluster = $1 AND job_version_id IN ({versions})"
        self.stranded.update(row[0] for row in await self._connection.fetch(query, self._cluster, list(ids)))
        await self._delete("documents", f"id IN ({versions})", list(ids))
        faults = "SELECT id FROM faults WHERE cluster = $1 AND job_instance_id = ANY($2)"
        await self._delete("signed_failures", f"id IN ({faults})", list(ids))
        for table, column in (("job_versions", "job_instance_id"), ("faults", "job_instance_id"), ("instances", "id")):
            await self._delete(table, f"{column} = ANY($2)", list(ids))
        if due:
            await self._delete(
                "spans",
                """to_at <= $2 AND EXISTS (
                    SELECT FROM spans later WHERE cluster = $1 AND stream = t.stream AND from_at > t.from_at)""",
                due,
            )
            statement = """
                UPDATE spans SET from_at = least(to_at, $2::timestamptz + interval '1 microsecond')
                WHERE cluster = $1 AND from_at <= $2"""
            await self._connection.execute(statement, self._cluster, due)

    async def spans(self, cutoff: datetime) -> None:
        """Those that end before all kept work began, but for the last of them, where the first gap may begin."""
        condition = """EXISTS (
            SELECT FROM spans later WHERE cluster = $1 AND stream = t.stream AND from_at > t.from_at
                AND gap_reason IS DISTINCT FROM 'retired' AND from_at < least(
                    $2, (SELECT min(queued_at) FROM allocations WHERE cluster = $1),
                    (SELECT min(submitted_at) FROM instances WHERE cluster = $1)))"""
        await self._delete("spans", condition, cutoff)

    async def logs(self, cutoff: datetime) -> bool:
        """Removes some of the tails that were stored by then, and notes why they are gone. True if more may be due."""
        # A run's streams go together, since its excerpt was made from all of them.
        statement = f"""
            DELETE FROM logs WHERE cluster = $1 AND (allocation_id, run_id) IN (
                SELECT allocation_id, run_id FROM logs WHERE cluster = $1 AND stored_at <= $2 LIMIT {_LIMIT})
            RETURNING run_id, allocation_id, task, running"""
        gone = await self._connection.fetch(statement, self._cluster, cutoff)
        self.counts["logs"] += len(gone)
        reasons = [MissingLog(run, own, task, times.now(), NoLog.EXPIRED, running) for run, own, task, running in gone]
        await add_missing(*self.store, reasons)
        return len(gone) >= _LIMIT

    async def excerpts(self, cutoff: datetime) -> bool:
        """Removes the texts of some excerpts whose tails are gone. True if more may be due."""
        statement = f"""
            UPDATE excerpts SET error = NULL, text = NULL WHERE cluster = $1 AND (allocation_id, run_id) IN (
                SELECT allocation_id, run_id FROM excerpts e
                WHERE cluster = $1 AND stored_at <= $2 AND text IS NOT NULL AND NOT {HAS_TAIL} LIMIT {_LIMIT})"""
        return await self._run("excerpts", statement, cutoff) == _LIMIT

    async def orphans(self, cutoff: datetime) -> None:
        """Removes what came of logs and samples after their allocation was pruned, as when it is listed again."""
        alone = "NOT EXISTS (SELECT FROM allocations WHERE cluster = $1 AND id = t.allocation_id)"
        await self._delete("missing_logs", f"at <= $2 AND {alone}", cutoff)
        await self._delete("excerpts", f"stored_at <= $2 AND {alone}", cutoff)
        await self._delete("measurements", f"last_at <= $2 AND {alone}", cutoff)

    async def rejects(self, cutoff: datetime) -> bool:
        condition = f"digest IN (SELECT digest FROM rejects WHERE cluster = $1 AND at <= $2 LIMIT {_LIMIT})"
        return await self._delete("rejects", condition, cutoff) == _LIMIT

    async def dictionaries(self, digests: Collection[bytes], cutoff: datetime) -> None:
        """But for one that has been trained anew since it was found unused."""
        await self._delete("dictionaries", "digest = ANY($2) AND created_at <= $3", list(digests), cutoff)

    async def _delete(self, table: str, condition: str, *arguments: object) -> int:
        return await self._run(table, f"DELETE FROM {table} t WHERE cluster = $1 AND {condition}", *arguments)

    async def _run(self, table: str, statement: str, *arguments: object) -> int:
        count = int((await self._connection.execute(statement, self._cluster, *arguments)).split()[-1])
        self.counts[table] += count
        return count
