"""The options and help of `db` and its commands."""

from collections.abc import Callable

from cyclopts import App

from listener.cli.options import Clusters, ConfigFile


async def url(*, config: ConfigFile = None) -> None:
    """Print the database's URL. The private one stays up for a minute, and for as long as a client uses it."""
    from listener.cli import upkeep

    await upkeep.url(config)


async def upgrade(*, config: ConfigFile = None) -> None:
    """Create the schema or bring it up to date, as `run` and `import` do by themselves."""
    from listener.cli import upkeep

    await upkeep.upgrade(config)


async def rebuild(*, cluster: Clusters = (), config: ConfigFile = None) -> None:
    """Derive all rows again from the stored revisions, by this release's rules."""
    from listener.cli import upkeep

    await upkeep.rebuild(cluster, config)


async def grant(role: str, /, *, no_logs: bool = False, config: ConfigFile = None) -> None:
    """Let an existing role read the views, those of later releases too, and nothing else.

    Parameters
    ----------
    role
        Its name, as PostgreSQL has it.
    no_logs
        Withhold the captured logs.
    """
    from listener.cli import upkeep

    await upkeep.grant(role, not no_logs, config)


async def redact(*, dry_run: bool = False, config: ConfigFile = None) -> None:
    """Replace a leaked string, read from standard input, with a mask wherever it is stored.

    Parameters
    ----------
    dry_run
        Only say where it is.
    """
    from listener.cli import upkeep

    await upkeep.redact(dry_run, config)


def register(app: App) -> None:
    db = App(name="db", help="Look after the database.")
    chores: list[Callable[..., object]] = [url, upgrade, rebuild, grant, redact]
    for order, chore in enumerate(chores):
        db.command(chore, sort_key=order)
    app.command(db)
