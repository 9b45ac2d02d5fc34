"""What a scheduler did, as a witness saw it. Times are Unix seconds on this machine's clock, which all share."""

import time
from bisect import bisect_left
from dataclasses import dataclass, field
from typing import Any, NamedTuple

NOMAD = "nomad"
KUBERNETES = "kubernetes"
ALIVE = ("pending", "running")


class Key(NamedTuple):
    kind: str
    id: str
    position: int


class Ending(NamedTuple):
    cause: str | None
    exit_code: int | None = None
    """None if any will do."""


@dataclass
class Change:
    stream: str
    seen_at: float
    """It was written no later than this."""
    payloads: list[Any] = field(default_factory=list)
    """The object as it was written. One Nomad index can hold a job twice."""


@dataclass
class Record:
    cluster: str
    changes: dict[Key, Change] = field(default_factory=dict)
    states: dict[str, str] = field(default_factory=dict)
    """Each allocation's, by its id. `vanished` is for one that was removed with no last word."""
    causes: dict[str, Ending] = field(default_factory=dict)
    """Why each allocation ended, where the load decided that."""
    remaining: dict[str, Key] = field(default_factory=dict)
    """The last revision of each object that still exists, by its id. On Nomad, of allocations only."""
    heads: dict[str, int] = field(default_factory=dict)
    """The newest position of each kind."""
    frames: list[float] = field(default_factory=list)
    """When each of Nomad's frames arrived, of any topic: its history is counted in them."""
    holes: list[tuple[int, int]] = field(default_factory=list)
    """Positions between which the witness itself may have missed something."""
    _floors: list[tuple[int, float]] = field(default_factory=list)

    def add(self, key: Key, stream: str, payload: Any) -> None:
        self.heads[key.kind] = max(self.heads.get(key.kind, 0), key.position)
        change = self.changes.setdefault(key, Change(stream, time.time()))
        if payload not in change.payloads:
            change.payloads.append(payload)

    def stood_at(self, position: int, moment: float) -> None:
        """All beyond this position was written after this moment."""
        if not self._floors or (position >= self._floors[-1][0] and moment > self._floors[-1][1]):
            self._floors.append((position, moment))

    def written(self, key: Key) -> tuple[float, float]:
        """The earliest and the latest time at which a change can have been written."""
        below = bisect_left(self._floors, (key.position, 0.0))
        return self._floors[below - 1][1] if below else 0.0, self.changes[key].seen_at
