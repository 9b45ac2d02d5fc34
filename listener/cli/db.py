"""`db` and its commands."""

import contextlib
import getpass
import sys
from typing import Any

from listener.cli.database import catch_up, existing, state_rules, sum_up
from listener.cli.options import Clusters, ConfigFile
from listener.cli.terminal import say
from listener.model.errors import UsageError, require_known
from listener.pipeline.spool_file import directory_for
from listener.settings import load, parse_age, parse_size
from listener.sources import scheduler_named
from listener.store import clusters
from listener.store.releases import HEAD
from listener.store.schema import citus, grants
from listener.store.transactions import transaction
from listener.streams.decoding import text_of
from listener.upkeep.rebuild import rebuild as rebuild_cluster
from listener.upkeep.redact import Redactor
from listener.upkeep.retention.prune import Pruning, describe, over_limit
from listener.upkeep.retire import forget as forget_cluster
from listener.upkeep.retire import retire as retire_cluster
from listener.wording.escaping import escaped

_LINGER_SECONDS = 60
_READERS = "On Citus, a role from `db grant` can read the views only if it may also read the tables; see docs/citus.md."
# Anything shorter is sure to occur by chance, in ids and states too.
_SHORTEST_SECRET = 6


async def url(*, config: ConfigFile = None) -> None:
    async with load(config).database(writes=False) as database:
        database.linger = _LINGER_SECONDS
        print(await database.url())


async def upgrade(*, config: ConfigFile = None) -> None:
    settings = load(config)
    async with settings.database(writes=True) as database, database.session() as connection:
        await state_rules(connection, settings)
        await catch_up(connection, settings)
        await sum_up(connection)
        say(f"{database.name} is up to date (migration {HEAD})")


async def rebuild(*, cluster: Clusters = (), config: ConfigFile = None) -> None:
    settings = load(config)
    async with existing(config, upgraded=True) as connection:
        await state_rules(connection, settings, cluster)
        await catch_up(connection, settings)
        async with transaction(connection):
            chosen = await clusters.select(connection, cluster)
        for name, scheduler in chosen.items():
            count = await rebuild_cluster(connection, name, scheduler_named(scheduler))
            say(f"{name}: rebuilt from {count:,} revisions")
        await sum_up(connection)


async def prune(
    *,
    older_than: str | None = None,
    max_size: str | None = None,
    cluster: Clusters = (),
    dry_run: bool = False,
    config: ConfigFile = None,
) -> None:
    """
    Parameters
    ----------
    older_than
        Remove ended work that was last stored longer ago, such as 90d. Default: retention.history, or 400d.
    max_size
        Then remove the oldest ended work of all clusters, until the rest fits. Default: retention.max_size.
    dry_run
        Only say what would be removed. It stops early once a listener has waited ten seconds for it.
    """
    settings = load(config)
    own = settings.retention.limits
    if cluster and max_size is not None:
        raise UsageError("--max-size is for all clusters together; leave out --cluster")
    given: dict[str, Any] = {} if older_than is None else {"history": parse_age("--older-than", older_than)}
    given |= {} if max_size is None else {"max_size": parse_size("--max-size", max_size)}
    limit = given.get("max_size", own.max_size)
    cutoff, size = None, 0
    async with existing(config) as connection:
        pruning = Pruning(connection)
        async with pruning.rehearsal() if dry_run else contextlib.nullcontext():
            now, known = await pruning.survey(own)
            require_known(cluster, known)
            chosen = {name: known[name]._replace(**given) for name in sorted(cluster or known)}
            await pruning.logs(chosen, now)
            await pruning.history(chosen, now)
            if limit and not cluster:
                cutoff, size = await pruning.fit(chosen, limit)
        for name, limits in chosen.items():
            dropped = describe(pruning.dropped[name]) or "nothing"
            if pruning.gave_way:
                most = await pruning.most_allocations(name, now - limits.history) if limits.history else 0
                dropped += f" so far; {most:,} of its ended allocations are past the age limit"
            print(escaped(f"{name}: {'would remove' if dry_run else 'removed'} {dropped}"))
            if limits != own._replace(**given):
                say(f"{name} keeps more than this config says, as its listeners ask: {limits}")
            for note in pruning.notes[name]:
                say(f"{name}: {note}")
        if not dry_run:
            await settings.database(writes=False).shrink(connection)
            await sum_up(connection)
    if pruning.gave_way:
        say("The dry run stopped early, since a listener was waiting for it; more may go.")
    if cutoff:
        print(f"the size limit reaches ended work that was last stored by {cutoff:%Y-%m-%d %H:%M:%S}Z")
    if limit and size > limit:
        say(over_limit(size))


