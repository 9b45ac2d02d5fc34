"""The usage report for each group."""

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import astuple

from listener.analysis import usage as reports
from listener.analysis.browsing.periods import Period
from listener.store.database import Connection
from listener.store.reading import query

AT_FIRST = 3000
"""The work grows with the period's allocations, so the default period holds about so many at most."""
_MANY_NODES = 1000


class Group(Struct):
    """A row of `alloclog report usage`. Shares run from 0 to 1."""

    cluster: str
    namespace: str | None
    name: str | None
    """Its value of `by`."""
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


class Usage(Struct):
    period: Period
    by: str
    items: list[Group]
    with_capacity: bool
    """False if the shares of capacity are left out, as they are for over 1,000 nodes unless a period is given."""


async def usage(
    connection: Connection, period: Period, by: str, cluster: str | None, namespace: str | None, *, quickly: bool
) -> Usage:
    nodes = "SELECT count(*) FROM node_names WHERE $1::text IS NULL OR cluster = $1"
    with_capacity = not quickly or (await query(connection, nodes, cluster)).rows[0][0] <= _MANY_NODES
    clusters, namespaces = ([name] if name else [] for name in (cluster, namespace))
    table = await reports.report(
        connection,
        period.since,
        period.until,
        by=(by,),
        clusters=clusters,
        namespaces=namespaces,
        with_capacity=with_capacity,
    )
    named = table.columns.index("allocations") - 1
    groups = [
        Group(row["cluster"], row.get("namespace"), values[named], *(row[name] for name in Group.__struct_fields__[3:]))
        for row, values in zip(table.dicts(), table.rows, strict=True)
    ]
    return Usage(period, by, groups, with_capacity)


def table_of(found: Usage) -> Iterator[Sequence[object]]:
    """With the columns of the command's CSV."""
    keys = reports.groups([found.by])
    yield [*keys, *Group.__struct_fields__[3:]]
    for group in found.items:
        named = {"namespace": group.namespace, "cluster": group.cluster, found.by: group.name}
        yield [*(named[key] for key in keys), *astuple(group)[3:]]
