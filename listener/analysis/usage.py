"""Hours of CPU, memory and GPU that were held, and how they compare with what the nodes had."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Function,
    Subquery,
    case,
    cast,
    func,
    literal,
    literal_column,
    null,
    select,
    table,
    union_all,
)
from sqlalchemy.dialects.postgresql import JSONB

from listener.model.errors import UsageError
from listener.store.queries import Table, query
from listener.store.statements import Rows, among, column, compiled
from listener.store.transactions import Connection

DEFAULT_GROUPS = ("namespace",)
_GROUPS = ("cluster", "namespace", "job", "step", "role", "node", "state")
_LABEL = "label:"
_MOST_GROUPS = 20
MEASURES = {"cpu": ("core_hours", 1), "memory": ("memory_gib_hours", 2**30), "gpu": ("gpu_hours", 1)}
_PARTS = {"": "unit_hours", "_wasted": "wasted_hours", "_inferred": "inferred_hours"}
_NAME = column("name")
_ALLOCATIONS = func.count(column("allocation_id").distinct())
_SUMS = {
    "allocations": _ALLOCATIONS,
    "cores_unknown": _ALLOCATIONS.filter(column("unit_hours").is_(None)),
    **{
        f"{name}{part}_hours": func.sum(column(hours)).filter(among("name", [name]))
        for name in MEASURES
        for part, hours in _PARTS.items()
    },
}
"""The columns of `usage_totals`, as sums of `usage_spans`."""


def groups(by: Sequence[str]) -> list[str]:
    """Rows are always split by cluster. A job's name means little without its namespace, and so does a step's alone."""
    for group in by:
        if group not in _GROUPS and not (group.startswith(_LABEL) and group != _LABEL):
            raise UsageError(f"usage can't be split by {group!r}; choose from {', '.join(_GROUPS)}, {_LABEL}KEY")
    if len(by) > _MOST_GROUPS:
        raise UsageError(f"usage can be split by at most {_MOST_GROUPS} things")
    implied = ["namespace", "job"] if "step" in by else ["namespace"] if "job" in by else []
    return list(dict.fromkeys(["cluster", *implied, *by]))


class UsageQuery:
    def __init__(
        self,
        since: datetime,
        until: datetime,
        *,
        by: Sequence[str] = DEFAULT_GROUPS,
        clusters: Sequence[str] = (),
        namespaces: Sequence[str] = (),
        jobs: Sequence[str] = (),
    ) -> None:
        self._names = groups(by)
        self._keys = [f"key_{n}" for n in range(len(self._names))]
        self._order = (column("cpu_hours").desc().nulls_last(), *map(column, self._keys))
        self._offered = func.capacity_totals(since, until, list(clusters) or None)
        splits = {name if name in _GROUPS else "labels" for name in [*self._names, *(["job"] if jobs else [])]}
        split, *more = splits - {"cluster", "namespace"} or {"state"}
        if more:
            keys = [group_key(name, column("labels")) for name in self._names]
            held = select(*(total.label(name) for name, total in _SUMS.items()))
            spans = func.usage_spans(since, until, None, list(clusters) or None)
            held = held.select_from(_with_steps(spans) if "step" in splits else spans)
            held = held.where(among("name", list(MEASURES)), among("job", jobs))
        else:
            # The quick way, from the tallies. It allows one split besides the namespace, whose value is `name`.
            keys = [_NAME if name == split else group_key(name, cast(_NAME, JSONB)) for name in self._names]
            held = select(*(func.sum(column(name)).label(name) for name in _SUMS))
            held = held.select_from(func.usage_totals(since, until, split, list(clusters) or None))
            held = held.where(among("name", jobs))
        labelled = [key.label(name) for key, name in zip(keys, self._keys, strict=True)]
        self._held = (
            held.add_columns(*labelled).where(among("namespace", namespaces)).group_by(*map(column, self._keys))
        )

    async def report(self, connection: Connection) -> Table:
        return await self._figures(connection, self._held.subquery(), [])

    async def excerpt(self, connection: Connection, start: int, count: int, largest: int) -> Table:
        """Some rows of the report, since thousands take long to work out.

        The column `part` says why each is there: it is on the `page`, among those that held most `cpu`, `memory` or
        `gpu`, or the `total` of so many `groups`.
        """
        held = self._held.cte()

        def part(name: str) -> Rows:
            return select(literal(name).label("part"), literal_column("1").label("groups"), held)

        parts = [part("page").order_by(*self._order).offset(start).limit(count)]
        for name in MEASURES:
            hours = column(f"{name}_hours")
            parts.append(part(name).where(hours > 0).order_by(hours.desc(), *self._keys).limit(largest))
        sums = (func.sum(held.c[name]) for name in _SUMS)
        total = select(literal("total"), func.count(), *sums, *(null() for _ in self._keys))
        return await self._figures(connection, union_all(*parts, total).subquery(), ["part", "groups"])

    async def _figures(self, connection: Connection, chosen: Subquery, more: list[str]) -> Table:
        figures = {
            "allocations": cast(column("allocations"), BigInteger),
            **{
                shown: _rounded(func.coalesce(column(f"{name}_hours"), 0), size, 6)
                for name, (shown, size) in MEASURES.items()
            },
            **{f"{name}_wasted": _share(f"{name}_wasted_hours", f"{name}_hours") for name in MEASURES},
            **{f"{name}_of_capacity": _share(f"{name}_hours", f"{name}_offered") for name in MEASURES},
            "inferred_share": func.greatest(*(_share(f"{n}_inferred_hours", f"{n}_hours") for n in MEASURES)),
            "cores_unknown": cast(column("cores_unknown"), BigInteger),
        }
        offers = (
            func.sum(column("unit_hours")).filter(among("name", [name])).label(f"{name}_offered") for name in MEASURES
        )
        offered = select(column("cluster"), *offers).select_from(self._offered).group_by("cluster").subquery()
        rows = select(*map(column, self._keys), *figures.values(), *map(column, more))
        rows = rows.select_from(chosen.outerjoin(offered, offered.c.cluster == chosen.c.key_0)).order_by(*self._order)
        return Table([*self._names, *figures, *more], (await query(connection, *compiled(rows))).rows)


def _with_steps(spans: Function[Any]) -> Subquery:
    held = spans.table_valued("cluster", "allocation_id").alias("held")
    own = table("allocations", column("cluster"), column("id"), column("step"))
    joined = held.join(own, (own.c.cluster == held.c.cluster) & (own.c.id == held.c.allocation_id))
    return select(literal_column("held.*"), own.c.step).select_from(joined).subquery()


def group_key(name: str, labels: ColumnElement[Any]) -> ColumnElement[Any]:
    return column(name) if name in _GROUPS else labels.op("->>")(name.removeprefix(_LABEL))


def _rounded(dividend: ColumnElement[Any], divisor: object, places: int) -> ColumnElement[Any]:
    return func.trim_scale(func.round(dividend.op("/")(divisor), places))


def _share(part: str, whole: str) -> ColumnElement[Any]:
    return _rounded(column(part), func.nullif(column(whole), 0), 4)


async def capacity(connection: Connection, since: datetime, until: datetime, *, clusters: Sequence[str] = ()) -> Table:
    """Bytes are shown as GiB."""
    parts, size = ("held", "idle", "down"), case((column("unit") == "bytes", cast(2**30, BigInteger)), else_=1)
    rows = select(
        column("cluster"),
        _NAME,
        func.replace(column("unit"), "bytes", "GiB").label("unit"),
        *(_rounded(column(f"{part}_hours"), size, 6).label(f"{part}_hours") for part in ("capacity", *parts)),
        *(_share(f"{part}_hours", "capacity_hours").label(f"{part}_share") for part in parts),
    )
    rows = rows.select_from(func.capacity(since, until)).where(among("cluster", clusters)).order_by("cluster", "name")
    return await query(connection, *compiled(rows))
