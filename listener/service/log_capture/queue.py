"""Decides whose log is fetched next, and keeps a run from being fetched twice."""

import asyncio
import time
from bisect import insort
from collections import OrderedDict

from listener.model import times
from listener.model.entries import LogTail
from listener.model.logs import OwedLog

# A failure older than this was found by a listing or is being tried again, and its log has lasted so far.
_NEW = 5 * times.MINUTE
_MAX_REMEMBERED = 20_000
# An answer has normally passed the spool long before this. If the database still owes the log, the answer was lost.
_REPEAT_SECONDS = 600

_Jobs = dict[tuple[str, str], list[OwedLog]]


class FetchQueue:
    """New failures come before old ones. Jobs take turns, each with its newest failure."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._new: _Jobs = {}
        self._old: _Jobs = {}
        self._length = 0
        self._added: OrderedDict[tuple[str, bool, int], float] = OrderedDict()
        self._filled = asyncio.Event()

    def __len__(self) -> int:
        return self._length

    def add(self, run: OwedLog, *, still_owed: bool = False) -> None:
        """Ignores a run that was added before. In a full queue, the oldest run of the job with the most gives way."""
        added = self._added.get(_key(run))
        if added is not None and not (still_owed and time.monotonic() > added + _REPEAT_SECONDS):
            return
        self._remember(_key(run))
        jobs = self._new if not run.tries and _ended_at(run) > times.now() - _NEW else self._old
        insort(jobs.setdefault((run.namespace, run.job), []), run, key=_ended_at)
        self._filled.set()
        if self._length < self._limit:
            self._length += 1
            return
        jobs = self._old or self._new
        job, runs = max(jobs.items(), key=lambda item: (len(item[1]), -_ended_at(item[1][0])))
        if len(runs) == 1:
            del jobs[job]
        self._added.pop(_key(runs.pop(0)), None)

    def note_captured(self, tail: LogTail) -> None:
        self._remember((tail.run_id, tail.running, 0))

    async def wait(self) -> None:
        """Until there is a run to take."""
        await self._filled.wait()

    def take(self) -> OwedLog:
        jobs = self._new or self._old
        job = next(iter(jobs))
        runs = jobs.pop(job)
        if len(runs) > 1:
            jobs[job] = runs
        self._length -= 1
        if not self._length:
            self._filled.clear()
        return runs.pop()

    def _remember(self, key: tuple[str, bool, int]) -> None:
        self._added[key] = time.monotonic()
        if len(self._added) > _MAX_REMEMBERED:
            self._added.popitem(last=False)


def _key(run: OwedLog) -> tuple[str, bool, int]:
    return run.run_id, run.running, run.tries


def _ended_at(run: OwedLog) -> times.Micros:
    return run.finished_at or times.now()
