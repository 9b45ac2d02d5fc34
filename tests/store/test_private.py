import asyncio
import contextlib
import os
import pwd
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import asyncpg
import pytest

from listener.model.errors import AlloclogError, UsageError
from listener.store.connection import CONNECTION_ERRORS, DatabaseUnavailableError, connect
from listener.store.private import PrivateServer, builds
from listener.store.private.layout import Layout
from listener.streams.tasks import end
from tests.support.waiting import until
from tools.programs import CHECKOUT, programs

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="as an ordinary user, every other test covers that case")

# Prints the URL, then leaves when its input ends or on Ctrl-C. It imports first, as root's Python may be private.
USER = """
import asyncio, concurrent.futures.thread, os, sys
from pathlib import Path
from listener.store.connection import connect
from listener.store.private import PrivateServer

if uid := int(os.environ.get("BECOME", 0)):
    os.setgroups([]), os.setgid(uid), os.setuid(uid)
    sys.executable = os.environ["ITS_PYTHON"]

async def query(url):
    connection = await connect(url)
    print(await connection.fetchval("SELECT 'answered'"), flush=True)
    await connection.close()

server = PrivateServer(Path(sys.argv[1]))
url = asyncio.run(server.url(create=True))
try:
    print(url, flush=True)
    sys.stdin.read()
except KeyboardInterrupt:
    asyncio.run(query(url))
asyncio.run(server.release(linger=float(sys.argv[2])))
"""


@pytest.fixture(autouse=True)
def build(monkeypatch):
    monkeypatch.setenv("ALLOCLOG_POSTGRES_BIN", str(programs("postgresql-18")))


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    async def create():
        server = PrivateServer(directory)
        await server.url(create=True)
        await server.release()

    directory = tmp_path_factory.mktemp("template")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ALLOCLOG_POSTGRES_BIN", str(programs("postgresql-18")))
        asyncio.run(create())
    yield directory
    shutil.rmtree(directory)


@pytest.fixture
async def empty(tmp_path):
    """A data directory that doesn't exist yet. No test may leave a process behind in it."""
    directory = tmp_path / "data"
    yield directory
    await until(lambda: is_down(directory))
    shutil.rmtree(directory, ignore_errors=True)


@pytest.fixture
def filled(empty, template):
    subprocess.run(["cp", "-pR", template, empty], check=True)
    return empty


@pytest.fixture
def user():
    with contextlib.ExitStack() as stack:

        def start(directory, linger=0, **variables):
            process = subprocess.Popen(
                [sys.executable, "-c", USER, directory, str(linger)],
                cwd=CHECKOUT,
                env={**os.environ, **variables},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                start_new_session=True,
            )
            return stack.enter_context(process)

        yield start


@contextlib.asynccontextmanager
async def using(directory):
    server = PrivateServer(directory)
    try:
        yield await server.url(create=True)
    finally:
        await server.release()


async def ask(url, query="SELECT 1"):
    connection = await connect(url)
    try:
        return await connection.fetchval(query)
    finally:
        await connection.close()


def url_from(process):
    line = process.stdout.readline().strip()
    assert line.startswith("postgresql://"), line + process.stdout.read()
    return line


def is_down(directory):
    layout = Layout(directory)
    return not layout.run.exists() or not (layout.is_held("server") or layout.is_held("keeper"))


def postmaster(directory):
    return int((directory / "postgres" / "postmaster.pid").read_text().split()[0])


def psql(url):
    command = [programs("postgresql-18") / "psql", "-XAtc", "SELECT 'é'", url]
    return subprocess.check_output(command, text=True, env={"PGPORT": "1", "PGCLIENTENCODING": "UTF8"}).strip()


def host_of(url):
    return Path(parse_qs(urlsplit(url).query)["host"][0])


@pytest.mark.parametrize("version", [15, 18])
async def test_data_in_an_awkward_path_is_private_durable_and_kept(empty, monkeypatch, version):
    monkeypatch.setenv("ALLOCLOG_POSTGRES_BIN", str(programs(f"postgresql-{version}")))
    monkeypatch.setenv("PGPORT", "1")
    directory = empty / """it's a "dir", 100% $odd é""" / ("long" * 40)
    async with using(directory) as url:
        await ask(url, "CREATE TABLE kept AS SELECT 7 AS n")
        assert psql(url) == "é"
        expected = {"server_encoding": "UTF8", "fsync": "on", "listen_addresses": "", "jit": "off"}
        assert {name: await ask(url, f"SHOW {name}") for name in expected} == expected
        assert (await ask(url, "SHOW server_version")).startswith(str(version))
        assert host_of(url).stat().st_mode & 0o077 == host_of(url).parent.stat().st_mode & 0o077 == 0
    assert is_down(directory)
    assert not host_of(url).parent.exists()

    # The data's own version is used, although the other comes first.
    monkeypatch.setenv("ALLOCLOG_POSTGRES_BIN", str(programs(f"postgresql-{15 + 18 - version}")))
    monkeypatch.setenv("PATH", f"{programs(f'postgresql-{version}')}:{os.environ['PATH']}")
    async with using(directory) as url:
        assert await ask(url, "SELECT n FROM kept") == 7


