"""Times every page, as it opens and with each period that it offers."""

import statistics
import time
from urllib.parse import urlencode

import aiohttp
import asyncpg

from bench.filling import CLUSTER
from bench.stage import Stage
from listener.web.guard import local_token
from tools.lab.processes import free_port

_TIMES = 5
_PERIODS = ("", "1h", "24h", "7d", "30d")

Page = tuple[str, dict[str, str]]


async def measure(stage: Stage, url: str, failed: asyncpg.Record, large: asyncpg.Record) -> None:
    """About a failed allocation, and about the job that has the most."""
    home = {"cluster": CLUSTER}
    job, large_job = ({**home, "namespace": each["namespace"]} for each in (failed, large))
    over_time: dict[str, Page] = {
        "overview": ("", {}),
        "overview of a namespace": ("", {"namespace": failed["namespace"]}),
        "incidents": ("incidents", {}),
        "failures": ("failures", {}),
        "failures of a node": ("failures", {**home, "node": failed["node"]}),
        f"failures of the job of {large['count']:,}": ("failures", {**large_job, "job": large["job"]}),
        "failures of a misspelt namespace": ("failures", {"namespace": "nowhere"}),
        "failures of a job": ("failures", {**job, "job": failed["job"]}),
        "allocations": ("allocations", {}),
        "failed allocations": ("allocations", {"state": "failed"}),
        "job": ("job", {**job, "name": failed["job"]}),
        f"job of {large['count']:,}": ("job", {**large_job, "name": large["job"]}),
        "node": ("node", {**home, "name": failed["node"]}),
        **{page: (page, {}) for page in ("reliability", "right-sizing", "usage")},
        **{f"usage by {split}": ("usage", {"by": split}) for split in ("job", "node")},
    }
    others: dict[str, Page] = {
        "search": ("search", {"q": failed["job"][:6]}),
        "search for an error": ("search", {"q": "connection refused"}),
        **{page: (page, {}) for page in ("health", "gaps", "rejects")},
        "allocation": ("allocation", {**home, "id": failed["id"]}),
        "instance": ("instance", {**home, "id": failed["job_instance_id"]}),
        "why": ("why", {**job, "job": failed["job"]}),
        "revisions": ("revisions", {**home, "id": failed["id"]}),
        "usage by a label": ("usage", {"by": "label:team"}),
    }
    address = f"127.0.0.1:{free_port()}"
    async with stage.alloclog(url, "serve", "--listen", address) as server, aiohttp.ClientSession() as session:

        async def get(path: str, query: dict[str, str]) -> float:
            began = time.monotonic()
            async with session.get(f"http://{address}/{path}?{urlencode(query)}", raise_for_status=True) as response:
                await response.read()
            return (time.monotonic() - began) * 1000

        async def figure(path: str, query: dict[str, str]) -> str:
            try:
                times = [await get(path, query) for _ in range(_TIMES)]
            except aiohttp.ClientResponseError as error:
                return f"status {error.status}"
            return f"{statistics.median(times):,.0f} ({times[0]:,.0f})"

        await server.until_true(lambda: get("readyz", {}), 0.1)
        session.headers["Authorization"] = f"Bearer {local_token(server.data_dir)}"
        async with session.get(f"http://{address}/api/v1/incidents?limit=1000", raise_for_status=True) as response:
            incidents = (await response.json())["items"]
        if largest := max(incidents, key=lambda incident: incident["failures"], default=None):
            others[f"incident of {largest['failures']:,}"] = ("incident", {**home, "id": largest["id"]})
            over_time["failures of a signature"] = ("failures", {**home, "signature": largest["signature"]})
        print(f"  pages in ms (and the first time): as they open, and for {', '.join(_PERIODS[1:])}")
        for name, (path, query) in over_time.items():
            print(f"    {name}:", "; ".join([await figure(path, query | {"since": since}) for since in _PERIODS]))
        for name, page in others.items():
            print(f"    {name}: {await figure(*page)}")
