"""Keeps pruned objects from coming back in part, when their scheduler lists them again."""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from listener.model.entries import Entry, Form, Listing, Revision
from listener.store.transactions import Connection

LASTING = timedelta(days=400)
"""How long a tombstone lasts if the object can linger, as a completed pod does. Seeing it gone ends it sooner."""
BRIEF = timedelta(days=1)
"""How long a tombstone lasts if the scheduler soon forgets the object by itself."""
# More objects than a cluster can hold. Nomad doesn't announce deletions, so its tombstones would otherwise pile up.
_MOST = 200_000


class Tombstone(NamedTuple):
    id: str
    lasts: timedelta
    final: bool = False
    """The object can never run again. This is ignored for an id with a slash, which new work can take."""
    namespace: str | None = None


async def add(connection: Connection, cluster: str, tombstones: Sequence[Tombstone]) -> None:
    """Call it before the revisions are deleted. An object that was seen to go, or was only imported, gets none."""
    if not tombstones:
        return
    statement = f"""
        INSERT INTO tombstones (cluster, kind, id, epoch, position, until, final, namespace)
        SELECT $1, kind, id, epoch, position, now() + lasts, final AND id NOT LIKE '%/%', namespace FROM (
            SELECT DISTINCT ON (r.id, kind) kind, epoch, position, form, live, t.*
            FROM unnest($2::text[], $3::interval[], $4::boolean[], $5::text[]) AS t (id, lasts, final, namespace)
            JOIN revisions r ON r.cluster = $1 AND r.id = t.id
            ORDER BY r.id, kind, epoch DESC, position DESC, form DESC, live DESC) newest
        WHERE live AND form < {Form.DELETED:d}
        ON CONFLICT DO NOTHING"""
    await connection.execute(statement, cluster, *zip(*tombstones, strict=True))


async def admit(connection: Connection, cluster: str, entries: Sequence[Entry]) -> Sequence[Entry]:
    """The entries without the revisions that only repeat or remove what was pruned."""
    revisions = [entry for entry in entries if isinstance(entry, Revision)]
    listings = [entry for entry in entries if isinstance(entry, Listing)]
    if not (revisions or listings) or not await connection.fetchval(
        "SELECT true FROM tombstones WHERE cluster = $1 LIMIT 1", cluster
    ):
        return entries
    query = "SELECT kind, id, epoch, position, final FROM tombstones WHERE cluster = $1 AND id = ANY($2)"
    found = {row[:2]: row[2:] for row in await connection.fetch(query, cluster, list({r.id for r in revisions}))}
    revived, deleted = set(), set()
    for revision in revisions:
        if (key := (revision.kind, revision.id)) in found:
            epoch, position, final = found[key]
            if revision.form >= Form.DELETED:
                deleted.add(key)
            elif revision.epoch > epoch or (revision.position > position and not final):
                revived.add(key)
    # A second listener may yet report the same deletion.
    statement = "UPDATE tombstones SET until = now() + $4 WHERE cluster = $1 AND kind = $2 AND id = $3"
    if deleted:
        await connection.executemany(statement, [(cluster, *key, BRIEF) for key in deleted])
    statement = "DELETE FROM tombstones WHERE cluster = $1 AND kind = $2 AND id = $3"
    if revived:
        await connection.executemany(statement, [(cluster, *key) for key in revived])
    for listing in listings:
        statement = """
            DELETE FROM tombstones WHERE cluster = $1 AND kind = $2 AND (epoch, position) <= ($3, $4)
                AND ($5::text[] IS NULL OR namespace = ANY($5)) AND id IN (
                    SELECT id FROM tombstones WHERE cluster = $1 AND kind = $2 EXCEPT SELECT unnest($6::text[]))"""
        place = listing.kind, listing.epoch, listing.position, listing.namespaces
        await connection.execute(statement, cluster, *place, list(listing.each_id()))
    refused = found.keys() - revived
    return [entry for entry in entries if not (isinstance(entry, Revision) and (entry.kind, entry.id) in refused)]


async def expire(connection: Connection, cluster: str) -> None:
    statement = f"""
        DELETE FROM tombstones WHERE cluster = $1 AND until < greatest(
            now(), (SELECT until FROM tombstones WHERE cluster = $1 ORDER BY until DESC OFFSET {_MOST - 1} LIMIT 1))"""
    await connection.execute(statement, cluster)
