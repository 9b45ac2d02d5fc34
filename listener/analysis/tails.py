"""The captured log tails of a job, an instance or an allocation."""

from listener.analysis.snapshot import Snapshot
from listener.analysis.targets import OF_JOB, Target
from listener.store.queries import Table

_COLUMNS = ["cluster", "allocation_id", "run_id", "task", "attempt", "exit_code", "stream", "captured_at", "text"]


async def tails(views: Snapshot, target: Target, limit: int | None) -> Table:
    """The newest ones, oldest first."""
    if target.id:
        where = f"cluster = $1 AND {'job_instance_id' if target.kind == 'instance' else 'id'} = $2"
        arguments: list[object] = [target.cluster, target.id]
    else:
        where = f"{OF_JOB} AND {'job' if target.kind == 'job' else 'name'} = $4"
        arguments = [target.cluster, target.namespace, target.job, target.name]
    sql = f"""
        SELECT l.cluster, l.allocation_id, l.run_id, l.task, r.attempt, r.exit_code, l.stream, l.captured_at, l.text
        FROM logs l LEFT JOIN task_runs r ON (r.cluster, r.allocation_id, r.id) = (l.cluster, l.allocation_id, l.run_id)
        WHERE l.cluster = $1 AND l.allocation_id IN (SELECT id FROM allocations WHERE {where})
        ORDER BY coalesce(r.finished_at, l.captured_at) DESC, r.attempt DESC, l.run_id DESC, l.stream
        LIMIT ${len(arguments) + 1}"""
    rows = await views.rows(sql, *arguments, limit)
    return Table(_COLUMNS, [[row[name] for name in _COLUMNS] for row in reversed(rows)])
