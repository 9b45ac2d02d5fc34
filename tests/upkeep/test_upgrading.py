"""What release 0.1.0 stored. The archive holds its dump of a database, its export of the same, and a spool of its."""

import asyncio
import contextlib
import json
import tarfile
from pathlib import Path

import asyncpg
import pytest

from listener.cli.database import existing
from listener.pipeline.spool_file import SpoolFile
from listener.store.connection import connect
from listener.store.database import Database, IncompatibleDatabaseError
from listener.store.schema import migrations
from listener.upkeep.upgrade import backfill
from tests.support import payloads
from tests.support.history import VIEWS, History, assert_same, open_history, recording
from tests.support.waiting import until
from tests.upkeep.support import column, everything
from tools.lab.citus import CitusDatabases

pytestmark = pytest.mark.usefixtures("empty_database")

CLUSTERS = ("nomad", "kubernetes")
USERS_VIEW = """
    CREATE VIEW public.mine AS
    SELECT a.*, i.state AS outcome, (SELECT count(*) FROM alloclog.gaps) AS gaps,
        (SELECT count(*) FROM alloclog.revisions r WHERE r.cluster = a.cluster AND r.id = a.id) AS revisions
    FROM alloclog.allocations a JOIN alloclog.job_instances i ON i.cluster = a.cluster AND i.id = a.job_instance_id"""


def stored(name):
    with tarfile.open(Path(__file__).with_name("release-0.1.0.tar.xz")) as archive:
        return archive.extractfile(name).read()


@pytest.fixture
async def old(database_url, postgres):
    """A connection that migrates nothing."""
    if isinstance(postgres, CitusDatabases):
        pytest.skip("release 0.1.0 knew no Citus, and its dump needs a database without the schemas")
    connection = await connect(database_url)
    await connection.execute(stored("database.sql").decode() + USERS_VIEW)
    yield History(connection)
    await connection.close()


async def test_an_upgrade_keeps_all_rows_and_fills_the_new_views_as_a_fresh_import_does(
    old, alloclog, postgres, tmp_path
):
    queries = ["TABLE mine", "TABLE changes", "SELECT id, stored_at FROM alloclog_data.revisions"]
    for view in VIEWS:
        names = await column(
            old, f"SELECT attname FROM pg_attribute WHERE attrelid = '{view}'::regclass AND attnum > 0"
        )
        queries.append(f"SELECT {', '.join(names)} FROM {view}")
    before = {query: await column(old, f"SELECT q::text FROM ({query}) q") for query in queries}
    assert before["TABLE mine"]

    first = alloclog("sql", "SELECT count(*) > 0 AS filled FROM resources", "--format", "json")
    assert "revisions of an earlier release are up to date" in first.stderr
    assert json.loads(first.stdout) == [{"filled": True}]
    assert_same({query: await column(old, f"SELECT q::text FROM ({query}) q") for query in queries}, before)
    assert "earlier release" not in alloclog("db", "upgrade").stderr

    (tmp_path / "export.ndjson").write_bytes(stored("export.ndjson"))
    url = postgres.create_database(migrated=True)
    alloclog("import", tmp_path / "export.ndjson", env={"ALLOCLOG_DATABASE_URL": url})
    async with open_history(url) as fresh:
        for cluster in CLUSTERS:
            upgraded = await everything(old, cluster)
            assert upgraded["resources"]
            assert_same(upgraded, await everything(fresh, cluster))
    postgres.drop_database(url)


async def test_a_reader_that_migrates_leaves_a_long_replay_to_others(old, database_url, monkeypatch, capsys):
    monkeypatch.setenv("ALLOCLOG_DATABASE_URL", database_url)
    monkeypatch.setattr("listener.cli.database._CATCH_UP_SECONDS", 0)
    async with existing(None) as connection:
        assert "until `alloclog run` or `alloclog db upgrade`" in capsys.readouterr().err
        assert [step async for step in backfill(connection)]


