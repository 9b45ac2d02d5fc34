import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from listener import __version__
from listener.model.entries import Reject
from listener.store.connection import connect
from listener.store.database import HEAD
from tests.analysis.stories import Story
from tests.support import payloads
from tests.support.command import Alloclog
from tests.support.history import recording
from tests.support.recordings import expected, path_of
from tools.lab.postgres import PostgresLab

pytestmark = pytest.mark.slow_after_first

ALLOCATIONS = len(expected("nomad/failures-1.11")["allocations"]) + len(expected("kubernetes/failures-1.34")["pods"])


async def execute(url, statement):
    connection = await connect(url)
    try:
        return await connection.execute(statement)
    finally:
        await connection.close()


@pytest.mark.usefixtures("empty_database")
async def test_processes_that_start_at_once_migrate_once(alloclog):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: alloclog("db", "upgrade"), range(4)))
    applied = await alloclog.rows("SELECT name FROM alloclog_data.migrations ORDER BY name")
    assert [row["name"] for row in applied] == [f"{number:04}" for number in range(1, int(HEAD) + 1)]


async def test_a_newer_schema_is_refused_only_if_it_says_so(alloclog):
    alloclog("db", "upgrade")
    await execute(
        alloclog.url,
        """INSERT INTO alloclog_data.migrations VALUES ('9998', '0.1.0');
        UPDATE alloclog_data.alembic_version SET version_num = '9998'""",
    )
    alloclog("import", path_of("kubernetes/kubelet-1.34-outage"))
    await execute(alloclog.url, "INSERT INTO alloclog_data.migrations VALUES ('9999', '0.10.0')")
    for command in (["db", "upgrade"], ["ls"]):
        assert f"needs alloclog 0.10.0 or later, and this is {__version__}" in alloclog(*command, status=1).stderr


def test_the_views_work_on_postgresql_15(tmp_path):
    with PostgresLab(tmp_path / "postgres", version=15) as lab:
        alloclog = Alloclog(tmp_path / "data", lab.create_database())
        alloclog("import", path_of("nomad/failures-1.11"), path_of("kubernetes/failures-1.34"))
        views = alloclog.json("sql", "SELECT viewname FROM pg_views WHERE schemaname = 'alloclog'")
        counts = ", ".join(f"(SELECT count(v::text) FROM {v['viewname']} v) AS {v['viewname']}" for v in views)
        assert alloclog.json("sql", f"SELECT {counts}")[0]["allocations"] == ALLOCATIONS


@pytest.mark.parametrize(
    "command", [["ls"], ["status"], ["sql", "SELECT 1"], ["export"], ["db", "url"], ["db", "rebuild"]]
)
def test_a_command_that_only_reads_creates_no_private_database(tmp_path, command):
    assert "nothing has been recorded" in Alloclog(tmp_path / "data")(*command, status=1).stderr
    assert not (tmp_path / "data").exists()


@pytest.mark.usefixtures("empty_database")
async def test_a_command_that_only_reads_creates_no_schema(alloclog):
    assert "holds no history yet" in alloclog("ls", status=1).stderr
    assert await alloclog.rows("SELECT 1") is None


def with_login(url, role):
    parts = urlsplit(url)
    return parts._replace(netloc=f"{role}:pw@{parts.hostname}:{parts.port}").geturl()


@pytest.mark.parametrize("flags", [[], ["--no-logs"]])
async def test_a_granted_role_reads_the_views_and_changes_nothing(alloclog, postgres, tmp_path, flags):
    role = f"Analyst{len(flags)}"
    postgres.execute(f"CREATE ROLE \"{role}\" LOGIN PASSWORD 'pw'")
    alloclog("import", path_of("nomad/failures-1.11"))
    alloclog("db", "grant", role)
    alloclog("db", "grant", role, *flags)
    reader = Alloclog(tmp_path / "reader", with_login(alloclog.url, role))
    views = [
        row["viewname"] for row in await alloclog.rows("SELECT viewname FROM pg_views WHERE schemaname = 'alloclog'")
    ]
    for view in set(views) - {"logs"}:
        await reader.rows(f"TABLE {view}")
    assert (
        reader.json("ls", "--at", "2026-12-25T11:34:05Z") == alloclog.json("ls", "--at", "2026-12-25T11:34:05Z") != []
    )
    reader("status")
    reader("why", "exit-3")
    reader("sql", "TABLE logs", status=1 if flags else 0)
    assert "permission denied" in reader("sql", "TABLE alloclog_data.revisions", status=1).stderr
    for statement in (
        "DELETE FROM alloclog.rejects",
        "UPDATE alloclog.task_runs SET cause = NULL",
        "CREATE TABLE alloclog.t ()",
    ):
        with pytest.raises(Exception, match="permission denied"):
            await execute(reader.url, statement)


