"""The recording's gaps and rejects, and what keeps an answer from being the whole truth."""

from datetime import datetime, timedelta

from msgspec import Struct

from listener.analysis import health, names
from listener.analysis.pages.paging import Period
from listener.analysis.postmortem.report import Gap
from listener.analysis.snapshot import Snapshot

_SLACK = timedelta(minutes=1)
_OWN = "($1::text IS NULL OR cluster = $1)"
_GAPS = f"""gaps WHERE {_OWN} AND ($3::timestamptz IS NULL OR from_at < $3)
    AND ($2::timestamptz IS NULL OR to_at IS NULL OR to_at > $2)"""
_NEWEST_GAPS = "ORDER BY from_at DESC, stream, cluster"


class ListedGap(Gap):
    cluster: str


class GapPage(Struct):
    total: int
    items: list[ListedGap]
    next: str | None


class Reject(Struct):
    """A row of the view `rejects`."""

    cluster: str
    at: datetime
    error: str
    payload: str


class RejectPage(Struct):
    total: int
    items: list[Reject]
    next: str | None


class Shortcoming(Struct):
    """Of one cluster's recording."""

    cluster: str
    status: health.Status
    problem: str | None
    """Set if the period reaches a time that is not being recorded, or not stored yet."""
    began_at: datetime | None
    """Set if the period begins before the recording."""
    ended_at: datetime | None
    """Set if the period reaches past its end."""


class Caveats(Struct):
    period: Period | None
    gaps: int
    """How many touch the period."""
    clusters: list[Shortcoming]
    unknown_names: list[names.UnknownName]
    """The filter's names that nothing recorded has."""

    @property
    def has_holes(self) -> bool:
        return bool(self.gaps or self.clusters)


class Qualified(Struct, kw_only=True):
    """An answer about a period, or by filter."""

    caveats: Caveats | None = None
    """What may be missing from it."""

    @property
    def is_empty(self) -> bool:
        return not getattr(self, "items", None)


async def gaps(views: Snapshot, cluster: str | None, period: Period) -> list[ListedGap]:
    return await views.all(ListedGap, f"{_GAPS} {_NEWEST_GAPS}", cluster, period.since, period.until)


async def gap_page(
    views: Snapshot, cluster: str | None, since: datetime | None, until: datetime | None, start: int, limit: int
) -> GapPage:
    total = await views.value(f"SELECT count(*) FROM {_GAPS}", cluster, since, until)
    items = await views.all(
        ListedGap, f"{_GAPS} {_NEWEST_GAPS} OFFSET $4 LIMIT $5", cluster, since, until, start, limit
    )
    return GapPage(total, items, str(start + limit) if start + limit < total else None)


async def reject_page(views: Snapshot, cluster: str | None, start: int, limit: int) -> RejectPage:
    total = await views.value(f"SELECT count(*) FROM rejects WHERE {_OWN}", cluster)
    source = f"rejects WHERE {_OWN} ORDER BY at DESC, cluster, error, payload OFFSET $2 LIMIT $3"
    items = await views.all(Reject, source, cluster, start, limit)
    return RejectPage(total, items, str(start + limit) if start + limit < total else None)


async def caveats(views: Snapshot, columns: names.Columns, period: Period | None, *, is_empty: bool) -> Caveats:
    cluster = next(iter(columns.get("cluster", ())), None)
    found = [
        await _shortcoming(views, own, period) for own in await health.clusters(views) if cluster in (None, own.cluster)
    ]
    return Caveats(
        period,
        await views.value(f"SELECT count(*) FROM {_GAPS}", cluster, period.since, period.until) if period else 0,
        [each for each in found if each.problem or each.began_at or each.ended_at],
        await names.unknown(views, columns) if is_empty else [],
    )


async def _shortcoming(views: Snapshot, own: health.Health, period: Period | None) -> Shortcoming:
    first, last = own.covered_from, own.complete_until
    if period is None:
        return Shortcoming(own.cluster, own.status, own.problem, None, None)
    if own.status == "imported":
        first = await views.value("SELECT min(queued_at) FROM allocations WHERE cluster = $1", own.cluster)
        last = await views.value("SELECT recorded_until FROM recordings WHERE cluster = $1", own.cluster)
    is_over = own.status in ("retired", "imported")
    return Shortcoming(
        own.cluster,
        own.status,
        own.problem if last is None or period.until > last else None,
        first if first and period.since < first - _SLACK else None,
        last if last and is_over and period.until > last + _SLACK else None,
    )
