"""Turns what a follower can prove about one stream into Progress entries."""

import contextlib
import time
from email.utils import parsedate_to_datetime

import structlog

from listener.model import times
from listener.model.checkpoint import CLOCK_TOLERANCE, CLOCK_WAS_AHEAD
from listener.model.entries import Progress
from listener.model.times import MINUTE, SECOND, Micros
from listener.streams.feed import Feed

# A proxy may write the header from a cached time.
_SLACK = SECOND // 2


def monotonic() -> Micros:
    return time.monotonic_ns() // 1000


class ClusterClock:
    """Reads the machine's own clock, unless the `Date` headers of the cluster's answers contradict it.

    A header gives whole seconds, and was written between the request and the answer. It therefore bounds the cluster's
    time from both sides, and the monotonic clock carries these bounds forward.
    """

    def __init__(self) -> None:
        self._bounds: tuple[Micros, Micros] | None = None
        """The least and the most that the cluster's time can be ahead of the monotonic clock."""
        self._warned = False

    def observe(self, date: str | None, requested: Micros) -> None:
        """Take note of an answer that has just arrived. `requested` is the monotonic time of its request."""
        stated = None
        with contextlib.suppress(ValueError, OverflowError):
            stated = times.plausible(times.from_datetime(parsedate_to_datetime(date or "")))
        if stated is None:
            return
        least, most = stated - monotonic(), stated + SECOND - requested
        if self._bounds and least <= self._bounds[1] and self._bounds[0] <= most:
            least, most = max(least, self._bounds[0]), min(most, self._bounds[1])
        self._bounds = least, most
        if not self._warned and abs(skew := times.now() - self.now()) > MINUTE:
            self._warned = True
            structlog.get_logger().warning(
                f"this machine's clock is {abs(skew) // SECOND} s {'ahead of' if skew > 0 else 'behind'} a cluster's; "
                "coverage is recorded only up to the earlier of the two"
            )

    def now(self) -> Micros:
        """The present. Where it is in doubt, the earliest that it can be, as the end of a span needs."""
        return self._read()[0]

    def latest(self) -> Micros:
        """The present. Where it is in doubt, the latest that it can be, as the start of a span needs."""
        return self._read()[1]

    def is_future(self, at: Micros) -> bool:
        """Whether both clocks have yet to reach this time, which a clock that was ahead must then have given."""
        return at > times.now() + CLOCK_TOLERANCE and at > self.latest() + CLOCK_TOLERANCE

    def _read(self) -> tuple[Micros, Micros]:
        own = times.now()
        if self._bounds:
            elapsed = monotonic()
            earliest, latest = elapsed + self._bounds[0], elapsed + self._bounds[1]
            if not earliest - _SLACK <= own <= latest + _SLACK:
                return earliest, latest
        return own, own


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
