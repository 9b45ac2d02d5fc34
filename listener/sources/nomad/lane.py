"""What one subscription's frames and heartbeats prove. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from listener.model.times import SECOND, Micros
from listener.sources.nomad.cursor import Place
from listener.sources.nomad.timing import Timing


class Replay(Enum):
    """How the first frames of a subscription relate to the place where it resumed."""

    NOTHING = auto()
    BEHIND = auto()
    """Only older frames so far: the server has yet to catch up."""
    JOINED = auto()
    SKIPPED = auto()
    DIFFERENT = auto()
    """The index is there, with other events."""
    REWRITTEN = auto()
    """The same, where the start of the buffer can't be what hides the known frame."""


@dataclass(frozen=True)
class Probe:
    """At some moment between two times, no table had changed after `head`."""

    started: Micros
    finished: Micros
    head: int


class Lane:
    def __init__(self, place: Place, requested_at: Micros, timing: Timing) -> None:
        self.place = place
        self.replay = Replay.NOTHING
        self.proven: Micros = 0
        """Everything since the subscription began has arrived, up to this time."""
        self.frames = 0
        self._resumed = place
        self._timing = timing
        self._sent = requested_at
        self._beat: Micros | None = None
        self._rested: Micros | None = None

    @property
    def waiting(self) -> bool:
        return self.replay in (Replay.NOTHING, Replay.BEHIND)

    def frame(self, index: int, fingerprint: str) -> None:
        if self.waiting:
            self.replay = self._judge(index, fingerprint)
        self.place = self.place.after(index, fingerprint)
        self.frames += 1

    def heartbeat(self, now: Micros) -> None:
        """It may have been held up for any time, but the nth is sent no sooner than n intervals after the request."""
        self._sent += int(self._timing.heartbeat * SECOND)
        self._beat = min(self._sent, now)

    def busy(self) -> None:
        """Heartbeats overtake the frames that wait for a slow reader, so one counts only if silence follows."""
        self._beat = self._rested = None

    def settle(self, index: int) -> None:
        self.place = Place(self.place.index, self.place.frames, max(self.place.settled, index))

    def probed(self, probes: Sequence[Probe]) -> None:
        """The server has just shown that it has a leader, without which it would send heartbeats all the same."""
        if self._rested:
            self.proven = max(self.proven, self._rested)
            published = self._rested - self._timing.settle * SECOND
            self.settle(max((probe.head for probe in probes if probe.finished <= published), default=0))
        self._rested = self._beat
        self.proven = max([self.proven, *(probe.started for probe in probes if probe.head <= self.place.reach)])

    def _judge(self, index: int, fingerprint: str) -> Replay:
        resumed = self._resumed
        if index < resumed.index:
            return Replay.BEHIND
        if index > resumed.index:
            return Replay.JOINED if index <= resumed.settled else Replay.SKIPPED
        if fingerprint in resumed.frames:
            return Replay.JOINED
        return Replay.REWRITTEN if self.replay is Replay.BEHIND else Replay.DIFFERENT
