"""Decides whose log is fetched next, and whose is given up when too many wait."""

from bisect import insort

from listener.model.times import MINUTE, Micros
from listener.service.log_capture.failed_runs import Wanted

# Anything older was found by a listing, and has kept its log so far.
_NEW = 5 * MINUTE

_Jobs = dict[tuple[str, str], list[Wanted]]


class WaitingList:
    """New failures come before old ones. Jobs take turns, each with its newest failure."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._new: _Jobs = {}
        self._old: _Jobs = {}
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def add(self, run: Wanted, now: Micros) -> Wanted | None:
        """Returns the run that had to make room, if any: the oldest of the job with the most."""
        jobs = self._new if now - run.failed_at < _NEW else self._old
        insort(jobs.setdefault((run.namespace, run.job), []), run, key=lambda waiting: waiting.failed_at)
        if self._length < self._limit:
            self._length += 1
            return None
        jobs = self._old or self._new
        job, runs = max(jobs.items(), key=lambda item: (len(item[1]), -item[1][0].failed_at))
        if len(runs) == 1:
            del jobs[job]
        return runs.pop(0)

    def take(self) -> Wanted:
        jobs = self._new or self._old
        job = next(iter(jobs))
        runs = jobs.pop(job)
        if len(runs) > 1:
            jobs[job] = runs
        self._length -= 1
        return runs.pop()
