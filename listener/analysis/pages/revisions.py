"""An allocation's revisions, and the difference between any two."""

from datetime import datetime

from msgspec import Struct

from listener.analysis.history import Entry, Excerpts
from listener.analysis.targets import Target
from listener.model.dialects import Dialects, Json
from listener.model.differences import Difference, compare


class Step(Struct):
    number: int
    """From 1, in the scheduler's order."""
    version: str
    """The scheduler's index of the change, which is no version of the job."""
    form: str
    observed_at: datetime | None
    differences: list[Difference]
    """From the revision before."""


class Comparison(Struct):
    before: int
    after: int
    differences: list[Difference]
    forms: tuple[str, str]
    """Of the two. A deletion may change no field."""


class Revisions(Struct):
    target: Target
    total: int
    comparison: Comparison | None
    items: list[Step]
    next: str | None


async def page(target: Target, history: Excerpts, below: int | None, limit: int, dialects: Dialects) -> Revisions:
    """Newest first."""
    end = history.total if below is None else min(below, history.total)
    start = max(end - limit, 0)
    entries = await history.leading_to(start, end, dialects)
    steps = [
        Step(n, entry.version, entry.form, entry.observed_at, entry.differences)
        for n, entry in zip(range(end, start, -1), reversed(entries), strict=False)
    ]
    return Revisions(target, history.total, None, steps, str(start) if start else None)


async def between(history: Excerpts, before: int, after: int, dialects: Dialects) -> Comparison:
    first, second = [await history.leading_to(number - 1, number, dialects) for number in (before, after)]
    dialect = dialects.of(None, next((entry.payload for entry in first + second if entry.payload), {}))

    def known_after(entries: list[Entry]) -> Json:
        """A list shows only some fields, and the others stay as they were."""
        known: Json = {}
        for entry in reversed(entries):
            shown = dialect.readable(entry.payload or {})
            if entry.form not in ("stub", "absent"):
                return shown | known
            known = {name: value for name, value in shown.items() if value not in (None, "")} | known
        return known

    found = compare(known_after(first), known_after(second), unfold=True)
    found = [difference for difference in found if not dialect.is_noise(difference)]
    return Comparison(before, after, found, (first[-1].form, second[-1].form))
