"""What it costs the listener to sample many running allocations."""

import asyncio
import itertools
import json
import random
import time
from collections.abc import Iterator
from datetime import UTC, datetime

from aiohttp import web

from bench.feeder import Feeder
from bench.stage import Stage, cpu_seconds, peak_megabytes
from bench.workload import Line, Workload

_SIGNS = {"nomad": b'"ClientStatus":"running"', "kubernetes": b'"phase":"Running"'}
_RUNNING = "SELECT count(*) >= $1 FROM alloclog.allocations WHERE state = 'running'"
_MEASURED = "SELECT count(*) FROM alloclog.measured_usage"
# Some of the recorded allocations are being stopped for a fault. Fetching the logs of all their copies would take long.
_RUN = ("run", "--no-logs")
_NONE_OWED = "SELECT NOT EXISTS (SELECT FROM alloclog_data.owed_logs)"
_SETTLE_SECONDS = 15


class _Metered(Feeder):
    """Also answers for usage, with a new sample each time."""

    def __init__(self, scheduler: str, stage: Stage, running: int) -> None:
        super().__init__(scheduler, stage.directory)
        self.lines = list(itertools.islice(_running(scheduler), running))
        self.requests = self.samples = 0
        self._tasks: dict[str, list[str]] = {}
        self._pods: dict[str, dict[str, list[str]]] = {}
        for line in self.lines:
            document = json.loads(line.text)
            for event in document.get("Events", ()):
                if allocation := event["Payload"].get("Allocation"):
                    self._tasks[allocation["ID"]] = list(allocation["TaskStates"] or ())
            if pod := document.get("object"):
                containers = [container["name"] for container in pod["spec"]["containers"]]
                self._pods.setdefault(pod["metadata"]["namespace"], {})[pod["metadata"]["name"]] = containers

    async def _nomad(self, request: web.Request) -> web.StreamResponse:
        if not request.path.endswith("/stats"):
            return await super()._nomad(request)
        used = {
            "MemoryStats": {"RSS": random.randrange(2**27, 2**28), "Measured": ["RSS", "Swap"]},
            "CpuStats": {"Percent": random.uniform(1, 100), "Measured": ["System Mode", "User Mode", "Percent"]},
        }
        task = {"ResourceUsage": used, "Timestamp": time.time_ns(), "Pids": dict.fromkeys("1234", used)}
        tasks = dict.fromkeys(self._tasks[request.path.split("/")[-2]], task)
        return self._answer({"ResourceUsage": used, "Tasks": tasks}, len(tasks))

    async def _kubernetes(self, request: web.Request) -> web.StreamResponse:
        if "metrics.k8s.io" not in request.path:
            return await super()._kubernetes(request)
        namespace, wanted = request.path.split("/")[-2], request.query.get("fieldSelector", "").partition("=")[2]
        moment = {"timestamp": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}", "window": "15.012s"}
        items = [
            {"metadata": {"name": name, "namespace": namespace}, **moment, "containers": list(map(_used, containers))}
            for name, containers in self._pods[namespace].items()
            if wanted in ("", name)
        ]
        return self._answer({"items": items}, sum(len(item["containers"]) for item in items))

    def _answer(self, body: object, samples: int) -> web.Response:
        self.requests += 1
        self.samples += samples
        return web.json_response(body)


def _used(container: str) -> object:
    usage = {"cpu": f"{random.randrange(10**9)}n", "memory": f"{random.randrange(2**17, 2**18)}Ki"}
    return {"name": container, "usage": usage}


def _running(scheduler: str) -> Iterator[Line]:
    """Each holds one allocation whose tasks run."""
    workload = Workload(scheduler, 1)
    workload.keep_last(_SIGNS[scheduler])
    for number, line in enumerate(line for wave in itertools.count() for line in workload.lines(wave)):
        document = json.loads(line.text)
        if pod := document.get("object"):
            pod["metadata"]["name"] += f"-{number}"
            for status in pod["status"]["containerStatuses"]:
                status["state"] = {"running": {"startedAt": pod["status"]["startTime"]}}
        else:
            document["Index"] = number + 2
            document["Events"] = [event for event in document["Events"] if event["Key"] == line.allocations[0]][-1:]
            tasks = document["Events"][0]["Payload"]["Allocation"]["TaskStates"] or {}
            if {(task["State"], task["Restarts"]) for task in tasks.values()} != {("running", 0)}:
                continue
        yield line._replace(text=json.dumps(document).encode() + b"\n")


async def measure(stage: Stage, scheduler: str, running: int, seconds: int) -> None:
    """It is the listener's own CPU time, with all else that it does, so other load changes it little."""
    with stage.database() as url:
        async with _Metered(scheduler, stage, running) as feeder, stage.alloclog(url, *_RUN, *feeder.flags) as listener:
            await listener.until("SELECT true FROM alloclog.coverage", pause=0.3)
            feeder.send(feeder.chunks(feeder.lines))
            await listener.until(_RUNNING, running, pause=1)
            await listener.until(_NONE_OWED, pause=1)
            await asyncio.sleep(_SETTLE_SECONDS)

            def counters() -> tuple[float, ...]:
                return cpu_seconds(listener.process.pid), cpu_seconds(stage.postmaster), feeder.requests, feeder.samples

            before = counters()
            await asyncio.sleep(seconds)
            own, database, requests, samples = (
                (new - old) / seconds for old, new in zip(before, counters(), strict=True)
            )
            print(
                f"  sampling {running:,} running allocations: {own:.1%} of a core, PostgreSQL {database:.1%}; "
                f"{requests:.2f} requests and {samples:.0f} samples a second; "
                f"{await listener.connection.fetchval(_MEASURED):,} runs measured; "
                f"{peak_megabytes(listener.process.pid):.0f} MB"
            )
