"""A Mesos master or agent on loopback, after src/master/http.cpp, src/slave/http.cpp and src/files/files.cpp."""

import asyncio
import base64
import json

from aiohttp import web

from tests.sources.mesos.made_up import subscribed

PAGES = 16 * 4096


def record(event):
    body = event if isinstance(event, bytes) else json.dumps(event, ensure_ascii=False).encode()
    return b"%d\n%b" % (len(body), body)


class Mesos:
    def __init__(self, *, login=None, tls=None):
        self.login, self._tls = login, tls
        self.snapshot = subscribed()
        self.location = None
        """Of the leader, if this is none."""
        self.recovering = False
        self.files = {}
        self.logins = []
        self.subscriptions = 0
        self._streams = []

    async def start(self):
        application = web.Application()
        application.router.add_post("/api/v1", self._api)
        self._runner = web.AppRunner(application, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._tls).start()
        self.port = self._runner.addresses[0][1]
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}"
        return self

    async def stop(self):
        self.drop()
        await self._runner.cleanup()

    def follow(self, leader, host="127.0.0.1"):
        self.location = f"//{host}:{leader.port}/api/v1"

    def send(self, *events):
        self.write(b"".join(map(record, events)))

    def write(self, chunk):
        for stream in self._streams:
            stream.put_nowait(chunk)

    def drop(self):
        self.write(None)

    async def _api(self, request):
        self.logins.append(given := request.headers.get("Authorization"))
        if self.login and given != f"Basic {base64.b64encode(self.login.encode()).decode()}":
            return web.Response(status=401, headers={"WWW-Authenticate": 'Basic realm="mesos-master-readwrite"'})
        if self.location:
            return web.Response(status=307, headers={"Location": self.location})
        if self.recovering:
            return web.Response(status=503, text="Master has not finished recovery")
        if request.headers.get("Content-Type") != "application/json":
            return web.Response(status=415)
        call = await request.json()
        if call["type"] == "SUBSCRIBE":
            return await self._subscribe(request)
        if call["type"] == "GET_AGENTS":
            agents = self.snapshot["subscribed"]["get_state"]["get_agents"]
            return web.json_response({"type": "GET_AGENTS", "get_agents": agents})
        assert call["type"] == "READ_FILE"
        wanted = call["read_file"]
        if (content := self.files.get(wanted["path"])) is None:
            return web.Response(status=404)
        data = base64.b64encode(content[wanted["offset"] :][: min(wanted.get("length", PAGES), PAGES)]).decode()
        return web.json_response({"type": "READ_FILE", "read_file": {"size": len(content), "data": data}})

    async def _subscribe(self, request):
        response, stream = web.StreamResponse(headers={"Content-Type": "application/json"}), asyncio.Queue()
        stream.put_nowait(record(self.snapshot) + record({"type": "HEARTBEAT"}))
        self._streams.append(stream)
        self.subscriptions += 1
        try:
            await response.prepare(request)
            while (chunk := await stream.get()) is not None:
                await response.write(chunk)
        finally:
            self._streams.remove(stream)
        return response
