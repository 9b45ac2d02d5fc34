"""`db retire` and `db forget`, for a cluster that no listener follows any more."""

import contextlib
import shutil
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from listener.model.entries import Identity, Listing
from listener.model.errors import AlloclogError
from listener.pipeline.batches import add_batches, drain
from listener.pipeline.scrubber import Scrubber
from listener.pipeline.spool_file import SpoolDamagedError, SpoolFile, SpoolUnwritableError, directory_for
from listener.sources import Scheduler, scheduler_named
from listener.store import clusters
from listener.store.transactions import Connection, transaction
from listener.store.upkeep import retire as sql


@contextlib.contextmanager
def _spools(data_dir: Path, cluster: str) -> Iterator[list[SpoolFile]]:
    """Lock the cluster's spools. That also finds a listener that is cut off from the database, and has no lease."""
    with contextlib.ExitStack() as stack:
        spools = []
        for path in sorted(directory_for(data_dir, cluster).glob("*.sqlite")):
            if (spool := SpoolFile.claim(path)) is None:
                raise AlloclogError(f"{cluster} is being followed by a listener that uses {data_dir}; stop it first")
            spools.append(stack.enter_context(contextlib.closing(spool)))
        yield spools


async def retire(
    connection: Connection, cluster: str, data_dir: Path, scrubber: Scrubber, *, dry_run: bool
) -> Counter[str]:
    """End all that is live, by storing absent revisions as an empty list would. Returns what was still open."""
    async with transaction(connection):
        scheduler = scheduler_named((await clusters.select(connection, [cluster]))[cluster])
        await sql.require_unfollowed(connection, cluster)
    with _spools(data_dir, cluster) as spools:
        for spool in spools if not dry_run else ():
            try:
                await drain(connection, cluster, scheduler, spool, scrubber)
            except (SpoolDamagedError, SpoolUnwritableError) as error:
                raise AlloclogError(f"the spool {spool.path} can't be emptied: {error}; move it away") from None
        async with transaction(connection):
            await clusters.lock(connection, cluster, scheduler.name)
            found = await sql.open_ends(connection, cluster)
            if not dry_run:
                await _close(connection, cluster, scheduler, scrubber)
    return found


async def _close(connection: Connection, cluster: str, scheduler: Scheduler, scrubber: Scrubber) -> None:
    identity = (await clusters.checkpoint(connection, cluster)).identity
    end = await sql.end_of(connection, cluster, identity.epoch)
    if end.kinds:
        lists = [Listing(kind, end.position, end.at, [], None, identity.epoch, identity.lineage) for kind in end.kinds]
        # If the cluster is followed again after all, what is listed in the next epoch outranks these absences.
        later = Identity(identity.marks, identity.epoch + 1, identity.lineage)
        await add_batches(connection, cluster, scheduler, [[*lists, later]], scrubber, imported=True)
    await sql.end_streams(connection, cluster, identity.epoch)


async def forget(connection: Connection, cluster: str, data_dir: Path, *, dry_run: bool) -> Counter[str]:
    """Returns rows by table. Its spools here go too, since their next listener would store what they hold."""
    async with transaction(connection):
        scheduler = (await clusters.select(connection, [cluster]))[cluster]
        if not dry_run:
            await clusters.lock(connection, cluster, scheduler)
        await sql.require_unfollowed(connection, cluster)
        with _spools(data_dir, cluster):
            counts = await sql.forget(connection, cluster, dry_run=dry_run)
    if not dry_run and (directory := directory_for(data_dir, cluster)).exists():
        shutil.rmtree(directory)
    return counts
