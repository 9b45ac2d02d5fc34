"""The way to the server's socket, which lies in its data directory, where only the owner can enter."""

import contextlib
import os
import socket
import stat
import tempfile
from pathlib import Path
from urllib.parse import quote

from listener.store.private.creating import NAME
from listener.store.private.layout import Layout

PORT = 5432
SOCKET = f".s.PGSQL.{PORT}"
_LONGEST_PATH = 103  # Bytes, on macOS; Linux allows 107.


def url_of(layout: Layout) -> str:
    # The port and sslmode are spelled out so that PGPORT and PGSSLMODE, meant for other servers, don't apply.
    return f"postgresql://{NAME}@/{NAME}?host={quote(str(_directory(layout)))}&port={PORT}&sslmode=disable"


def answers(layout: Layout) -> bool:
    """Whether a postmaster is listening, ready or not."""
    if not (layout.data / SOCKET).exists():
        return False
    path = _directory(layout) / SOCKET
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(str(path))
        except BlockingIOError:
            return True
        except (ConnectionError, FileNotFoundError):
            return False
    return True


def remove_aliases(layout: Layout) -> None:
    for alias in _aliases(layout):
        with contextlib.suppress(OSError):
            if alias.is_symlink() and alias.samefile(layout.data):
                alias.unlink()
                alias.parent.rmdir()
    layout.write("aliases", "")


def _directory(layout: Layout) -> Path:
    """The data directory, or a link to it from a private directory whose name nobody could foresee."""
    if _is_usable(layout.data):
        return layout.data
    aliases = _aliases(layout)
    for alias in aliases:
        with contextlib.suppress(OSError):  # It may have been cleaned away, and its name taken by someone else.
            parent = alias.parent.lstat()
            is_private = parent.st_uid == os.geteuid() and stat.S_ISDIR(parent.st_mode) and not parent.st_mode & 0o077
            if is_private and alias.samefile(layout.data):
                return alias
    short = _is_usable(Path(tempfile.gettempdir(), "alloclog-12345678", "db"))
    alias = Path(tempfile.mkdtemp(prefix="alloclog-", dir=None if short else "/tmp"), "db")
    alias.symlink_to(layout.data)
    layout.write("aliases", "\n".join(map(str, [*aliases, alias])))
    return alias


def _aliases(layout: Layout) -> list[Path]:
    return [Path(line) for line in layout.read("aliases").splitlines()]


def _is_usable(directory: Path) -> bool:
    """Clients take a comma as the end of one host."""
    path = str(directory / SOCKET)
    return path.isprintable() and "," not in path and len(os.fsencode(path)) <= _LONGEST_PATH
