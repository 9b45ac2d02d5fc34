"""Revisions and rejects: stored once, however often they arrive."""

import hashlib
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from asyncpg import Record
from msgspec.structs import replace

from listener.model.entries import RULES_VERSION, Form, Reject, Revision
from listener.store import compression
from listener.store.compression import pack
from listener.store.transactions import Connection, WriteQueue, micros, parts, stamp

KEY = "id, kind, epoch, position, form, digest"
# One lookup for each key. Given many at once, the planner may read all revisions of their objects, or of the cluster.
ONE = f"cluster = $1 AND ({KEY}) = ($2, $3, $4, $5, $6, $7)"
COLUMNS = f"{KEY}, lineage, live, rules, {micros('observed_at')}, payload"
"""What `revisions_from` reads."""
_PAGE = 2000


class RevisionKey(NamedTuple):
    id: str
    kind: str
    epoch: int
    position: int
    form: int
    digest: bytes

    @property
    def subject(self) -> str:
        return f"{self.kind}/{self.id}"


FIRST = RevisionKey("", "", 0, 0, 0, b"")


def key_of(revision: Revision) -> RevisionKey:
    return RevisionKey(revision.id, revision.kind, revision.epoch, revision.position, revision.form, revision.digest)


async def add_revisions(
    connection: Connection, cluster: str, revisions: Iterable[Revision]
) -> list[tuple[Revision, bytes]]:
    """Returns those that were unknown, or were seen earlier than was known, each with its packed payload."""
    distinct: dict[tuple[object, ...], Revision] = {}
    for revision in revisions:
        held = distinct.setdefault(key := key_of(revision), revision)
        if held is not revision:
            earlier = revision if revision.observed_at < held.observed_at else held
            distinct[key] = replace(earlier, live=held.live or revision.live)
    if not distinct:
        return []
    statement = f"""
        INSERT INTO revisions AS t (cluster, {KEY}, lineage, live, observed_at, payload, rules)
        SELECT $1, {KEY}, lineage, live, {stamp("observed_at")}, payload, {RULES_VERSION}
        FROM unnest($2::text[], $3::text[], $4::int[], $5::bigint[], $6::smallint[], $7::bytea[], $8::int[],
            $9::boolean[], $10::bigint[], $11::bytea[]) AS batch ({KEY}, lineage, live, observed_at, payload)
        ON CONFLICT (cluster, {KEY}) DO UPDATE SET
            live = t.live OR excluded.live, observed_at = least(t.observed_at, excluded.observed_at),
            payload = CASE WHEN excluded.observed_at < t.observed_at THEN excluded.payload ELSE t.payload END
        WHERE (excluded.observed_at < t.observed_at OR excluded.live > t.live) AND NOT t.redacted
        RETURNING {KEY}, {micros("observed_at")}"""
    packer = await compression.packer_for(connection, cluster, [revision.payload for revision in distinct.values()])
    news: list[tuple[Revision, bytes]] = []

    async def insert(values: list[tuple[Any, ...]]) -> None:
        packed = {value[:6]: value[-1] for value in values}
        for row in await connection.fetch(statement, cluster, *zip(*values, strict=True)):
            if (revision := distinct[key := row[:6]]).observed_at == row[6]:
                news.append((revision, packed[key]))

    async with WriteQueue() as writes:
        for part in parts(list(distinct.items()), 500):
            values: list[tuple[object, ...]] = []
            for few in parts(part, 50):
                values += [(*key, r.lineage, r.live, r.observed_at, packer(r.payload)) for key, r in few]
                await writes.let_run()
            writes.add(partial(insert, values))
    return news


async def read_revisions(
    connection: Connection, cluster: str, object_id: str | None = None
) -> AsyncIterator[list[Revision]]:
    """A page at a time, with each object's revisions together and in order."""
    after = FIRST._replace(id=object_id or "")
    while page := await read_page(connection, cluster, after, _PAGE, one_object=bool(object_id)):
        yield page
        after = key_of(page[-1])


async def read_page(
    connection: Connection, cluster: str, after: RevisionKey, size: int, *, one_object: bool = False
) -> list[Revision]:
    query = f"""
        SELECT {COLUMNS} FROM revisions
        WHERE cluster = $1 AND (id, cluster, kind, epoch, position, form, digest) > ($2, $1, $3, $4, $5, $6, $7)
            {"AND id = $2" if one_object else ""}
        ORDER BY id, cluster, kind, epoch, position, form, digest LIMIT {size}"""
    return await revisions_from(connection, cluster, await connection.fetch(query, cluster, *after))


async def forms_of(connection: Connection, cluster: str, object_id: str) -> list[Form]:
    """Of each of the object's revisions, in order."""
    query = f"SELECT form FROM revisions WHERE cluster = $1 AND id = $2 ORDER BY {KEY}"
    return [Form(row[0]) for row in await connection.fetch(query, cluster, object_id)]