async def test_a_short_path_with_spaces_and_quotes_needs_no_alias(template):
    with tempfile.TemporaryDirectory(dir="/tmp") as short:
        directory = Path(short, "a 'b' \"c\" &+%")
        directory.symlink_to(template)
        async with using(directory) as url:
            assert host_of(url) == directory / "postgres"
            assert psql(url) == "é"
            assert await ask(url, "SHOW default_toast_compression") == "lz4"


async def test_an_alias_that_others_could_change_is_replaced(filled):
    directory = filled.with_name("x" * 120)
    directory.symlink_to(filled)
    async with using(directory) as first:
        host_of(first).parent.chmod(0o777)
        async with using(directory) as second:
            assert second != first
            assert await ask(second) == 1


async def test_a_reader_creates_nothing(empty):
    server = PrivateServer(empty)
    with pytest.raises(AlloclogError, match=r"nothing has been recorded in .* `alloclog run`"):
        await server.url(create=False)
    await server.release()
    assert not server.exists()
    assert not empty.exists()


async def test_commands_that_start_at_once_share_one_server_until_the_last_leaves(empty, user):
    *others, last = processes = [user(empty) for _ in range(3)]
    (url,) = {url_from(process) for process in processes}
    assert (empty / "postgres.run" / "log").read_text().count("Success.") == 1
    for process in others:
        assert process.communicate() == ("", None)
    assert await ask(url) == 1
    last.communicate()
    assert is_down(empty)


async def test_a_kill_during_initdb_leaves_nothing_broken(empty, user):
    process = user(empty)
    await until((empty / "postgres.new" / "PG_VERSION").exists)
    process.kill()
    process.wait()
    async with using(empty) as url:
        assert await ask(url) == 1
    assert sorted(path.name for path in empty.iterdir()) == ["postgres", "postgres.run"]


async def test_a_cancelled_start_leaves_nothing_running(filled):
    server = PrivateServer(filled)
    starting = asyncio.create_task(server.url(create=False))
    await asyncio.sleep(0)
    await end([starting])
    await server.release()
    assert is_down(filled)


async def test_the_server_stops_cleanly_after_its_last_user_is_killed(filled, user):
    process = user(filled)
    url_from(process)
    os.killpg(process.pid, signal.SIGKILL)
    await until(lambda: is_down(filled))
    assert not (filled / "postgres" / "postmaster.pid").exists()


async def test_a_server_that_lost_user_and_watchdog_is_adopted(filled, user):
    process = user(filled)
    url_from(process)
    orphan = postmaster(filled)
    os.kill(int(Layout(filled).read("keeper").split()[1]), signal.SIGKILL)
    process.kill()
    process.wait()
    async with using(filled):
        assert postmaster(filled) == orphan
    assert is_down(filled)


async def test_ctrl_c_does_not_reach_the_server(filled, user):
    process = user(filled)
    url_from(process)
    os.killpg(process.pid, signal.SIGINT)
    assert process.stdout.read() == "answered\n"
    assert is_down(filled)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, a leftover backend is waited for")
async def test_a_killed_postmaster_is_replaced_despite_a_busy_backend(filled):
    server = PrivateServer(filled)
    url = await server.url(create=False)
    await ask(url, "CREATE TABLE kept AS SELECT 7 AS n")
    busy = asyncio.create_task(ask(url, "DO $$ BEGIN LOOP END LOOP; END $$"))
    await until(lambda: ask(url, "SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'DO%'"))
    killed = postmaster(filled)
    os.kill(killed, signal.SIGKILL)
    await until(lambda: not Path(f"/proc/{killed}").exists())
    assert await ask(await server.url(create=False), "SELECT n FROM kept") == 7
    with pytest.raises(CONNECTION_ERRORS):
        await busy
    await server.release()


@pytest.mark.parametrize("stale", ["", "{pid}\n/data\n1\n5432\n.\n\n1 1\nready   \n"])
async def test_a_pid_file_from_before_a_reboot_is_neither_believed_nor_signalled(filled, stale):
    bystander = await asyncio.create_subprocess_exec("cat", stdin=subprocess.PIPE)
    (filled / "postgres" / "postmaster.pid").write_text(stale.format(pid=bystander.pid))
    async with using(filled) as url:
        assert await ask(url) == 1
    await bystander.communicate(b"")
    assert bystander.returncode == 0


