"""A Nomad with an event buffer, for tests of what lies behind the follower."""

import asyncio
import json
import secrets
import time

from aiohttp import web

from tests.sources.nomad.fake import FakeNomad, job


class ReplayNomad(FakeNomad):
    def __init__(self):
        super().__init__()
        self.keys = [secrets.token_hex(4)]
        self.jobs = set()
        self._buffer = []
        self._queues = set()

    def publish(self, frames):
        for frame in filter(None, frames):
            self.head = max(self.head, frame["Index"])
            self._buffer.append((frame["Index"], line := json.dumps(frame).encode() + b"\n"))
            for queue in self._queues:
                queue.put_nowait(line)

    def register(self, count=1, *, noise=0):
        """New jobs, a frame each. `noise` is about the bytes that each takes when compressed."""
        for _ in range(count):
            index = self.head + 1
            item = job(f"job-{index}", index, Type="batch", SubmitTime=time.time_ns())
            item["Meta"] = {"noise": secrets.token_hex(noise)}
            self.jobs.add(item["ID"])
            self.tables["jobs"].append(item)
            event = {"Topic": "Job", "Type": "JobRegistered", "Key": item["ID"], "Payload": {"Job": item}}
            self.publish([{"Index": index, "Events": [event]}])

    def overflow(self):
        """Move on so far that no subscriber can resume."""
        self.register(2)
        del self._buffer[:-1]

    @property
    def subscribers(self):
        return len(self._queues)

    async def _answer(self, request):
        return web.Response(status=404) if request.path.startswith("/v1/client/") else await super()._answer(request)

    async def _stream(self, request):
        start, queue = int(request.query.get("index", 0)), asyncio.Queue()
        chunk = self.opening + b"".join(line for index, line in self._buffer if index >= start)
        self._queues.add(queue)
        try:
            response = web.StreamResponse()
            await response.prepare(request)
            while True:
                await response.write(chunk)
                chunk = await queue.get()
        finally:
            self._queues.remove(queue)
