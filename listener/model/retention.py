"""How much of a cluster's history is kept."""

from collections.abc import Iterable
from datetime import timedelta
from typing import NamedTuple


class Limits(NamedTuple):
    """None sets no limit."""

    history: timedelta | None = None
    logs: timedelta | None = None
    max_size: int | None = None
    excerpts: timedelta | None = None
    """Set only if the operator has set an age for logs. Otherwise an excerpt lasts as long as its failure."""

    def __str__(self) -> str:
        size = f", or less to stay under {self.max_size / 1e6:,.0f} MB" if self.max_size else ""
        return f"ended work is kept {_for(self.history)}{size}; logs are kept {_for(self.logs)}"


def most_generous(wishes: Iterable[Limits]) -> Limits:
    """The limits under which nothing is removed that any of these would keep."""
    return Limits(*(None if None in values else max(values) for values in zip(*wishes, strict=True)))


def _for(age: timedelta | None) -> str:
    if age is None:
        return "forever"
    seconds = int(age.total_seconds())
    units = (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1))
    return next(f"for {seconds // length}{unit}" for unit, length in units if seconds % length == 0)
