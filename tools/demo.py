"""`make demo`: records failures on a throw-away Nomad, and shows them after Nomad has forgotten them."""

import asyncio
import contextlib
import fcntl
import json
import os
import shlex
import shutil
import signal
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from listener.settings import WebSettings, parse_address
from listener.web.guard import local_token, sign_in_link
from tools import bad_night
from tools.lab.nomad import NomadLab
from tools.lab.processes import Process
from tools.programs import CHECKOUT, programs

RECORDING = CHECKOUT / "tests" / "recordings" / "kubernetes" / "failures-1.34.ndjson.zst"
_PATIENCE = 120

_WRAPPER = """#!/bin/sh
# alloclog, on the demo's database.
unset ALLOCLOG_DATABASE_URL ALLOCLOG_CONFIG ALLOCLOG_MASK_KEY ALLOCLOG_WEB_TOKEN
export ALLOCLOG_DATA_DIR={data} ALLOCLOG_POSTGRES_BIN={postgres}
exec {python} -P -m listener "$@"
"""
_BACKUP = (
    'if [ "$DB_HOST" = db-1 ]; then echo "dumped 14 tables"; '
    'else echo "pg_dump: error: could not translate host name $DB_HOST" >&2; exit 3; fi'
)
_FAILING: dict[str, dict[str, Any]] = {
    "nightly-backup": {"script": _BACKUP, "env": {"DB_HOST": "db-7"}},
    "weekly-report": {"task": {"Config": {"command": "/opt/reports/render"}}},
}
_TOO_LARGE = "train-model"
_STORED = "SELECT count(*) AS failures, count(excerpt) AS logs FROM failures"
_NEXT = (
    f"why {bad_night.SERVICE}",
    "why nightly-backup",
    "incidents --since 400d --cluster kubernetes",
    "ls --cause oom_killed",
    'sql "SELECT blame, cause, count(*) FROM failures GROUP BY 1, 2 ORDER BY 3 DESC"',
    "--help",
)


class DemoError(Exception):
    pass


