"""Recordings in a database, and the site over it in this process."""

import contextlib
import json
import tempfile
from pathlib import Path

import aiohttp

from listener.model.entries import LogTail, Progress
from listener.model.times import SECOND, from_datetime
from listener.settings import WebSettings
from listener.store.database import Database
from listener.store.queries import Readers
from listener.store.upkeep.tallies import tally
from listener.web.guard import guard_for
from listener.web.server import listening
from listener.web.site import Site
from tests.support.history import open_history, recording, stamped
from tests.support.recordings import records

CLUSTERS = {"nomad": "nomad/failures-1.11", "kubernetes": "kubernetes/failures-1.34"}
BAD_NIGHT = Path(__file__).parents[1] / "recordings" / "bad-night.ndjson.zst"
MARKUP = "<img src=x onerror=alert(1)><b id=injected>&amp;'{{7*7}}/../?#"
ALWAYS = {"since": "2000-01-01", "until": "2100-01-01"}
LOG = "connecting to ledger-db:5432\nretrying in 2 s\n\x1b[31mfatal: shard 7 is locked\x1b[0m\n"


async def fill(url):
    async with open_history(url) as history:
        for cluster, name in CLUSTERS.items():
            await history.store(name.partition("/")[0], recording(name), cluster=cluster)
        await add_logs(history, "nomad", LOG)
        frames = [text for text in map(json.dumps, records(CLUSTERS["nomad"])) if "crash-loop" in text]
        for harmless in ("crash-loop", "Exit Code", "lab-1"):
            frames = [text.replace(harmless, MARKUP) for text in frames]
        await history.store("nomad", stamped("nomad", map(json.loads, frames)), cluster=MARKUP)
        await add_logs(history, MARKUP, f"</li></ol><script>alert(1)</script>{MARKUP}\n\u202eesrever\n")
        [at] = await history.one("SELECT min(at) FROM failures WHERE cluster = 'nomad' AND job = 'crash-loop'")
        at = from_datetime(at)
        spans = [(at - 60 * SECOND, at, None), (at + SECOND, at + 30 * SECOND, "the event buffer had moved on")]
        for span in spans:
            await history.store("nomad", [Progress("events", "1", *span)], cluster="nomad")
        async for _ in tally(history.connection):
            pass


async def add_logs(history, cluster, text):
    sql = "SELECT run_id, allocation_id, task, at FROM failures WHERE cluster = $1 AND cause = 'exit_code'"
    runs = await history.tuples(f"{sql} AND kind = 'run'", cluster)
    tails = [LogTail(run, "stderr", own, task, from_datetime(at), text) for run, own, task, at in runs]
    await history.store("nomad", tails, cluster=cluster)


class Client:
    def __init__(self, session, port, token=None):
        self.session, self.url, self.token = session, f"http://127.0.0.1:{port}", token

    async def get(self, path, /, *, status=200, headers=None, method="GET", **query):
        headers = ({"Authorization": f"Bearer {self.token}"} if self.token else {}) | (headers or {})
        async with self.session.request(method, self.url + path, params=query or None, headers=headers) as response:
            response.body = await response.text()
        assert response.status == status, response.body.partition("<main")[2][:500] or response.body
        return response

    async def page(self, path, /, **query):
        return (await self.get(path, **query)).body

    async def api(self, question, /, **query):
        return json.loads(await self.page(f"/api/v1/{question}", **query))

    async def pages(self, question, /, **query):
        """The items of all pages."""
        items, cursor = [], ""
        while cursor is not None:
            answer = await self.api(question, cursor=cursor, **query)
            answer = answer.get("allocations", answer)
            items, cursor = items + answer["items"], answer["next"]
        return items


@contextlib.asynccontextmanager
async def serving(url, *, as_if_on="127.0.0.1", data_dir=None, **options):
    """It listens on loopback, whichever address its guard is made for. The client has the token for loopback."""
    settings = WebSettings(**options)
    async with Database(url, data_dir, writes=False) as database, aiohttp.ClientSession() as session:
        with tempfile.TemporaryDirectory() as directory:
            guard = guard_for(as_if_on, settings, Path(directory))
        async with (
            Readers(database, settings.query_seconds) as readers,
            listening(Site(readers, guard).application(), "127.0.0.1", 0) as port,
        ):
            yield Client(session, port, guard.local_file and guard.token.decode())
