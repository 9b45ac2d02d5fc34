"""How fast a backlog is stored, against the two baselines, and how much room it takes."""

import asyncio
import statistics
import time
from collections import defaultdict
from dataclasses import dataclass

import asyncpg

from bench import baselines
from bench.feeder import Feeder
from bench.stage import DATABASE_SIZE, Stage, cpu_seconds, peak_megabytes
from bench.workload import Line, Workload, repeats
from listener.model.entries import Revision
from listener.sources import SCHEDULERS
from listener.streams.decoding import decode
from listener.streams.masks import Masker

COPIES = {"nomad": 60, "kubernetes": 20}
"""About 100,000 revisions of each."""
_INSERTED = "SELECT count(*) FROM alloclog.revisions WHERE cluster = $1 AND kind = $2 AND id = $3 AND position = $4"


@dataclass
class Ingest:
    rate: float
    listener_cpu: float
    """In seconds for each revision."""
    postgres_cpu: float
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
    cluster, count = f"wave-{backlog.wave}", "SELECT count(*) FROM alloclog.revisions WHERE cluster = $1"
    async with (
        Feeder(backlog.scheduler, stage.directory) as feeder,
        stage.alloclog(database_url, "run", *feeder.flags, "--cluster", cluster) as listener,
    ):
        await listener.following(cluster)
        pids = listener.process.pid, stage.postmaster
        before, began = list(map(cpu_seconds, pids)), time.monotonic()
        feeder.send(backlog.chunks)
        for end in backlog.ends:
            await listener.until(_INSERTED, cluster, end.kind, end.id, end.position)
        taken = time.monotonic() - began
        own, postgres = ((cpu_seconds(pid) - was) / backlog.revisions for pid, was in zip(pids, before, strict=True))
        stored = await listener.connection.fetchval(count, cluster)
        if stored != backlog.revisions or await listener.connection.fetchval("SELECT count(*) FROM alloclog.rejects"):
            raise RuntimeError(f"{stored} of {backlog.revisions} revisions were stored, or some were rejected")
        size = await listener.connection.fetchval(DATABASE_SIZE)
        return Ingest(backlog.revisions / taken, own, postgres, peak_megabytes(listener.process.pid), int(size))


async def measure(stage: Stage, scheduler: str, rounds: int) -> None:
    backlog = await asyncio.to_thread(Backlog, scheduler, COPIES[scheduler])
    print(
        f"  {backlog.revisions:,} revisions, {backlog.size / 1e6:,.0f} MB; "
        f"{repeats(backlog.lines):.1%} of the allocations' share a batch with an earlier one"
    )
    ours = []
    others: defaultdict[str, list[float]] = defaultdict(list)
    for number in range(rounds):
        with stage.database() as url:
            ours.append(await ingest(stage, backlog, url))
            if number == 0:
                growth = await _growth(stage, scheduler, url)
        for tuned in (False, True) if number == 0 else (False,):
            with stage.database() as url:
                async with Feeder(scheduler, stage.directory) as feeder:
                    feeder.send(backlog.chunks)
                    rate = await baselines.upserting(scheduler, feeder.url, url, tuned=tuned)
                others["(a) tuned" if tuned else "(a) an upsert for each event"].append(rate)
            with stage.database() as url:
                rate = await baselines.copying(backlog.lines, url, tuned=tuned)
                others["(b) tuned" if tuned else "(b) a bare COPY"].append(rate)
    middle = sorted(ours, key=lambda run: run.rate)[len(ours) // 2]
    print(f"  alloclog run: {_rates([run.rate for run in ours])}")
    for name, rates in others.items():
        print(f"  {name}: {_rates(rates)}; alloclog does {middle.rate / statistics.median(rates):.2f} times that")
    own, postgres = middle.listener_cpu * 1e6, middle.postgres_cpu * 1e6
    print(f"  CPU for a revision: listener {own:.0f} µs, PostgreSQL {postgres:.0f} µs")
    print(f"  listener's memory: {max(run.megabytes for run in ours):.0f} MB")
    print(f"  database, of the raw stream: {middle.size / backlog.size:.1%} before any vacuum, then {growth:.1%}")


async def _growth(stage: Stage, scheduler: str, url: str) -> float:
    """What a further backlog adds once vacuum has freed the old versions of rows, as autovacuum does every minute."""
    connection = await asyncpg.connect(url)
    await connection.execute("VACUUM ANALYZE")
    before = int(await connection.fetchval(DATABASE_SIZE))
    await connection.close()
    backlog = Backlog(scheduler, COPIES[scheduler], wave=1)
    return ((await ingest(stage, backlog, url)).size - before) / backlog.size


def _rates(rates: list[float]) -> str:
    return f"{statistics.median(rates):,.0f} a second ({min(rates):,.0f} to {max(rates):,.0f})"
