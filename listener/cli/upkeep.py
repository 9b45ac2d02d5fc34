"""`db` and its commands."""

import getpass
import sys
from collections.abc import Sequence

from listener.cli import config
from listener.cli.text import escaped, read_input, say
from listener.model.errors import UsageError
from listener.pipeline import rebuilding
from listener.pipeline.redacting import Redaction
from listener.sources import scheduler_named
from listener.store import clusters, grants
from listener.store.database import HEAD, transaction

_LINGER_SECONDS = 60
# Anything shorter is sure to occur by chance, in ids and states too.
_SHORTEST_SECRET = 6


async def url(file: str | None) -> None:
    async with config.load(file).database(writes=False) as database:
        database.linger = _LINGER_SECONDS
        print(await database.url())


async def upgrade(file: str | None) -> None:
    async with config.load(file).database(writes=True) as database, database.session():
        say(f"{database.name} is up to date (migration {HEAD})")


async def rebuild(wanted: Sequence[str], file: str | None) -> None:
    async with config.existing(file) as connection:
        async with transaction(connection):
            chosen = await clusters.select(connection, wanted)
        for cluster, scheduler in chosen.items():
            count = await rebuilding.rebuild(connection, cluster, scheduler_named(scheduler))
            say(f"{cluster}: rebuilt from {count:,} revisions")


async def grant(role: str, logs: bool, file: str | None) -> None:
    async with config.existing(file) as connection:
        await grants.let_read(connection, role, logs=logs)
    say(f"{role} may read the views in the schema alloclog{'' if logs else ', except logs'}")


async def redact(dry_run: bool, file: str | None) -> None:
    settings = config.load(file)
    # Never an argument, which the shell's history and the process list would keep.
    secret = getpass.getpass("The string to redact: ") if sys.stdin.isatty() else read_input().rstrip("\r\n")
    if len(secret.strip()) < _SHORTEST_SECRET:
        raise UsageError(f"give the string on standard input; it must have at least {_SHORTEST_SECRET} characters")
    async with settings.database(writes=False) as database, database.session() as connection:
        redaction = Redaction(connection, secret.strip(), settings.masker(), settings.directory, dry_run=dry_run)
        found = await redaction.run()
    for cluster, counts in found.items():
        places = ", ".join(f"{count:,} in {place}" for place, count in counts.items())
        print(escaped(f"{cluster}: {'found' if dry_run else 'redacted'} {places}"))
    if not found:
        print("it is stored nowhere")
    for caveat in redaction.caveats:
        say(caveat)
    if found and not dry_run:
        say("To keep it out of what the cluster sends next, add it to mask.patterns in the config.")
