"""Keeps dossiers, and finds those that a piece of evidence concerns.

During an upgrade a subject has two dossiers, one for each version of the rules.
"""

from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial

import msgspec

from listener.model.dossier import PRESENCE, Archived, Dossier, Key, Links, Presence
from listener.store.compression import pack, unpack
from listener.store.transactions import Connection, Write, pages, parts

_decode_key = msgspec.msgpack.Decoder(Key).decode
_BUCKETS = 4096


async def load(connection: Connection, cluster: str, subjects: Collection[str], version: int) -> dict[str, Dossier]:
    """One for each subject: an empty one if nothing is known of it."""
    if not subjects:
        return {}
    query = "SELECT subject, facts FROM dossiers WHERE cluster = $1 AND subject = ANY($2) AND rules = $3"
    rows = await connection.fetch(query, cluster, list(subjects), version)
    found = {subject: unpack(facts) for subject, facts in rows}
    return {subject: Dossier(subject, found.get(subject)) for subject in subjects}


async def make_whole(connection: Connection, cluster: str, dossiers: Iterable[Dossier], version: int) -> None:
    archives: dict[Dossier, list[Archived]] = {dossier: [] for dossier in dossiers if not dossier.is_whole}
    if not archives:
        return
    by_subject = {dossier.subject: archive for dossier, archive in archives.items()}
    query = """
        SELECT subject, series, key, rank, value FROM archived_facts
        WHERE cluster = $1 AND subject = ANY($2) AND rules = $3"""
    for subject, series, key, rank, value in await connection.fetch(query, cluster, list(by_subject), version):
        by_subject[subject].append(Archived(series, _decode_key(key), rank, value))
    for dossier, archive in archives.items():
        dossier.restore(archive)


async def dependents(connection: Connection, cluster: str, reaches: Mapping[str, int], version: int) -> set[str]:
    """The subjects that link to these, and that evidence of such reach can still change."""
    if not reaches:
        return set()
    query = """
        SELECT d.subject FROM unnest($2::text[], $3::bigint[]) AS e (subject, reach), LATERAL (
            SELECT subject, rules FROM dossiers WHERE cluster = $1 AND owner = e.subject AND owner_until >= e.reach
            UNION ALL
            SELECT subject, rules FROM dossiers WHERE cluster = $1 AND node = e.subject AND node_until >= e.reach) d
        WHERE d.rules = $4"""
    return {row[0] for row in await connection.fetch(query, cluster, list(reaches), list(reaches.values()), version)}


async def save(connection: Connection, cluster: str, dossiers: Sequence[tuple[Dossier, Links]], version: int) -> None:
    for write in saving(connection, cluster, dossiers, version):
        await write()


def saving(
    connection: Connection, cluster: str, dossiers: Sequence[tuple[Dossier, Links]], version: int
) -> Iterator[Write]:
    archived = [
        (dossier.subject, old.series, msgspec.msgpack.encode(old.key), old.rank, old.value)
        for dossier, _ in dossiers
        for old in dossier.trim()
    ]
    if archived:
        statement = """
            INSERT INTO archived_facts AS t (cluster, subject, series, key, rank, value, rules)
            SELECT $1, *, $7::smallint FROM unnest($2::text[], $3::text[], $4::bytea[], $5::bytea[], $6::bytea[])
            ON CONFLICT (subject, cluster, rules, series, key)
            DO UPDATE SET rank = excluded.rank, value = excluded.value
            WHERE (t.rank, t.value) <> (excluded.rank, excluded.value)"""
        yield partial(connection.execute, statement, cluster, *zip(*archived, strict=True), version)
    if dossiers:
        statement = """
            INSERT INTO dossiers (cluster, subject, owner, owner_until, node, node_until, expected, facts, rules)
            SELECT $1, *, $9::smallint FROM unnest(
                $2::text[], $3::text[], $4::bigint[], $5::text[], $6::bigint[], $7::text[], $8::bytea[])
            ON CONFLICT (subject, cluster, rules) DO UPDATE SET
                owner = excluded.owner, owner_until = excluded.owner_until, node = excluded.node,
                node_until = excluded.node_until, expected = excluded.expected, facts = excluded.facts,
                stored_at = excluded.stored_at"""
        values = [
            (dossier.subject, *links, dossier.kind if dossier.get(PRESENCE) else None, pack(dossier.encode()))
            for dossier, links in dossiers
        ]
        yield partial(connection.execute, statement, cluster, *zip(*values, strict=True), version)


async def unlisted(connection: Connection, cluster: str, kind: str, ids: Iterable[str], version: int) -> list[Presence]:
    """The objects of a kind that are believed to exist, other than these."""
    # As a set or as an argument of the query, the ids of a large cluster would take several times the memory.
    listed: defaultdict[int, array[int]] = defaultdict(partial(array, "q"))
    for own in map(hash, ids):
        listed[own % _BUCKETS].append(own)
    subjects, missing = set(), []
    query = "SELECT subject FROM dossiers WHERE cluster = $1 AND expected = $2"
    async for page in pages(connection, query, cluster, kind):
        for (subject,) in page:
            if (own := hash(subject.partition("/")[2])) not in listed[own % _BUCKETS]:
                subjects.add(subject)
    for some in parts(sorted(subjects), 2000):
        found = await load(connection, cluster, some, version)
        missing += [presence for dossier in found.values() if (presence := dossier.get(PRESENCE))]
    return missing
