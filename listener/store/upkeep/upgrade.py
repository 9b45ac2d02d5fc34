"""The SQL of an upgrade: how far it is with each cluster, and the rows that earlier rules left."""

import contextlib
from collections.abc import AsyncIterator, Collection, Sequence
from enum import StrEnum
from typing import NamedTuple

from listener.model.entries import RULES_VERSION, LogTail
from listener.store.tables import TALLIES
from listener.store.transactions import Connection


class Stage(StrEnum):
    REVISIONS = "revisions"
    VERDICTS = "verdicts"
    LEFTOVERS = "leftovers"
    REJECTS = "rejects"
    EXCERPTS = "excerpts"
    LOGS = "logs"
    KEY = "key"


class Position(NamedTuple):
    stage: Stage
    place: bytes | None = None
    """Where in the stage, in that stage's own terms. None at its start."""


_COUNTED = {
    Stage.REVISIONS: "revisions WHERE",
    Stage.VERDICTS: "dossiers WHERE rules = (SELECT rules FROM upgrades WHERE cluster = $1) AND",
    Stage.LOGS: "logs WHERE",
}


async def pending(connection: Connection) -> dict[str, str]:
    """The scheduler of each cluster that has an upgrade to begin or to finish."""
    query = """
        SELECT cluster, scheduler FROM clusters c LEFT JOIN upgrades u USING (cluster)
        WHERE c.rules < $1 + c.rule_changes OR u.rules <= $1 + c.rule_changes ORDER BY cluster"""
    return {row[0]: row[1] for row in await connection.fetch(query, RULES_VERSION)}


async def has_old_rows(connection: Connection, cluster: str) -> bool:
    """Whether any of the cluster's derived rows may still be those of earlier rules."""
    query = """
        SELECT c.rules < $2 + c.rule_changes OR u.stage IN ('verdicts', 'leftovers') FROM clusters c
        LEFT JOIN upgrades u USING (cluster) WHERE cluster = $1"""
    return bool(await connection.fetchval(query, cluster, RULES_VERSION))


async def position(connection: Connection, cluster: str, wanted: int) -> Position | None:
    """Where the cluster's upgrade stands, or None if it needs none. Under the cluster's lock, this begins one."""
    statement = """
        INSERT INTO upgrades AS u (cluster, rules, stage)
        SELECT cluster, $2, 'revisions' FROM clusters WHERE cluster = $1 AND rules < $2
        ON CONFLICT (cluster) DO UPDATE SET rules = excluded.rules, stage = excluded.stage, place = NULL, done = 0,
            total = NULL, started_at = excluded.started_at
        WHERE u.rules < excluded.rules"""
    await connection.execute(statement, cluster, wanted)
    found = await connection.fetchrow("SELECT stage, place FROM upgrades WHERE cluster = $1", cluster)
    return Position(Stage(found[0]), found[1]) if found else None


async def advance(connection: Connection, cluster: str, place: bytes, count: int) -> None:
    statement = "UPDATE upgrades SET place = $2, done = done + $3 WHERE cluster = $1"
    await connection.execute(statement, cluster, place, count)


async def enter(connection: Connection, cluster: str, stage: Stage | None) -> None:
    """Begin a stage, or end the upgrade."""
    if stage is None:
        await connection.execute("DELETE FROM upgrades WHERE cluster = $1", cluster)
        return
    statement = "UPDATE upgrades SET stage = $2, place = NULL, done = 0, total = NULL WHERE cluster = $1"
    await connection.execute(statement, cluster, stage)
    if stage is Stage.VERDICTS:
        statement = "UPDATE clusters SET rules = $2 + rule_changes WHERE cluster = $1"
        await connection.execute(statement, cluster, RULES_VERSION)
    elif stage is Stage.REJECTS:
        # No trigger expects the deletion of some of the rows that were left over.
        for table in TALLIES:
            await connection.execute(f"DELETE FROM {table} WHERE cluster = $1", cluster)


