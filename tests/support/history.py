"""A database that tests fill in-process, by the same code as `import` and `run`."""

import contextlib
import copy

from listener.files.importer import Import
from listener.files.reader import RecordFile
from listener.pipeline.batches import store_batch
from listener.pipeline.scrubber import Scrubber
from listener.sources import SCHEDULERS
from listener.store.database import Database
from listener.store.queries import query
from listener.streams.masks import Masker
from tests.support.recordings import records

KEY = b"tests"
MASKER = Masker(KEY)
# All that the contract names, and that needs no listener.
VIEWS = (
    *("allocations", "job_instances", "task_runs", "transitions", "events", "failures", "causes", "job_versions"),
    *("nodes", "nomad_allocations", "revisions", "rejects", "coverage", "gaps", "logs", "rollouts", "readiness"),
)


def stamped(scheduler, documents):
    intake = SCHEDULERS[scheduler].intake(MASKER, live=False)
    return [entry for document in documents if document for entry in intake.saved(copy.deepcopy(document)) or []]


def recording(name):
    return stamped(name.partition("/")[0], records(name))


class History:
    def __init__(self, connection):
        self.connection = connection
        self.scrubber = Scrubber(KEY)

    async def store(self, scheduler, entries, *, cluster="test", sizes=lambda: 2000):
        start = 0
        while start < len(entries):
            batch = entries[start : start + sizes()]
            await store_batch(self.connection, cluster, SCHEDULERS[scheduler], batch, self.scrubber)
            start += len(batch)

    async def add(self, scheduler, *documents):
        await self.store(scheduler, stamped(scheduler, documents))
        assert await self.rows("SELECT error FROM rejects") == []

    async def import_file(self, path, cluster):
        """As `alloclog import` does, without the cost of starting it."""
        work = Import(self.scrubber, cluster)
        with RecordFile(str(path)) as file:
            for batch in work.batches(file):
                await work.store(self.connection, batch)
        assert work.tally.rejected == 0, work.tally.first_rejects

    async def repeat_revision(self, position):
        """Make a long history cheaply, for a test of how much a query reads."""
        statement = """
            INSERT INTO alloclog_data.revisions
                (position, observed_at, epoch, lineage, form, live, cluster, kind, id, digest, payload)
            SELECT n, observed_at, epoch, lineage, form, live, cluster, kind, id, digest, payload
            FROM alloclog_data.revisions, generate_series(10, 5000) n WHERE position = $1"""
        assert await self.connection.execute(statement, position) != "INSERT 0 0"

    async def revisions_read(self):
        """A count that grows with each row that the current transaction reads."""
        sql = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'revisions'"
        return await self.connection.fetchval(sql)

    async def rows(self, sql, *arguments):
        return (await query(self.connection, sql, *arguments)).dicts()

    async def tuples(self, sql, *arguments):
        return list((await query(self.connection, sql, *arguments)).rows)

    async def one(self, sql, *arguments):
        [row] = await self.tuples(sql, *arguments)
        return row

    async def snapshot(self, cluster="test"):
        """Every row of every view, without the cluster's name."""
        views = {}
        for view in VIEWS:
            where = "" if view == "causes" else f"WHERE cluster = '{cluster}'"
            rows = await self.tuples(f"SELECT (to_jsonb(v) - 'cluster')::text FROM {view} v {where}")
            views[view] = sorted(text for (text,) in rows)
        return views


def _first_difference(rows):
    alike = next((n for n, pair in enumerate(zip(*rows[:2], strict=False)) if len(set(pair)) > 1), 0)
    start = max(alike - 100, 0)
    return [f"{row[:60]} ... {row[start : start + 600]}" for row in rows[:2]]


def assert_same(found, wanted):
    for view in wanted:
        differing = sorted(set(found[view]) ^ set(wanted[view]))
        assert not differing, f"{view}: " + "\n".join(_first_difference(differing))
        assert len(found[view]) == len(wanted[view]), view


@contextlib.asynccontextmanager
async def open_history(url):
    async with Database(url, None, writes=True).session() as connection:
        yield History(connection)
