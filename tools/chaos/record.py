"""What a scheduler did, as a witness saw it. Times are Unix seconds on this machine's clock, which all share."""

import time
from bisect import bisect_left
from dataclasses import dataclass, field
from typing import NamedTuple

NOMAD = "nomad"
KUBERNETES = "kubernetes"
ALIVE = ("pending", "running")


class Key(NamedTuple):
    kind: str
    id: str
    position: int


@dataclass
class Change:
    stream: str
    seen_at: float
    """It was written no later than this."""
    contents: int = 1
    """One Nomad index can hold a job twice."""


@dataclass
class Record:
    cluster: str
    changes: dict[Key, Change] = field(default_factory=dict)
    states: dict[str, str] = field(default_factory=dict)
    """Each allocation's, by its id. `vanished` is for one that was removed with no last word."""
    heads: dict[str, int] = field(default_factory=dict)
    """The newest position of each kind."""
    frames: list[float] = field(default_factory=list)
    """When each of Nomad's frames arrived, of any topic: its history is counted in them."""
    holes: list[tuple[int, int]] = field(default_factory=list)
    """Positions between which the witness itself may have missed something."""
    _floors: list[tuple[int, float]] = field(default_factory=list)

    def add(self, key: Key, stream: str) -> Change:
        self.heads[key.kind] = max(self.heads.get(key.kind, 0), key.position)
        return self.changes.setdefault(key, Change(stream, time.time()))

    def stood_at(self, position: int, moment: float) -> None:
        """All beyond this position was written after this moment."""
        if not self._floors or (position >= self._floors[-1][0] and moment > self._floors[-1][1]):
            self._floors.append((position, moment))

    def written(self, key: Key) -> tuple[float, float]:
        """The earliest and the latest time at which a change can have been written."""
        below = bisect_left(self._floors, (key.position, 0.0))
        return self._floors[below - 1][1] if below else 0.0, self.changes[key].seen_at
