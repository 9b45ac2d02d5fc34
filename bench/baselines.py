"""What alloclog is compared with. The first runs as a process of its own, as a listener would.

Each can also be tuned, as an expert would: lz4 in place of PostgreSQL's default compression, and no BEGIN or COMMIT.
"""

import asyncio
import contextlib
import json
import sys
import time
from collections.abc import AsyncIterator, Iterable
from typing import Any

import aiohttp
import asyncpg
import msgspec

from bench.workload import Line

_SECONDS = 10
_UPSERT = "INSERT INTO latest VALUES ($1, $2, $3) ON CONFLICT (kind, id) DO UPDATE SET document = excluded.document"
Events = AsyncIterator[tuple[str, str, object]]


async def upserting(scheduler: str, address: str, database_url: str, *, tuned: bool = False) -> float:
    """Events a second, with one transaction and one `jsonb` upsert for each."""
    command = (sys.executable, "-m", "bench.baselines", scheduler, address, database_url, *["tuned"] * tuned)
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    return float((await process.communicate())[0])


async def copying(lines: Iterable[Line], database_url: str, *, tuned: bool = False) -> float:
    """Events a second for a bare COPY into `jsonb`. The payloads are cut out of the stream before the clock starts."""
    payloads = [(msgspec.json.encode(payload).decode(),) for line in lines for payload in _payloads(line.text)]
    connection = await asyncpg.connect(database_url)
    try:
        await connection.execute(f"CREATE TABLE payloads ({_document(tuned)})")
        began = time.monotonic()
        await connection.copy_records_to_table("payloads", records=payloads)
        return len(payloads) / (time.monotonic() - began)
    finally:
        await connection.close()


def _document(tuned: object) -> str:
    return "document jsonb COMPRESSION lz4" if tuned else "document jsonb"


def _payloads(text: bytes) -> list[object]:
    line = msgspec.json.decode(text)
    return [line["object"]] if "object" in line else [event["Payload"][event["Topic"]] for event in line["Events"]]


async def _nomad_events(address: str) -> Events:
    async with (
        aiohttp.ClientSession(read_bufsize=2**22) as session,
        session.get(f"{address}/v1/event/stream") as response,
    ):
        async for line in response.content:
            for event in json.loads(line).get("Events", []):
                yield event["Topic"], event["Key"], event["Payload"][event["Topic"]]


async def _kubernetes_events(address: str) -> Events:
    from kubernetes_asyncio import client, watch

    # Each kind is taken as often as the stream holds it, so that the small Events count too.
    async with client.ApiClient(client.Configuration(host=address)) as api:
        core, batch = client.CoreV1Api(api), client.BatchV1Api(api)
        lists: list[tuple[Any, int]] = [
            (core.list_pod_for_all_namespaces, 6),
            (core.list_event_for_all_namespaces, 4),
            (batch.list_job_for_all_namespaces, 1),
        ]
        watches = [(aiter(watch.Watch().stream(function)), share) for function, share in lists]
        try:
            while True:
                for changes, share in watches:
                    for _ in range(share):
                        item = (await anext(changes))["raw_object"]
                        yield item["kind"], item["metadata"]["uid"], item
        finally:
            for changes, _ in watches:
                await changes.close()


async def _upsert(scheduler: str, address: str, database_url: str, tuned: str = "") -> float:
    connection = await asyncpg.connect(database_url)
    await connection.execute(f"CREATE TABLE latest (kind text, id text, {_document(tuned)}, PRIMARY KEY (kind, id))")
    count, began = 0, None
    async for kind, key, payload in (_nomad_events if scheduler == "nomad" else _kubernetes_events)(address):
        began = began or time.monotonic()
        async with contextlib.nullcontext() if tuned else connection.transaction():
            await connection.execute(_UPSERT, kind, key, json.dumps(payload))
        count += 1
        if (taken := time.monotonic() - began) >= _SECONDS:
            break
    await connection.close()
    return count / taken


if __name__ == "__main__":
    print(asyncio.run(_upsert(*sys.argv[1:])))
