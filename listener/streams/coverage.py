"""Turns what a follower can prove about one stream into Progress entries."""

from listener.model import times
from listener.model.checkpoint import CLOCK_WAS_AHEAD
from listener.model.entries import Progress
from listener.model.times import Micros
from listener.streams.clock import ClusterClock
from listener.streams.feed import Feed


class StreamCoverage:
    """One stream's cursor, and the end of its current span."""

    def __init__(self, feed: Feed, stream: str, clock: ClusterClock) -> None:
        last = feed.last(stream)
        self.stream = stream
        self.cursor = last.cursor if last else None
        self._until = last.until if last else None
        self._clock = clock
        self._reason: str | None = None

    def advance(self, cursor: str, proven: Micros | None = None) -> Progress:
        """Nothing was missed up to this cursor and, if given, up to that time."""
        assert self._until is not None, "a span must begin before it advances"
        now = min(times.now(), self._clock.now())
        if self._clock.is_future(self._until):
            # A clock has been set back. The stream is unbroken, so the database shortens the span to end here.
            self._until = now
        proven = 0 if proven is None or self._clock.is_future(proven) else min(proven, now)
        since, self._until, self.cursor = self._until, max(self._until, proven), cursor
        return Progress(self.stream, cursor, since, self._until)

    def lose(self, reason: str) -> None:
        """Continuity can't be proven. The first reason stands until a span begins."""
        self.cursor = None
        self._reason = self._reason or reason

    def begin(self, cursor: str, at: Micros) -> Progress:
        """A new span, from a moment since which nothing can have been missed. Put it after its listing."""
        reason, self._reason = self._reason, None
        if self._clock.is_future(at):
            at = self._clock.latest()
        if self._until and self._clock.is_future(self._until):
            # When the last span really ended is unknown. On reading this reason, the database withdraws its end.
            reason = f"{reason}; {CLOCK_WAS_AHEAD}" if reason else CLOCK_WAS_AHEAD
        elif self._until and at <= self._until:
            at = max(times.now(), self._until + 1)
        self._until, self.cursor = at, cursor
        return Progress(self.stream, cursor, at, at, reason)
