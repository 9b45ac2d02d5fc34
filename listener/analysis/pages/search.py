"""Jobs, nodes, instances and allocations by their name or the start of their id."""

from msgspec import Struct

from listener.analysis.pages.allocations import ListedAllocation
from listener.analysis.snapshot import Snapshot, columns

_MOST = 20
_RECENT = 20_000
_HOP = 500
# Names compare by their bytes, and no character sorts after this one.
_LAST = "$1 || chr(1114111)"
_STARTS = f"BETWEEN $1 AND {_LAST}"
_PART = 'lower($1 COLLATE "C")'


class Hit(Struct, frozen=True):
    cluster: str
    namespace: str | None
    name: str
    id: str | None = None
    """Of an instance."""


class Found(Struct):
    """At most 20 of each kind."""

    jobs: list[Hit]
    nodes: list[Hit]
    instances: list[Hit]
    allocations: list[ListedAllocation]


async def search(views: Snapshot, text: str) -> Found:
    """Any name is found by its start. A part will do for a node, and for a job that has had work lately."""
    jobs: set[Hit] = set()
    for view, time in (("allocations", "queued_at"), ("instance_names", "submitted_at")):
        sql = f"""
            SELECT DISTINCT cluster, namespace, job AS name
            FROM (SELECT cluster, namespace, job FROM {view} ORDER BY {time} DESC LIMIT {_RECENT}) recent
            WHERE strpos(lower(job), {_PART}) > 0 ORDER BY 3 LIMIT {_MOST}"""
        jobs |= {Hit(**row) for row in await views.rows(sql, text)}
        jobs |= await _names_starting(views, view, "namespace", "job", text)
    sql = f"""
        SELECT cluster, NULL AS namespace, node AS name FROM node_names
        WHERE strpos(lower(node), {_PART}) > 0 OR node_id {_STARTS}"""
    nodes = {Hit(**row) for row in await views.rows(sql, text)}
    nodes |= await _names_starting(views, "allocations", "NULL::text", "node", text)
    source = _starting("instance_names", "cluster, namespace, name, id", "name <> job")
    return Found(
        _best(jobs, text),
        _best(nodes, text),
        [Hit(**row) for row in await views.rows(f"SELECT * FROM {source}", text)],
        await views.all(ListedAllocation, _starting("allocations", columns(ListedAllocation), "true"), text),
    )


async def _names_starting(views: Snapshot, view: str, namespace: str, column: str, text: str) -> set[Hit]:
    """Hops along the column's index, so that a name with a million rows costs no more than any other."""
    sql = f"""
        SELECT cluster, namespace, name, count(*) FROM (
            SELECT cluster, {namespace} AS namespace, {column} AS name FROM {view}
            WHERE {column} BETWEEN $2 AND {_LAST} ORDER BY {column} LIMIT {_HOP}) stretch
        GROUP BY 1, 2, 3 ORDER BY 3"""
    found: set[Hit] = set()
    start = text
    while len(found) < _MOST:
        rows = await views.rows(sql, text, start)
        found |= {Hit(row["cluster"], row["namespace"], row["name"]) for row in rows}
        if sum(row["count"] for row in rows) < _HOP:
            break
        start = rows[-1]["name"] + "\x01"
    return found


def _best(hits: set[Hit], text: str) -> list[Hit]:
    return sorted(hits, key=lambda hit: (not hit.name.startswith(text), hit.name, hit.cluster, hit.namespace or ""))[
        :_MOST
    ]


def _starting(view: str, selected: str, condition: str) -> str:
    """The id of a Nomad job instance starts with its namespace and name, and a part of those is no id."""
    return f"""(
        (SELECT {selected} FROM {view} WHERE id = $1 AND {condition})
        UNION (SELECT {selected} FROM (SELECT {selected} FROM {view} WHERE id {_STARTS} AND {condition}
            ORDER BY id LIMIT {_MOST}) by_id WHERE strpos(id, '/') = 0)
        UNION (SELECT {selected} FROM {view} WHERE name {_STARTS} AND {condition} ORDER BY name LIMIT {_MOST})
    ) hits ORDER BY name, cluster, id LIMIT {_MOST}"""
