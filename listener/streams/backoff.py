"""Pauses between attempts."""

import random


class Backoff:
    """Doubles up to a ceiling, with jitter so that listeners don't return to a recovering server together.

    The ceiling is low because Nomad's history can be six seconds long: a longer pause turns an outage into a gap.
    """

    def __init__(self, first: float = 0.1, ceiling: float = 3.0) -> None:
        self._first = self._next = first
        self._ceiling = ceiling

    def pause(self) -> float:
        seconds, self._next = self._next, min(self._next * 2, self._ceiling)
        return seconds * random.uniform(0.5, 1)

    def reset(self) -> None:
        self._next = self._first
