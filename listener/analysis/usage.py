"""Hours of CPU, memory and GPU that were held, and how they compare with what the nodes had."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from listener.model.errors import UsageError
from listener.store.queries import Table, query
from listener.store.transactions import Connection

DEFAULT_GROUPS = ("namespace",)
_GROUPS = ("cluster", "namespace", "job", "role", "node", "state")
_LABEL = "label:"
_MOST_GROUPS = 20
_MOST_STEPS = 1000
MEASURES = {"cpu": ("core_hours", 1), "memory": ("memory_gib_hours", 2**30), "gpu": ("gpu_hours", 1)}
_PARTS = {"": "unit_hours", "_wasted": "wasted_hours", "_inferred": "inferred_hours"}
_SUMS = {
    "allocations": "count(DISTINCT allocation_id)",
    "cores_unknown": "count(DISTINCT allocation_id) FILTER (WHERE unit_hours IS NULL)",
    **{
        f"{name}{part}_hours": f"sum({column}) FILTER (WHERE name = '{name}')"
        for name in MEASURES
        for part, column in _PARTS.items()
    },
}
"""The columns of `usage_totals`, as sums of `usage_spans`."""
_WANTED = "($4::text[] IS NULL OR namespace = ANY($4)) AND ($5::text[] IS NULL OR {job} = ANY($5))"


def groups(by: Sequence[str]) -> list[str]:
    """Rows are always split by cluster, and a job's name means little without its namespace."""
    for group in by:
        if group not in _GROUPS and not (group.startswith(_LABEL) and group != _LABEL):
            raise UsageError(f"usage can't be split by {group!r}; choose from {', '.join(_GROUPS)}, {_LABEL}KEY")
    if len(by) > _MOST_GROUPS:
        raise UsageError(f"usage can be split by at most {_MOST_GROUPS} things")
    return list(dict.fromkeys(["cluster", *(["namespace"] if "job" in by else []), *by]))