async def test_a_lingering_server_frees_the_callers_output_and_outlasts_other_users(filled, user):
    url = user(filled, linger=600).communicate(timeout=60)[0].strip()
    async with using(filled):
        pass
    assert psql(url) == "é"
    Layout(filled).write("linger", "1")


async def test_a_lingering_server_stays_while_a_client_is_connected(filled):
    server = PrivateServer(filled)
    client = await asyncpg.connect(await server.url(create=False))
    await server.release(linger=1e-9)
    sessions = "SELECT sessions FROM pg_stat_database WHERE datname = current_database()"
    before = await client.fetchval(sessions)

    async def watchdog_has_looked():
        return await client.fetchval(sessions) > before + 1

    await until(watchdog_has_looked)
    await client.close()
    await until(lambda: is_down(filled))


async def test_a_server_that_cannot_start_says_why(filled):
    with (filled / "postgres" / "postgresql.conf").open("a") as settings:
        settings.write("work_mem = plenty\n")
    with pytest.raises(DatabaseUnavailableError, match=r"did not start: configuration file .*postgres\.run/log"):
        async with using(filled):
            pass


async def test_a_file_in_place_of_the_directory_is_named(empty):
    empty.touch()
    with pytest.raises(AlloclogError, match="cannot keep a database in"):
        await PrivateServer(empty).url(create=True)


async def test_missing_programs_are_explained(empty, monkeypatch):
    monkeypatch.setattr(builds, "USUAL_PLACES", ())
    monkeypatch.setattr(sys, "prefix", str(empty))
    monkeypatch.delenv("CONDA_PREFIX", raising=False)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("ALLOCLOG_POSTGRES_BIN", str(empty))
    with pytest.raises(UsageError, match="ALLOCLOG_POSTGRES_BIN"):
        await PrivateServer(empty).url(create=True)

    monkeypatch.delenv("ALLOCLOG_POSTGRES_BIN")
    with pytest.raises(AlloclogError, match=r"apt install postgresql.*ALLOCLOG_DATABASE_URL"):
        await PrivateServer(empty).url(create=True)

    monkeypatch.setenv("PATH", str(programs("postgresql-18")))
    (empty / "postgres").mkdir()
    (empty / "postgres" / "PG_VERSION").write_text("16\n")
    with pytest.raises(AlloclogError, match="needs PostgreSQL 16, but only version 18 was found"):
        async with using(empty):
            pass


@pytest.fixture
def public():
    """A directory that others may enter, with PostgreSQL's programs in their reach."""
    postgres = programs("postgresql-18") / "postgres"
    if not all(parent.stat().st_mode & 0o001 for parent in postgres.parents):
        pytest.skip("other users cannot reach the checkout")
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        Path(directory).chmod(0o755)
        yield Path(directory)


@as_root
async def test_root_without_user_namespaces_uses_an_account_and_opens_no_directory(empty, public, monkeypatch):
    (public / "unshare").symlink_to(shutil.which("false"))
    monkeypatch.setenv("PATH", f"{public}:{os.environ['PATH']}")
    empty.mkdir(mode=0o700)
    for _ in range(2):
        async with using(empty) as url:
            assert await ask(url) == 1
        assert is_down(empty)
    assert (empty / "postgres").stat().st_uid != 0
    assert (empty.stat().st_uid, empty.stat().st_mode & 0o777) == (0, 0o700)


@as_root
async def test_root_with_no_way_to_run_the_server_is_told_what_to_do(empty, tmp_path, monkeypatch):
    tmp_path.chmod(0o700)
    (tmp_path / "bin").symlink_to(programs("postgresql-18"))
    monkeypatch.setenv("ALLOCLOG_POSTGRES_BIN", str(tmp_path / "bin"))
    monkeypatch.setenv("PATH", "")
    with pytest.raises(AlloclogError, match="run alloclog as an ordinary user"):
        await PrivateServer(empty).url(create=True)


@as_root
async def test_an_ordinary_users_server_is_kept_and_can_be_shared_with_root(public, user):
    python = f"/usr/bin/python3.{sys.version_info.minor}"
    if not Path(python).exists():
        pytest.skip("the system has no Python that can load this environment's packages")
    uid = pwd.getpwnam("nobody").pw_uid
    os.chown(public, uid, uid)
    packages = str(Path(asyncpg.__file__).parent.parent)
    variables = {"BECOME": str(uid), "ITS_PYTHON": python, "PYTHONPATH": packages, "HOME": str(public)}
    directory = public / "data"

    process = user(directory, **variables)
    assert psql(url_from(process)) == "é"
    process.kill()
    await until(lambda: not (directory / "postgres" / "postmaster.pid").exists())

    async with using(directory) as url:
        assert await ask(url) == 1
    assert {path.lstat().st_uid for path in directory.rglob("*")} == {uid}
    assert is_down(directory)
