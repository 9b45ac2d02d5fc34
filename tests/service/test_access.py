"""The ways to a database: a pooler, TLS, and the private server."""

import contextlib
import json
import os
import signal
from urllib.parse import urlsplit

import pytest

from listener.model.errors import AlloclogError
from listener.store.connection import connect
from tests.service.support import Run, begun, closed_gaps, command, stored, through
from tests.support.command import Alloclog
from tests.support.waiting import until
from tools.lab.nomad_agent import _unprivileged
from tools.lab.postgres import PostgresLab
from tools.lab.processes import Process, free_port
from tools.programs import pgbouncer


@pytest.fixture
async def pooled(database_url, tmp_path):
    """The URL of PgBouncer in transaction mode, which resets the session after every transaction."""
    if not (program := pgbouncer()):
        assert not os.environ.get("CI"), "PgBouncer could not be installed"
        pytest.skip("PgBouncer is not installed")
    direct, port = urlsplit(database_url), free_port()
    (tmp_path / "users").write_text(f'"{direct.username}" "{direct.password}"\n')
    (tmp_path / "pgbouncer.ini").write_text(f"""[databases]
* = host=127.0.0.1 port={direct.port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = transaction
default_pool_size = 2
server_round_robin = 1
server_reset_query_always = 1
""")
    url = through(port, database_url)["ALLOCLOG_DATABASE_URL"]

    async def serves():
        try:
            await (await connect(url)).close()
        except AlloclogError:
            return False
        return True

    pooler = Process([*_unprivileged(), program, "pgbouncer.ini"], tmp_path / "pgbouncer.log", cwd=tmp_path)
    try:
        await pooler.ready(serves)
        yield url
    finally:
        pooler.kill()


async def test_everything_works_through_a_pooler_in_transaction_mode(alloclog, pooled, nomad):
    env = {"ALLOCLOG_DATABASE_URL": pooled}
    async with Run(alloclog, "--nomad", nomad.url, env=env) as run:
        await begun(alloclog, run)
        for _ in range(5):
            nomad.register(10)
            await stored(alloclog, nomad.jobs)
        query = "SELECT count(*) AS n, '{}'::jsonb AS j, array['10.0.0.1'::inet] AS a FROM revisions"
        answer = await command(alloclog, "sql", query, "--format", "json", env=env)
        assert json.loads(answer.stdout)[0]["n"] >= 50
        assert "job-2" in (await command(alloclog, "export", env=env)).stdout
        await command(alloclog, "status", "--check", env=env)
        await command(alloclog, "db", "rebuild", env=env)
        await run.stop()
        assert run.lines("warning") == []


async def test_a_verified_tls_connection_records_and_an_untrusted_one_is_refused(nomad, tmp_path):
    with PostgresLab(tmp_path / "postgres", tls=True) as server:
        url = f"{server.create_database()}?sslmode=verify-full"
        alloclog = Alloclog(tmp_path / "data", f"{url}&sslrootcert={server.authority.certificate}")
        refused = await command(alloclog, "run", "--nomad", nomad.url, env={"ALLOCLOG_DATABASE_URL": url}, status=1)
        assert "certificate is not trusted" in refused.stderr
        async with Run(alloclog, "--nomad", nomad.url) as run:
            await begun(alloclog, run)
            query = "SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE usename = user"
            assert await alloclog.rows(query) == [{"ssl": True}]
            await run.stop()
            assert run.lines("warning") == []


async def test_a_killed_private_server_is_started_again(postgres, nomad, tmp_path):
    private = Alloclog(tmp_path / "data")
    private.environment["PATH"] = f"{postgres.programs}{os.pathsep}{os.environ['PATH']}"
    marker = private.data_dir / "postgres" / "postmaster.pid"
    async with Run(private, "--nomad", nomad.url) as run:
        nomad.register(5)
        await run.reaches("revisions_total", 5)
        first = int(marker.read_text().split()[0])
        os.kill(first, signal.SIGKILL)
        nomad.register(5)

        # A busy backend outlives its postmaster for a moment, and may still store these.
        def restarted():
            with contextlib.suppress(FileNotFoundError, IndexError):
                return int(marker.read_text().split()[0]) != first

        await until(restarted)
        await run.ready()
        private.url = (await command(private, "db", "url")).stdout.strip()
        await stored(private, nomad.jobs)
        assert await closed_gaps(private) == []
        (private.data_dir / "postgres.run" / "linger").write_text("")
        await run.stop()
    assert not marker.exists()