async def read_chosen(connection: Connection, cluster: str, object_id: str, places: Collection[int]) -> list[Revision]:
    """The object's revisions at these places in their order, from 0."""
    query = f"""
        SELECT {COLUMNS} FROM (
            SELECT {KEY}, lineage, live, rules, observed_at, payload, row_number() OVER (ORDER BY {KEY}) - 1 AS place
            FROM revisions WHERE cluster = $1 AND id = $2) r
        WHERE place = ANY($3) ORDER BY place"""
    return await revisions_from(connection, cluster, await connection.fetch(query, cluster, object_id, list(places)))


async def revisions_from(connection: Connection, cluster: str, rows: Sequence[Record]) -> list[Revision]:
    payloads = await compression.unpack_all(connection, cluster, [row[-1] for row in rows])
    return [
        Revision(kind, own_id, position, Form(form), digest, observed_at, payload, epoch, lineage, live, rules)
        for (own_id, kind, epoch, position, form, digest, lineage, live, rules, observed_at, _), payload in zip(
            rows, payloads, strict=True
        )
    ]


async def rewrite(
    connection: Connection,
    cluster: str,
    changes: Sequence[tuple[Revision, Revision]],
    packer: Callable[[bytes], bytes] = pack,
    *,
    redacted: Collection[RevisionKey] = (),
) -> None:
    """Replace each old revision with the new one, which keeps its age. Replays can't change those that are `redacted`.

    If a new key is stored already, because a listener met the object again, the two become one.
    """
    for old, new in changes:
        if key_of(old) != key_of(new):
            statement = f"DELETE FROM revisions WHERE {ONE} RETURNING live, observed_at"
            live, seen_at = await connection.fetchrow(statement, cluster, *key_of(new)) or (False, None)
            statement = f"""
                UPDATE revisions SET id = $8, digest = $9, live = live OR $10, observed_at = least(observed_at, $11)
                WHERE {ONE}"""
            await connection.execute(statement, cluster, *key_of(old), new.id, new.digest, live, seen_at)
    await connection.executemany(
        f"UPDATE revisions SET payload = $8, rules = $9, redacted = redacted OR $10 WHERE {ONE}",
        [(cluster, *key_of(new), packer(new.payload), new.rules, key_of(old) in redacted) for old, new in changes],
    )


async def repack(connection: Connection, cluster: str) -> None:
    """Replace the cluster's dictionaries, which hold pieces of payloads as they once were."""
    packer = None
    async for page in read_revisions(connection, cluster):
        packer = packer or await compression.replace_all(connection, cluster, [r.payload for r in page])
        await rewrite(connection, cluster, [(revision, revision) for revision in page], packer)
    await compression.drop_old(connection, cluster, packer or pack)


def digest_of_reject(reject: Reject) -> bytes:
    return hashlib.sha256(f"{reject.error}\n{reject.payload}".encode()).digest()


async def add_rejects(connection: Connection, cluster: str, rejects: Sequence[Reject]) -> None:
    if not rejects:
        return
    statement = f"""
        INSERT INTO rejects AS t (cluster, digest, at, error, payload)
        SELECT DISTINCT ON (digest) $1, digest, {stamp("at")}, error, payload
        FROM unnest($2::bytea[], $3::bigint[], $4::text[], $5::text[]) AS batch (digest, at, error, payload)
        ORDER BY digest, batch.at
        ON CONFLICT (cluster, digest) DO UPDATE SET at = excluded.at WHERE excluded.at < t.at"""
    values = [(digest_of_reject(r), r.at, r.error, r.payload) for r in rejects]
    await connection.execute(statement, cluster, *zip(*values, strict=True))


async def read_rejects(connection: Connection, cluster: str, after: bytes = b"") -> AsyncIterator[list[Reject]]:
    query = f"""
        SELECT digest, {micros("at")}, error, payload FROM rejects
        WHERE cluster = $1 AND digest > $2 ORDER BY digest LIMIT {_PAGE}"""
    while page := await connection.fetch(query, cluster, after):
        yield [Reject(*row[1:]) for row in page]
        after = page[-1][0]


async def rewrite_rejects(connection: Connection, cluster: str, changes: Sequence[tuple[Reject, Reject]]) -> None:
    digests = [digest_of_reject(old) for old, _ in changes]
    await connection.execute("DELETE FROM rejects WHERE cluster = $1 AND digest = ANY($2)", cluster, digests)
    await add_rejects(connection, cluster, [new for _, new in changes])


async def first_payloads(connection: Connection, cluster: str, kind: str) -> dict[str, bytes]:
    """By id, for a kind that has few objects. The dossiers list them, since no index of the revisions does."""
    query = """
        SELECT r.id, r.payload FROM dossiers d
        CROSS JOIN LATERAL (
            SELECT id, payload FROM revisions
            WHERE id = substr(d.subject, length($2) + 2) AND cluster = d.cluster AND kind = $2
            ORDER BY epoch, position, form LIMIT 1) r
        WHERE d.cluster = $1 AND d.subject > $2 || '/' AND d.subject < $2 || '0'"""
    rows = await connection.fetch(query, cluster, kind)
    payloads = await compression.unpack_all(connection, cluster, [row["payload"] for row in rows])
    return {row["id"]: payload for row, payload in zip(rows, payloads, strict=True)}
