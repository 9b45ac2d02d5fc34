"""A Nomad that does what the lab's can't be made to: old versions' errors, lag, heartbeats without the wait."""

import asyncio
import json

from aiohttp import web


def job(name, index, **fields):
    return {"ID": name, "Namespace": "default", "CreateIndex": index, "ModifyIndex": index, "TaskGroups": [], **fields}


def frame(name, index, **fields):
    event = {"Topic": "Job", "Type": "JobRegistered", "Key": name, "Payload": {"Job": job(name, index, **fields)}}
    return json.dumps({"Index": index, "Events": [event]}, ensure_ascii=False).encode() + b"\n"


class FakeNomad:
    def __init__(self):
        self.head = 1
        self.keys = ["first"]
        self.tables = {"jobs": [], "nodes": [], "evaluations": [], "deployments": [], "allocations": []}
        self.opening = b"{}\n"
        """What each stream starts with."""
        self.errors = {}
        """A status and a text, by path."""
        self.requests = []
        self._streams = []

    async def __aenter__(self):
        app = web.Application()
        app.router.add_get("/{path:.*}", self._answer)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def asked(self, path):
        return [request for request in self.requests if request.path == path]

    def send(self, *chunks):
        """To the newest stream. None ends it."""
        for chunk in chunks:
            self._streams[-1].put_nowait(chunk)

    async def _answer(self, request):
        self.requests.append(request)
        if error := self.errors.get(request.path):
            return web.Response(status=error[0], text=error[1])
        if request.path == "/v1/event/stream":
            return await self._stream(request)
        if request.path == "/.well-known/jwks.json":
            return web.json_response({"keys": [{"kid": key} for key in self.keys]})
        if request.path == "/v1/namespaces":
            if "index" in request.query:
                await asyncio.Event().wait()
            return web.json_response([{"Name": "default", "CreateIndex": 1}], headers={"X-Nomad-Index": "1"})
        table, _, wanted = request.path.removeprefix("/v1/").partition("/")
        if not wanted:
            return web.json_response(self.tables[table], headers={"X-Nomad-Index": str(self.head)})
        found = [item for item in self.tables[f"{table}s"] if item["ID"] == wanted]
        return web.json_response(found[0] | {"AllocModifyIndex": 1}) if found else web.Response(status=404)

    async def _stream(self, request):
        self._streams.append(queue := asyncio.Queue())
        response = web.StreamResponse()
        await response.prepare(request)
        chunk = self.opening
        while chunk is not None:
            await response.write(chunk)
            chunk = await queue.get()
        return response
