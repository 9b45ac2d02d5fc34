"""One spool on disk: a SQLite file of batches and the checkpoint that they lead up to, owned by one process."""

import contextlib
import fcntl
import hashlib
import re
import sqlite3
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import msgspec
import zstandard

from listener.model.checkpoint import Backlog, Checkpoint
from listener.model.entries import Entry
from listener.model.errors import AlloclogError
from listener.model.times import Micros

FORMAT = 1

_decode_entries = msgspec.msgpack.Decoder(list[Entry]).decode
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE batches (id INTEGER PRIMARY KEY AUTOINCREMENT, at INTEGER, records INTEGER, entries BLOB);
    CREATE TABLE state (listener TEXT, checkpoint BLOB);
    PRAGMA user_version = {FORMAT};
"""


class SpoolDamagedError(Exception):
    """The file can no longer be trusted."""


class SpoolUnwritableError(Exception):
    """The disk is full, or failing."""


class Taken(NamedTuple):
    """The oldest batches, which stay in the file until they are dropped."""

    entries: list[Entry]
    last_id: int
    records: int
    size: int


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        damaged = error.sqlite_errorcode == sqlite3.SQLITE_ERROR  # Such as a table that is missing.
        raise (SpoolDamagedError if damaged else SpoolUnwritableError)(str(error)) from None
    except (sqlite3.DatabaseError, zstandard.ZstdError, msgspec.DecodeError, TypeError) as error:
        raise SpoolDamagedError(str(error)) from None


def directory_for(data_dir: Path, cluster: str) -> Path:
    """Any text can name a cluster, and file systems may ignore case."""
    readable = re.sub(r"[^A-Za-z0-9_-]+", "_", cluster)[:60]
    return data_dir / "spool" / f"{readable}-{hashlib.sha256(cluster.encode()).hexdigest()[:8]}"


class SpoolFile:
    """Blocking, and for one thread at a time."""

    def __init__(self, path: Path, lock: IO[bytes]) -> None:
        self.path = path
        self._lock = lock
        self._db: sqlite3.Connection | None = None
        self._compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
        self._decompressor = zstandard.ZstdDecompressor()

    @classmethod
    def claim(cls, path: Path) -> "SpoolFile | None":
        """None if another process has it."""
        lock = path.with_suffix(".lock").open("ab")
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.close()
            return None
        return cls(path, lock)

    def open(self) -> tuple[str, Checkpoint, Backlog]:
        """The id of the listener whose spool this is, where it stood, and what it had not yet stored."""
        with _translated():
            self._db = db = sqlite3.connect(self.path, isolation_level=None, check_same_thread=False)
            version = db.execute("PRAGMA user_version").fetchone()[0]
            if version > FORMAT:
                raise AlloclogError(f"the spool {self.path} has format {version}, which needs a newer alloclog")
            # Exclusive locking needs no shared memory, which a full disk would turn into SIGBUS.
            db.executescript("""
                PRAGMA locking_mode = EXCLUSIVE; PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL;
                PRAGMA synchronous = FULL; PRAGMA secure_delete = FAST; PRAGMA journal_size_limit = 8000000""")
            if version == 0:
                db.executescript(f"{_SCHEMA} INSERT INTO state VALUES ('{uuid.uuid4()}', NULL); COMMIT")
            listener, saved = db.execute("SELECT listener, checkpoint FROM state").fetchone()
            totals = db.execute("SELECT total(records), total(length(entries)), min(at) FROM batches").fetchone()
            checkpoint = msgspec.msgpack.decode(saved, type=Checkpoint) if saved else Checkpoint()
            return listener, checkpoint, Backlog(int(totals[0]), int(totals[1]), totals[2])

    def append(self, entries: Sequence[Entry], at: Micros, checkpoint: bytes | None) -> int:
        """Returns the bytes that it took."""
        packed = self._compressor.compress(msgspec.msgpack.encode(entries))
        with self._transaction() as db:
            db.execute("INSERT INTO batches (at, records, entries) VALUES (?, ?, ?)", (at, len(entries), packed))
            if checkpoint is not None:
                db.execute("UPDATE state SET checkpoint = ?", (checkpoint,))
        return len(packed)

    def take(self, after: int, records: int, size: int) -> Taken:
        """Whole batches, until either bound is reached."""
        entries: list[Entry] = []
        packed_size = 0
        with self._transaction() as db:
            rows = db.execute("SELECT id, entries FROM batches WHERE id > ? ORDER BY id", (after,))
            for after, packed in rows:  # noqa: B007
                unpacked = self._decompressor.decompress(packed)
                entries += _decode_entries(unpacked)
                packed_size += len(packed)
                size -= len(unpacked)
                if len(entries) >= records or size <= 0:
                    break
            rows.close()
        return Taken(entries, after, len(entries), packed_size)

    def oldest(self, after: int) -> Micros | None:
        with self._transaction() as db:
            row = db.execute("SELECT at FROM batches WHERE id > ? ORDER BY id LIMIT 1", (after,)).fetchone()
        return row[0] if row else None

    def drop(self, last_id: int) -> None:
        with self._transaction() as db:
            db.execute("DELETE FROM batches WHERE id <= ?", (last_id,))

    def compact(self) -> None:
        """Give the write-ahead log's space back, so that what was dropped is gone from the disk too."""
        with _translated():
            assert self._db is not None
            self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def set_aside(self) -> Path:
        self._disconnect()
        aside = self.path.with_name(f"{self.path.stem}.damaged-{time.strftime('%Y%m%dT%H%M%S')}-{uuid.uuid4().hex[:4]}")
        for suffix in ("-wal", ""):
            with contextlib.suppress(FileNotFoundError):
                Path(f"{self.path}{suffix}").rename(f"{aside}{suffix}")
        return aside

    def close(self) -> None:
        self._disconnect()
        self._lock.close()

    def _disconnect(self) -> None:
        if self._db is not None:
            with contextlib.suppress(sqlite3.Error):
                self._db.close()
            self._db = None

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        assert self._db is not None
        with _translated(), self._db as db:
            db.execute("BEGIN")
            yield db
