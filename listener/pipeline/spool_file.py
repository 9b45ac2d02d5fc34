"""One spool on disk: a SQLite file of batches and the checkpoint that they lead up to, owned by one process."""

import contextlib
import fcntl
import hashlib
import re
import sqlite3
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import msgspec
import zstandard

from listener.model.checkpoint import Backlog, Checkpoint
from listener.model.entries import Entry, Redaction
from listener.model.errors import AlloclogError
from listener.model.times import Micros

FORMAT = 2

Committed = dict[str, tuple[int, Micros]]
"""The epoch and the time up to which the database has confirmed each stream."""

# The main file first: SQLite ignores a log that has none, but would trust a main file that has lost its log.
_SUFFIXES = ("", "-wal")
_decode_entries = msgspec.msgpack.Decoder(list[Entry]).decode
# Each script leads from the format of its index to the next.
_MIGRATIONS = (
    """CREATE TABLE batches (id INTEGER PRIMARY KEY AUTOINCREMENT, at INTEGER, records INTEGER, entries BLOB);
    CREATE TABLE state (listener TEXT, checkpoint BLOB, committed BLOB);
    INSERT INTO state (listener) VALUES ('{listener}');""",
    "CREATE TABLE redactions (sealed BLOB PRIMARY KEY);",
)


class NewerSpoolError(AlloclogError):
    """What it holds can't be read, and must not be dropped."""


class SpoolDamagedError(Exception):
    """The file can no longer be trusted."""


class SpoolUnwritableError(Exception):
    """The disk is full, or failing."""


class Taken(NamedTuple):
    """The oldest batches, which stay in the file until they are dropped."""

    batches: list[bytes]
    last_id: int
    records: int
    unpacked_size: int

    @property
    def size(self) -> int:
        return sum(map(len, self.batches))

    @property
    def entries(self) -> list[Entry]:
        """Unpacked anew each time."""
        return [entry for packed in self.batches for entry in entries_in(packed)]


class Contents(NamedTuple):
    checkpoint: Checkpoint
    backlog: Backlog
    committed: Committed


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SpoolUnwritableError(error.strerror) from None
    except sqlite3.OperationalError as error:
        # Such as a table that is missing, or text that is no UTF-8, for which Python has no code.
        damaged = getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_ERROR, None)
        raise (SpoolDamagedError if damaged else SpoolUnwritableError)(str(error)) from None
    except (sqlite3.DatabaseError, zstandard.ZstdError, msgspec.DecodeError, TypeError, UnicodeDecodeError) as error:
        raise SpoolDamagedError(str(error)) from None


def pack_entries(entries: Sequence[Entry]) -> bytes:
    return zstandard.ZstdCompressor(level=1, write_checksum=True).compress(msgspec.msgpack.encode(entries))