@pytest.mark.parametrize("flags", [[], ["--no-logs"]])
async def test_what_came_from_a_log_shows_only_to_a_role_that_may_read_logs(
    alloclog, history, postgres, tmp_path, flags
):
    role, story = f"oncall{len(flags)}", Story()
    postgres.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'pw'")
    for n in range(6):
        story.run(f"job{n % 3}", f"node{n % 2}", n, "ValueError: the canary is no number")
    await story.store(history)
    alloclog("db", "grant", role, *flags)
    reader = Alloclog(tmp_path / "reader", with_login(alloclog.url, role))
    views = await alloclog.rows("SELECT viewname FROM pg_views WHERE schemaname = 'alloclog' AND viewname <> 'logs'")
    showing = {view for (view,) in map(dict.values, views) if "canary" in str(await reader.rows(f"TABLE {view}"))}
    assert showing == (set() if flags else {"failures", "failure_signatures"})
    [incident] = await reader.rows("SELECT * FROM incidents()")
    assert (incident["suspect_kind"], incident["error"] is None) == ("shared", bool(flags))
    for target in (incident["id"], "job0"):
        assert ("canary" in reader("why", target, "--format", "json").stdout) == (not flags)
    period = ("--since", payloads.rfc(-1), "--until", payloads.rfc(60))
    explained, listed = reader("why", incident["id"]).stdout, reader("incidents", *period).stdout
    assert incident["id"] in listed
    assert "blame: workload); but suspect something that several jobs share" in explained
    assert ["withheld" in text for text in (explained, listed)] == [bool(flags)] * 2
    assert "no error line" not in listed


async def test_a_granted_role_gets_the_history_and_an_export_of_what_it_may_see(alloclog, history, postgres, tmp_path):
    postgres.execute("CREATE ROLE auditor LOGIN PASSWORD 'pw'")
    reader, story = Alloclog(tmp_path / "reader", with_login(alloclog.url, "auditor")), Story()
    for n in range(2):
        story.run(f"job{n}", "node", n, "ValueError: the canary is no number, hunter2-hunter2")
    await story.store(history)
    await history.store("kubernetes", [*recording("kubernetes/kubelet-1.34"), Reject(1, "no kind", "{}")], cluster="k")
    alloclog("db", "redact", stdin="hunter2-hunter2")
    await history.connection.execute(
        "DELETE FROM alloclog_data.logs WHERE run_id = (SELECT min(run_id) FROM alloclog_data.logs)"
    )
    whole = alloclog("export")
    assert whole.stderr == ""

    def without(*records):
        lines = whole.stdout.splitlines()
        assert set(records) <= {json.loads(line)["record"] for line in lines}
        return [line for line in lines if json.loads(line)["record"] not in records]

    async def readable():
        query = """
            SELECT relname FROM pg_class WHERE relnamespace = 'alloclog_data'::regnamespace AND relkind IN ('r', 'v')
                AND has_any_column_privilege('auditor', oid, 'SELECT')"""
        return {name for (name,) in await history.tuples(query)}

    alloclog("db", "grant", "auditor")
    exported = reader("export")
    assert exported.stdout.splitlines() == without("redaction")
    assert ("redacted strings" in exported.stderr, "logs" in exported.stderr) == (True, False)

    alloclog("db", "grant", "auditor", "--no-logs")
    exported = reader("export")
    assert exported.stdout.splitlines() == without("redaction", "log", "excerpt")
    assert "canary" not in exported.stdout
    assert "captured logs" in exported.stderr
    assert await readable() & {"logs", "excerpts", "redactions", "outbox", "signed_failures"} == set()
    for query in ("SELECT mask_keys FROM alloclog_data.clusters", "SELECT facts FROM alloclog_data.dossiers"):
        with pytest.raises(Exception, match="permission denied"):
            await execute(reader.url, query)
    [node] = await history.one("SELECT min(node) FROM allocations WHERE cluster = 'k'")
    for target in ("job0", node):
        assert reader.json("history", target) == alloclog.json("history", target) != []
    copy = Alloclog(tmp_path / "copy", postgres.create_database(migrated=True))
    copy("import", "-", stdin=exported.stdout)
    query = "SELECT cluster, id, cause, message FROM failures ORDER BY 1, 2"
    assert await copy.rows(query) == await alloclog.rows(query) != []
    postgres.drop_database(copy.url)

    alloclog("db", "grant", "auditor", "--no-revisions")
    assert await readable() == set()
    refused = reader("export", status=1)
    assert (refused.stdout, "`alloclog db grant auditor`" in refused.stderr) == ("", True)


async def test_grant_sets_the_search_path_where_it_may_and_the_role_has_none(alloclog, postgres):
    owner = urlsplit(alloclog.url).username
    for role in ("plain", "own_path", "foreign_role"):
        postgres.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'pw'")
    postgres.execute(f"ALTER ROLE {owner} CREATEROLE")
    postgres.execute(f"GRANT plain, own_path TO {owner} WITH ADMIN OPTION")
    postgres.execute("ALTER ROLE own_path SET search_path = reports")
    told = {role: alloclog("db", "grant", role).stderr for role in ("plain", "own_path", "foreign_role")}
    assert [role for role, text in told.items() if "unchanged" in text] == ["own_path", "foreign_role"]
    await execute(with_login(alloclog.url, "plain"), "TABLE failures")


def test_granting_to_a_missing_role_names_it(alloclog):
    alloclog("db", "upgrade")
    assert "there is no role 'x; drop'" in alloclog("db", "grant", "x; drop", status=1).stderr
