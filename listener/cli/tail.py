"""`tail`."""

import asyncio
import contextlib
import csv
import signal
import sys
from collections.abc import Sequence
from typing import Annotated, Literal

from cyclopts import Parameter

from listener import settings
from listener.analysis.changes import Change, Tail
from listener.cli.options import ConfigFile, Selection
from listener.cli.output import print_rows
from listener.cli.queries import filter_of
from listener.cli.terminal import say
from listener.service.reconnect import ReconnectingConnection
from listener.store import changes
from listener.store.queries import Table
from listener.store.transactions import Connection
from listener.streams.tasks import first
from listener.wording.phrases import short_id
from listener.wording.values import cell, csv_cell, to_json

_POLL_SECONDS = 1.0
# A busy cluster commits many times a second, and each look costs two queries.
_REST_SECONDS = 0.05
_WIDTHS = {"at": 20, "cluster": 10, "id": 8, "namespace": 10, "job": 20, "node": 12, "state": 9, "cause": 13}
_WIDTHS |= {"exit_code": 9, "restarts": 8, "message": 0}


async def tail(
    *,
    selection: Selection | None = None,
    style: Annotated[Literal["table", "json", "csv"], Parameter(name="--format")] = "table",
    config: ConfigFile = None,
) -> None:
    """
    Parameters
    ----------
    style
        How to print the rows. JSON is one array, an object on each line, that is closed when the command is stopped.
    """
    wanted = filter_of(selection or Selection())
    stop = asyncio.Event()
    async with settings.load(config).database(writes=False) as database:
        async with database.session() as connection:
            changed = Tail(wanted, *await changes.latest(connection))
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        reconnecting: ReconnectingConnection = ReconnectingConnection(
            database,
            lambda: say(f"{reconnecting.problem}; trying again" if reconnecting.problem else "the database is back"),
        )
        printer = _Printer(style)
        say("Waiting for changes; Ctrl-C stops.")
        try:
            await first(stop.wait(), _follow(reconnecting, changed, printer))
        finally:
            reconnecting.close()
            printer.close()


async def _follow(reconnecting: ReconnectingConnection, changed: Tail, printer: "_Printer") -> None:
    woken = asyncio.Event()
    listening: Connection | None = None

    async def look(connection: Connection) -> list[Change]:
        nonlocal listening
        if connection is not listening:
            await changes.listen(connection, woken.set)
            listening = connection
        return await changed.look(connection)

    while True:
        woken.clear()
        printer.print(await reconnecting.persist(look))
        if not changed.behind:
            await asyncio.sleep(_REST_SECONDS)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS):
                    await woken.wait()


class _Printer:
    """Whole lines, flushed at once, so that a pipe sees each change when it comes."""

    def __init__(self, style: str) -> None:
        self._style = style
        self._widths = dict(_WIDTHS)
        self._separator = ""
        if style == "json":
            print("[")
        elif style == "csv":
            print_rows(Table(list(Change._fields), []), style)
        else:
            self._line({name: name for name in self._widths})
        sys.stdout.flush()

    def print(self, rows: Sequence[Change]) -> None:
        for row in rows:
            if self._style == "json":
                print(self._separator + to_json(row._asdict()))
                self._separator = ","
            elif self._style == "csv":
                csv.writer(sys.stdout, lineterminator="\n").writerow(map(csv_cell, row))
            else:
                self._line(row._replace(id=short_id(row.id))._asdict())
        sys.stdout.flush()

    def close(self) -> None:
        if self._style == "json":
            print("]", flush=True)

    def _line(self, values: dict[str, object]) -> None:
        """A column widens for good when a value needs it, since later values can't be known."""
        cells = {name: cell(values[name]) for name in self._widths}
        self._widths = {name: max(width, len(cells[name])) for name, width in self._widths.items()}
        print("  ".join(text.ljust(self._widths[name]) for name, text in cells.items()).rstrip())
