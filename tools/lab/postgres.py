"""A real PostgreSQL on loopback, with passwords, that a test may stop, kill and start again."""

import contextlib
import os
import secrets
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Self

from listener.store.private.builds import account_for
from tools.lab.certificates import Authority
from tools.lab.databases import Databases
from tools.lab.processes import free_port
from tools.programs import programs


class PostgresLab(Databases):
    """Its methods block, and may be called from inside an event loop. Data and port survive a stop or a kill.

    With `tls`, it also offers TLS, with a certificate for 127.0.0.1 alone from `authority`.
    """

    def __init__(
        self,
        directory: Path,
        version: int = 18,
        *,
        fsync: bool = False,
        tls: bool = False,
        port: int | None = None,
        settings: Mapping[str, str] | None = None,
    ) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.programs = programs(f"postgresql-{version}")
        self._password = secrets.token_hex(12)
        super().__init__(f"postgresql://postgres:{self._password}@127.0.0.1:{port or free_port()}/postgres")
        self.data = directory / "data"
        self.log = directory / "postgres.log"
        self.authority = Authority(directory / "certificates") if tls else None
        self.settings = {
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            "fsync": "on" if fsync else "off",
            "ssl": "on" if tls else "off",
            "jit": "off",
            # Only a crash of the machine tears pages, and without fsync that loses the data anyway.
            "full_page_writes": "on" if fsync else "off",
            # The client's share of a login takes longer than most tests' queries.
            **({"scram_iterations": "1"} if version >= 16 else {}),
            **(settings or {}),
        }
        self._account = account_for(self.programs, self.data)
        self._server: subprocess.Popen[bytes] | None = None
        self._guard: subprocess.Popen[bytes] | None = None
        self._killed = False

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> None:
        """Return once the server takes connections. Harmless if it runs already."""
        if self._server:
            return
        if not (self.data / "PG_VERSION").exists():
            self._initialize()
        (self.data / "postmaster.pid").unlink(missing_ok=True)
        options = [f"--{name}={value}" for name, value in {**self.settings, "port": self.port}.items()]
        self._server = self._spawn("postgres", *options)
        # However this process ends, the pipe closes; unless it was told otherwise, the guard then ends the server.
        guard = ["/bin/sh", "-c", f"read _ || kill -QUIT {self._server.pid}"]
        self._guard = subprocess.Popen(guard, stdin=subprocess.PIPE, start_new_session=True)
        deadline = time.monotonic() + 120
        while not self._ready():
            if self._server.poll() is not None or time.monotonic() > deadline:
                self._end(signal.SIGQUIT)
                raise RuntimeError(f"PostgreSQL did not start:\n{self.log.read_text()[-2000:]}")
            time.sleep(0.02)
        self._killed = False

    def stop(self) -> None:
        """A fast shutdown, which ends all sessions."""
        self._end(signal.SIGINT)

    def kill(self) -> None:
        """kill -9 of all the server's processes."""
        if not self._server:
            return
        self._server.send_signal(signal.SIGSTOP)  # Now it neither forks nor reaps, so the list stays true.
        children = {pid for pid, parent in _living() if parent == self._server.pid}
        for pid in children:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self._end(signal.SIGKILL)
        self._killed = True
        while children & {pid for pid, _ in _living()}:
            time.sleep(0.01)

    def close(self) -> None:
        """End the server and remove its data."""
        if self._killed:  # Only a new start frees the shared memory of a killed server.
            with contextlib.suppress(RuntimeError):
                self.start()
        self._end(signal.SIGQUIT)
        shutil.rmtree(self.data, ignore_errors=True)

    def _initialize(self) -> None:
        self.data.mkdir(mode=0o700, exist_ok=True)
        self._account.give(self.data)
        rounds = [f"--{name}={value}" for name, value in self.settings.items() if name == "scram_iterations"]
        steps = [
            (["initdb", "--username=postgres", "--encoding=UTF8", "--locale=C", "--no-sync"], ""),
            (["postgres", "--single", "-F", *rounds, "postgres"], f"ALTER ROLE postgres PASSWORD '{self._password}'\n"),
        ]
        for command, script in steps:
            if self._spawn(*command, script=script).wait():
                raise RuntimeError(f"{command[0]} failed:\n{self.log.read_text()[-2000:]}")
        rules = (f"host {database} all 127.0.0.1/32 scram-sha-256\n" for database in ("all", "replication"))
        (self.data / "pg_hba.conf").write_text("".join(rules))
        if self.authority:
            issued = self.authority.server("server", ["127.0.0.1"])
            for path in (issued.certificate, issued.key):
                self._account.give(Path(shutil.copy(path, self.data)))

    def _spawn(self, program: str, *arguments: str, script: str = "") -> subprocess.Popen[bytes]:
        with self.log.open("ab") as log:
            return self._account.spawn([self.programs / program, *arguments], self.data, log.fileno(), script=script)

    def _ready(self) -> bool:
        try:
            return (self.data / "postmaster.pid").read_text().split()[-1:] in (["ready"], ["standby"])
        except FileNotFoundError:
            return False

    def _end(self, number: signal.Signals) -> None:
        if self._server and self._guard:
            self._server.send_signal(number)
            self._server.wait()
            self._guard.communicate(b"\n")
        self._server = self._guard = None


def _living() -> Iterator[tuple[int, int]]:
    """The id and the parent of every process but zombies."""
    if Path("/proc/self/stat").exists():  # Slim images have no ps.
        for path in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError, ValueError):
                state, parent, *_ = (path / "stat").read_text(errors="replace").rpartition(")")[2].split()
                if state != "Z":
                    yield int(path.name), int(parent)
    else:
        for line in subprocess.check_output(["ps", "-Ao", "pid=,ppid=,state="], text=True).splitlines():
            pid, parent, state = line.split()
            if not state.startswith("Z"):
                yield int(pid), int(parent)
