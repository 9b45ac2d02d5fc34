"""An allocation's revisions, and the difference between any two."""

from datetime import datetime

from msgspec import Struct

from listener.analysis.history import Entry
from listener.analysis.pages.paging import NotFoundError, number
from listener.analysis.snapshot import Snapshot
from listener.analysis.targets import Target
from listener.model.dialects import Dialects, Json
from listener.model.differences import Difference, compare
from listener.store.queries import WithheldError


class Step(Struct):
    number: int
    """From 1, in the scheduler's order."""
    version: str
    form: str
    observed_at: datetime | None
    differences: list[Difference]
    """From the revision before."""


class Comparison(Struct):
    before: int
    after: int
    differences: list[Difference]


class Revisions(Struct):
    target: Target
    total: int
    comparison: Comparison | None
    items: list[Step]
    next: str | None


async def require_payloads(views: Snapshot) -> None:
    if not await views.value("SELECT has_schema_privilege('alloclog_data', 'USAGE')"):
        raise WithheldError("the revisions are withheld from this database role, which reads only the views")


def page(target: Target, entries: list[Entry], cursor: str | None, limit: int) -> Revisions:
    """Newest first."""
    end = min(number(cursor), len(entries)) if cursor else len(entries)
    start = max(end - limit, 0)
    steps = [
        Step(n, entry.version, entry.form, entry.observed_at, entry.differences)
        for n, entry in enumerate(entries[start:end], start + 1)
    ]
    return Revisions(target, len(entries), None, steps[::-1], str(start) if start else None)


def between(entries: list[Entry], before: int, after: int, dialects: Dialects) -> Comparison:
    if max(before, after) > len(entries):
        raise NotFoundError(f"there is no revision {max(before, after)}; the last is {len(entries)}")
    dialect = dialects.of(None, next((entry.payload for entry in entries if entry.payload), {}))

    def known_at(number: int) -> Json:
        """A list shows only some fields, and the others stay as they were."""
        known: Json = {}
        for entry in reversed(entries[:number]):
            shown = dialect.readable(entry.payload or {})
            if entry.form not in ("stub", "absent"):
                return shown | known
            known = {name: value for name, value in shown.items() if value not in (None, "")} | known
        return known

    found = compare(known_at(before), known_at(after), unfold=True)
    return Comparison(before, after, [difference for difference in found if not dialect.is_noise(difference)])