async def retire(cluster: str, /, *, dry_run: bool = False, config: ConfigFile = None) -> None:
    """
    Parameters
    ----------
    cluster
        Its name, as `status` shows it.
    dry_run
        Only say what would be ended.
    """
    settings = load(config)
    async with existing(config) as connection:
        found = await retire_cluster(connection, cluster, settings.directory, settings.scrubber(), dry_run=dry_run)
    closed = ", ".join(f"{count:,} {name}{'s' * (count != 1)}" for name, count in found.items() if count)
    print(escaped(f"{cluster}: {'would close' if dry_run else 'closed'} {closed or 'nothing'}"))


async def forget(cluster: str, /, *, dry_run: bool = False, config: ConfigFile = None) -> None:
    """
    Parameters
    ----------
    cluster
        Its name, as `status` shows it.
    dry_run
        Only say what would be deleted.
    """
    directory = load(config).directory
    spool = directory_for(directory, cluster)
    spooled = f", and the spool in {spool}" if spool.exists() else ""
    async with existing(config) as connection:
        counts = await forget_cluster(connection, cluster, directory, dry_run=dry_run)
    print(escaped(f"{cluster}: {'would delete' if dry_run else 'deleted'} {describe(counts) or 'its name'}{spooled}"))
    say("A spool in another data directory stays, and a listener that starts there stores what it holds.")


async def grant(role: str, /, *, no_logs: bool = False, no_revisions: bool = False, config: ConfigFile = None) -> None:
    """
    Parameters
    ----------
    role
        Its name, as PostgreSQL has it.
    no_logs
        Withhold the captured logs, and the errors and excerpts that came from them.
    no_revisions
        Withhold the stored objects, which `history` and `export` need.
    """
    async with existing(config) as connection:
        has_path = await grants.let_read(connection, role, logs=not no_logs, revisions=not no_revisions)
        async with transaction(connection, read_only=True):
            on_citus = await citus.is_distributed(connection)
    say(f"{role} may read the views in the schema alloclog{', except logs' if no_logs else ''}")
    if on_citus:
        say(_READERS)
    elif not no_revisions:
        say("It may also read the masked revisions, with `history` and `export`; --no-revisions withholds them.")
    if not has_path:
        say("Its search path is unchanged, since it has one of its own or you may not alter it; write alloclog.VIEW.")


async def redact(*, dry_run: bool = False, config: ConfigFile = None) -> None:
    """
    Parameters
    ----------
    dry_run
        Only say where the string is stored.
    """
    settings = load(config)
    # Never an argument, which the shell's history and the process list would keep.
    secret = (
        getpass.getpass("The string to redact: ")
        if sys.stdin.isatty()
        else text_of(sys.stdin.buffer.read(), "standard input")
    )
    if len(secret.strip()) < _SHORTEST_SECRET:
        raise UsageError(f"give the string on standard input; it must have at least {_SHORTEST_SECRET} characters")
    async with existing(config, upgraded=not dry_run) as connection:
        redaction = Redactor(connection, secret.strip(), settings.scrubber(), settings.directory, dry_run=dry_run)
        found = await redaction.run()
        if found and not dry_run:
            await sum_up(connection)
    for cluster, counts in found.items():
        places = ", ".join(f"{count:,} in {place}" for place, count in counts.items())
        print(escaped(f"{cluster}: {'found' if dry_run else 'redacted'} {places}"))
    if not found:
        print("it is stored nowhere")
    for caveat in redaction.caveats:
        say(caveat)


async def distribute(*, config: ConfigFile = None) -> None:
    settings = load(config)
    if not settings.database_url:
        raise UsageError("the private database has no Citus; set ALLOCLOG_DATABASE_URL to a Citus coordinator")
    async with settings.database(writes=True) as database, database.session() as connection:
        spread = await citus.distribute(connection)
    say(f"distributed {spread.new_tables} tables" if spread.new_tables else "all tables are distributed already")
    if spread.new_tables:
        say(_READERS)
    for cluster, worker in spread.workers.items():
        print(escaped(f"{cluster}: on {worker}"))
