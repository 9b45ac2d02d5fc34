"""The names in a filter. A misspelt one must not pass for a place in which nothing happened."""

from collections.abc import Mapping, Sequence

from msgspec import Struct
from sqlalchemy import select, table

from listener.analysis.snapshot import Snapshot
from listener.analysis.targets import closest, is_storable, jobs_from
from listener.store.statements import among, column, compiled

_OF_JOBS = ("instance_names", "job_versions", "allocations", "placement_tries")
_VIEWS = {"namespace": _OF_JOBS, "job": _OF_JOBS, "node": ("allocations", "node_names")}
_RECENT = 20_000
_SUGGESTED = 5

Columns = Mapping[str, Sequence[str]]


class UnknownName(Struct):
    kind: str
    """namespace, job or node."""
    name: str
    near: list[str]


async def trimmed(views: Snapshot, kind: str, name: str) -> str:
    """Without the spaces around it, unless something is really called so."""
    return name if name == name.strip() or await _exists(views, kind, name, ()) else name.strip() or name


async def unknown(views: Snapshot, columns: Columns) -> list[UnknownName]:
    """Those that nothing in the chosen clusters has. A namespace has no index, so ask only if rows are missing."""
    clusters = columns.get("cluster", ())
    return [
        UnknownName(kind, name, await _near(views, kind, name, clusters))
        for kind in _VIEWS
        for name in dict.fromkeys(columns.get(kind, ()))
        if is_storable([name]) and not await _exists(views, kind, name, clusters)
    ]


async def _exists(views: Snapshot, kind: str, name: str, clusters: Sequence[str]) -> bool:
    for view in _VIEWS[kind]:
        rows = select(column("cluster")).select_from(table(view))
        if await views.value(*compiled(rows.where(column(kind) == name, among("cluster", clusters)).limit(1))):
            return True
    return False


async def _near(views: Snapshot, kind: str, name: str, clusters: Sequence[str]) -> list[str]:
    """Among the names of recent work, and the jobs that start alike, however old."""
    sources = [f"allocations ORDER BY queued_at DESC LIMIT {_RECENT}"]
    sources += ["node_names" if kind == "node" else f"instance_names ORDER BY submitted_at DESC LIMIT {_RECENT}"]
    sql = " UNION ".join(f"(SELECT {kind} AS name FROM {source})" for source in sources)
    pool = [row["name"] for row in await views.rows(sql) if row["name"]]
    pool += await jobs_from(views, name.strip()[:2].lower()) if kind == "job" else []
    near = list(dict.fromkeys(closest(name.strip().lower(), pool)))[:_SUGGESTED]
    return [each for each in near if await _exists(views, kind, each, clusters)]
