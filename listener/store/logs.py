"""Log tails, the reasons for those that are missing, and the runs whose logs are still owed."""

from collections.abc import AsyncIterator, Sequence

from listener.model.entries import LogTail, MissingLog
from listener.model.logs import NoLog, OwedLog
from listener.store.transactions import Connection, micros, stamp

_PAGE = 2000
_SAME_RUN = "t.cluster = $1 AND t.allocation_id = batch.allocation_id AND t.run_id = batch.run_id"
_RUNS = "unnest($2::text[], $3::text[], $4::boolean[]) AS batch (allocation_id, run_id, running)"
# What was found while a run was still running does not settle what is owed after its end.
_SETTLED = f"{_SAME_RUN} AND (t.running OR NOT batch.running)"


async def add_logs(connection: Connection, cluster: str, tails: Sequence[LogTail]) -> None:
    """Keeps the first capture from after the run's end, since later ones can lose lines to rotation; else the last."""
    if not tails:
        return
    columns = "allocation_id, run_id, stream, task, text, running"
    statement = f"""
        INSERT INTO logs AS t (cluster, {columns}, captured_at)
        SELECT DISTINCT ON (allocation_id, run_id, stream) $1, {columns}, {stamp("captured_at")}
        FROM unnest($2::text[], $3::text[], $4::text[], $5::text[], $6::text[], $7::boolean[], $8::bigint[])
            AS batch ({columns}, captured_at)
        ORDER BY allocation_id, run_id, stream, running, batch.captured_at * CASE WHEN running THEN -1 ELSE 1 END
        ON CONFLICT (allocation_id, cluster, run_id, stream) DO UPDATE SET
            text = excluded.text, running = excluded.running, captured_at = excluded.captured_at,
            stored_at = excluded.stored_at
        WHERE CASE WHEN excluded.running AND t.running THEN excluded.captured_at > t.captured_at
            ELSE (excluded.running, excluded.captured_at) < (t.running, t.captured_at) END"""
    values = [(t.allocation_id, t.run_id, t.stream, t.task, t.text, t.running, t.captured_at) for t in tails]
    await connection.execute(statement, cluster, *zip(*values, strict=True))
    await _settle(connection, cluster, tails)


async def add_missing(connection: Connection, cluster: str, missing: Sequence[MissingLog]) -> None:
    """Keeps the first reason, since a log that was refused for long enough is also gone. `expired` outranks all."""
    if not missing:
        return

    def rank(row: str) -> str:
        return f"{row}.reason <> '{NoLog.EXPIRED}', {row}.running, {row}.at, {row}.reason"

    columns = "allocation_id, run_id, task, reason, running"
    statement = f"""
        INSERT INTO missing_logs AS t (cluster, {columns}, at)
        SELECT DISTINCT ON (allocation_id, run_id) $1, {columns}, {stamp("at")}
        FROM unnest($2::text[], $3::text[], $4::text[], $5::text[], $6::boolean[], $7::bigint[])
            AS batch ({columns}, at)
        ORDER BY allocation_id, run_id, {rank("batch")}
        ON CONFLICT (allocation_id, cluster, run_id)
        DO UPDATE SET reason = excluded.reason, running = excluded.running, at = excluded.at
        WHERE ({rank("excluded")}) < ({rank("t")})"""
    values = [(m.allocation_id, m.run_id, m.task, m.reason, m.running, m.at) for m in missing]
    await connection.execute(statement, cluster, *zip(*values, strict=True))
    await _settle(connection, cluster, [each for each in missing if not each.reason.may_pass])
    await _postpone(connection, cluster, [each for each in missing if each.reason.may_pass])


async def owe(connection: Connection, cluster: str, runs: Sequence[OwedLog]) -> None:
    """Notes that these runs' logs are to be fetched, except where a tail or a reason is stored already."""
    if not runs:
        return
    answers = f"{_SAME_RUN} AND (batch.running OR NOT t.running)"
    # A tail from when the run was merely overdue may lack all that led to its failure.
    is_current = "(NOT t.running OR t.stored_at > now() - interval '1 minute')"
    statement = f"""
        INSERT INTO owed_logs AS owed (cluster, allocation_id, run_id, running)
        SELECT $1, allocation_id, run_id, bool_and(running) FROM {_RUNS}
        WHERE NOT EXISTS (SELECT FROM logs t WHERE {answers} AND {is_current})
            AND NOT EXISTS (SELECT FROM missing_logs t WHERE {answers})
        GROUP BY allocation_id, run_id
        ON CONFLICT (allocation_id, cluster, run_id)
        DO UPDATE SET running = false, tries = 0, since = excluded.since, due_at = excluded.due_at
        WHERE owed.running AND NOT excluded.running"""
    await connection.execute(statement, cluster, *_arrays(runs))


