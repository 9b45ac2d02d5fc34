"""Jobs, nodes, instances and allocations by their name or the start of their id, and failures by their error."""

from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from sqlalchemy import ColumnElement, Text, cast, func, null, or_, select, table, union

from listener.analysis import incidents
from listener.analysis.incidents import Incident
from listener.analysis.pages.allocations import ListedAllocation, add_errors
from listener.analysis.pages.failures import ListedFailure, by_keys
from listener.analysis.snapshot import Snapshot
from listener.store.statements import Condition, Rows, among, column, compiled

MOST = 20
RECENT = 20_000
_RECENT_ERRORS = 2000
_SHORTEST_PART = 3
_SHORTEST_ID = 6
_HOP = 500
# Names compare by their bytes, and no character sorts after this one.
_LAST = chr(0x10FFFF)
_CLUSTER, _NAMESPACE, _JOB, _NODE, _NAME, _ID = map(column, ("cluster", "namespace", "job", "node", "name", "id"))
_NO_NAMESPACE = cast(null(), Text).label("namespace")


class Hit(Struct, frozen=True):
    cluster: str
    namespace: str | None
    name: str
    id: str | None = None
    """Of an instance."""


Named = TypeVar("Named", Hit, ListedAllocation)


class Found(Struct):
    """At most 20 of each kind."""

    jobs: list[Hit]
    nodes: list[Hit]
    instances: list[Hit]
    allocations: list[ListedAllocation]
    failures: list[ListedFailure] = []
    """The newest of each signature whose error holds the text."""
    incidents: list[Incident] = []
    """By their id."""

    @property
    def is_empty(self) -> bool:
        return not any(msgspec.structs.astuple(self))


async def search(views: Snapshot, text: str, clusters: list[str]) -> Found:
    """The commands and the webhook name a job as CLUSTER/NAMESPACE/JOB. Any part of that may hold a slash itself."""
    readings: list[tuple[str, list[Condition]]] = []
    for cluster in clusters:
        namespace, _, name = text.removeprefix(f"{cluster}/").partition("/")
        if text.startswith(f"{cluster}/") and name:
            readings.append((name, [among("cluster", [cluster]), among("namespace", [namespace])]))
    readings.append((text, []))
    namespace, _, name = text.partition("/")
    if name:
        readings.append((name, [or_(among("cluster", [namespace]), among("namespace", [namespace]))]))
    for name, scope in readings:
        if not (found := await _work(views, name, scope)).is_empty:
            break
    found.nodes = await _nodes(views, text)
    found.failures = await _failures(views, text) if len(text) >= _SHORTEST_PART else []
    found.incidents = (await incidents.named(views, text, None))[:MOST] if len(text) >= _SHORTEST_ID else []
    return found


async def _work(views: Snapshot, text: str, scope: list[Condition]) -> Found:
    """Any name is found by its start. A part will do, in any letter case, for the newest work."""
    jobs: set[Hit] = set()
    for view, time in (("allocations", "queued_at"), ("instance_names", "submitted_at")):
        names = select(_CLUSTER, _NAMESPACE, _JOB.label("name")).select_from(table(view))
        recent = names.order_by(column(time).desc()).limit(RECENT).subquery()
        alike = select(recent).distinct().where(_contains(recent.c.name, text), *scope).order_by("name").limit(MOST)
        jobs.update(await views.records(Hit, *compiled(alike)))
        for start in {text, text.lower()}:
            jobs |= await _names_starting(views, names.where(*scope), _JOB, start)
    instances = await _named(views, Hit, "instance_names", "submitted_at", text, [_NAME != _JOB, *scope])
    allocations = await _named(views, ListedAllocation, "allocations", "queued_at", text, scope)
    await add_errors(views, allocations)
    return Found(_best(jobs, text), [], instances, allocations)


async def _named(
    views: Snapshot, record: type[Named], view: str, time: str, text: str, scope: list[Condition]
) -> list[Named]:
    rows = select(*map(column, [name for name in record.__struct_fields__ if name != "error"])).select_from(table(view))
    rows = rows.where(*scope)
    queries = [_by_id_or_name(rows, start) for start in dict.fromkeys((text, text.lower()))]
    if len(text) >= _SHORTEST_PART:
        recent = select(_ID, _NAME).select_from(table(view)).order_by(column(time).desc()).limit(RECENT).subquery()
        alike = select(recent.c.id).where(_contains(recent.c.name, text)).limit(_HOP)
        if ids := [row["id"] for row in await views.rows(*compiled(alike))]:
            queries.append(
                rows.where(among("id", ids), _contains(_NAME, text)).order_by(_NAME, _CLUSTER, _ID).limit(MOST)
            )
    found = {
        (each.cluster, each.id): each for query in queries for each in await views.records(record, *compiled(query))
    }
    return list(found.values())[:MOST]


