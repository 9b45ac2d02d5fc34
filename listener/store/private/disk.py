"""Keeps enough room on the private server's disk for PostgreSQL to recover and for `db prune` to work.

On a disk that is quite full PostgreSQL crashes, and can't start again. Three things prevent that:

- Writers stop while a reserve is still free.
- Near the reserve the write-ahead log is capped, since pruning alone could otherwise write gigabytes of it.
- A ballast file is deleted if other programs have filled the disk all the same.
"""

import contextlib
import shutil
from pathlib import Path
from typing import NamedTuple

from listener.store.connection import connect
from listener.store.private import sockets
from listener.store.private.layout import Layout
from listener.store.transactions import DATABASE_ERRORS, Connection, transaction

_MIB = 2**20
_LEAST_RESERVE, _MOST_RESERVE = 64 * _MIB, 512 * _MIB
_BALLAST = 32 * _MIB
# Two segments are the least that PostgreSQL accepts.
_WAL_CAP = {"min_wal_size": "32MB", "checkpoint_warning": "0", "max_wal_size": "32MB"}
# More than the uncapped log takes, so that lifting the cap does not bring it back.
_PLENTY = 4096 * _MIB
# A payload can be written as a revision, a document, labels and facts, and each again in the log and a temporary file.
_EXPANSION = 12
_SAMPLE_PAGES = 2000


class Space(NamedTuple):
    """Of one disk, in bytes."""

    free: int
    reserve: int

    @classmethod
    def at(cls, path: Path) -> "Space":
        usage = shutil.disk_usage(path)
        return cls(usage.free, min(max(usage.total // 8, _LEAST_RESERVE), _MOST_RESERVE))

    @property
    def is_tight(self) -> bool:
        return self.free < 2 * self.reserve

    def fits(self, batch_bytes: int) -> bool:
        """Whether half the reserve is left at the worst moment of storing so many bytes of payloads at once."""
        return self.free - _EXPANSION * batch_bytes >= self.reserve / 2

    def problem(self, share: float = 1) -> str | None:
        """Why nothing more may be written, if less than this share of the reserve is free."""
        if self.free >= self.reserve * share:
            return None
        return (
            f"the disk of the private database has less than {self.reserve // _MIB} MiB free "
            "(make room, or run `alloclog db prune --older-than AGE`)"
        )


def adjust_ballast(layout: Layout) -> None:
    """Call it under the gate. It frees the ballast only for a user of the server, or the filler would take that too."""
    path = layout.run / "ballast"
    free, reserve = Space.at(layout.run)
    if free < _BALLAST:
        path.unlink(missing_ok=True)
    elif free > reserve + 2 * _BALLAST:
        with layout.open(path.name) as ballast:
            for _ in range(path.stat().st_size, _BALLAST, _MIB):
                ballast.write(bytes(_MIB))


async def adjust_wal(layout: Layout) -> None:
    """Caps the write-ahead log when space gets tight, which also frees its old segments, and lifts the cap later."""
    with contextlib.suppress(OSError, *DATABASE_ERRORS):
        space = Space.at(layout.data)
        capped = b"max_wal_size = '32MB'" in (layout.data / "postgresql.auto.conf").read_bytes()
        if space.is_tight and not capped:
            changes = [f"ALTER SYSTEM SET {name} = '{value}'" for name, value in _WAL_CAP.items()]
        elif capped and space.free > _PLENTY:
            changes = [f"ALTER SYSTEM RESET {name}" for name in _WAL_CAP]
        else:
            return
        connection = await connect(sockets.url_of(layout))
        try:
            for statement in (*changes, "SELECT pg_reload_conf()", "CHECKPOINT"):
                await connection.execute(statement, timeout=60)
        finally:
            connection.terminate()


async def shrink(connection: Connection, data: Path) -> None:
    """Gives the room of deleted rows back to the disk, which a DELETE alone does not.

    Rewriting a table takes room for a copy and for its log, so the smallest go first and make room for the next.
    A table that is too large for that is vacuumed, and new rows then reuse its pages.
    """
    from listener.store.retention import sizes  # It loads SQLAlchemy, which the second writer process does without.

    async with transaction(connection, read_only=True):
        tables = []
        for table, pages in (await sizes.read_layout(connection)).items():
            measured = await sizes.measure(connection, _SAMPLE_PAGES, {table: pages})
            tables.append((sum(size.bytes for size in measured.values()), table))
    for size, name in sorted(tables):
        fits = 2 * size + _BALLAST / 2 < Space.at(data).free
        await connection.execute(f"VACUUM {'FULL' if fits else ''} alloclog_data.{name}")
    await connection.execute("CHECKPOINT")