async def read_owed(connection: Connection, cluster: str, limit: int, *, postponed: bool) -> list[OwedLog]:
    """The newest of those that are due, and with `postponed` also of those that wait for another try."""
    query = f"""
        SELECT o.allocation_id, o.run_id, o.running, coalesce(a.name, ''), coalesce(a.namespace, ''),
            coalesce(a.job, ''), r.task, {micros("r.finished_at")}, r.cause IS NOT DISTINCT FROM 'node_lost', o.tries
        FROM owed_logs o
        JOIN allocations a ON a.cluster = o.cluster AND a.id = o.allocation_id
        JOIN runs r ON r.cluster = o.cluster AND r.allocation_id = o.allocation_id AND r.id = o.run_id
        WHERE o.cluster = $1 {"" if postponed else "AND o.due_at <= now()"}
        ORDER BY o.due_at DESC LIMIT $2"""
    return [OwedLog(*row) for row in await connection.fetch(query, cluster, limit)]


async def read_uncaptured(connection: Connection, cluster: str, overdue: Sequence[str], limit: int) -> list[OwedLog]:
    """The runs of these overdue allocations that go on, and have no tail."""
    query = """
        SELECT a.id, r.id, coalesce(a.name, ''), coalesce(a.namespace, ''), coalesce(a.job, ''), r.task
        FROM allocations a JOIN runs r ON r.cluster = a.cluster AND r.allocation_id = a.id
        WHERE a.cluster = $1 AND a.id = ANY($2) AND r.state = 'running' AND r.role <> 'ephemeral' AND NOT EXISTS (
            SELECT FROM logs l WHERE l.cluster = r.cluster AND l.allocation_id = r.allocation_id AND l.run_id = r.id)
        ORDER BY r.started_at DESC LIMIT $3"""
    rows = await connection.fetch(query, cluster, overdue, limit)
    return [
        OwedLog(own, run, True, name, namespace, job, task, None, node_lost=False, is_overdue=True)
        for own, run, name, namespace, job, task in rows
    ]


async def _settle(connection: Connection, cluster: str, answers: Sequence[LogTail | MissingLog]) -> None:
    if answers:
        await connection.execute(f"DELETE FROM owed_logs t USING {_RUNS} WHERE {_SETTLED}", cluster, *_arrays(answers))


async def _postpone(connection: Connection, cluster: str, answers: Sequence[MissingLog]) -> None:
    """Each pause is as long as the log has been owed, and 30 s at least. After a day the log is given up."""
    if not answers:
        return
    statement = f"DELETE FROM owed_logs t USING {_RUNS} WHERE {_SETTLED} AND since < now() - interval '1 day'"
    await connection.execute(statement, cluster, *_arrays(answers))
    # In an UPDATE, Citus allows no sum with a column that could depend on the session's time zone.
    statement = f"""
        UPDATE owed_logs t SET tries = tries + 1,
            due_at = timezone('UTC', timezone('UTC', now()) + greatest(now() - since, interval '30 seconds'))
        FROM {_RUNS} WHERE {_SETTLED}"""
    await connection.execute(statement, cluster, *_arrays(answers))


def _arrays(runs: Sequence[OwedLog | LogTail | MissingLog]) -> tuple[list[str], list[str], list[bool]]:
    return [run.allocation_id for run in runs], [run.run_id for run in runs], [run.running for run in runs]


async def read_logs(connection: Connection, cluster: str) -> AsyncIterator[list[LogTail]]:
    query = f"""
        SELECT run_id, stream, allocation_id, task, {micros("captured_at")}, text, running FROM logs
        WHERE cluster = $1 AND (allocation_id, cluster, run_id, stream) > ($2, $1, $3, $4)
        ORDER BY allocation_id, cluster, run_id, stream LIMIT {_PAGE}"""
    after = ("", "", "")
    while page := [LogTail(*row) for row in await connection.fetch(query, cluster, *after)]:
        yield page
        after = (page[-1].allocation_id, page[-1].run_id, page[-1].stream)


async def read_missing(connection: Connection, cluster: str) -> AsyncIterator[list[MissingLog]]:
    query = f"""
        SELECT run_id, allocation_id, task, {micros("at")}, reason, running FROM missing_logs
        WHERE cluster = $1 AND (allocation_id, cluster, run_id) > ($2, $1, $3)
        ORDER BY allocation_id, cluster, run_id LIMIT {_PAGE}"""
    after = ("", "")
    while rows := await connection.fetch(query, cluster, *after):
        yield [MissingLog(row[0], row[1], row[2], row[3], NoLog(row[4]), row[5]) for row in rows]
        after = (rows[-1]["allocation_id"], rows[-1]["run_id"])
