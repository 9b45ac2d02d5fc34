"""What earlier releases stored. Each archive holds a release's dump of a database, its export of the same, and a spool.

That of 0.2.0 is full of canaries that its masks missed. Its `inputs.json` has the objects that held them.
"""

import asyncio
import contextlib
import json
import re
import tarfile
from pathlib import Path

import asyncpg
import pytest

from listener.cli.database import existing
from listener.model.entries import RULES_VERSION
from listener.model.retention import Limits
from listener.pipeline.batches import drain
from listener.pipeline.scrubber import Scrubber
from listener.pipeline.spool_file import SpoolFile
from listener.service.upkeep import Upkeep
from listener.sources import SCHEDULERS
from listener.store.connection import connect
from listener.store.database import Database, IncompatibleDatabaseError
from listener.store.logs import read_logs
from listener.store.releases import HEAD
from listener.store.schema import migrations
from listener.store.transactions import transaction
from listener.upkeep import upgrade as upgrades
from listener.upkeep.upgrade import upgrade
from tests.support.command import Alloclog
from tests.support.history import KEY, History, assert_same, open_history, recording, stamped
from tests.support.waiting import until
from tests.upkeep.support import column, everything, everything_stored, prune
from tools.lab.citus import CitusDatabases

pytestmark = [pytest.mark.usefixtures("empty_database"), pytest.mark.slow_after_first]

CLUSTERS = ("nomad", "kubernetes")
BOTH = pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
WITH_KEY = {"ALLOCLOG_MASK_KEY": KEY.decode()}
USERS_VIEW = """
    CREATE VIEW public.mine AS
    SELECT a.*, i.state AS outcome, (SELECT count(*) FROM alloclog.gaps) AS gaps,
        (SELECT count(*) FROM alloclog.revisions r WHERE r.cluster = a.cluster AND r.id = a.id) AS revisions
    FROM alloclog.allocations a JOIN alloclog.job_instances i ON i.cluster = a.cluster AND i.id = a.job_instance_id"""

GRANT_OF_0_2_0 = """
    GRANT USAGE ON SCHEMA alloclog TO {0}; GRANT SELECT ON ALL TABLES IN SCHEMA alloclog TO {0};
    ALTER DEFAULT PRIVILEGES IN SCHEMA alloclog GRANT SELECT ON TABLES TO {0}"""


def stored(release, name):
    with tarfile.open(Path(__file__).with_name(f"release-{release}.tar.xz")) as archive:
        return archive.extractfile(name).read()


def inputs(cluster):
    """What the database of 0.2.0 was made from, as today's intake takes it."""
    name = {"nomad": "nomad/docker-1.11", "kubernetes": "kubernetes/kubelet-1.34"}[cluster]
    return recording(name) + stamped(cluster, json.loads(stored("0.2.0", "inputs.json"))[cluster])


@pytest.fixture
def release():
    return "0.2.0"


@pytest.fixture
async def old(database_url, postgres, release):
    """A connection that migrates nothing."""
    if isinstance(postgres, CitusDatabases):
        pytest.skip("a dump needs a database without the schemas")
    connection = await connect(database_url)
    await connection.execute(stored(release, "database.sql").decode() + USERS_VIEW)
    yield History(connection)
    await connection.close()


def canaries(stored):
    return set(re.findall(rb"canary-[a-z]+-\d+", stored))


async def finish(history):
    return [cluster async for cluster in upgrade(history.connection, history.scrubber)]


async def assert_as_if_recorded_today(history):
    for cluster in CLUSTERS:
        async with transaction(history.connection):
            tails = [tail async for page in read_logs(history.connection, cluster) for tail in page]
        await history.store(cluster, inputs(cluster) + tails, cluster=f"new-{cluster}")
        found, wanted = [await everything(history, name) for name in (cluster, f"new-{cluster}")]
        assert_same(found, {view: rows for view, rows in wanted.items() if view != "rejects"})


