"""One process's use of the private PostgreSQL."""

import contextlib
from pathlib import Path
from typing import BinaryIO

from listener.model.errors import AlloclogError
from listener.store.connection import DatabaseUnavailableError
from listener.store.private import keeper, postmaster, sockets
from listener.store.private.creating import create_data
from listener.store.private.layout import Layout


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
                self._use = self._use or layout.lock("users", shared=True)
                keeper.ensure_keeper(layout)  # First, so that no moment's kill leaves a server without one.
                await postmaster.start(layout)
                return sockets.url_of(layout)
        except OSError as error:
            raise self._unusable(error) from None

    async def release(self, *, linger: float = 0) -> None:
        """Leave. With `linger`, the server stays for that many seconds, and then while any client is connected."""
        if not self._use:
            return
        use, self._use = self._use, None
        # Should this fail, the keeper is still there.
        with use, contextlib.suppress(OSError):
            async with self._layout.gate():
                if linger:
                    keeper.linger_for(self._layout, linger)
                use.close()
                if await keeper.stop_if_unused(self._layout):
                    await keeper.dismiss_keeper(self._layout)
                else:
                    keeper.ensure_keeper(self._layout)

    def _unusable(self, error: OSError) -> DatabaseUnavailableError:
        where = f" ({error.filename})" if error.filename else ""
        return DatabaseUnavailableError(
            f"cannot keep a database in {self._layout.data_dir}: {error.strerror or error}{where}"
        )
