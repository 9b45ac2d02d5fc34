"""Whose turn it is to be measured. It reads no clock."""

import heapq
import sys
from collections import Counter, deque

from listener.model.times import MINUTE, SECOND, Micros
from listener.model.usage.readings import Target
from listener.store.usage.running import Running

_TIERS = ((2 * MINUTE, 5 * SECOND), (10 * MINUTE, 15 * SECOND), (2**63, MINUTE))
"""Up to which age work is sampled how often."""
_OLD = len(_TIERS) - 1
_FAILED, _LISTS = _OLD + 1, _OLD + 2
# A driver needs two looks at a process before it knows its CPU.
_FIRST_SAMPLE = 5 * SECOND // 2
_LAST_SAMPLE_LASTS = 5 * MINUTE
_LONGEST_REST = 30 * MINUTE
_LIST_REST = MINUTE
LISTED_PER_REQUEST = 10
"""So many allocations in a list cost the budget as much as one request."""


class Rota:
    """Each age has a queue, and so have failures and lists. The queues take turns, so none can starve another."""

    def __init__(self, rate: float, resolution: Micros, *, lists: bool) -> None:
        self._rate = rate
        self._resolution = resolution
        self._lists = lists
        self._running: dict[str, Running] = {}
        """Without old work that only lists measure, which is nearly all of a large cluster's."""
        self._alive: dict[int, str] = {}
        """The namespace of all work, by the hash of its id, which takes a third of the id's memory."""
        self._doubted: set[int] = set()
        self._namespaces: Counter[str] = Counter()
        self._queues: list[list[tuple[Micros, Target]]] = [[] for _ in range(_LISTS + 1)]
        self._turns = deque(range(len(self._queues)))
        self._due: dict[Target, Micros] = {}
        """An item of a queue is void unless it agrees with this. Those for failures always hold."""

    def __contains__(self, allocation_id: str) -> bool:
        return hash(allocation_id) in self._alive

    def note(self, work: Running, now: Micros) -> None:
        before, target = self._running.pop(work.id, None), _target(work)
        self._forget(key := hash(work.id))
        is_news = before is None or before.failed_at != work.failed_at
        if is_news and work.failed_at and work.failed_at > now - _LAST_SAMPLE_LASTS:
            heapq.heappush(self._queues[_FAILED], (now, target))
        if not work.is_alive:
            self._due.pop(target, None)
            return
        self._alive[key] = sys.intern(work.namespace)
        self._namespaces[work.namespace] += 1
        if self._lists and Target(work.namespace) not in self._due:
            self._queue(_LISTS, Target(work.namespace), now)
        if self._lists and _tier(work, now) == _OLD:
            self._due.pop(target, None)
            return
        self._running[work.id] = work
        if before is None or _born(before) != _born(work):
            self._queue(_tier(work, now), target, max(now, min(_born(work), now) + _FIRST_SAMPLE))

    def doubt_all(self) -> None:
        """Each stays in doubt until it is noted again."""
        self._doubted = set(self._alive)

    def drop_doubted(self) -> None:
        for gone in [own for own in self._running if hash(own) in self._doubted]:
            self._due.pop(_target(self._running.pop(gone)), None)
        for key in list(self._doubted):
            self._forget(key)
        self._doubted = set()

    def take(self, now: Micros) -> Target | None:
        """Whom to ask now, if anyone. Its next turn is set at once."""
        for _ in self._queues:
            self._turns.rotate()
            number = self._turns[0]
            while (queue := self._queues[number]) and queue[0][0] <= now:
                due, target = heapq.heappop(queue)
                if number == _FAILED:
                    if due > now - _LAST_SAMPLE_LASTS:
                        return target
                elif self._due.get(target) == due and self._advance(target, now):
                    return target
        return None

    def rest(self, target: Target, now: Micros) -> None:
        """The cluster won't measure it. It waits for as long again as it has run, so that asking costs little."""
        if work := self._running.get(target.allocation_id):
            if target in self._due:
                pause = min(max(now - _born(work), _TIERS[0][1]), _LONGEST_REST)
                self._queue(_tier(work, now + pause), target, now + pause)
        elif target in self._due:
            self._queue(_LISTS, target, max(self._due[target], now + _LIST_REST))

    def _advance(self, target: Target, now: Micros) -> bool:
        """Sets its next turn, and says whether this one is worth a request."""
        del self._due[target]
        between_lists = max(round(len(self._alive) / LISTED_PER_REQUEST / self._rate * SECOND), self._resolution)
        if not target.allocation_id:
            if not self._namespaces[target.namespace]:
                self._namespaces.pop(target.namespace, None)
                return False
            self._queue(_LISTS, target, now + between_lists)
            return True
        work = self._running[target.allocation_id]
        tier = _tier(work, now)
        if self._lists and tier == _OLD:
            return False
        # The turns are counted from the run's start, so that all listeners ask at the same moments.
        interval = max(_TIERS[tier][1], self._resolution)
        self._queue(tier, target, now + interval - (now - _born(work) - _FIRST_SAMPLE) % interval)
        return not self._lists or between_lists > 2 * interval

    def _forget(self, key: int) -> None:
        self._doubted.discard(key)
        if (namespace := self._alive.pop(key, None)) is not None:
            self._namespaces[namespace] -= 1

    def _queue(self, number: int, target: Target, due: Micros) -> None:
        self._due[target] = due
        heapq.heappush(self._queues[number], (due, target))


def _target(work: Running) -> Target:
    return Target(work.namespace, work.id, work.name)


def _born(work: Running) -> Micros:
    """A restart follows a failure, and may change nothing else of the allocation."""
    return max(work.started_at, work.failed_at or 0)


def _tier(work: Running, now: Micros) -> int:
    return next(number for number, (age, _) in enumerate(_TIERS) if now - _born(work) < age)