async def _nodes(views: Snapshot, text: str) -> list[Hit]:
    names = select(_CLUSTER, _NO_NAMESPACE, _NODE.label("name"))
    alike = names.select_from(table("node_names")).where(or_(_contains(_NODE, text), _starts(column("node_id"), text)))
    nodes = set(await views.records(Hit, *compiled(alike)))
    nodes |= await _names_starting(views, names.select_from(table("allocations")), _NODE, text)
    # The devices of a node that was never seen have its name for an id.
    offering = (
        names.select_from(table("node_resources")).distinct().where(column("node_id") == text, column("node") == text)
    )
    return _best(nodes or set(await views.records(Hit, *compiled(offering))), text)


async def _failures(views: Snapshot, text: str) -> list[ListedFailure]:
    """The errors of one signature differ only in ids and numbers, so further back one stands for them all."""
    # A failure without an allocation takes longer to read, so only the first part has those.
    newest = (
        "SELECT cluster, id, at, signature FROM failure_signatures WHERE at IS NOT NULL {} ORDER BY at DESC LIMIT {}"
    )
    sql = f"""
        ({newest.format("", _RECENT_ERRORS)}) UNION ALL (
            SELECT DISTINCT ON (cluster, signature) * FROM ({newest.format("AND allocation_id IS NOT NULL", RECENT)}) f
            ORDER BY cluster, signature, at DESC)"""
    ids = list({row["id"] for row in await views.rows(sql)})
    sql = f"""
        SELECT * FROM (
            SELECT DISTINCT ON (cluster, signature) cluster, id, at FROM failure_signatures
            WHERE id = ANY($1) AND at IS NOT NULL AND strpos(lower(error), lower($2)) > 0
            ORDER BY cluster, signature, at DESC, id) newest
        ORDER BY at DESC, id LIMIT {MOST}"""
    return await by_keys(views, await views.rows(sql, ids, text))


def _starts(name: ColumnElement[Any], text: str) -> Condition:
    return name.between(text, text + _LAST)


def _contains(name: ColumnElement[Any], text: str) -> Condition:
    return func.strpos(func.lower(name), func.lower(cast(text, Text).collate("C"))) > 0


async def _names_starting(views: Snapshot, names: Rows, name: ColumnElement[Any], text: str) -> set[Hit]:
    """Hops along the column's index, so that a name with a million rows costs no more than any other."""
    found: set[Hit] = set()
    start = text
    while len(found) < MOST:
        stretch = names.where(name.between(start, text + _LAST)).order_by(name).limit(_HOP).subquery()
        counted = select(stretch, func.count().label("count")).group_by(*stretch.c).order_by("name")
        rows = await views.rows(*compiled(counted))
        found |= {Hit(row["cluster"], row["namespace"], row["name"]) for row in rows}
        if sum(row["count"] for row in rows) < _HOP:
            break
        start = rows[-1]["name"] + "\x01"
    return found


def _best(hits: set[Hit], text: str) -> list[Hit]:
    ranked = sorted(hits, key=lambda hit: (not hit.name.startswith(text), hit.name, hit.cluster, hit.namespace or ""))
    return ranked[:MOST]


def _by_id_or_name(rows: Rows, text: str) -> Rows:
    """The id of a job instance may start with its namespace and name, and a part of those is no id."""
    is_own = or_(func.strpos(_ID, "/") == 0, func.split_part(_ID, "/", 1).is_distinct_from(_NAMESPACE))
    by_id = rows.where(_starts(_ID, text)).order_by(_ID).limit(MOST).subquery()
    by_name = rows.where(_starts(_NAME, text)).order_by(_NAME).limit(MOST)
    hits = union(rows.where(column("id") == text), select(by_id).where(is_own), by_name).subquery()
    return select(hits).order_by("name", "cluster", "id").limit(MOST)
