"""The listener's memory while it lists and imports, and its CPU while nothing happens."""

import asyncio
import itertools
import time
from collections.abc import Iterator, Sequence

import msgspec

from bench.feeder import Feeder
from bench.stage import Stage, cpu_seconds, peak_megabytes
from bench.workload import Workload
from tools.lab.kubernetes import KubernetesLab
from tools.lab.nomad import NomadLab

_PODS = 150_000
_FILE_BYTES = 2 * 10**9
_IDLE_SECONDS = 60


async def listing(sides: Sequence[Stage]) -> None:
    peaks = [await _listing_peak(side) for side in sides]
    if len(peaks) == 2:
        print(f"  memory, this checkout against the other: {peaks[0] / peaks[1]:.2f} times")


async def _listing_peak(stage: Stage) -> float:
    with stage.database() as url:
        async with Feeder("kubernetes", stage.directory) as feeder:
            feeder.pods = itertools.islice(_running_pods(), _PODS)
            async with stage.alloclog(url, "run", *feeder.flags) as listener:
                began = time.monotonic()
                await listener.until("SELECT true FROM alloclog.coverage WHERE stream = 'pods'", pause=1)
                peak, taken = peak_megabytes(listener.process.pid), time.monotonic() - began
                stored = await listener.connection.fetchval("SELECT count(*) FROM alloclog.allocations")
    print(f"  listing {stored:,} pods, {stage.name}: {peak:.0f} MB, {taken:.0f} s")
    return peak


def _running_pods() -> Iterator[bytes]:
    workload = Workload("kubernetes", 1)
    workload.keep_last(b'"phase":"Running"')
    for wave in itertools.count():
        for line in workload.lines(wave):
            yield bytes(msgspec.json.decode(line.text, type=dict[str, msgspec.Raw])["object"])


async def importing(stage: Stage, scheduler: str) -> None:
    workload, path = Workload(scheduler, 1), stage.directory / "stream.ndjson"
    waves = itertools.count()
    for size in (_FILE_BYTES // 10, _FILE_BYTES):
        with path.open("ab") as file:
            while file.tell() < size:
                file.writelines(line.text for line in workload.lines(next(waves)))
        with stage.database() as url:
            async with stage.alloclog(url, "import", str(path)) as command:
                began, peak = time.monotonic(), 0.0
                while command.process.returncode is None:
                    peak = max(peak, peak_megabytes(command.process.pid))
                    await asyncio.sleep(0.1)
                await command.succeeded()
        print(f"  importing {path.stat().st_size / 1e6:,.0f} MB: {peak:.0f} MB, {time.monotonic() - began:.0f} s")
    path.unlink()


async def idling(stage: Stage, scheduler: str) -> None:
    """On the real server, whose heartbeats and short watches are what an idle listener works on."""
    lab = (NomadLab if scheduler == "nomad" else KubernetesLab)(stage.directory / scheduler)
    with stage.database() as url:
        async with lab:
            flags = ("--nomad", lab.url) if isinstance(lab, NomadLab) else ("--kubeconfig", str(lab.kubeconfig))
            async with stage.alloclog(url, "run", *flags) as listener:
                await listener.following()
                await asyncio.sleep(5)
                before = cpu_seconds(listener.process.pid)
                await asyncio.sleep(_IDLE_SECONDS)
                share = (cpu_seconds(listener.process.pid) - before) / _IDLE_SECONDS
                print(f"  idle: {share:.2%} of a core, {peak_megabytes(listener.process.pid):.0f} MB")