@pytest.mark.parametrize(("release", "way"), [("0.1.0", "upgrade"), ("0.2.0", "import")])
@pytest.mark.slow
async def test_an_earlier_releases_tails_start_their_age_when_they_come_in(old, way, alloclog):
    await old.connection.execute("""
        INSERT INTO alloclog_data.logs (cluster, allocation_id, run_id, stream, task, captured_at, text)
        VALUES ('nomad', 'a', 'a/main/0', 'stderr', 'main', now() - interval '100 days', 'boom')""")
    tails = await column(old, "SELECT run_id FROM logs ORDER BY 1")
    assert tails
    alloclog("db", "upgrade", env=WITH_KEY)
    if way == "import":
        exported = alloclog("export").stdout
        await old.connection.execute("DELETE FROM alloclog_data.logs")
        alloclog("import", "-", stdin=exported, env=WITH_KEY)
    alloclog("db", "retire", "nomad", env=WITH_KEY)
    alloclog("db", "retire", "kubernetes", env=WITH_KEY)
    alloclog("db", "prune")
    assert await column(old, "SELECT run_id FROM logs ORDER BY 1") == tails


@BOTH
async def test_an_upgrade_keeps_all_history_and_gives_the_rows_that_its_export_gives(
    old, release, alloclog, postgres, tmp_path
):
    queries = [
        "SELECT cluster, id, revisions FROM mine",
        "TABLE changes",
        "SELECT id, kind, position, form, observed_at, stored_at FROM alloclog_data.revisions",
        "SELECT cluster, run_id, stream, captured_at FROM logs",
        "SELECT cluster, at FROM rejects",
        "TABLE coverage",
    ]
    before = {query: await column(old, f"SELECT q::text FROM ({query}) q") for query in queries}
    assert before[queries[0]]

    first = alloclog("sql", "SELECT count(*) > 0 AS filled FROM resources", "--format", "json", env=WITH_KEY)
    assert json.loads(first.stdout) == [{"filled": True}]
    assert "nomad: its old history has today's masks and rules" in (
        first.stderr + alloclog("db", "upgrade", env=WITH_KEY).stderr
    )
    assert_same({query: await column(old, f"SELECT q::text FROM ({query}) q") for query in queries}, before)
    assert "earlier release" not in alloclog("db", "upgrade").stderr

    (tmp_path / "export.ndjson").write_bytes(stored(release, "export.ndjson"))
    url = postgres.create_database(migrated=True)
    alloclog("import", tmp_path / "export.ndjson", env={"ALLOCLOG_DATABASE_URL": url, **WITH_KEY})
    async with open_history(url) as fresh:
        assert canaries(await everything_stored(fresh, url)) == set()
        for cluster in CLUSTERS:
            upgraded = await everything(old, cluster)
            assert upgraded["resources"]
            assert_same(upgraded, await everything(fresh, cluster))
    postgres.drop_database(url)


async def test_old_history_gets_todays_masks_and_verdicts_and_no_revision_doubles(old, database_url):
    await old.connection.execute("""
        UPDATE alloclog_data.allocations SET cause = 'deadline' WHERE cause = 'oom_killed';
        INSERT INTO alloclog_data.faults (cluster, id, allocation_id, cause)
        VALUES ('nomad', 'a1/old', 'a1', 'evicted');
        INSERT INTO alloclog_data.instances (cluster, id, labels) VALUES ('nomad', 'by an old rule', '{}')""")
    async with open_history(database_url) as history:
        assert b"canary-meta" in await everything_stored(history, database_url)
        await finish(history)
        assert canaries(await everything_stored(history, database_url)) == set()
        assert all("as reader with [masked:" in text for text in await column(history, "SELECT text FROM logs"))
        for cluster in CLUSTERS:
            await history.store(cluster, inputs(cluster), cluster=cluster)
        await assert_as_if_recorded_today(history)


@pytest.mark.parametrize("stage", ["revisions", "verdicts", "leftovers"])
async def test_recording_goes_on_in_every_stage_and_the_views_stay_whole(old, database_url, monkeypatch, stage):
    """The later half of the revisions is deleted, and all come again in the middle of the stage."""
    monkeypatch.setattr(upgrades, "_ROWS", 40)
    states = "SELECT cluster, id, state FROM allocations ORDER BY 1, 2"
    async with open_history(database_url) as history:
        before, replayed = await history.tuples(states), set()
        await history.connection.execute("""
            DELETE FROM alloclog_data.revisions r WHERE position > (
                SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY position) FROM alloclog_data.revisions
                WHERE cluster = r.cluster)""")
        async for cluster in upgrade(history.connection, history.scrubber):
            reached = await history.rows("SELECT FROM upgrades WHERE stage = $1 AND done > 0", stage)
            if cluster not in replayed and (
                reached or await history.rows("SELECT FROM upgrades WHERE stage = 'leftovers'")
            ):
                replayed.add(cluster)
                await history.store(cluster, inputs(cluster), cluster=cluster)
            if stage == "revisions":
                assert await history.tuples(states) == before
        assert replayed == set(CLUSTERS)
        await assert_as_if_recorded_today(history)
        assert await column(history, "SELECT DISTINCT rules FROM alloclog_data.dossiers") == [RULES_VERSION]


