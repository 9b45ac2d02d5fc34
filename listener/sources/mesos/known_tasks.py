"""The tasks that the master holds, by which an update becomes a whole task and a reused id a new allocation.

It forgets as a master does by default, so that a listener that has just read the snapshot names every task as one that
has followed the stream for months.
"""

import hashlib
from collections import defaultdict, deque
from typing import NamedTuple

import msgspec

from listener.model.times import Micros
from listener.sources.mesos.rules import fields
from listener.streams.decoding import Document, encode, mappings, storable

_COMPLETED_TASKS = 1000
_COMPLETED_FRAMEWORKS = 50
# Reused ids are stored in the cursor, so their number is bounded.
_MAX_REUSES = 2000


class Key(NamedTuple):
    framework: str
    task: str
    agent: str

    @property
    def id(self) -> str:
        """A task id is unique only within its framework. Mesos allows no slash in it."""
        place = hashlib.blake2s(encode([self.framework, self.agent]), digest_size=6).hexdigest()
        return storable(f"{self.task}/{place}")


class KnownTask(NamedTuple):
    key: Key
    id: str
    state: str
    position: int
    payload: bytes


class _End(NamedTuple):
    at: Micros
    returning_container: str | None
    """Set if the task was only written off: in that container it is still the same task."""


def _end_of(task: Document) -> _End | None:
    statuses = mappings(task.get("statuses"))
    last = next((status for status in statuses if status.get("state") in fields.ENDED), None)
    if last is None or task.get("state") not in fields.ENDED or (at := fields.timestamp(last)) is None:
        return None
    return _End(at, _container(statuses) if last["state"] in fields.WRITTEN_OFF else None)


def _container(statuses: list[Document]) -> str | None:
    return next(filter(None, map(fields.container, statuses)), None)


class KnownTasks:
    """A copy of the master's memory of tasks."""

    def __init__(self) -> None:
        self._known: dict[str, KnownTask] = {}
        self._newest: dict[tuple[str, str], dict[str, str]] = {}
        """By framework and task id, the newest allocation on each agent, in the order of their last news."""
        self._ends: defaultdict[str, set[_End]] = defaultdict(set)
        self._completed: defaultdict[str, deque[tuple[str, _End | None]]] = defaultdict(deque)
        self._removed: deque[str] = deque()
        self._reuses: defaultdict[str, set[Micros]] = defaultdict(set)
        """By plain id, the ends after which it was used again. These outlast the master's memory."""
        self._cursor: str | None = None

    def get(self, allocation_id: str) -> KnownTask | None:
        return self._known.get(allocation_id)

    def newest(self, key: Key) -> KnownTask | None:
        """A task that was given up on one agent can still get updates while its id is in use on another."""
        by_agent = self._newest.get(key[:2], {})
        if key.agent:
            return self._known.get(by_agent.get(key.agent) or by_agent.get("", ""))
        candidates = filter(None, map(self.get, reversed(by_agent.values())))
        return max(candidates, key=lambda known: known.state in fields.LIVE, default=None)

    def unended(self) -> list[KnownTask]:
        return [known for known in self._known.values() if known.state not in fields.ENDED]

    def restart(self, tasks: list[tuple[Key, Document]]) -> None:
        """Start over from a snapshot. Call it before naming any of its tasks, which needs the ends of all of them."""
        for memory in (self._known, self._newest, self._ends, self._completed, self._removed):
            memory.clear()
        for key, task in tasks:
            if end := _end_of(task):
                self._ends[key.id].add(end)

    def name(self, key: Key, task: Document) -> str:
        """The allocation's id. If an earlier task had the same id on the same agent, the time of its end is added."""
        plain = key.id
        if plain not in self._ends and plain not in self._reuses:
            return plain
        statuses = mappings(task.get("statuses"))
        began, container = next(filter(None, map(fields.timestamp, statuses)), None), _container(statuses)
        ends = [end.at for end in self._ends.get(plain, ()) if not container or end.returning_container != container]
        earlier = [at for at in (*ends, *self._reuses.get(plain, ())) if began is None or at < began]
        if not earlier:
            return plain
        self._add_reuse(plain, max(earlier))
        return f"{plain}.{max(earlier)}"

    def hold(self, known: KnownTask, task: Document) -> None:
        key, before = known.key, self._known.get(known.id)
        self._known[known.id] = known
        by_agent = self._newest.setdefault(key[:2], {})
        by_agent.pop(key.agent, None)
        by_agent[key.agent] = known.id
        if known.state not in fields.ENDED:
            return
        if end := _end_of(task):
            self._ends[key.id].add(end)
        completed = self._completed[key.framework]
        if before and before.state in fields.ENDED and (known.id, None) in completed:
            # The state ran ahead of the status that dates it.
            completed[completed.index((known.id, None))] = (known.id, end)
        elif not before or before.state not in fields.ENDED:
            completed.append((known.id, end))
        if len(completed) > _COMPLETED_TASKS:
            self._forget(*completed.popleft())

    def remove_framework(self, framework: str) -> None:
        self._removed.append(framework)
        if len(self._removed) > _COMPLETED_FRAMEWORKS:
            for completed in self._completed.pop(self._removed.popleft(), ()):
                self._forget(*completed)

    @property
    def cursor(self) -> str:
        if self._cursor is None:
            reuses = {plain: sorted(ends) for plain, ends in self._reuses.items()}
            self._cursor = encode(reuses).decode()
        return self._cursor

    def resume(self, cursor: str) -> None:
        for plain, ends in msgspec.json.decode(cursor, type=dict[str, list[int]]).items():
            for at in ends:
                self._add_reuse(plain, at)

    def _add_reuse(self, plain: str, at: Micros) -> None:
        if at in self._reuses[plain]:
            return
        self._reuses[plain].add(at)
        self._cursor = None
        if sum(map(len, self._reuses.values())) > _MAX_REUSES:
            # Drop the oldest reuse, preferring one whose task the master has forgotten.
            reuses = (
                (f"{name}.{end}" in self._known, end, name) for name, ends in self._reuses.items() for end in ends
            )
            _, oldest, name = min(reuse for reuse in reuses if reuse[1:] != (at, plain))
            self._reuses[name].remove(oldest)
            if not self._reuses[name]:
                del self._reuses[name]

    def _forget(self, allocation_id: str, end: _End | None) -> None:
        known = self._known.get(allocation_id)
        if known is None or known.state not in fields.ENDED:
            return
        del self._known[allocation_id]
        by_agent = self._newest.get(known.key[:2], {})
        if by_agent.get(known.key.agent) == allocation_id:
            del by_agent[known.key.agent]
            if not by_agent:
                del self._newest[known.key[:2]]
        if rest := self._ends.pop(known.key.id, set()) - {end}:
            self._ends[known.key.id] = rest
