"""Jobs, nodes, instances and allocations by their name or the start of their id."""

from typing import Any

from msgspec import Struct
from sqlalchemy import ColumnElement, Text, cast, func, null, or_, select, table, union

from listener.analysis.pages.allocations import ListedAllocation
from listener.analysis.pages.paging import select_record
from listener.analysis.snapshot import Snapshot
from listener.store.statements import Condition, Rows, column, compiled

_MOST = 20
_RECENT = 20_000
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
        names = select(_CLUSTER, _NAMESPACE, _JOB.label("name")).select_from(table(view))
        recent = names.order_by(column(time).desc()).limit(_RECENT).subquery()
        alike = select(recent).distinct().where(_contains(recent.c.name, text)).order_by("name").limit(_MOST)
        jobs.update(await views.records(Hit, *compiled(alike)), await _names_starting(views, names, _JOB, text))
    names = select(_CLUSTER, _NO_NAMESPACE, _NODE.label("name"))
    alike = names.select_from(table("node_names")).where(or_(_contains(_NODE, text), _starts(column("node_id"), text)))
    nodes = set(await views.records(Hit, *compiled(alike)))
    nodes |= await _names_starting(views, names.select_from(table("allocations")), _NODE, text)
    instances = select_record(Hit, "instance_names").where(_NAME != _JOB)
    allocations = select_record(ListedAllocation, "allocations")
    return Found(
        _best(jobs, text),
        _best(nodes, text),
        await views.records(Hit, *compiled(_by_id_or_name(instances, text))),
        await views.records(ListedAllocation, *compiled(_by_id_or_name(allocations, text))),
    )


def _starts(name: ColumnElement[Any], text: str) -> Condition:
    return name.between(text, text + _LAST)


def _contains(name: ColumnElement[Any], text: str) -> Condition:
    return func.strpos(func.lower(name), func.lower(cast(text, Text).collate("C"))) > 0


async def _names_starting(views: Snapshot, names: Rows, name: ColumnElement[Any], text: str) -> set[Hit]:
    """Hops along the column's index, so that a name with a million rows costs no more than any other."""
    found: set[Hit] = set()
    start = text
    while len(found) < _MOST:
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
    return ranked[:_MOST]


def _by_id_or_name(rows: Rows, text: str) -> Rows:
    """The id of a job instance may start with its namespace and name, and a part of those is no id."""
    by_id = rows.where(_starts(_ID, text)).order_by(_ID).limit(_MOST).subquery()
    by_name = rows.where(_starts(_NAME, text)).order_by(_NAME).limit(_MOST)
    hits = union(
        rows.where(column("id") == text), select(by_id).where(func.strpos(by_id.c.id, "/") == 0), by_name
    ).subquery()
    return select(hits).order_by("name", "cluster", "id").limit(_MOST)
