"""The usage report, a page at a time."""

from collections import defaultdict
from operator import itemgetter
from typing import Any

from msgspec import Struct

from listener.analysis.pages.paging import Period
from listener.analysis.pages.recording import Qualified
from listener.analysis.usage import MEASURES, UsageQuery
from listener.store.transactions import Connection

_LARGEST = 8


class Group(Struct):
    """A row of `alloclog report usage`. Shares run from 0 to 1."""

    cluster: str
    namespace: str | None
    name: str | None
    """Its value of `by`. A step comes after the name of its job."""
    allocations: int
    core_hours: float | None
    memory_gib_hours: float | None
    gpu_hours: float | None
    cpu_wasted: float | None
    memory_wasted: float | None
    gpu_wasted: float | None
    cpu_of_capacity: float | None
    memory_of_capacity: float | None
    gpu_of_capacity: float | None
    inferred_share: float | None
    cores_unknown: int
    """How many allocations held CPU that can't be told in cores, and so is not in `core_hours`."""


class Total(Struct):
    groups: int
    core_hours: float
    memory_gib_hours: float
    gpu_hours: float
    cores_unknown: int | None


class Usage(Qualified):
    period: Period
    by: str
    total: Total
    largest: dict[str, list[Group]]
    """Those that held the most `cpu`, `memory` and `gpu`."""
    items: list[Group]
    """The most core-hours first."""
    next: str | None


async def page(connection: Connection, query: UsageQuery, period: Period, by: str, start: int, limit: int) -> Usage:
    table = await query.excerpt(connection, start, limit, _LARGEST)
    parts = defaultdict(list)
    for row in table.dicts():
        parts[row["part"]].append(row)

    def group(row: dict[str, Any]) -> Group:
        own = ": ".join(filter(None, (row["job"], row[by]))) if by == "step" else row[by]
        return Group(row["cluster"], row.get("namespace"), own, *(row[name] for name in Group.__struct_fields__[3:]))

    total = Total(*(parts["total"][0][name] for name in Total.__struct_fields__))
    largest = {
        name: [group(row) for row in sorted(parts[name], key=itemgetter(column), reverse=True)]
        for name, (column, _) in MEASURES.items()
    }
    more = start + limit < total.groups
    return Usage(period, by, total, largest, [*map(group, parts["page"])], str(start + limit) if more else None)