async def count_stage(connection: Connection, cluster: str) -> None:
    """Give the stage its total if it has none. Counting reads a whole table, so hold no lock meanwhile."""
    stage = await connection.fetchval("SELECT stage FROM upgrades WHERE cluster = $1 AND total IS NULL", cluster)
    if stage in _COUNTED:
        total = await connection.fetchval(f"SELECT count(*) FROM {_COUNTED[stage]} cluster = $1", cluster)
        statement = "UPDATE upgrades SET total = $3 WHERE cluster = $1 AND stage = $2"
        await connection.execute(statement, cluster, stage, total)


async def subjects(connection: Connection, cluster: str, after: str, limit: int, version: int) -> list[str]:
    query = "SELECT subject FROM dossiers WHERE cluster = $1 AND subject > $2 AND rules = $3 ORDER BY subject LIMIT $4"
    return [row[0] for row in await connection.fetch(query, cluster, after, version, limit)]


async def retract_failures(connection: Connection, cluster: str, allocation_ids: Collection[str], version: int) -> None:
    """Delete the allocations' old runs and faults at once, so that none counts as a failure beside its successor."""
    for table in ("runs", "faults", "signed_failures"):
        statement = f"DELETE FROM {table} WHERE cluster = $1 AND allocation_id = ANY($2) AND rules < $3"
        await connection.execute(statement, cluster, list(allocation_ids), version)


async def delete_leftovers(
    connection: Connection, cluster: str, table: str, page: int, pages: int, version: int
) -> tuple[int, int | None]:
    """Delete what earlier rules left in so many pages of a table, since no index finds it.

    Returns how many rows went, and the page to go on from unless the table has ended.
    """
    statement = f"DELETE FROM {table} WHERE cluster = $1 AND ctid >= $2 AND ctid < $3 AND rules < {version:d}"
    status = await connection.execute(statement, cluster, (page, 0), (page + pages, 0))
    more = await connection.fetchval(f"SELECT true FROM {table} WHERE ctid >= $1 LIMIT 1", (page + pages, 0))
    return int(status.split()[-1]), page + pages if more else None


async def logs_after(connection: Connection, cluster: str, after: Sequence[str], limit: int) -> list[LogTail]:
    query = """
        SELECT run_id, stream, allocation_id, task, 0, text FROM logs
        WHERE cluster = $1 AND (allocation_id, cluster, run_id, stream) > ($2, $1, $3, $4)
        ORDER BY allocation_id, cluster, run_id, stream LIMIT $5"""
    return [LogTail(*row) for row in await connection.fetch(query, cluster, *after, limit)]


async def rewrite_logs(connection: Connection, cluster: str, tails: Sequence[LogTail]) -> None:
    await connection.executemany(
        "UPDATE logs SET text = $5 WHERE cluster = $1 AND (allocation_id, run_id, stream) = ($2, $3, $4)",
        [(cluster, tail.allocation_id, tail.run_id, tail.stream, tail.text) for tail in tails],
    )


@contextlib.asynccontextmanager
async def unannounced(connection: Connection, cluster: str, ids: Collection[str]) -> AsyncIterator[None]:
    """Allocations that are written inside keep their place in the view `changes`, so `tail` does not show them."""
    query = "SELECT id, stored_at FROM allocations WHERE cluster = $1 AND id = ANY($2)"
    before = await connection.fetch(query, cluster, list(ids))
    yield
    statement = """
        UPDATE allocations a SET stored_at = before.at FROM unnest($2::text[], $3::timestamptz[]) AS before (id, at)
        WHERE a.cluster = $1 AND a.id = before.id"""
    await connection.execute(statement, cluster, [row[0] for row in before], [row[1] for row in before])


async def renew_statistics(connection: Connection, tables: Collection[str]) -> None:
    """The planner's statistics quote common values, and so can hold a secret that the rows no longer do."""
    await connection.execute(f"ANALYZE {', '.join(tables)}")