@BOTH
async def test_recording_reads_every_old_dossier_before_the_upgrade_has_begun(old, database_url):
    async with open_history(database_url) as history:
        rejects = await history.rows("TABLE rejects")
        await history.connection.execute("DELETE FROM alloclog_data.revisions")
        for cluster in CLUSTERS:
            await history.store(cluster, inputs(cluster), cluster=cluster)
        assert await history.rows("TABLE rejects") == rejects


async def test_two_processes_share_the_work_and_a_listener_does_it_in_the_background(old, database_url, monkeypatch):
    monkeypatch.setattr(upgrades, "_ROWS", 100)
    async with open_history(database_url) as one, open_history(database_url) as other:
        listener = Upkeep(Database(database_url, None, writes=True), other.scrubber, Limits())
        await asyncio.gather(finish(one), listener.do_round(other.connection))
        assert await one.rows("TABLE upgrades") == []
        await assert_as_if_recorded_today(one)


async def test_logs_wait_for_the_listeners_key_and_status_says_so(old, database_url, alloclog):
    async with open_history(database_url) as history:
        assert [step async for step in upgrade(history.connection, Scrubber(b"an administrator's"))]
        logs = "".join(await column(history, "SELECT text FROM logs"))
        assert ("canary-log" in logs, "canary-own" in logs) == (False, True)
        assert "nomad: upgrading: old logs can hold their tasks' own secrets" in alloclog("status").stderr
        await finish(history)
        assert "canary-" not in "".join(await column(history, "SELECT text FROM logs"))
    assert {row["upgrade"] for row in alloclog.json("status")} == {None}


async def test_a_reader_that_migrates_leaves_a_long_upgrade_to_others(
    old, database_url, alloclog, monkeypatch, capsys, tmp_path
):
    monkeypatch.setenv("ALLOCLOG_DATABASE_URL", database_url)
    monkeypatch.setenv("ALLOCLOG_DATA_DIR", str(tmp_path))
    monkeypatch.setattr("listener.cli.database._CATCH_UP_SECONDS", 0)
    monkeypatch.setattr(upgrades, "_ROWS", 10)
    async with existing(None) as connection:
        assert "until `alloclog run` or `alloclog db upgrade`" in capsys.readouterr().err
        history = History(connection)
        await anext(upgrade(connection, history.scrubber))
        assert (
            "kubernetes: upgrading: step 1 of 5, masking and reading old revisions again, " in alloclog("status").stderr
        )
        await history.store("nomad", recording("nomad/docker-1.11"))
        await connection.execute("UPDATE alloclog_data.clusters SET rules = 2 WHERE cluster = 'test'")
        assert await prune(history, "nomad") == {}


async def test_a_reader_never_migrates_under_a_running_listener(old, database_url):
    await old.connection.execute("""
        INSERT INTO alloclog_data.leases (cluster, stream, listener, alive_until, optional, spool_records, spool_bytes)
        VALUES ('nomad', 'events', 'x', now() + interval '1 hour', false, 0, 0)""")
    with pytest.raises(IncompatibleDatabaseError, match="an older release is recording"):
        await Database(database_url, None, writes=False).connect()
    assert await column(old, "SELECT max(name) FROM alloclog_data.migrations") == ["0002"]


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