@pytest.mark.parametrize("hindrance", ["another role", "read-only", "only the views"])
async def test_a_reader_that_may_not_migrate_says_who_can(old, database_url, postgres, hindrance):
    name = await old.connection.fetchval("SELECT current_database()")
    if hindrance == "read-only":
        postgres.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    elif hindrance == "only the views":
        for owned in ("TABLE alloclog_data.migrations", "SCHEMA alloclog_data"):
            postgres.execute(f"ALTER {owned} OWNER TO pg_monitor", database=name)
    else:
        postgres.execute(
            "ALTER TABLE alloclog_data.migrations OWNER TO pg_monitor",
            "GRANT SELECT ON alloclog_data.migrations TO PUBLIC",
            database=name,
        )
    with pytest.raises(IncompatibleDatabaseError, match="run `alloclog db upgrade` as its owner"):
        await Database(database_url, None, writes=False).connect()


async def test_its_spool_is_stored(old, database_url, tmp_path):
    (tmp_path / "1.sqlite").write_bytes(stored("spool.sqlite"))
    with contextlib.closing(SpoolFile.claim(tmp_path / "1.sqlite")) as spool:
        records, entries = spool.read().backlog.records, spool.take(0, 10_000, 2**30).entries
    async with open_history(database_url) as history:
        await history.store("nomad", entries, cluster="nomad")
        assert await history.one("SELECT count(*) FROM revisions WHERE origin = 'live'") == (records,) != (0,)
        assert await history.rows("TABLE rejects") == []


async def test_replaying_is_no_news_even_where_it_writes_rows_again(old, database_url):
    await old.connection.execute("""
        INSERT INTO alloclog_data.webhooks VALUES ('nomad', 'epoch', 'infinity'), ('kubernetes', 'epoch', 'infinity');
        UPDATE alloclog_data.revisions SET live = true;
        DELETE FROM alloclog_data.dossiers; DELETE FROM alloclog_data.runs; DELETE FROM alloclog_data.faults""")
    changes = await old.tuples("SELECT * FROM changes ORDER BY 1, 2")
    async with open_history(database_url) as history:
        done = sum([count async for _, count in backfill(history.connection)])
        assert await history.one("SELECT count(*) FROM revisions") == (done,)
        assert await history.rows("SELECT id FROM failures")
        assert await history.tuples("SELECT * FROM changes ORDER BY 1, 2") == changes
        assert await history.rows("TABLE alloclog_data.outbox") == []
        await history.store("nomad", recording("nomad/failures-1.11")[:20])
        assert [step async for step in backfill(history.connection)] == []


async def test_catching_up_ends_though_the_earlier_release_records_on(history):
    await history.add("kubernetes", payloads.node(1, 0, "True"))
    as_if_earlier = "UPDATE alloclog_data.revisions SET rules = DEFAULT"
    await history.connection.execute(as_if_earlier)
    steps = 0
    async for _ in backfill(history.connection):
        await history.connection.execute(as_if_earlier)
        assert (steps := steps + 1) == 1
    assert steps == 1


async def test_a_migration_lets_readers_pass_while_a_long_one_holds_it_up(old, database_url, monkeypatch):
    async def upgrade():
        async with Database(database_url, None, writes=True).session():
            pass

    holder = await connect(database_url)
    await holder.execute("BEGIN; SELECT count(*) FROM alloclog.revisions")
    upgrading = asyncio.create_task(upgrade())
    await until(lambda: old.rows("SELECT pid FROM pg_locks WHERE NOT granted AND locktype = 'relation'"))
    assert await asyncio.wait_for(old.rows("SELECT id FROM revisions"), 60)
    assert not upgrading.done()

    monkeypatch.setattr(migrations, "PATIENCE_SECONDS", 0)
    with pytest.raises(asyncpg.LockNotAvailableError, match="a long transaction"):
        await Database(database_url, None, writes=True).connect()
    await holder.close()
    await upgrading
    assert await old.rows("TABLE alloclog_data.tombstones") == []
