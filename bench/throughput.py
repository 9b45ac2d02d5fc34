"""How fast `run` stores a backlog and `import` a file, against the baseline, and how much room that takes."""

import asyncio
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import asyncpg

from bench import baselines
from bench.feeder import Feeder
from bench.stage import DATABASE_SIZE, Command, Stage, cpu_seconds, peak_megabytes
from bench.workload import Line, Workload, repeats
from listener.model.entries import Revision
from listener.sources import SCHEDULERS
from listener.streams.decoding import decode
from listener.streams.masks import Masker

COPIES = {"nomad": 60, "kubernetes": 20}
"""About 100,000 revisions of each."""
_INSERTED = "SELECT count(*) FROM alloclog.revisions WHERE cluster = $1 AND kind = $2 AND id = $3 AND position = $4"


class Cpu(NamedTuple):
    """In seconds."""

    reader: float
    writer: float
    """The second process."""
    postgres: float

    @classmethod
    def so_far(cls, stage: Stage, command: Command) -> "Cpu":
        reader = cpu_seconds(command.process.pid, alone=True)
        return cls(reader, cpu_seconds(command.process.pid) - reader, cpu_seconds(stage.postmaster))

    def each(self, before: "Cpu", revisions: int) -> "Cpu":
        return Cpu(*((now - was) / revisions for now, was in zip(self, before, strict=True)))


@dataclass
class Ingest:
    rate: float
    cpu: Cpu
    """For each revision."""
    megabytes: float
    size: int


class Backlog:
    def __init__(self, scheduler: str, copies: int, wave: int = 0) -> None:
        self.scheduler = scheduler
        self.wave = wave
        self.lines = list(Workload(scheduler, copies).lines(wave))
        self.chunks = Feeder.chunks(self.lines)
        self.size = sum(len(line.text) for line in self.lines)
        # What a listener must end up with, which is less than the stream's events: it drops nodes' heartbeats.
        self.revisions = copies * len(self._revisions(list(Workload(scheduler, 1).lines())))
        last = {line.stream: line for line in self.lines if line.stream != "nodes"}
        self.ends = [self._revisions([line])[-1] for line in last.values()]

    def _revisions(self, lines: list[Line]) -> list[Revision]:
        intake = SCHEDULERS[self.scheduler].intake(Masker(b"bench"), live=True)
        entries = [entry for line in lines for entry in intake.saved(decode(line.text)) or []]
        return list({(e.id, e.position, e.digest): e for e in entries if isinstance(e, Revision)}.values())


async def ingest(stage: Stage, backlog: Backlog, database_url: str) -> Ingest:
    """From the first byte offered until the last revision shows in the views."""
    # A name of its own, or the listener would find that all earlier work has vanished. Tables and indexes are shared.
    cluster = f"wave-{backlog.wave}"
    async with (
        Feeder(backlog.scheduler, stage.directory) as feeder,
        stage.alloclog(database_url, "run", *feeder.flags, "--cluster", cluster) as listener,
    ):
        await listener.following(cluster)
        before, began = Cpu.so_far(stage, listener), time.monotonic()
        feeder.send(backlog.chunks)
        for end in backlog.ends:
            await listener.until(_INSERTED, cluster, end.kind, end.id, end.position)
        rate = backlog.revisions / (time.monotonic() - began)
        cpu, megabytes = Cpu.so_far(stage, listener), peak_megabytes(listener.process.pid)
        size = await _checked_size(listener, cluster, backlog)
        return Ingest(rate, cpu.each(before, backlog.revisions), megabytes, size)


async def import_file(stage: Stage, backlog: Backlog, path: Path, database_url: str) -> Ingest:
    """The whole command, from its start to its end, into a database that has the schema."""
    async with stage.alloclog(database_url, "db", "upgrade") as command:
        await command.succeeded()
    cpu = before = Cpu(0, 0, cpu_seconds(stage.postmaster))
    async with stage.alloclog(database_url, "import", str(path), "--cluster", "file") as command:
        began, megabytes = time.monotonic(), 0.0
        while command.process.returncode is None:
            cpu = Cpu(*map(max, cpu, Cpu.so_far(stage, command)))
            megabytes = max(megabytes, peak_megabytes(command.process.pid))
            await asyncio.sleep(0.05)
        rate = backlog.revisions / (time.monotonic() - began)
        await command.succeeded()
        size = await _checked_size(command, "file", backlog)
        return Ingest(rate, cpu.each(before, backlog.revisions), megabytes, size)


