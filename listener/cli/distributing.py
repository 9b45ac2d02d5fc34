"""`db distribute`."""

from listener.cli import config
from listener.cli.text import escaped, say
from listener.model.errors import UsageError
from listener.store import distributing

READERS = "On Citus, a role from `db grant` can read the views only if it may also read the tables; see docs/citus.md."


async def distribute(file: str | None) -> None:
    settings = config.load(file)
    if not settings.database_url:
        raise UsageError("the private database has no Citus; set ALLOCLOG_DATABASE_URL to a Citus coordinator")
    async with settings.database(writes=True) as database, database.session() as connection:
        spread = await distributing.distribute(connection)
    say(f"distributed {spread.new_tables} tables" if spread.new_tables else "all tables are distributed already")
    if spread.new_tables:
        say(READERS)
    for cluster, worker in spread.workers.items():
        print(escaped(f"{cluster}: on {worker}"))
