"""The stored revisions of an allocation, a job or a node, each with what it changed."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any, Self

import msgspec
from msgspec import Struct

from listener.analysis.snapshot import Snapshot
from listener.analysis.targets import OF_JOB, Target
from listener.model.dialects import Dialects, Json
from listener.model.differences import Difference, compare
from listener.model.entries import Form, Revision
from listener.model.times import plausible, to_datetime
from listener.store.revisions import first_payloads, forms_of, read_chosen, read_revisions
from listener.store.transactions import Connection, transaction

MOST_OBJECTS = 20
_PARTIAL = (Form.STUB, Form.ABSENT)
# A job's ID can be registered again after a purge, so an instance's id adds the index of its birth.
_BIRTH = re.compile(r"@\d+(\.\d+)?$")


class Entry(Struct):
    cluster: str
    kind: str
    id: str
    version: str
    form: str
    observed_at: datetime | None
    first: bool
    """The object's first revision. Its differences are those of its spec from the object before it."""
    differences: list[Difference]
    payload: Any


async def object_ids(views: Snapshot, target: Target) -> list[str]:
    """Oldest first; of a name that many have had, only the newest, and one more to show that there are more."""
    if target.id:
        return [_BIRTH.sub("", target.id) if target.kind == "instance" else target.id]
    key, limit = (target.cluster, target.namespace, target.job), f"LIMIT {MOST_OBJECTS + 1}"
    if target.kind == "allocation":
        sql = f"SELECT id FROM allocations WHERE {OF_JOB} AND name = $4 ORDER BY queued_at DESC, id {limit}"
        return [row["id"] for row in reversed(await views.rows(sql, *key, target.name))]
    # A scheduled or parameterised job is an object itself. Any other job is its instances.
    sql = f"SELECT id FROM job_versions WHERE {OF_JOB} AND job_instance_id IS NULL ORDER BY valid_from DESC, id"
    ids = [row["id"].rpartition("/")[0] for row in await views.rows(sql, *key)]
    sql = f"SELECT id FROM job_instances WHERE {OF_JOB} ORDER BY submitted_at DESC, id {limit}"
    ids = ids or [row["id"] for row in await views.rows(sql, *key)]
    return list(dict.fromkeys(_BIRTH.sub("", own_id) for own_id in reversed(ids)))


async def read(connection: Connection, target: Target, ids: list[str], dialects: Dialects) -> list[Entry]:
    entries: list[Entry] = []
    async with transaction(connection, read_only=True, keep=True):
        if target.kind == "node" and target.id == target.name:
            ids = [*ids, *await _nodes_named(connection, target, dialects)]
        histories = []
        for object_id in dict.fromkeys(ids):
            pages = read_revisions(connection, target.cluster, object_id)
            histories.append([revision async for page in pages for revision in page])
    histories = [revisions for revisions in histories if revisions]
    if target.kind == "node":
        histories.sort(key=lambda revisions: (revisions[0].epoch, revisions[0].position))
    for revisions in histories:
        predecessor: Json = next((entry.payload for entry in entries[::-1] if entry.payload), {})
        entries += _entries(target.cluster, revisions, predecessor, dialects)
    return entries


class Excerpts:
    """Reads parts of one object's history, which may be far too long to read whole. Use it within one transaction."""

    def __init__(self, connection: Connection, cluster: str, object_id: str, forms: list[Form]) -> None:
        self._connection, self._key, self._forms = connection, (cluster, object_id), forms
        self.total = len(forms)

    @classmethod
    async def of(cls, connection: Connection, cluster: str, object_id: str) -> Self:
        return cls(connection, cluster, object_id, await forms_of(connection, cluster, object_id))

    async def leading_to(self, start: int, end: int, dialects: Dialects) -> list[Entry]:
        """The entries from `start` up to `end`, after as many earlier ones as it takes to know what they changed."""
        base = max((n for n in range(start) if self._forms[n] not in _PARTIAL), default=0)
        stubs = [n for n in range(base) if self._forms[n] is Form.STUB]
        revisions = await read_chosen(self._connection, *self._key, [*stubs[-1:], *range(base, end)])
        return list(_entries(self._key[0], revisions, {}, dialects))


async def _nodes_named(connection: Connection, target: Target, dialects: Dialects) -> list[str]:
    """The views may know a node by its name, and the revisions by its uid."""
    payloads = await first_payloads(connection, target.cluster, "Node")
    documents = {own_id: _decoded(payload) for own_id, payload in payloads.items()}
    return [own_id for own_id, node in documents.items() if dialects.of(None, node).name(node) == target.name]


def _decoded(payload: bytes) -> Json:
    document = msgspec.json.decode(payload) if payload else None
    return document if isinstance(document, dict) else {}


def _entries(cluster: str, revisions: list[Revision], predecessor: Json, dialects: Dialects) -> Iterator[Entry]:
    known: Json = {}
    only_in_stubs: set[str] = set()
    for revision in revisions:
        payload = _decoded(revision.payload)
        dialect = dialects.of(None, payload)
        now = dialect.readable(payload)
        if revision.form in _PARTIAL:
            # A list shows only some fields, and some that nothing else shows.
            shown = {name: value for name, value in now.items() if value not in (None, "")}
            only_in_stubs |= shown.keys() - known.keys()
            now = known | shown
            differences = compare(known, {name: now[name] for name in known}, unfold=True)
        else:
            only_in_stubs -= now.keys()
            now |= {name: known[name] for name in only_in_stubs}
            differences = compare(known, now, unfold=True)
        if first := revision is revisions[0]:
            differences = dialect.spec_differences(predecessor, payload, None) or []
        known = now
        at = plausible(revision.observed_at)
        yield Entry(
            cluster=cluster,
            kind=revision.kind,
            id=revision.id,
            version=str(revision.position),
            form=revision.form.name.lower(),
            observed_at=to_datetime(at) if at else None,
            first=first,
            differences=[difference for difference in differences if not dialect.is_noise(difference)],
            payload=payload or None,
        )
