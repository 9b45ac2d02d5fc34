"""Finds what is old, and what is still needed."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import NamedTuple

from listener.model.entries import Form
from listener.model.times import Micros
from listener.store.revisions import KEY, RevisionKey
from listener.store.transactions import Connection, micros, stamp


def _stored_since(object_id: str, moment: str = "$3") -> str:
    """Whether a revision of the object, or of an Event about it, was stored after that moment."""
    # IS TRUE keeps the planner from going by the index of ages. Newest first, what is alive costs one row.
    newer = f"""EXISTS (
        SELECT FROM revisions r WHERE r.cluster = $1 AND r.id = {{}} AND (r.stored_at > {moment}) IS TRUE
        ORDER BY r.kind DESC, r.epoch DESC, r.position DESC OFFSET 0)"""
    events = f"SELECT FROM events e WHERE e.cluster = $1 AND e.about = {object_id} AND {newer.format('e.id')} OFFSET 0"
    return f"({newer.format(object_id)} OR EXISTS ({events}))"


class Standing(NamedTuple):
    """Of a subject that has a dossier."""

    owner: str | None
    expected: bool
    hosts: bool
    """A dossier links to it as its node."""
    owns: bool


UNKNOWN = Standing(None, False, False, False)


class Allocation(NamedTuple):
    id: str
    instance_id: str | None
    namespace: str | None
    expired: bool
    final: bool
    """Its scheduler said that it ended, so it can't turn out to be running."""


async def page(
    connection: Connection, cluster: str, after: datetime, cutoff: datetime, size: int
) -> tuple[list[RevisionKey], datetime]:
    """The next revisions in the order of their storing, in whole batches, and the time that they reach."""
    among = "FROM revisions WHERE cluster = $1 AND stored_at > $2 AND stored_at <= $3"
    query = f"SELECT stored_at {among} ORDER BY stored_at OFFSET {size} LIMIT 1"
    reached = await connection.fetchval(query, cluster, after, cutoff) or cutoff
    rows = await connection.fetch(f"SELECT {KEY} {among}", cluster, after, reached)
    return [RevisionKey(*row) for row in rows], reached


async def revisions_of(
    connection: Connection, cluster: str, ids: Collection[str], stored_by: datetime | None = None
) -> list[RevisionKey]:
    query = f"""
        SELECT {KEY} FROM revisions WHERE cluster = $1 AND id = ANY($2) AND (stored_at > $3) IS NOT TRUE
        ORDER BY {KEY}"""
    return [RevisionKey(*row) for row in await connection.fetch(query, cluster, list(ids), stored_by)]


async def quiet(connection: Connection, cluster: str, ids: Collection[str], since: datetime) -> set[str]:
    """Those of which nothing has been stored since."""
    query = f"""
        SELECT o.id FROM clusters, unnest($2::text[]) AS o (id) WHERE cluster = $1 AND NOT {_stored_since("o.id")}"""
    return {row[0] for row in await connection.fetch(query, cluster, list(ids), since)}


async def allocations(
    connection: Connection, cluster: str, ids: Collection[str], since: datetime, *, by: str = "id"
) -> dict[str, Allocation]:
    """Those that exist. One has expired if it has ended, and nothing of it has been stored since."""
    query = f"""
        SELECT id, job_instance_id, namespace, finished_at IS NOT NULL AND NOT {_stored_since("a.id")},
            NOT end_inferred AND state <> 'lost'
        FROM allocations a WHERE cluster = $1 AND {by} = ANY($2)"""
    return {row[0]: Allocation(*row) for row in await connection.fetch(query, cluster, list(ids), since)}


async def count_expired(connection: Connection, cluster: str, since: datetime) -> int:
    query = f"""
        SELECT count(*) FROM allocations a
        WHERE cluster = $1 AND finished_at IS NOT NULL AND NOT {_stored_since("a.id", "$2")}"""
    return int(await connection.fetchval(query, cluster, since))


async def standings(connection: Connection, cluster: str, subjects: Collection[str]) -> dict[str, Standing]:
    query = """
        SELECT subject, owner, expected IS NOT NULL,
            EXISTS (SELECT FROM dossiers WHERE cluster = $1 AND node = d.subject OFFSET 0),
            EXISTS (SELECT FROM dossiers WHERE cluster = $1 AND owner = d.subject OFFSET 0)
        FROM dossiers d WHERE cluster = $1 AND subject = ANY($2)"""
    return {row[0]: Standing(*row[1:]) for row in await connection.fetch(query, cluster, list(subjects))}


async def members(connection: Connection, cluster: str, owners: Collection[str]) -> dict[str, list[str]]:
    query = "SELECT owner, array_agg(subject) FROM dossiers WHERE cluster = $1 AND owner = ANY($2) GROUP BY owner"
    return {row[0]: row[1] for row in await connection.fetch(query, cluster, list(owners))}


async def outcomes(connection: Connection, cluster: str, ids: Collection[str], since: datetime) -> dict[str, bool]:
    """The instances that are over and whose allocations have all expired, with whether each has a final verdict.

    One that only Events ever spoke of has no end to wait for.
    """
    query = f"""
        SELECT id, verdict IN ('succeeded', 'failed') IS TRUE FROM instances i
        WHERE cluster = $1 AND id = ANY($2) AND active IS NOT TRUE AND NOT EXISTS (
            SELECT FROM allocations a WHERE cluster = $1 AND job_instance_id = i.id
                AND (finished_at IS NULL OR {_stored_since("a.id")}) OFFSET 0)"""
    return {row[0]: row[1] for row in await connection.fetch(query, cluster, list(ids), since)}


