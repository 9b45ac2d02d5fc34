"""`import` and `export`."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import Annotated

from listener.cli.clusters import checked_name
from listener.cli.database import catch_up, existing, sum_up
from listener.cli.options import Clusters, ConfigFile, Dashed
from listener.cli.terminal import say
from listener.files.export import export_lines
from listener.files.importer import Import, Tally
from listener.files.reader import RecordFile
from listener.model.errors import AlloclogError, UsageError
from listener.pipeline.interpreter import tune_for_ingest
from listener.service.bulk_import import BulkImport
from listener.settings import Config, load
from listener.store.database import Database
from listener.wording.escaping import escaped

_PROGRESS_SECONDS = 5


async def import_files(
    file: Annotated[list[str], Dashed], /, *, cluster: str | None = None, config: ConfigFile = None
) -> int:
    """
    Parameters
    ----------
    file
        JSON or YAML, plain or compressed with gzip or zstd; - is standard input.
    cluster
        The cluster name to store it under. Default: SCHEDULER-import, such as nomad-import; an export keeps its names.
    """
    # A file that can't be read costs the others nothing.
    if options := [path for path in file if path.startswith("--")]:
        raise UsageError(f"Unknown option: {options[0]}.")
    settings = load(config)
    cluster = checked_name(cluster) if cluster is not None else None
    status, stored = 0, False
    tune_for_ingest()
    async with settings.database(writes=True) as database:
        for path in file:
            try:
                with RecordFile(path) as records:
                    tally = await _import_file(settings, database, records, cluster)
            except UsageError:
                raise
            except AlloclogError as error:
                say(f"alloclog: {error}")
                status = 1
            else:
                _report(records.name, tally)
                status |= tally.rejected > 0
                stored = True
        if stored:
            async with database.session() as connection:
                await catch_up(connection, settings)
                await sum_up(connection)
    return status


async def _import_file(settings: Config, database: Database, records: RecordFile, cluster: str | None) -> Tally:
    scrubber = settings.scrubber()
    work = Import(scrubber, cluster, settings.statements())
    batches = work.batches(records)
    batch = next(batches, None)  # A file of another sort fails here, before a database is created for it.
    async with database.session() as connection:
        await catch_up(connection, settings)
        with _progress(records, work.tally) as progressed:
            while batch:
                database.require_room()
                await work.store(connection, batch)
                progressed()
                if records.size:
                    del batch
                    await BulkImport(work, database, connection, scrubber).run(batches, progressed)
                    break
                batch = next(batches, None)
    return work.tally


@contextlib.contextmanager
def _progress(file: RecordFile, tally: Tally) -> Iterator[Callable[[], None]]:
    """A bar on a terminal; elsewhere, a line now and then."""
    if sys.stderr.isatty():
        from rich import progress
        from rich.console import Console

        columns = progress.BarColumn(), progress.DownloadColumn(), progress.TimeRemainingColumn()
        label = progress.TextColumn("{task.description}", markup=False)
        with progress.Progress(label, *columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(escaped(file.name), total=file.size)
            yield lambda: bar.update(task, completed=file.position)
        return
    due = time.monotonic() + _PROGRESS_SECONDS

    def progressed() -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _PROGRESS_SECONDS
            share = f", {file.position / file.size:.0%}" if file.size else ""
            say(f"{file.name}: {tally.revisions.total():,} revisions so far{share}")

    yield progressed


def _report(name: str, tally: Tally) -> None:
    for reject in tally.first_rejects:
        say(f"{name}: {reject}")
    total = tally.revisions.total()
    into = f" into {', '.join(tally.revisions)}" if total else ""
    parts = [f"{total:,} revision{'' if total == 1 else 's'}{into}, {tally.new:,} new"]
    if tally.rejected:
        parts.append(f"{tally.rejected:,} rejected, see the view `rejects`")
    if tally.dropped:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in tally.dropped.most_common(5))
        parts.append(f"kinds that are not recorded: {kinds}")
    say(f"{name}: {'; '.join(parts)}")


async def export(*, cluster: Clusters = (), config: ConfigFile = None) -> None:
    def left_out(what: str) -> None:
        say(f"This export leaves out what the database role may not read: {what}.")

    async with (
        existing(config) as connection,
        contextlib.aclosing(export_lines(connection, cluster, left_out)) as chunks,
    ):
        async for lines in chunks:
            sys.stdout.buffer.write(lines)
