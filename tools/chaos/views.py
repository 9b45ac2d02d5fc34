"""What alloclog says, read from its public views and its export."""

import asyncio
import contextlib
import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import asyncpg

from tools.chaos.record import Key


class Gap(NamedTuple):
    stream: str
    start: float
    end: float
    """Infinite while it is open."""
    reason: str


class Outcome(NamedTuple):
    state: str
    inferred: bool = False
    runs: int = 1
    cause: str | None = None
    exit_code: int | None = None


@dataclass
class Views:
    """Of one cluster."""

    revisions: list[tuple[Key, str]] = field(default_factory=list)
    """Each with its form."""
    gaps: list[Gap] = field(default_factory=list)
    allocations: dict[str, Outcome] = field(default_factory=dict)
    rejects: int = 0
    epochs: int = 1
    payloads: dict[Key, list[Any]] = field(default_factory=dict)
    """Of the revisions that are stored in full."""


async def read(url: str, cluster: str) -> Views:
    async with _connected(url) as connection, connection.transaction(isolation="repeatable_read"):
        revisions = await connection.fetch(
            "SELECT kind, id, position, form, epoch FROM revisions WHERE cluster = $1", cluster
        )
        gaps = await connection.fetch(
            """SELECT stream, extract(epoch FROM from_at)::float8, extract(epoch FROM to_at)::float8, reason
            FROM gaps WHERE cluster = $1 ORDER BY from_at""",
            cluster,
        )
        allocations = await connection.fetch(
            """SELECT id, state, end_inferred,
                (SELECT count(*) FROM task_runs r WHERE (r.cluster, r.allocation_id) = (a.cluster, a.id)),
                cause, exit_code
            FROM allocations a WHERE cluster = $1""",
            cluster,
        )
        return Views(
            [(Key(*row[:3]), row["form"]) for row in revisions],
            [Gap(stream, start, end or math.inf, reason) for stream, start, end, reason in gaps],
            {row["id"]: Outcome(*row[1:]) for row in allocations},
            await connection.fetchval("SELECT count(*) FROM rejects WHERE cluster = $1", cluster),
            len({row["epoch"] for row in revisions}),
            await asyncio.to_thread(_payloads, url, cluster),
        )


def _payloads(url: str, cluster: str) -> dict[Key, list[Any]]:
    command = [sys.executable, "-m", "listener", "export", "--cluster", cluster]
    with tempfile.TemporaryDirectory() as data_dir:
        env = {"PATH": os.defpath, "ALLOCLOG_DATABASE_URL": url, "ALLOCLOG_DATA_DIR": data_dir}
        export = subprocess.run(command, env=env, cwd=data_dir, stdout=subprocess.PIPE, check=True).stdout
    payloads: dict[Key, list[Any]] = {}
    for line in map(json.loads, export.splitlines()):
        if line["record"] == "revision" and line["form"] in ("full", "deleted"):
            payloads.setdefault(Key(line["kind"], line["id"], line["position"]), []).append(line["payload"])
    return payloads


async def heads(url: str) -> dict[str, int]:
    """The newest position of each kind. Nomad's and Kubernetes' are mixed, so ask only for kinds that one has."""
    async with _connected(url) as connection:
        query = "SELECT kind, max(position) FROM revisions WHERE form <> 'absent' GROUP BY kind"
        return {row[0]: row[1] for row in await connection.fetch(query)}


async def complete_until(url: str) -> dict[tuple[str, str], float]:
    """By cluster and stream."""
    async with _connected(url) as connection:
        query = "SELECT cluster, stream, extract(epoch FROM max(to_at))::float8 FROM coverage GROUP BY 1, 2"
        return {(row[0], row[1]): row[2] for row in await connection.fetch(query)}


@contextlib.asynccontextmanager
async def _connected(url: str) -> AsyncIterator["asyncpg.Connection[asyncpg.Record]"]:
    connection = await asyncpg.connect(url, ssl=False, server_settings={"search_path": "alloclog"})
    try:
        yield connection
    finally:
        connection.terminate()
