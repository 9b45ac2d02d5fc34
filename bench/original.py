"""The few minutes of a cluster that the million is cloned from: the bulk recording, and what that lacks.

Added are a service that was rolled out twice and still runs, a log for each failed run, and measured usage.
"""

import json
from collections.abc import Iterator
from functools import reduce
from typing import Any

import asyncpg

from bench.workload import Workload
from listener.model.entries import Entry, LogTail
from listener.model.times import SECOND, from_datetime
from listener.model.usage.readings import Reading, RunSpan
from listener.model.usage.summaries import merged, of_reading
from listener.model.words import MemoryKind

MARK = "feedface"
"""Every id and name that a clone must change holds this."""
RUNNING = 21
"""So many of the service's allocations run, beside the recording's 205 that have ended."""
_SERVICE = f"storefront-{MARK}"
_NOISE = "".join(f"INFO  batch {n} of 40 done, {n * 137} rows\n" for n in range(30))
_ERRORS = {
    "invoice-render": "ValueError: invoice 4711 has no lines",
    "etl-orders": "ERROR could not connect to db-2:5432: timed out",
    "feature-build": "KeyError: 'customer_segment'",
}
"""The other jobs' logs show no error."""

Frame = dict[str, Any]


def frames() -> Iterator[Frame]:
    """As Nomad's event stream has them."""
    recorded = [json.loads(line.text) for line in Workload("nomad", 1).lines(mark=MARK)]
    yield from recorded
    payloads = [event["Payload"] for frame in recorded for event in frame["Events"]]
    job = next(each["Job"] for each in payloads if "thumbnails" in each.get("Job", {}).get("ID", ""))
    running = next(
        allocation
        for each in payloads
        if (allocation := each.get("Allocation", {})).get("JobID") == job["ID"]
        and {task["State"] for task in allocation.get("TaskStates", {}).values()} == {"running"}
    )
    yield from _service(job, running, recorded[-1]["Index"] + 1)


def _service(job: Frame, running: Frame, first: int) -> Iterator[Frame]:
    def frame(index: int, topic: str, *objects: Frame) -> Frame:
        stamped = [each | {"ModifyIndex": index} for each in objects]
        events = [{"Topic": topic, "Key": each["ID"], "Index": index, "Payload": {topic: each}} for each in stamped]
        return {"Index": index, "Events": events}

    place = {"JobID": _SERVICE, "Namespace": job["Namespace"]}
    for version in (0, 1):
        index, at = first + version * 2, running["CreateTime"] - (2 - version) * 10**9
        spec = {"ID": _SERVICE, "Name": _SERVICE, "Type": "service", "Version": version, "SubmitTime": at}
        yield frame(index, "Job", job | spec | {"CreateIndex": first, "JobModifyIndex": index, "Status": "running"})
        deployment = place | {"ID": f"{MARK}-0000-0000-0000-{version:012}", "Status": "successful"}
        deployment |= {"JobVersion": version, "JobCreateIndex": first, "CreateTime": at, "ModifyTime": at + 10**8}
        yield frame(index + 1, "Deployment", deployment | {"CreateIndex": index + 1})
    own = running | place | {"CreateIndex": first + 4, "AllocModifyIndex": first + 4}
    own |= {"DeploymentID": deployment["ID"], "DeploymentStatus": {"Healthy": True}}
    names = ({"ID": f"{MARK}-{n:04}-0001-0000-{n:012}", "Name": f"{_SERVICE}.resize[{n}]"} for n in range(RUNNING))
    yield frame(first + 4, "Allocation", *(own | name for name in names))


async def logs_and_usage(connection: asyncpg.Connection) -> list[Entry]:
    """For the runs that are stored. Those that ended get a sample every five seconds, and the others a full summary."""
    entries: list[Entry] = []
    for run in await connection.fetch("SELECT * FROM alloclog.task_runs WHERE started_at IS NOT NULL"):
        span = RunSpan(from_datetime(run["started_at"]), None, run["allocation_id"], run["id"])
        end = from_datetime(run["finished_at"]) if run["finished_at"] else span.started_at + 240 * SECOND
        if run["state"] == "failed":
            text = _NOISE + _ERRORS.get(run["job"].removesuffix(f"-{MARK}"), "giving up") + "\n"
            entries.append(LogTail(span.run_id, "stderr", span.allocation_id, run["task"], end, text))
        samples = [
            of_reading(span, Reading("", "", "", at, (20 + n % 5) * 2**20, MemoryKind.RSS, 0.01, at, at), n + 1)
            for n, at in enumerate(range(span.started_at + SECOND, end, 5 * SECOND))
        ]
        if samples:
            entries.append(reduce(merged, samples))
    return entries