class UsageQuery:
    """With a `step`, each row is of one stretch of that length, whose start is in the column `at`."""

    def __init__(
        self,
        since: datetime,
        until: datetime,
        *,
        by: Sequence[str] = DEFAULT_GROUPS,
        clusters: Sequence[str] = (),
        namespaces: Sequence[str] = (),
        jobs: Sequence[str] = (),
        step: timedelta | None = None,
    ) -> None:
        if step is not None and (step <= timedelta(0) or (until - since) / step > _MOST_STEPS):
            raise UsageError(f"the period may have at most {_MOST_STEPS} steps")
        self._names, self._step = groups(by), step
        self._arguments: list[object] = [since, until, *(list(each) or None for each in (clusters, namespaces, jobs))]
        self._keys = ", ".join(f"k{n}" for n in range(len(self._names) + 1))
        self._order = f"k0, cpu_hours DESC NULLS LAST, {self._keys}"
        splits = {name if name in _GROUPS else "labels" for name in [*self._names, *(["job"] if jobs else [])]}
        splits = splits - {"cluster", "namespace"} or {"state"}
        self._held = self._from_spans() if step or len(splits) > 1 else self._from_totals(*splits)

    async def report(self, connection: Connection) -> Table:
        return await self._figures(connection, self._held, [])

    async def excerpt(self, connection: Connection, start: int, count: int, largest: int) -> Table:
        """Some rows of the report, since thousands take long to work out.

        The column `part` says why each is there: it is on the `page`, among those that held most `cpu`, `memory` or
        `gpu`, or the `total` of so many `groups`.
        """
        sums = ", ".join(f"sum({column})" for column in _SUMS)
        parts = [
            f"SELECT 'page' AS part, 1 AS groups, * FROM held ORDER BY {self._order} OFFSET {start:d} LIMIT {count:d}",
            *(
                f"""SELECT '{name}', 1, * FROM held WHERE {name}_hours > 0
                ORDER BY {name}_hours DESC, {self._keys} LIMIT {largest:d}"""
                for name in MEASURES
            ),
            f"SELECT 'total', count(*), {'NULL, ' * (len(self._names) + 1)}{sums} FROM held",
        ]
        source = f"WITH held AS ({self._held}) {' UNION ALL '.join(f'({part})' for part in parts)}"
        return await self._figures(connection, source, ["part", "groups"])

    def _from_totals(self, split: str) -> str:
        """The quick way, which has no steps, and one split besides the namespace."""
        keys = ["0", *("name" if name == split else self._key(name, "name::jsonb") for name in self._names)]
        sums = {column: f"sum({column})" for column in _SUMS}
        return self._grouped(keys, sums, f"usage_totals($1, $2, '{split}', $3) WHERE {_WANTED.format(job='name')}")

    def _from_spans(self) -> str:
        self._arguments.append(self._step)
        keys = ["at" if self._step else "0", *(self._key(name, "labels") for name in self._names)]
        source = f"usage_spans($1, $2, $6, $3) WHERE name IN ('cpu', 'memory', 'gpu') AND {_WANTED.format(job='job')}"
        return self._grouped(keys, _SUMS, source)

    def _key(self, name: str, labels: str) -> str:
        if name in _GROUPS:
            return name
        self._arguments.append(name.removeprefix(_LABEL))
        return f"{labels} ->> ${len(self._arguments)}::text"

    def _grouped(self, keys: list[str], sums: dict[str, str], source: str) -> str:
        columns = {f"k{n}": key for n, key in enumerate(keys)} | sums
        selected = ", ".join(f"{value} AS {name}" for name, value in columns.items())
        return f"SELECT {selected} FROM {source} GROUP BY {self._keys}"

    async def _figures(self, connection: Connection, source: str, more: list[str]) -> Table:
        figures = {
            "allocations": "allocations::bigint",
            **{
                column: f"trim_scale(round(coalesce({name}_hours, 0) / {size}, 6))"
                for name, (column, size) in MEASURES.items()
            },
            **{f"{name}_wasted": _share(f"{name}_wasted_hours", f"{name}_hours") for name in MEASURES},
            **{f"{name}_of_capacity": _share(f"{name}_hours", f"{name}_offered") for name in MEASURES},
            "inferred_share": f"greatest({', '.join(_share(f'{n}_inferred_hours', f'{n}_hours') for n in MEASURES)})",
            "cores_unknown": "cores_unknown::bigint",
        }
        offers = (f"sum(unit_hours) FILTER (WHERE name = '{name}') AS {name}_offered" for name in MEASURES)
        offered = "SELECT 0 AS at, * FROM capacity_totals($1, $2, $3)"
        if self._step:
            offered = "SELECT * FROM capacity_spans($1, $2, $6) WHERE $3::text[] IS NULL OR cluster = ANY($3)"
        sql = f"""
            SELECT {self._keys}, {", ".join([*figures.values(), *more])} FROM ({source}) chosen LEFT JOIN (
                SELECT at AS k0, cluster AS k1, {", ".join(offers)} FROM ({offered}) o GROUP BY 1, 2
            ) offered USING (k0, k1)
            ORDER BY {self._order}"""
        rows, first = (await query(connection, sql, *self._arguments)).rows, 0 if self._step else 1
        return Table(["at", *self._names, *figures, *more][first:], [row[first:] for row in rows])


def _share(part: str, whole: str) -> str:
    return f"trim_scale(round({part} / nullif({whole}, 0), 4))"


async def capacity(connection: Connection, since: datetime, until: datetime, *, clusters: Sequence[str] = ()) -> Table:
    """Bytes are shown as GiB."""
    hours = (
        f"trim_scale(round({part}_hours / CASE unit WHEN 'bytes' THEN {2**30} ELSE 1 END, 6)) AS {part}_hours"
        for part in ("capacity", "held", "idle", "down")
    )
    shares = (f"{_share(f'{part}_hours', 'capacity_hours')} AS {part}_share" for part in ("held", "idle", "down"))
    sql = f"""
        SELECT cluster, name, replace(unit, 'bytes', 'GiB') AS unit, {", ".join((*hours, *shares))}
        FROM capacity($1, $2) WHERE $3::text[] = '{{}}' OR cluster = ANY($3) ORDER BY 1, 2"""
    return await query(connection, sql, since, until, list(clusters))
