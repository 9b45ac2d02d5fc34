"""Plays Nomad or Kubernetes on loopback: as much of either API as a listener asks for, and streams of given lines."""

import asyncio
import itertools
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Self

from aiohttp import web

from bench.workload import Line

_CHUNK_BYTES = 64 * 2**10
_FAR_AHEAD = 10**12


class Feeder:
    def __init__(self, scheduler: str, directory: Path) -> None:
        self.scheduler = scheduler
        self.kubeconfig = directory / "kubeconfig"
        self.pods: Iterator[bytes] = iter(())
        """What the first list of pods gives."""
        self._queues: defaultdict[str, asyncio.Queue[bytes]] = defaultdict(asyncio.Queue)
        self._version = 1

    async def __aenter__(self) -> Self:
        application = web.Application()
        application.router.add_get("/{path:.*}", self._nomad if self.scheduler == "nomad" else self._kubernetes)
        self._runner = web.AppRunner(application, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        config = {
            "clusters": [{"name": "bench", "cluster": {"server": self.url}}],
            "users": [{"name": "bench", "user": {"token": "bench"}}],
            "contexts": [{"name": "bench", "context": {"cluster": "bench", "user": "bench"}}],
            "current-context": "bench",
        }
        self.kubeconfig.write_text(json.dumps(config))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    @property
    def flags(self) -> list[str]:
        return ["--nomad", self.url] if self.scheduler == "nomad" else ["--kubeconfig", str(self.kubeconfig)]

    @staticmethod
    def chunks(lines: Iterable[Line]) -> list[tuple[str, bytes]]:
        """Joined beforehand, so that feeding takes next to nothing from the cores that it shares."""
        chunks: list[tuple[str, bytes]] = []
        growing: defaultdict[str, bytearray] = defaultdict(bytearray)
        for line in lines:
            growing[line.stream] += line.text
            if len(growing[line.stream]) >= _CHUNK_BYTES:
                chunks.append((line.stream, bytes(growing.pop(line.stream))))
        return chunks + [(stream, bytes(rest)) for stream, rest in growing.items()]

    def send(self, chunks: Iterable[tuple[str, bytes]]) -> None:
        self._version = _FAR_AHEAD
        for stream, chunk in chunks:
            self._queues[stream].put_nowait(chunk)

    async def _nomad(self, request: web.Request) -> web.StreamResponse:
        if request.path == "/v1/event/stream":
            return await self._stream(request, "events", heartbeat=b"{}\n")
        if request.path == "/v1/namespaces":
            if "index" in request.query:
                await asyncio.sleep(30)
            return web.json_response([{"Name": "default", "CreateIndex": 1}], headers={"X-Nomad-Index": "1"})
        if request.path.startswith("/v1/") and request.path.count("/") == 2:
            return web.json_response([], headers={"X-Nomad-Index": str(self._version)})
        return web.Response(status=404)

    async def _kubernetes(self, request: web.Request) -> web.StreamResponse:
        plural = request.path.rpartition("/")[2]
        if plural == "kube-system":
            return web.json_response({"metadata": {"uid": "bench"}})
        if plural not in ("pods", "events", "nodes", "jobs", "cronjobs", "replicasets"):
            return web.Response(status=404)
        if "watch" in request.query:
            return await self._stream(request, plural)
        limit = int(request.query.get("limit", 1))
        items = list(itertools.islice(self.pods, limit)) if plural == "pods" and limit > 1 else []
        metadata = {"resourceVersion": str(self._version), "continue": "more" if items else ""}
        body = b'{"metadata":%s,"items":[%s]}' % (json.dumps(metadata).encode(), b",".join(items))
        return web.Response(body=body, content_type="application/json")

    async def _stream(self, request: web.Request, stream: str, heartbeat: bytes = b"") -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        await response.prepare(request)
        await response.write(heartbeat)
        queue, clock = self._queues[stream], asyncio.get_running_loop().time
        end = clock() + int(request.query.get("timeoutSeconds", 10**6))
        while clock() < end:
            try:
                async with asyncio.timeout_at(min(end, clock() + 10)):
                    chunk = await queue.get()
            except TimeoutError:
                chunk = heartbeat
            await response.write(chunk)
        return response
