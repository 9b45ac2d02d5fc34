"""Creates the data directory: whole, or not at all."""

import asyncio
import os
import shutil
import signal
from pathlib import Path
from typing import BinaryIO

from listener.model.errors import AlloclogError
from listener.store.private.builds import account_for, find_programs
from listener.store.private.layout import POLL_SECONDS, Layout

NAME = "alloclog"  # Of the role and of the database.

TUNING = {
    "shared_buffers": "256MB",
    "work_mem": "16MB",
    "max_wal_size": "2GB",
    "checkpoint_timeout": "15min",
    "random_page_cost": "1.1",
    "jit": "off",
}
_TUNED = "\n".join(f"{name} = {value}" for name, value in TUNING.items())
# These go into postgresql.conf, where the owner can change them.
_SETTINGS = f"""
# Set by alloclog
{_TUNED}
timezone = 'UTC'
log_checkpoints = off
# Statements and the details of errors quote recorded data, which must not outlive its retention here.
log_min_error_statement = panic
log_error_verbosity = terse
"""
# Single-user mode takes one statement a line. Not every build has lz4.
_SCRIPT = (
    f"CREATE DATABASE {NAME}\n"
    "DO $$ BEGIN IF (SELECT 'lz4' = ANY(enumvals) FROM pg_settings WHERE name = 'default_toast_compression') "
    f"THEN ALTER DATABASE {NAME} SET default_toast_compression = lz4; END IF; END $$\n"
)


async def create_data(layout: Layout, gate: BinaryIO) -> None:
    """The programs inherit the gate: should this process be killed, the next one waits until they have ended."""
    programs = find_programs(layout.data)
    draft = layout.data.with_name("postgres.new")
    shutil.rmtree(draft, ignore_errors=True)
    account = account_for(programs, draft)

    async def run(command: list[str | Path], script: str = "") -> None:
        since = layout.log_size()
        with layout.open("log") as log:
            process = account.spawn(command, draft, log.fileno(), [gate.fileno()], script)
        try:
            while process.poll() is None:  # noqa: ASYNC110 - it is no subprocess of asyncio's
                await asyncio.sleep(POLL_SECONDS)
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        if process.returncode:
            raise AlloclogError(f"cannot create a database in {layout.data}: {layout.complaint(since)}")

    draft.mkdir(mode=0o700)
    try:
        account.give(draft)
        # The C locale exists everywhere, and no upgrade of the system changes its order under an index.
        options = [f"--username={NAME}", "--encoding=UTF8", "--locale=C", "--auth-local=trust", "--auth-host=reject"]
        await run([programs / "initdb", *options, "--no-sync"])
        await run([programs / "postgres", "--single", "-F", "--exit_on_error=on", "postgres"], _SCRIPT)
        with (draft / "postgresql.conf").open("a") as settings:
            settings.write(_SETTINGS)
        await run([programs / "initdb", "--sync-only"])
        draft.rename(layout.data)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    parent = os.open(layout.data_dir, os.O_RDONLY)
    try:
        os.fsync(parent)
    finally:
        os.close(parent)