@pytest.mark.parametrize("logs", [False, True])
async def test_a_role_that_was_granted_before_keeps_its_rights_and_gains_none(old, alloclog, postgres, tmp_path, logs):
    role = f"earlier_reader_{logs}".lower()
    postgres.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'pw'")
    await old.connection.execute(GRANT_OF_0_2_0.format(role))
    if not logs:
        await old.connection.execute(f"REVOKE SELECT ON alloclog.logs FROM {role}")
    alloclog("db", "upgrade", env=WITH_KEY)
    closed = f"""
        SELECT relname FROM pg_class WHERE relnamespace = 'alloclog'::regnamespace
            AND NOT has_table_privilege('{role}', oid, 'SELECT')"""
    assert await column(old, closed) == ([] if logs else ["logs"])
    reader = Alloclog(tmp_path / "reader", f"postgresql://{role}:pw@{alloclog.url.partition('@')[2]}")
    assert bool(await reader.rows("SELECT id FROM failures WHERE excerpt IS NOT NULL")) == logs
    advice = re.search("`alloclog (.*)`", reader("history", "docker-oom-restarts", status=1).stderr)[1].split()
    alloclog(*advice)
    assert await column(old, closed) == ([] if logs else ["logs"])
    assert reader.json("history", "docker-oom-restarts")


@BOTH
async def test_its_spool_is_stored_with_todays_masks(old, release, database_url, tmp_path):
    (tmp_path / "1.sqlite").write_bytes(stored(release, "spool.sqlite"))
    count = "SELECT (SELECT count(*) FROM revisions WHERE origin = 'live') + (SELECT count(*) FROM logs)"
    async with open_history(database_url) as history:
        await finish(history)
        (before,), rejects = await history.one(count), await history.rows("TABLE rejects")
        with contextlib.closing(SpoolFile.claim(tmp_path / "1.sqlite")) as spool:
            records = spool.read().backlog.records
            await drain(history.connection, "nomad", SCHEDULERS["nomad"], spool, history.scrubber)
        assert await history.one(count) == (before + records,) != (before,)
        assert await history.rows("TABLE rejects") == rejects
        assert canaries(await everything_stored(history, database_url)) == set()


@BOTH
async def test_an_upgrade_is_no_news_to_tail_or_the_webhook(old, database_url):
    await old.connection.execute("""
        INSERT INTO alloclog_data.webhooks VALUES ('nomad', 'epoch', 'infinity'), ('kubernetes', 'epoch', 'infinity');
        UPDATE alloclog_data.revisions SET live = true;
        DELETE FROM alloclog_data.runs; DELETE FROM alloclog_data.faults""")
    changes = await old.tuples("SELECT * FROM changes ORDER BY 1, 2")
    async with open_history(database_url) as history:
        await finish(history)
        assert await history.rows("SELECT id FROM failures")
        assert await history.tuples("SELECT * FROM changes ORDER BY 1, 2") == changes
        assert await history.rows("TABLE alloclog_data.outbox") == []
        await history.store("nomad", recording("nomad/failures-1.11")[:20])
        assert await finish(history) == []


async def test_a_migration_lets_readers_pass_while_a_long_one_holds_it_up(old, database_url, monkeypatch):
    async def migrate():
        async with Database(database_url, None, writes=True).session():
            pass

    holder = await connect(database_url)
    await holder.execute("BEGIN; SELECT count(*) FROM alloclog.revisions")
    upgrading = asyncio.create_task(migrate())
    await until(lambda: old.rows("SELECT pid FROM pg_locks WHERE NOT granted AND locktype = 'relation'"))
    assert await asyncio.wait_for(old.rows("SELECT id FROM revisions"), 60)
    assert not upgrading.done()

    monkeypatch.setattr(migrations, "PATIENCE_SECONDS", 0)
    with pytest.raises(asyncpg.LockNotAvailableError, match="a long transaction"):
        await Database(database_url, None, writes=True).connect()
    await holder.close()
    await upgrading
    assert await old.rows("TABLE alloclog_data.upgrades") == []


async def test_a_migration_goes_on_when_its_caller_stops_waiting(old, database_url):
    await old.connection.execute(f"SELECT pg_advisory_lock({migrations._LOCK})")
    async with Database(database_url, None, writes=True) as database:
        connecting = asyncio.create_task(database.connect())
        await until(lambda: old.rows("SELECT pid FROM pg_locks WHERE NOT granted AND locktype = 'advisory'"))
        connecting.cancel()
        await asyncio.wait([connecting])
        await old.connection.execute("SELECT pg_advisory_unlock_all()")
        await until(lambda: old.rows("SELECT 1 FROM pg_views WHERE viewname = 'rollouts'"))
    assert await old.one("SELECT max(name) FROM alloclog_data.migrations") == (HEAD,)
