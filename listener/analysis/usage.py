"""Hours of CPU, memory and GPU that were held, and how they compare with what the nodes had."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from listener.model.errors import UsageError
from listener.store.database import Connection
from listener.store.reading import Table, query

DEFAULT_GROUPS = ("namespace",)
_GROUPS = ("cluster", "namespace", "job", "role", "node", "state")
_LABEL = "label:"
_MOST_GROUPS = 20
_MOST_STEPS = 1000
_MEASURES = {"cpu": ("core_hours", 1), "memory": ("memory_gib_hours", 2**30), "gpu": ("gpu_hours", 1)}
_CHOSEN = "name IN ('cpu', 'memory', 'gpu') AND ($4::text[] = '{}' OR cluster = ANY($4))"


def groups(by: Sequence[str]) -> list[str]:
    """Rows are always split by cluster, and a job's name means little without its namespace."""
    for group in by:
        if group not in _GROUPS and not (group.startswith(_LABEL) and group != _LABEL):
            raise UsageError(f"usage can't be split by {group!r}; choose from {', '.join(_GROUPS)}, {_LABEL}KEY")
    if len(by) > _MOST_GROUPS:
        raise UsageError(f"usage can be split by at most {_MOST_GROUPS} things")
    return list(dict.fromkeys(["cluster", *(["namespace"] if "job" in by else []), *by]))


async def report(
    connection: Connection,
    since: datetime,
    until: datetime,
    *,
    by: Sequence[str] = DEFAULT_GROUPS,
    clusters: Sequence[str] = (),
    namespaces: Sequence[str] = (),
    jobs: Sequence[str] = (),
    step: timedelta | None = None,
    with_capacity: bool = True,
) -> Table:
    """With a `step`, each row is of one stretch of that length, whose start is in the first column, `at`."""
    if step is not None and (step <= timedelta(0) or (until - since) / step > _MOST_STEPS):
        raise UsageError(f"the period may have at most {_MOST_STEPS} steps")
    names = groups(by)
    arguments: list[object] = [since, until, step, list(clusters), list(namespaces), list(jobs)]
    keys = ["at" if step else "$1::timestamptz"]
    for name in names:
        if name.startswith(_LABEL):
            arguments.append(name.removeprefix(_LABEL))
        keys.append(name if name in _GROUPS else f"labels ->> ${len(arguments)}::text")
    aliases = ", ".join(f"k{n}" for n in range(len(keys)))
    sums = (
        f"sum({hours}_hours) FILTER (WHERE name = '{name}') AS {name}_{hours}"
        for name in _MEASURES
        for hours in ("unit", "wasted", "inferred")
    )
    offers = (f"sum(unit_hours) FILTER (WHERE name = '{name}') AS {name}_offered" for name in _MEASURES)
    figures = {
        "allocations": "allocations",
        **{
            column: f"trim_scale(round(coalesce({name}_unit, 0) / {size}, 6))"
            for name, (column, size) in _MEASURES.items()
        },
        **{f"{name}_wasted": _share(f"{name}_wasted", f"{name}_unit") for name in _MEASURES},
        **{f"{name}_of_capacity": _share(f"{name}_unit", f"{name}_offered") for name in _MEASURES},
        "inferred_share": f"greatest({', '.join(_share(f'{name}_inferred', f'{name}_unit') for name in _MEASURES)})",
        "cores_unknown": "cores_unknown",
    }
    sql = f"""
        SELECT {aliases}, {", ".join(figures.values())}
        FROM (
            SELECT {", ".join(f"{key} AS k{n}" for n, key in enumerate(keys))}, {", ".join(sums)},
                count(DISTINCT allocation_id) AS allocations,
                count(DISTINCT allocation_id) FILTER (WHERE unit_hours IS NULL) AS cores_unknown
            FROM usage_spans($1, $2, $3)
            WHERE {_CHOSEN} AND ($5::text[] = '{{}}' OR namespace = ANY($5)) AND ($6::text[] = '{{}}' OR job = ANY($6))
            GROUP BY {aliases}
        ) held LEFT JOIN (
            SELECT {keys[0]} AS k0, cluster AS k1, {", ".join(offers)}
            FROM capacity_spans($1, $2, $3) WHERE {_CHOSEN if with_capacity else "false"} GROUP BY 1, 2
        ) offered USING (k0, k1)
        ORDER BY k0, cpu_unit DESC NULLS LAST, {aliases}"""
    rows, first = (await query(connection, sql, *arguments)).rows, 0 if step else 1
    return Table(["at", *names, *figures][first:], [row[first:] for row in rows])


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