async def placements(connection: Connection, cluster: str, instances: Collection[str]) -> set[str]:
    query = "SELECT id FROM faults WHERE cluster = $1 AND job_instance_id = ANY($2)"
    return {row[0] for row in await connection.fetch(query, cluster, list(instances))}


async def witnesses(
    connection: Connection,
    cluster: str,
    instances: Collection[str],
    unrecorded: Collection[str],
    leaving: Collection[str],
) -> set[str]:
    """The allocations without which an instance that stays would read otherwise, when those `leaving` go.

    All that is known of an `unrecorded` instance comes from the first allocation of each of its versions.
    """
    query = """
        WITH own AS (
            SELECT id, job_instance_id, slot, state, queued_at, task_group,
                row_number() OVER (PARTITION BY job_instance_id, slot ORDER BY queued_at DESC, finished_at DESC, id) = 1
                    AND slot IS NOT NULL AS holds_slot,
                row_number() OVER (PARTITION BY job_instance_id ORDER BY finished_at DESC, id) = 1 AS last_to_end,
                row_number() OVER (PARTITION BY job_instance_id, task_group ORDER BY queued_at DESC, id) = 1 AS newest,
                job_version_id, queued_at = min(queued_at) OVER (PARTITION BY job_instance_id, job_version_id) AS early
            FROM allocations WHERE cluster = $1 AND job_instance_id = ANY($2)
        ), tries AS (
            SELECT job_instance_id, retried_at FROM faults WHERE cluster = $1 AND job_instance_id = ANY($2)
        ), needed AS (
            SELECT deciding_allocation_id AS id FROM alloclog.job_instances WHERE cluster = $1 AND id = ANY($2)
            UNION
            SELECT id FROM own WHERE last_to_end OR holds_slot AND state = 'failed'
                OR newest AND job_instance_id IN (SELECT job_instance_id FROM tries)
            UNION
            SELECT (SELECT id FROM allocations WHERE cluster = $1 AND job_instance_id = t.job_instance_id
                AND queued_at >= t.retried_at ORDER BY queued_at, id LIMIT 1)
            FROM tries t WHERE retried_at IS NOT NULL
            UNION
            SELECT id FROM (
                SELECT id, rank() OVER (PARTITION BY job_instance_id, job_version_id ORDER BY (
                    SELECT min(ARRAY[epoch, position]) FROM revisions r WHERE cluster = $1 AND r.id = own.id)) AS place
                FROM own WHERE early AND job_instance_id = ANY($3)) firsts
            WHERE place = 1
        )
        SELECT id FROM needed WHERE id IS NOT NULL
        UNION
        -- Else one that was replaced would pass for the last in its slot.
        SELECT id FROM own WHERE holds_slot AND (job_instance_id, slot) IN (
            SELECT job_instance_id, slot FROM own
            WHERE id IN (SELECT id FROM needed) OR id NOT IN (SELECT unnest($4::text[])))"""
    return {row[0] for row in await connection.fetch(query, cluster, list(instances), list(unrecorded), list(leaving))}


async def first_work(connection: Connection, cluster: str, before: Micros) -> dict[str | None, Micros]:
    """For each node, when its oldest kept allocation was queued, if that was by then."""
    query = f"""
        SELECT node, {micros("min(queued_at)")} FROM allocations
        WHERE cluster = $1 AND queued_at <= {stamp("$2::bigint")} GROUP BY node"""
    return {row[0]: row[1] for row in await connection.fetch(query, cluster, before)}


async def prefixes(
    connection: Connection, cluster: str, bounds: Sequence[tuple[str, str, Form, Micros]], stored_by: datetime
) -> list[RevisionKey]:
    """Of each kind and id, in order, the revisions up to the last that has such a form and was observed before then.

    Absence counts as deletion. None lies beyond the first that is too young, so the work is not by an object's length.
    """
    if not bounds:
        return []
    query = f"""
        SELECT r.* FROM unnest($2::text[], $3::text[], $4::smallint[], $5::bigint[]) AS o (kind, id, form, before)
        LEFT JOIN LATERAL (
            SELECT epoch, position, form, digest FROM revisions
            WHERE cluster = $1 AND id = o.id AND kind = o.kind
                AND (stored_at <= $6 AND {micros("observed_at")} < o.before) IS FALSE
            ORDER BY epoch, position, form, digest LIMIT 1) young ON true,
        LATERAL (
            SELECT epoch, position, form, digest FROM revisions
            WHERE cluster = $1 AND id = o.id AND kind = o.kind AND least(form, {Form.DELETED:d}) = o.form
                AND (epoch, position, form, digest)
                    < (coalesce(young.epoch, {2**31 - 1}), young.position, young.form, young.digest)
            ORDER BY epoch DESC, position DESC, form DESC, digest DESC LIMIT 1) last,
        LATERAL (
            SELECT {KEY} FROM revisions WHERE cluster = $1 AND id = o.id AND kind = o.kind
                AND (epoch, position, form, digest) <= (last.epoch, last.position, last.form, last.digest)
            ORDER BY epoch, position, form, digest LIMIT 5000) r"""
    rows = await connection.fetch(query, cluster, *zip(*bounds, strict=True), stored_by)
    return sorted(RevisionKey(*row) for row in rows)
