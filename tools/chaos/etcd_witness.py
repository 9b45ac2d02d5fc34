"""The record of Kubernetes, read from etcd behind the apiserver's back.

etcd replays from any revision until it is compacted, so no kill leaves a hole in this record.
"""

import asyncio
import contextlib
import json
import time
from base64 import b64decode, b64encode
from collections.abc import Awaitable, Callable
from typing import Any

import aiohttp

from tools.chaos.record import KUBERNETES, Ending, Key, Record

STORE_AS_JSON = "--storage-media-type=application/json"
STOPPED_EXIT_CODE = 143

_FOLLOWED = {"pods": ("Pod", "pods"), "events": ("Event", "events"), "minions": ("Node", "nodes")}


class EtcdWitness:
    def __init__(self, url: str) -> None:
        self.record = Record(KUBERNETES)
        self.revision = 0
        self._url = url

    async def run(self) -> None:
        timeout = aiohttp.ClientTimeout(total=None)
        async with aiohttp.ClientSession(self._url, timeout=timeout, read_bufsize=2**26) as session:
            await asyncio.gather(_repeat(self._watch, session), _repeat(self._clock, session))

    async def _clock(self, session: aiohttp.ClientSession) -> None:
        asked = time.time()
        async with session.post("/v3/kv/range", json={"key": "AA=="}, raise_for_status=True) as response:
            self.record.stood_at(int((await response.json())["header"]["revision"]), asked)

    async def _watch(self, session: aiohttp.ClientSession) -> None:
        everything = {"key": b64encode(b"\0").decode(), "range_end": b64encode(b"\0").decode()}
        request = {"create_request": {**everything, "start_revision": self.revision + 1, "prev_kv": True}}
        async with session.post("/v3/watch", json=request, raise_for_status=True) as response:
            async for line in response.content:
                if not line.endswith(b"\n"):
                    return
                result = json.loads(line).get("result", {})
                if result.get("compact_revision"):
                    raise RuntimeError("etcd was compacted past the witness")
                for event in result.get("events", ()):
                    self._note(event)

    def _note(self, event: dict[str, Any]) -> None:
        self.revision = int(event["kv"]["mod_revision"])
        folder = b64decode(event["kv"]["key"]).decode().removeprefix("/registry/").partition("/")[0]
        if folder in _FOLLOWED:
            kind, stream = _FOLLOWED[folder]
            item = json.loads(b64decode(event["prev_kv" if event.get("type") == "DELETE" else "kv"]["value"]))
            key = self.record.remaining[item["metadata"]["uid"]] = Key(kind, item["metadata"]["uid"], self.revision)
            self.record.add(key, stream, item)
            if event.get("type") == "DELETE":
                del self.record.remaining[key.id]
            if kind == "Pod":
                self.record.states[key.id], self.record.causes[key.id] = _outcome(item["status"])


async def _repeat(work: Callable[[aiohttp.ClientSession], Awaitable[None]], session: aiohttp.ClientSession) -> None:
    while True:
        with contextlib.suppress(aiohttp.ClientError, OSError):
            await work(session)
        await asyncio.sleep(0.2)


def _outcome(status: dict[str, Any]) -> tuple[str, Ending]:
    """The load gives a pod one container, and an exit code of its own to those that it stops."""
    if status["phase"] != "Failed":
        return str(status["phase"]).lower(), Ending(None)
    code = status["containerStatuses"][0]["state"]["terminated"]["exitCode"]
    return ("stopped", Ending("requested")) if code == STOPPED_EXIT_CODE else ("failed", Ending("exit_code", code))