def entries_in(packed: bytes) -> list[Entry]:
    with _translated():
        # As a stream, because a damaged header can claim any size.
        stream = zstandard.ZstdDecompressor().decompressobj()
        unpacked = stream.decompress(packed)
        if not stream.eof:
            raise SpoolDamagedError("a batch is cut short")
        return _decode_entries(unpacked)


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
        self.listener = str(uuid.uuid4())
        """The id of the listener whose spool this is. It outlasts a file that is replaced."""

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

    def read(self) -> Contents:
        with self._transaction() as db:
            self.listener, saved, committed = db.execute("SELECT listener, checkpoint, committed FROM state").fetchone()
            totals = db.execute("SELECT total(records), total(length(entries)), min(at) FROM batches").fetchone()
            return Contents(
                msgspec.msgpack.decode(saved, type=Checkpoint) if saved else Checkpoint(),
                Backlog(int(totals[0]), int(totals[1]), totals[2]),
                msgspec.msgpack.decode(committed, type=Committed) if committed else {},
            )

    def read_redactions(self) -> set[Redaction]:
        with self._transaction() as db:
            return {Redaction(sealed) for (sealed,) in db.execute("SELECT sealed FROM redactions")}

    def add_redactions(self, redactions: Iterable[Redaction]) -> None:
        with self._transaction() as db:
            db.executemany("INSERT OR IGNORE INTO redactions VALUES (?)", [(each.sealed,) for each in redactions])

    def append(self, entries: Sequence[Entry], at: Micros, checkpoint: bytes | None) -> int:
        """Returns the bytes that it took."""
        packed = pack_entries(entries)
        with self._transaction() as db:
            db.execute("INSERT INTO batches (at, records, entries) VALUES (?, ?, ?)", (at, len(entries), packed))
            if checkpoint is not None:
                db.execute("UPDATE state SET checkpoint = ?", (checkpoint,))
        return len(packed)

    def take(self, after: int, records: int, size: int) -> Taken:
        """Whole batches, until either bound is reached."""
        batches: list[bytes] = []
        count = unpacked_size = 0
        query = "SELECT id, records, entries FROM batches WHERE id > ? ORDER BY id"
        # An open cursor would keep the connection, and the file, in use after it was set aside.
        with self._transaction() as db, contextlib.closing(db.execute(query, (after,))) as rows:
            for number, held, packed in rows:
                if after and number != after + 1:
                    raise SpoolDamagedError("batches are missing")
                after = number
                batches.append(packed)
                count += held
                unpacked_size += zstandard.frame_content_size(packed)
                if count >= records or unpacked_size >= size:
                    break
        return Taken(batches, after, count, unpacked_size)

    def oldest(self, after: int) -> Micros | None:
        with self._transaction() as db:
            row = db.execute("SELECT at FROM batches WHERE id > ? ORDER BY id LIMIT 1", (after,)).fetchone()
        return row[0] if row else None

    def drop(self, last_id: int, committed: Committed) -> None:
        with self._transaction() as db:
            db.execute("DELETE FROM batches WHERE id <= ?", (last_id,))
            db.execute("UPDATE state SET committed = ?", (msgspec.msgpack.encode(committed),))

    def compact(self) -> None:
        """Give the write-ahead log's space back, so that what was dropped is gone from the disk too."""
        with _translated():
            self._connected().execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def discard(self) -> None:
        """Remove the file, which unlike a DELETE needs no free space. Its next use starts a new one."""
        self._disconnect()
        with _translated():
            for suffix in _SUFFIXES:
                Path(f"{self.path}{suffix}").unlink(missing_ok=True)

    def set_aside(self) -> Path:
        self._disconnect()
        aside = self.path.with_name(f"{self.path.stem}.damaged-{time.strftime('%Y%m%dT%H%M%S')}-{uuid.uuid4().hex[:4]}")
        for suffix in _SUFFIXES:
            with _translated(), contextlib.suppress(FileNotFoundError):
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

    def _connected(self) -> sqlite3.Connection:
        if self._db is None:
            self._db = sqlite3.connect(self.path, isolation_level=None, check_same_thread=False)
            try:
                self._prepare(self._db)
            except BaseException:
                self._disconnect()
                raise
        return self._db

    def _prepare(self, db: sqlite3.Connection) -> None:
        # Exclusive locking, from before the first read, needs no shared memory, which a full disk turns into SIGBUS.
        db.execute("PRAGMA locking_mode = EXCLUSIVE")
        version = db.execute("PRAGMA user_version").fetchone()[0]
        if version > FORMAT:
            raise NewerSpoolError(f"the spool {self.path} has format {version}, which needs a newer alloclog")
        db.executescript("PRAGMA synchronous = FULL; PRAGMA secure_delete = FAST; PRAGMA journal_size_limit = 8000000")
        if version == 0:
            db.executescript("PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL")
        if scripts := "".join(_MIGRATIONS[version:]).format(listener=self.listener):
            db.executescript(f"BEGIN; {scripts} PRAGMA user_version = {FORMAT}; COMMIT")

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with _translated(), self._connected() as db:
            db.execute("BEGIN")
            yield db
