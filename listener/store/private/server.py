"""One process's use of the private PostgreSQL."""

import contextlib
from pathlib import Path
from typing import BinaryIO

from listener.model.errors import AlloclogError
from listener.store.connection import DatabaseUnavailableError
from listener.store.private import disk, postmaster, sockets, watchdog
from listener.store.private.creating import create_data
from listener.store.private.layout import Layout
from listener.store.transactions import Connection


class PrivateServer:
    """Any number of processes share the server of one data directory. It stops when the last of them leaves."""

    def __init__(self, data_dir: Path) -> None:
        self._layout = Layout(data_dir)
        self._use: BinaryIO | None = None

    def exists(self) -> bool:
        try:
            (self._layout.data / "PG_VERSION").stat()
        except (FileNotFoundError, NotADirectoryError):
            return False
        except OSError as error:
            raise self._unusable(error) from None
        return True

    async def url(self, *, create: bool) -> str:
        """Make sure that the server runs, and keep it running until `release`. Call it before every connection."""
        layout = self._layout
        if not create and not self.exists():
            raise AlloclogError(
                f"nothing has been recorded in {layout.data_dir} yet; "
                "start with `alloclog run` or `alloclog import FILE`, or set ALLOCLOG_DATABASE_URL"
            )
        try:
            layout.prepare()
            async with layout.gate() as gate:
                if not self.exists():
                    await create_data(layout, gate)
                disk.adjust_ballast(layout)
                self._use = self._use or layout.lock("users", shared=True)
                watchdog.ensure_watchdog(layout)  # First, so that a kill can't leave a server without one.
                await postmaster.start(layout)
                return sockets.url_of(layout)
        except OSError as error:
            raise self._unusable(error) from None

    async def release(self, *, linger: float = 0) -> None:
        """Leave. With `linger`, the server stays for that many seconds, and then while any client is connected."""
        if not self._use:
            return
        use, self._use = self._use, None
        # Should this fail, the watchdog is still there.
        with use, contextlib.suppress(OSError):
            async with self._layout.gate():
                if linger:
                    watchdog.linger_for(self._layout, linger)
                use.close()
                if await watchdog.stop_if_unused(self._layout):
                    await watchdog.dismiss_watchdog(self._layout)
                else:
                    watchdog.ensure_watchdog(self._layout)

    def space(self) -> disk.Space | None:
        """Of the server's disk. None until the database exists."""
        try:
            return disk.Space.at(self._layout.data)
        except OSError:
            return None

    def shares_disk_with(self, path: Path) -> bool:
        try:
            return path.stat().st_dev == self._layout.data.stat().st_dev
        except OSError:
            return False

    async def shrink(self, connection: Connection) -> None:
        await disk.shrink(connection, self._layout.data)

    def _unusable(self, error: OSError) -> DatabaseUnavailableError:
        where = f" ({error.filename})" if error.filename else ""
        return DatabaseUnavailableError(
            f"cannot keep a database in {self._layout.data_dir}: {error.strerror or error}{where}"
        )
