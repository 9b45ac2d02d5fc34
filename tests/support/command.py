"""Runs `alloclog` as a user does, and reads its views."""

import json
import os
import signal
import subprocess
import sys

from listener.store.connection import connect

COMMAND = [sys.executable, "-m", "listener"]


class Listener:
    """An `alloclog run` in the background."""

    def __init__(self, arguments, environment, log):
        self._log = log
        with log.open("w") as output:
            self.process = subprocess.Popen([*COMMAND, *arguments], env=environment, stdout=output, stderr=output)

    @property
    def log(self):
        return self._log.read_text()

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(60)

    def kill(self):
        return self.stop(signal.SIGKILL)


class Alloclog:
    def __init__(self, data_dir, url=None):
        self.data_dir = data_dir
        self.url = url
        self.environment = {"ALLOCLOG_DATA_DIR": str(data_dir)} | ({"ALLOCLOG_DATABASE_URL": url} if url else {})
        self._listeners = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for listener in self._listeners:
            listener.kill()

    def __call__(self, *arguments, status=0, stdin=None, env=None):
        """Run a command to its end. `status=None` accepts any."""
        done = subprocess.run(
            [*COMMAND, *map(str, arguments)],
            env=self._environment(env),
            input=stdin.encode() if isinstance(stdin, str) else stdin or b"",
            capture_output=True,
            timeout=120,
        )
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        assert "Traceback" not in done.stderr, done.stderr
        assert status in (None, done.returncode), done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--format", "json", **options).stdout)

    def start(self, *arguments, env=None):
        log = self.data_dir.with_name(f"{self.data_dir.name}-{len(self._listeners)}.log")
        self._listeners.append(Listener(["run", *map(str, arguments)], self._environment(env), log))
        return self._listeners[-1]

    async def rows(self, query, *arguments):
        """Straight from the database, which is quicker than `sql`. None until the views exist."""
        connection = await connect(self.url)
        try:
            if await connection.fetchval("SELECT to_regclass('alloclog.allocations')") is None:
                return None
            await connection.set_type_codec("jsonb", schema="pg_catalog", encoder=json.dumps, decoder=json.loads)
            await connection.execute("SET search_path = alloclog; SET jit = off")
            return [dict(row) for row in await connection.fetch(query, *arguments)]
        finally:
            await connection.close()

    def _environment(self, extra):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("ALLOCLOG_", "NOMAD_", "KUBE", "PG"))}
        return inherited | self.environment | {name: str(value) for name, value in (extra or {}).items()}