async def _checked_size(command: Command, cluster: str, backlog: Backlog) -> int:
    stored = await command.connection.fetchval("SELECT count(*) FROM alloclog.revisions WHERE cluster = $1", cluster)
    if stored != backlog.revisions or await command.connection.fetchval("SELECT count(*) FROM alloclog.rejects"):
        raise RuntimeError(f"{stored} of {backlog.revisions} revisions were stored, or some were rejected")
    return int(await command.connection.fetchval(DATABASE_SIZE))


async def _announced(scheduler: str) -> Backlog:
    backlog = await asyncio.to_thread(Backlog, scheduler, COPIES[scheduler])
    print(
        f"  {backlog.revisions:,} revisions, {backlog.size / 1e6:,.0f} MB; "
        f"{repeats(backlog.lines):.1%} of the allocations' share a batch with an earlier one"
    )
    return backlog


async def running(sides: Sequence[Stage], scheduler: str, rounds: int) -> None:
    """Each round has every program and the baseline, so that a change in the machine's speed meets them all."""
    backlog, upserts = await _announced(scheduler), []
    runs: dict[Stage, list[Ingest]] = {side: [] for side in sides}
    for _ in range(rounds):
        for side in sides:
            with side.database() as url:
                runs[side].append(await ingest(side, backlog, url))
        with sides[0].database() as url:
            async with Feeder(scheduler, sides[0].directory) as feeder:
                feeder.send(backlog.chunks)
                upserts.append(await baselines.upserting(scheduler, feeder.url, url))
    _report("run", runs)
    print(f"  a tuned upsert for each event: {_rates(upserts)}")
    for side, own in runs.items():
        print(f"  run, {side.name} against the upsert: {_ratios([run.rate for run in own], upserts)}")


async def importing(sides: Sequence[Stage], scheduler: str, rounds: int) -> None:
    backlog, path = await _announced(scheduler), sides[0].directory / "backlog.ndjson"
    with path.open("wb") as file:
        file.writelines(line.text for line in backlog.lines)
    runs: dict[Stage, list[Ingest]] = {side: [] for side in sides}
    for _ in range(rounds):
        for side in sides:
            with side.database() as url:
                runs[side].append(await import_file(side, backlog, path, url))
    path.unlink()
    _report("import", runs)


async def sizing(stage: Stage, scheduler: str) -> None:
    """Also what a second backlog adds once vacuum has freed the old versions of rows, as autovacuum would."""
    backlog = await _announced(scheduler)
    with stage.database() as url:
        first = (await ingest(stage, backlog, url)).size / backlog.size
        connection = await asyncpg.connect(url)
        await connection.execute("VACUUM ANALYZE")
        before = int(await connection.fetchval(DATABASE_SIZE))
        await connection.close()
        backlog = Backlog(scheduler, COPIES[scheduler], wave=1)
        growth = ((await ingest(stage, backlog, url)).size - before) / backlog.size
    print(f"  database, of the raw stream: {first:.1%} before any vacuum, then {growth:.1%}")


def _report(command: str, runs: dict[Stage, list[Ingest]]) -> None:
    rates = {side: [run.rate for run in own] for side, own in runs.items()}
    for side, own in runs.items():
        reader, writer, postgres = (statistics.median(part) * 1e6 for part in zip(*(r.cpu for r in own), strict=True))
        print(
            f"  {command}, {side.name}: {_rates(rates[side])}, in {max(run.megabytes for run in own):.0f} MB; "
            f"CPU for a revision: reader {reader:.0f}, writer {writer:.0f}, PostgreSQL {postgres:.0f} µs"
        )
    if len(rates) == 2:
        print(f"  {command}, this checkout against the other: {_ratios(*rates.values())}")


def _rates(rates: list[float]) -> str:
    return f"{statistics.median(rates):,.0f} a second ({min(rates):,.0f} to {max(rates):,.0f})"


def _ratios(ours: list[float], others: list[float]) -> str:
    """Round by round."""
    ratios = [own / other for own, other in zip(ours, others, strict=True)]
    return f"{statistics.median(ratios):.2f} times ({min(ratios):.2f} to {max(ratios):.2f})"
