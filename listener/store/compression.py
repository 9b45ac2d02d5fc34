"""How payloads and dossiers lie in the database: a format byte, then a zstd frame.

In format 2, which only payloads have, the digest of a dictionary comes between the two.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import zstandard

from listener.model.entries import RULES_VERSION
from listener.model.errors import AlloclogError
from listener.store.transactions import Connection

_PLAIN, _WITH_DICTIONARY = b"\1", b"\2"
_DIGEST_BYTES = 8
HEADER_BYTES = 1 + _DIGEST_BYTES
# A dictionary of 110 KiB packs no better, and a level above 3 takes three times as long.
_DICTIONARY_BYTES = 32 * 2**10
_LEVEL = 3

# A dossier is as small at this level as at 1, in half the time.
_compressor = zstandard.ZstdCompressor(level=-1)
_decompressor = zstandard.ZstdDecompressor()


class Dictionary:
    """What a cluster's payloads have in common, so that each need hold only the rest."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        self.digest = hashlib.sha256(content).digest()[:_DIGEST_BYTES]
        self._prefix = _WITH_DICTIONARY + self.digest
        shared = zstandard.ZstdCompressionDict(content)
        self._compress = zstandard.ZstdCompressor(level=_LEVEL, dict_data=shared, write_dict_id=False).compress
        self._decompress = zstandard.ZstdDecompressor(dict_data=shared).decompress

    @classmethod
    def trained_on(cls, samples: Sequence[bytes]) -> "Dictionary | None":
        """None if the samples are too few or too unlike."""
        try:
            trained = zstandard.train_dictionary(
                _DICTIONARY_BYTES, list(samples), k=1000, d=8, f=18, accel=2, steps=1, level=_LEVEL
            )
        except zstandard.ZstdError:
            return None
        return cls(trained.as_bytes())

    def pack(self, data: bytes) -> bytes:
        return self._prefix + self._compress(data)

    def unpack(self, stored: bytes) -> bytes:
        return self._decompress(stored[len(self._prefix) :])


def dictionary_of(stored: bytes) -> bytes | None:
    """The digest of the one that it takes to unpack this."""
    return stored[1:HEADER_BYTES] if stored[:1] == _WITH_DICTIONARY else None


def pack(data: bytes) -> bytes:
    return _PLAIN + _compressor.compress(data)


def unpack(stored: bytes) -> bytes:
    if stored[:1] != _PLAIN:
        raise AlloclogError(f"a stored payload has format {stored[0]}, which needs a newer alloclog")
    return _decompressor.decompress(stored[1:])


_SAMPLES = 1000
_SAMPLE_BYTES = 16 * 2**10
# Training a dictionary takes about 30 ms. It is tried after this many bytes, and then after twice as many each time.
_FIRST_TRY, _LONGEST_WAIT = 2**20, 2**28
_WORTHWHILE = 0.85
_CACHED = 64
# A clock that was set back must not make a dictionary seem unused.
_MARGIN = timedelta(days=1)


@dataclass
class _Schedule:
    packed: int = 0
    due: int = _FIRST_TRY


_schedules: defaultdict[str, _Schedule] = defaultdict(_Schedule)
_cache: dict[bytes, Dictionary] = {}
"""Dictionaries by the digest of their content, so that none can go stale."""


async def packer_for(connection: Connection, cluster: str, payloads: Sequence[bytes]) -> Callable[[bytes], bytes]:
    """Under the cluster's lock, which keeps `db redact` from removing the dictionary meanwhile."""
    # An earlier release's dictionary can hold secrets that today's masks hide, so an upgrade replaces it.
    query = "SELECT digest FROM dictionaries WHERE cluster = $1 AND rules = $2 ORDER BY created_at DESC LIMIT 1"
    digest = await connection.fetchval(query, cluster, RULES_VERSION)
    packer: Callable[[bytes], bytes] = pack
    if digest:
        packer = (await _load(connection, cluster, [digest]))[digest].pack
    schedule = _schedules[cluster]
    schedule.packed += sum(map(len, payloads))
    if schedule.packed >= schedule.due:
        schedule.packed, schedule.due = 0, min(schedule.due * 2, _LONGEST_WAIT)
        packer = await _improve(connection, cluster, packer, payloads)
    return packer


