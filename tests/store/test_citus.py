"""`db distribute`. What needs Citus runs where ALLOCLOG_TEST_DATABASE_URL names one; see docs/citus.md."""

import pytest

from listener.store.schema.citus import run_migration
from listener.store.transactions import transaction
from listener.store.upkeep.tallies import tally
from tests.support.command import Alloclog
from tests.support.history import assert_same, recording
from tools.lab.citus import CitusDatabases

CLUSTERS = {
    "nomad": "nomad/failures-1.11",
    "kubernetes": "kubernetes/failures-1.34",
    "shop": "kubernetes/kubelet-1.34-shop",
}
TABLES = """
    SELECT oid::regclass::text AS name, colocationid FROM pg_class c
    JOIN pg_attribute ON attrelid = c.oid LEFT JOIN pg_dist_partition ON logicalrelid = c.oid
    WHERE relnamespace = 'alloclog_data'::regnamespace AND relkind = 'r' AND attname = 'cluster'"""
SOURCES = """
    SELECT viewname::text FROM pg_views WHERE schemaname = 'alloclog'
    UNION ALL
    SELECT proname || '(''2026-12-25T00:00Z'', ''2026-12-25T12:00Z'')' FROM pg_proc
    WHERE pronamespace = 'alloclog'::regnamespace AND pronargs - pronargdefaults <= 2
        AND proargtypes[0] = 'timestamptz'::regtype AND proargtypes[1] = 'timestamptz'::regtype
    UNION ALL SELECT 'overdue(''2026-12-30T00:00Z'')'"""


@pytest.fixture
def citus(postgres):
    if not isinstance(postgres, CitusDatabases):
        pytest.skip("ALLOCLOG_TEST_DATABASE_URL names no Citus")


def test_without_citus_it_says_what_is_needed(alloclog, postgres):
    if isinstance(postgres, CitusDatabases):
        pytest.skip("this is a Citus")
    assert "the coordinator of a Citus cluster" in alloclog("db", "distribute", status=1).stderr


def test_it_creates_no_private_database(tmp_path):
    assert "private database has no Citus" in Alloclog(tmp_path / "data")("db", "distribute", status=2).stderr
    assert not (tmp_path / "data").exists()


async def test_citus_could_distribute_every_table_of_history(history):
    """It demands that each unique index has the column by which the table is spread."""
    sql = """
        SELECT DISTINCT relname::text FROM pg_class c
        LEFT JOIN pg_attribute ON attrelid = c.oid AND attname = 'cluster'
        LEFT JOIN pg_index ON indrelid = c.oid AND indisunique
        WHERE relnamespace = 'alloclog_data'::regnamespace AND relkind = 'r'
            AND (attnum IS NULL OR NOT attnum = ANY (indkey))"""
    assert {name for (name,) in await history.tuples(sql)} == {"migrations", "alembic_version", "redactions"}


@pytest.mark.usefixtures("citus", "empty_database")
async def test_distributing_filled_tables_changes_no_view_and_no_report(history, alloclog):
    async def everything():
        found = {}
        for (source,) in await history.tuples(SOURCES):
            for where in ("true",) if source == "causes" else ("true", "cluster = 'kubernetes'"):
                rows = await history.tuples(f"SELECT r::text FROM {source} r WHERE {where}")
                found[f"{source} WHERE {where}"] = [text for (text,) in rows]
        return found

    for cluster, name in CLUSTERS.items():
        await history.store(name.partition("/")[0], recording(name), cluster=cluster)
    assert [step async for step in tally(history.connection)]
    before = await everything()
    assert len(before) > 60
    done = alloclog("db", "distribute")
    tables = await history.rows(TABLES)
    assert f"distributed {len(tables)} tables" in done.stderr
    assert [line.partition(": on ")[0] for line in done.stdout.splitlines()] == sorted(CLUSTERS)
    assert len({table["colocationid"] for table in tables} - {None}) == 1
    assert await history.one("SELECT pg_relation_size('alloclog_data.revisions')") == (0,)
    assert "distributed already" in alloclog("db", "distribute").stderr
    assert_same(await everything(), before)
    assert not [step async for step in tally(history.connection)]
    assert await history.one("SELECT count(*) FROM alloclog_data.tallied") == (0,)


@pytest.mark.usefixtures("citus")
async def test_a_later_migrations_tables_and_reports_are_distributed_too(history):
    await history.store("nomad", recording(CLUSTERS["nomad"]))
    script = """
        ALTER TABLE runs ADD later text;
        CREATE INDEX runs_later ON runs (later);
        -- It's a comment; with a semicolon.
        CREATE TABLE notes (cluster text COLLATE "C" PRIMARY KEY, note text);
        INSERT INTO notes VALUES ('test', 'it''s; kept');
        CREATE OR REPLACE VIEW alloclog.rejects AS
            SELECT cluster, at, error, payload, note FROM rejects JOIN notes USING (cluster);
        CREATE FUNCTION alloclog.later(n text) RETURNS SETOF bigint LANGUAGE sql STABLE
            AS $$ SELECT count(*) FROM alloclog.failures WHERE cluster = n; $$"""
    async with transaction(history.connection):
        await run_migration(history.connection, script)
    [colocation] = {table["colocationid"] for table in await history.rows(TABLES)}
    assert colocation is not None
    assert await history.tuples("TABLE alloclog_data.notes") == [("test", "it's; kept")]
    assert await history.one("SELECT * FROM later('test')") == await history.one("SELECT count(*) FROM failures")
