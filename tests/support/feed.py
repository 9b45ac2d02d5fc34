"""A feed that keeps what a follower gives it in memory."""

import asyncio
import contextlib

from listener.model.entries import Progress, Revision
from listener.streams.tasks import end


class MemoryFeed:
    def __init__(self):
        self.entries = []
        self.problems = {}
        self.resets = []
        self.marks = set()
        self._last = {}

    def last(self, stream):
        return self._last.get(stream)

    async def put(self, entries):
        self.entries += entries
        self._last.update({entry.stream: entry for entry in entries if isinstance(entry, Progress)})

    def report(self, stream, problem, *, optional=False):
        self.problems[stream] = problem

    async def identify(self, marks):
        if marks and self.marks and not self.marks & set(marks):
            await self.reset("the cluster was wiped", wiped=True)
        self.marks = set(marks) or self.marks

    async def reset(self, reason, *, wiped):
        self.resets.append((reason, wiped))
        self._last.clear()
        if wiped:
            self.marks = set()

    def of(self, entry_type):
        return [entry for entry in self.entries if isinstance(entry, entry_type)]

    def revisions(self, kind):
        return [revision for revision in self.of(Revision) if revision.kind == kind]

    def gap_reasons(self, stream=None):
        return [p.gap_reason for p in self.of(Progress) if p.gap_reason and stream in (None, p.stream)]


@contextlib.asynccontextmanager
async def following(follower, feed):
    task = asyncio.create_task(follower.follow(feed))
    try:
        yield feed
    finally:
        await end([task])
        with contextlib.suppress(asyncio.CancelledError):
            await task
        await follower.close()