async def unpack_all(connection: Connection, cluster: str, stored: Sequence[bytes]) -> list[bytes]:
    digests = list(map(dictionary_of, stored))
    known = await _load(connection, cluster, set(filter(None, digests)))
    return [
        known[digest].unpack(packed) if digest else unpack(packed)
        for digest, packed in zip(digests, stored, strict=True)
    ]


async def contents(connection: Connection, cluster: str) -> list[bytes]:
    return [row[0] for row in await connection.fetch("SELECT content FROM dictionaries WHERE cluster = $1", cluster)]


async def replace_all(connection: Connection, cluster: str, samples: Sequence[bytes]) -> Callable[[bytes], bytes]:
    """Begin anew from these samples alone. The caller packs every payload again, and then calls `drop_old`."""
    if (dictionary := Dictionary.trained_on(_thinned(samples))) is None:
        return pack
    await _add(connection, cluster, dictionary)
    return dictionary.pack


async def drop_old(connection: Connection, cluster: str, packer: Callable[[bytes], bytes]) -> None:
    statement = "DELETE FROM dictionaries WHERE cluster = $1 AND digest IS DISTINCT FROM $2"
    await connection.execute(statement, cluster, dictionary_of(packer(b"")))


async def unused(connection: Connection, cluster: str, cutoff: datetime) -> list[bytes]:
    """The dictionaries that were replaced before the cutoff and that no payload needs. Newer payloads can't."""
    query = """
        SELECT digest FROM dictionaries WHERE cluster = $1
            AND created_at < (SELECT max(created_at) FROM dictionaries WHERE cluster = $1 AND created_at <= $2)"""
    if not (replaced := [row[0] for row in await connection.fetch(query, cluster, cutoff - _MARGIN)]):
        return []
    query = "SELECT DISTINCT substr(payload, 1, $3) FROM revisions WHERE cluster = $1 AND stored_at <= $2"
    used = {dictionary_of(row[0]) for row in await connection.fetch(query, cluster, cutoff, HEADER_BYTES)}
    return [digest for digest in replaced if digest not in used]


async def _improve(
    connection: Connection, cluster: str, packer: Callable[[bytes], bytes], payloads: Sequence[bytes]
) -> Callable[[bytes], bytes]:
    """Half of the newest payloads train a dictionary, and the other half judge it."""
    query = """
        SELECT payload FROM (SELECT payload, rules FROM revisions WHERE cluster = $1 ORDER BY stored_at DESC LIMIT $2) r
        WHERE rules = $3"""
    stored = await connection.fetch(query, cluster, max(_SAMPLES - len(payloads), 0), RULES_VERSION)
    samples = _thinned([*payloads, *await unpack_all(connection, cluster, [row[0] for row in stored])])
    candidate = Dictionary.trained_on(samples[::2])
    if candidate is None:
        return packer
    before, after = (sum(len(each(sample)) for sample in samples[1::2]) for each in (packer, candidate.pack))
    if after > before * _WORTHWHILE:
        return packer
    await _add(connection, cluster, candidate)
    return candidate.pack


def _thinned(samples: Sequence[bytes]) -> list[bytes]:
    return [sample[:_SAMPLE_BYTES] for sample in samples[:: len(samples) // _SAMPLES or 1]]


async def _add(connection: Connection, cluster: str, dictionary: Dictionary) -> None:
    statement = """
        INSERT INTO dictionaries (cluster, digest, content, rules) VALUES ($1, $2, $3, $4)
        ON CONFLICT (cluster, digest) DO UPDATE SET created_at = excluded.created_at, rules = excluded.rules"""
    await connection.execute(statement, cluster, dictionary.digest, dictionary.content, RULES_VERSION)


async def _load(connection: Connection, cluster: str, digests: Collection[bytes]) -> dict[bytes, Dictionary]:
    found = {digest: _cache[digest] for digest in digests if digest in _cache}
    if missing := [digest for digest in digests if digest not in found]:
        query = "SELECT digest, content FROM dictionaries WHERE cluster = $1 AND digest = ANY($2)"
        found |= {digest: Dictionary(content) for digest, content in await connection.fetch(query, cluster, missing)}
        if len(found) < len(digests):
            raise AlloclogError(f"a compression dictionary of {cluster} is missing; restore all tables of a backup")
        _cache.update(found)
        while len(_cache) > _CACHED:
            del _cache[next(iter(_cache))]
    return found
