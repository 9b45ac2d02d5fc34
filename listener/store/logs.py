"""Log tails: stored once, however often they arrive."""

from collections.abc import AsyncIterator, Sequence

from listener.model.entries import LogTail
from listener.store.transactions import Connection, micros, stamp

_PAGE = 2000


async def add_logs(connection: Connection, cluster: str, tails: Sequence[LogTail]) -> None:
    """The first capture stands: a later one can only have lost lines to rotation."""
    if not tails:
        return
    columns = "allocation_id, run_id, stream, task, text"
    statement = f"""
        INSERT INTO logs AS t (cluster, {columns}, captured_at)
        SELECT DISTINCT ON (allocation_id, run_id, stream) $1, {columns}, {stamp("captured_at")}
        FROM unnest($2::text[], $3::text[], $4::text[], $5::text[], $6::text[], $7::bigint[])
            AS batch ({columns}, captured_at)
        ORDER BY allocation_id, run_id, stream, batch.captured_at
        ON CONFLICT (allocation_id, cluster, run_id, stream)
        DO UPDATE SET text = excluded.text, captured_at = excluded.captured_at
        WHERE excluded.captured_at < t.captured_at"""
    values = [(t.allocation_id, t.run_id, t.stream, t.task, t.text, t.captured_at) for t in tails]
    await connection.execute(statement, cluster, *zip(*values, strict=True))


async def read_logs(connection: Connection, cluster: str) -> AsyncIterator[list[LogTail]]:
    query = f"""
        SELECT run_id, stream, allocation_id, task, {micros("captured_at")}, text FROM logs
        WHERE cluster = $1 AND (allocation_id, cluster, run_id, stream) > ($2, $1, $3, $4)
        ORDER BY allocation_id, cluster, run_id, stream LIMIT {_PAGE}"""
    after = ("", "", "")
    while page := [LogTail(*row) for row in await connection.fetch(query, cluster, *after)]:
        yield page
        after = (page[-1].allocation_id, page[-1].run_id, page[-1].stream)
