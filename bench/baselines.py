"""What alloclog is compared with: one `jsonb` upsert for each event, in a process of its own as a listener would be.

It is tuned as an expert would: lz4 in place of PostgreSQL's default compression, and no BEGIN or COMMIT.
"""

import asyncio
import json
import sys
import time
from collections.abc import AsyncIterator
from typing import Any

import aiohttp
import asyncpg

_SECONDS = 10
_TABLE = "CREATE TABLE latest (kind text, id text, document jsonb COMPRESSION lz4, PRIMARY KEY (kind, id))"
_UPSERT = "INSERT INTO latest VALUES ($1, $2, $3) ON CONFLICT (kind, id) DO UPDATE SET document = excluded.document"
Events = AsyncIterator[tuple[str, str, object]]


async def upserting(scheduler: str, address: str, database_url: str) -> float:
    """Events a second."""
    command = (sys.executable, "-m", "bench.baselines", scheduler, address, database_url)
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    return float((await process.communicate())[0])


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


async def _upsert(scheduler: str, address: str, database_url: str) -> float:
    connection = await asyncpg.connect(database_url)
    await connection.execute(_TABLE)
    count, began = 0, None
    async for kind, key, payload in (_nomad_events if scheduler == "nomad" else _kubernetes_events)(address):
        began = began or time.monotonic()
        await connection.execute(_UPSERT, kind, key, json.dumps(payload))
        count += 1
        if (taken := time.monotonic() - began) >= _SECONDS:
            break
    await connection.close()
    return count / taken


if __name__ == "__main__":
    print(asyncio.run(_upsert(*sys.argv[1:])))
