"""Installed outside the checkout as a user would, alloclog records a live cluster into its private PostgreSQL."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tools.programs
from tests.support.labs import shared
from tests.support.waiting import until
from tools.lab.nomad import NomadLab
from tools.programs import CHECKOUT, programs

pytestmark = pytest.mark.slow_after_first

NOBODY = 65534
IS_ROOT = os.geteuid() == 0
# Each pair of source, account and version occurs once.
COVER = [("wheel", "root", 18), ("wheel", "user", 15), ("git", "root", 15), ("git", "user", 18)]


class Account:
    """Runs programs in a fresh home. When the tests run as root, `user` is nobody."""

    def __init__(self, name, home):
        self.home = home
        self._ids = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if IS_ROOT and name == "user" else {}
        home.mkdir(mode=0o700)
        self.own(home)
        hidden = ("ALLOCLOG_", "NOMAD_", "KUBE", "PG", "PYTHON", "XDG_", "GIT_DIR", "GIT_WORK", "GIT_INDEX", "TMPDIR")
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith(hidden)}
        self.environment |= {"HOME": str(home), "PATH": f"{os.defpath}:/usr/local/bin"}

    def own(self, top):
        for path in (top, *top.rglob("*")) if self._ids else ():
            os.lchown(path, NOBODY, NOBODY)

    def start(self, *command, **options):
        return subprocess.Popen(command, cwd=self.home, env=self.environment, text=True, **self._ids, **options)

    def run(self, *command, check=True):
        process = self.start(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        output, complaint = process.communicate()
        assert not (check and process.returncode), f"{command}:\n{output}\n{complaint}"
        return None if process.returncode else output

    def can_run(self, *command):
        try:
            return self.run(*command, check=False) is not None
        except OSError:
            return False


@pytest.fixture(scope="module")
def outside():
    """pytest's own directories are closed to other accounts."""
    with tempfile.TemporaryDirectory(prefix="alloclog-install-", dir="/tmp") as directory:
        Path(directory).chmod(0o755)
        yield Path(directory)


@pytest.fixture(scope="module")
def user(outside):
    return Account("user", outside / "installer")


@pytest.fixture(scope="module")
def commands(outside, user):
    """The wheel is installed by whoever runs the tests, and the git URL by the ordinary user."""
    suitable = "import ensurepip, sys; assert sys.version_info >= (3, 11)"
    pythons = (os.path.realpath(sys.executable), "/usr/bin/python3", "/usr/local/bin/python3")
    python = next((python for python in pythons if user.can_run(python, "-c", suitable)), None)
    assert python, "no Python 3.11 with venv that an ordinary user can run"

    def from_wheel():
        def run(*command):
            subprocess.run(command, check=True, cwd=outside, umask=0o022)

        run(sys.executable, "-m", "build", "--wheel", "--outdir", outside / "dist", CHECKOUT)
        run(python, "-m", "venv", outside / "wheel")
        run(outside / "wheel/bin/pip", "install", "--quiet", "--no-compile", *(outside / "dist").glob("*.whl"))
        return outside / "wheel/bin/alloclog"

    def from_git():
        # A repository of the files as they are now, where the user can reach it.
        source = user.home / "source"
        for name in ("listener", "migrations"):
            shutil.copytree(CHECKOUT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
        for path in CHECKOUT.iterdir():
            if path.is_file() and path.name != ".git":
                shutil.copy(path, source)
        venv = outside / "git"
        venv.mkdir()
        venv.chmod(0o755)
        for path in (source, venv):
            user.own(path)
        git = ("git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid")
        for step in (("init",), ("add", "."), ("commit", "--message=test")):
            user.run(*git, *step)
        user.run(python, "-m", "venv", venv)
        user.run(venv / "bin/pip", "install", "--quiet", "--no-compile", f"git+{source.as_uri()}")
        shutil.rmtree(source)
        return venv / "bin/alloclog"

    with ThreadPoolExecutor() as threads:
        wheel, git = threads.submit(from_wheel), threads.submit(from_git)
        return {"wheel": wheel.result(), "git": git.result()}


@pytest.fixture(scope="module")
def nomad(tmp_path_factory):
    yield from shared(NomadLab(tmp_path_factory.mktemp("nomad")))


@pytest.mark.parametrize(("source", "who", "version"), [case for case in COVER if IS_ROOT or case[1] == "user"])
async def test_an_installed_command_records_a_live_nomad(commands, nomad, outside, monkeypatch, source, who, version):
    job = f"{source}-{who}-{version}"
    account, alloclog = Account(who, outside / job), commands[source]
    postgres = programs(f"postgresql-{version}")
    if not account.can_run(postgres / "postgres", "--version"):  # The checkout is closed to this account.
        monkeypatch.setattr(tools.programs, "CHECKOUT", outside)
        postgres = programs(f"postgresql-{version}")
    account.environment |= {"PATH": f"{postgres}:{os.defpath}", "NOMAD_ADDR": nomad.url}
    query = f"""
        SELECT state, cause, exit_code, text, current_setting('server_version_num')::int / 10000 AS version
        FROM allocations a JOIN logs l ON l.allocation_id = a.id
        WHERE job = '{job}' AND stream = 'stderr' AND finished_at IS NOT NULL"""
    expected = [{"state": "failed", "cause": "exit_code", "exit_code": 3, "text": "boom\n", "version": version}]

    def rows(query):
        return json.loads(account.run(alloclog, "sql", query, "--format", "json", check=False) or "[]")

    def while_recording(query):
        assert listener.poll() is None, log.read_text()
        return rows(query)

    log = outside / f"{job}.log"
    with log.open("w") as output:
        listener = account.start(alloclog, "run", stderr=output)
    try:
        await until(lambda: while_recording("SELECT stream FROM coverage"), timeout=120)
        await nomad.run(job, "echo boom >&2; exit 3")
        assert await until(lambda: while_recording(query)) == expected
    finally:
        listener.terminate()
        status = listener.wait(60)
    assert status == 0, log.read_text()
    assert rows(query) == expected
    assert list(account.home.rglob("PG_VERSION"))
    await until(lambda: not list(account.home.rglob("postmaster.pid")))