class Demo:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.command = directory / "alloclog"
        # Nothing of the user's may point the demo at a real cluster, a real database or a proxy.
        self._environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("ALLOCLOG_", "NOMAD_", "KUBE", "PG")) and not name.lower().endswith("_proxy")
        }
        self._listener: Process | None = None

    async def run(self) -> None:
        self._prepare()
        async with contextlib.AsyncExitStack() as running:
            _step("Starting a throw-away Nomad of three nodes on loopback")
            nomad = await running.enter_async_context(
                NomadLab(self.directory / "nomad", more_clients=bad_night.CLIENTS - 1, event_buffer_size=5000)
            )
            _step(f"Recording it into a private PostgreSQL: alloclog run --nomad {nomad.url}")
            self._listener = listener = Process(
                [self.command, "run", "--nomad", nomad.url], self.directory / "run.log", env=self._environment
            )
            running.push_async_callback(listener.stop, 30)
            await self._until("alloclog to connect", self._is_following)
            _step("Running jobs through a bad night")
            await self._fail(nomad)
            _step("Having Nomad collect its garbage")
            await self._collect(nomad)
            _step("Importing a recording of a Kubernetes cluster")
            await self._call("import", str(RECORDING), "--cluster", "kubernetes")
            _step("Stopping Nomad, alloclog and PostgreSQL")
        # Otherwise every answer would warn that no listener follows a cluster that no longer exists.
        await self._call("db", "retire", "nomad")
        print("\nThe history stays. Try next:\n")
        here = self.command.is_relative_to(Path.cwd())
        shown = os.path.join(".", self.command.relative_to(Path.cwd())) if here else self.command  # noqa: PTH118
        for arguments in _NEXT:
            print(f"    {shlex.quote(str(shown))} {arguments}")
        print(f"\nOr see it in a browser:\n\n    {shlex.quote(str(shown))} serve")
        link = sign_in_link(*parse_address(WebSettings().listen), local_token(self.directory / "data"))
        print(f"\nWhile that runs, this link signs you in:\n\n    {link}")
        print("\nNomad has forgotten its jobs. This is what alloclog knows of that night:\n")
        print("$ alloclog incidents --cluster nomad", flush=True)
        await self._call("incidents", "--cluster", "nomad", shown=True)

    def _prepare(self) -> None:
        places = {"data": self.directory / "data", "postgres": programs("postgresql-18"), "python": sys.executable}
        for name in ("nomad", "data"):
            with contextlib.suppress(FileNotFoundError):
                shutil.rmtree(self.directory / name)
        (self.directory / "run.log").unlink(missing_ok=True)
        self.command.write_text(_WRAPPER.format_map({name: shlex.quote(str(path)) for name, path in places.items()}))
        self.command.chmod(0o755)

    async def _is_following(self) -> bool:
        try:
            await self._call("status", "--check")
        except DemoError:
            return False
        return bool(await self._rows("SELECT stream FROM coverage LIMIT 1"))

    async def _fail(self, nomad: NomadLab) -> None:
        # A good run first, so that the post-mortem can say what has changed since.
        await nomad.run("nightly-backup", _BACKUP, env={"DB_HOST": "db-1"})
        await nomad.wait_for("nightly-backup", "complete")
        await nomad.run(_TOO_LARGE, memory=512_000)
        for name, options in _FAILING.items():
            await nomad.run(name, **options)
        for name in _FAILING:
            await nomad.wait_for(name, "failed")

        await bad_night.play(nomad)

        async def stored() -> bool:
            [found] = await self._rows(_STORED)
            return bool(found["failures"] > bad_night.FAILURES + len(_FAILING) and found["logs"] > bad_night.FAILURES)

        await self._until("the failures and their logs to be stored", stored)

    async def _collect(self, nomad: NomadLab) -> None:
        # Nomad collects a service, a parameterized job or one that waits for room only once it is stopped.
        for name in (bad_night.SERVICE, *bad_night.BATCH_JOBS, _TOO_LARGE):
            await nomad.stop_job(name)

        async def forgotten() -> bool:
            await nomad.collect_garbage()
            return not await nomad.get("/v1/jobs") and not await nomad.get("/v1/allocations")

        await self._until("Nomad to forget the jobs", forgotten)

    async def _until(self, what: str, probe: Callable[[], Awaitable[bool]]) -> None:
        assert self._listener
        deadline = time.monotonic() + _PATIENCE
        while not await probe():
            if not self._listener.running or time.monotonic() > deadline:
                raise DemoError(f"waited in vain for {what}; {self._listener.log} ends:\n{self._listener.tail()}")
            await asyncio.sleep(0.25)

    async def _rows(self, query: str) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = json.loads(await self._call("sql", query, "--format", "json"))
        return rows

    async def _call(self, *arguments: str, shown: bool = False) -> bytes:
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            self.command, *arguments, stdout=None if shown else pipe, stderr=pipe, env=self._environment
        )
        try:
            output, complaint = await process.communicate()
        finally:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    process.terminate()
                await process.wait()
        if process.returncode:
            raise DemoError(f"`alloclog {arguments[0]}` failed: {complaint.decode(errors='replace').strip()}")
        return output


def _step(text: str) -> None:
    print(f"* {text}", file=sys.stderr, flush=True)


async def _run(directory: Path) -> None:
    task = asyncio.current_task()
    assert task
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # Once only: a second Ctrl-C must not interrupt the cleaning up.
        asyncio.get_running_loop().add_signal_handler(number, lambda: task.cancelling() or task.cancel())
    await Demo(directory).run()


def main() -> int:
    directory = Path(sys.argv[1]).absolute() if sys.argv[1:] else CHECKOUT / ".demo"
    try:
        directory.mkdir(exist_ok=True)
        with (directory / "lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise DemoError(f"another demo is running in {directory}") from None
            # Before the signal handlers are set, so that Ctrl-C interrupts a download.
            for name in ("nomad", "postgresql-18"):
                programs(name)
            asyncio.run(_run(directory))
    except (asyncio.CancelledError, KeyboardInterrupt):
        print("demo: interrupted; all that it started is stopped", file=sys.stderr)
        return 130
    except (DemoError, OSError, RuntimeError) as error:
        print(f"demo: {str(error) or 'Nomad did not get a job to its end in time'}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
