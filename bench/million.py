"""Ingest, commands and pages on a database that holds a million Nomad allocations."""

import re
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import asyncpg

from bench import pages, throughput
from bench.filling import fill
from bench.stage import Stage
from listener.analysis.reports import REPORTS

_BYTES_NEEDED = 20_000
"""For each allocation, with the write-ahead log and room to spare."""
_TIMES = 5
_NEWEST_FAILURES = "SELECT * FROM failures ORDER BY at DESC LIMIT 20"
_DURATION = re.compile(rb"LOG:  duration: ([0-9.]+) ms")


async def measure(stage: Stage, allocations: int) -> None:
    free, needed = shutil.disk_usage(stage.directory).free, allocations * _BYTES_NEEDED
    if free < needed:
        sys.exit(f"this needs {needed / 1e9:.0f} GB in {stage.directory.parent}, and {free / 1e9:.0f} GB are free")
    with stage.database() as url:
        began = time.monotonic()
        count, size = await fill(url, allocations)
        print(f"{count:,} allocations, {size / 1e9:.1f} GB, made in {time.monotonic() - began:.0f} s")
        stage.postgres.execute("CHECKPOINT")
        await time_queries(stage, url)
        await _compare_ingest(stage, url)
    print(f"  alloclog --help: {statistics.median(_help_seconds() for _ in range(11)) * 1000:.0f} ms")


async def time_queries(stage: Stage, url: str) -> None:
    connection = await asyncpg.connect(url)
    try:
        failed = await connection.fetchrow(
            """SELECT a.id, a.job_instance_id, a.node, a.job, a.namespace FROM alloclog.allocations a
            WHERE state = 'failed' AND name NOT LIKE '%/%' ORDER BY queued_at DESC LIMIT 1 OFFSET 1000"""
        )
        large = await connection.fetchrow(
            "SELECT job, namespace, count(*) FROM alloclog.allocations GROUP BY 1, 2 ORDER BY 3 DESC LIMIT 1"
        )
        label = await connection.fetchval(
            """SELECT key || '=' || value FROM alloclog.allocations, jsonb_each_text(labels)
            WHERE state = 'failed' ORDER BY queued_at DESC LIMIT 1"""
        )
    finally:
        await connection.close()
    assert failed
    assert large
    large_job = f"a job of {large['count']:,}"
    commands = {
        "why, of an allocation": ("why", failed["id"][:13]),
        "why, of a job": ("why", failed["job"]),
        f"why, of {large_job}": ("why", large["job"]),
        "ls": ("ls",),
        "ls --state failed --since 2h": ("ls", "--state", "failed", "--since", "2h"),
        "ls --state running": ("ls", "--state", "running"),
        f"ls --job, of {large_job}": ("ls", "--job", large["job"]),
        "ls --node": ("ls", "--node", failed["node"]),
        "ls --cause, which nothing has": ("ls", "--cause", "disk_limit"),
        "ls --label, which nothing has": ("ls", "--label", "build=none"),
        "ls --label, which many have": ("ls", "--label", label),
        "why --label, which nothing has": ("why", "--label", "build=none"),
        "why --label, which many have": ("why", "--label", label),
        "ls --at 3d": ("ls", "--at", "3d"),
        "history": ("history", failed["id"][:13]),
        "status": ("status",),
        "the newest failures": ("sql", _NEWEST_FAILURES),
        "incidents": ("incidents",),
        **{f"report {each.name}": ("report", each.name) for each in REPORTS},
        "report usage --since 30d": ("report", "usage", "--since", "30d"),
    }
    for name, arguments in commands.items():
        times = [await _query_time(stage, url, arguments) for _ in range(_TIMES)]
        print(f"  {name}: {statistics.median(times):,.0f} ms of queries (the first time {times[0]:,.0f})")
    await pages.measure(stage, url, failed, large)


async def _query_time(stage: Stage, url: str, arguments: tuple[str, ...]) -> float:
    """In milliseconds: the sum of what PostgreSQL logs for parsing, planning and running each statement."""
    database = f"ALTER DATABASE {url.rpartition('/')[2]}"
    stage.postgres.execute(f"{database} SET log_duration = on")
    start = stage.postgres.log.stat().st_size
    async with stage.alloclog(url, *arguments) as command:
        if await command.process.wait() and "build=none" not in arguments:
            raise RuntimeError(f"alloclog {' '.join(arguments)} failed")
    stage.postgres.execute(f"{database} RESET log_duration")
    return sum(map(float, _DURATION.findall(stage.postgres.log.read_bytes()[start:])))


async def _compare_ingest(stage: Stage, url: str) -> None:
    full, empty = [], []
    for wave in range(3):
        backlog = throughput.Backlog("nomad", throughput.COPIES["nomad"], wave)
        with stage.database() as other:
            empty.append((await throughput.ingest(stage, backlog, other)).rate)
        full.append((await throughput.ingest(stage, backlog, url)).rate)
    rate, usual = statistics.median(full), statistics.median(empty)
    print(f"  ingest: {rate:,.0f} revisions a second, {rate / usual:.0%} of the {usual:,.0f} on an empty database")


def _help_seconds() -> float:
    began = time.monotonic()
    subprocess.run([Path(sys.executable).with_name("alloclog"), "--help"], capture_output=True, check=True)
    return time.monotonic() - began
