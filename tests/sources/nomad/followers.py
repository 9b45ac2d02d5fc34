"""Followers in a hurry, and questions about what they put."""

import contextlib
import dataclasses
import json

from listener.model import times
from listener.model.entries import Form, Listing, Progress
from listener.sources.nomad.follow.api import Timing
from listener.sources.nomad.follow.continuity import Cursor
from listener.sources.nomad.follow.follower import NomadFollower
from listener.sources.nomad.settings import NomadSettings
from listener.streams.masks import Masker
from tests.support.feed import MemoryFeed, following
from tests.support.waiting import until

BRISK = Timing(probe=0.2, settle=0.2, token=0.05, backoff=0.3, replay=5, greeting=20)
# For a stream that Nomad refuses by silence. Any other would be taken for refused whenever the machine stalls.
IMPATIENT = {"greeting": 2}


class Feed(MemoryFeed):
    def __init__(self):
        super().__init__()
        self.reports = []

    def report(self, stream, problem, *, optional=False):
        super().report(stream, problem, optional=optional)
        self.reports.append(problem)

    def objects(self, kind, form=Form.FULL):
        return [json.loads(revision.payload) for revision in self.revisions(kind) if revision.form is form]

    def has_job(self, name):
        return any(job["ID"] == name for job in self.objects("Job"))

    def allocations(self, job, status=None):
        return [a for a in self.objects("Allocation") if a["JobID"] == job and status in (None, a["ClientStatus"])]

    def listings(self, kind):
        return [listing for listing in self.of(Listing) if listing.kind == kind]

    @property
    def proven(self):
        return last.until if (last := self.last("events")) else 0

    @property
    def cursor(self):
        return Cursor.parse(last.cursor) if (last := self.last("events")) else None

    @property
    def spans(self):
        """Progress joined into unbroken stretches."""
        spans = []
        for progress in self.of(Progress):
            if spans and progress.since <= spans[-1][1]:
                spans[-1][1] = progress.until
            else:
                spans.append([progress.since, progress.until])
        return spans

    async def caught_up(self):
        """Wait until all that happened before now is proven complete, and no listing is owed."""
        now = times.now()
        await until(lambda: self.proven >= now and self.cursor.owed is None)

    async def problem(self, words):
        return await until(lambda: next((report for report in self.reports if report and words in report), None))


def follower_of(address, timing=None, **settings):
    brisk = dataclasses.replace(BRISK, **timing or {})
    return NomadFollower(NomadSettings(address=address, **settings), Masker(b"key"), brisk)


@contextlib.asynccontextmanager
async def attempting(address, feed=None, timing=None, **settings):
    async with following(follower_of(address, timing, **settings), feed or Feed()) as feed:
        yield feed


@contextlib.asynccontextmanager
async def recording(address, feed=None, timing=None, **settings):
    async with attempting(address, feed, timing, **settings) as feed:
        await feed.caught_up()
        yield feed


async def register(lab, name, **options):
    """A job on a cluster with no client, once the scheduler has found no place for it and fallen quiet."""
    await lab.run(name, **options)

    async def blocked():
        evaluations = await lab.get(f"/v1/job/{name}/evaluations", namespace=options.get("namespace", "default"))
        return {evaluation["Status"] for evaluation in evaluations} >= {"blocked", "complete"}

    await until(blocked)


async def overflow(lab, name):
    """More frames than a short buffer holds."""
    for number in range(5):
        await register(lab, f"{name}-{number}")
