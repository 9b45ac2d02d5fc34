"""The options and help of `db` and its commands."""

from collections.abc import Callable

from cyclopts import App

from listener.cli.options import Clusters, ConfigFile


async def url(*, config: ConfigFile = None) -> None:
    """Print the database's URL. The private one stays up for a minute, and for as long as a client uses it."""
    from listener.cli import db as upkeep

    await upkeep.url(config)


async def upgrade(*, config: ConfigFile = None) -> None:
    """Create the schema or bring it up to date, as `run` and `import` do by themselves."""
    from listener.cli import db as upkeep

    await upkeep.upgrade(config)


async def rebuild(*, cluster: Clusters = (), config: ConfigFile = None) -> None:
    """Derive all rows again from the stored revisions, by this release's rules."""
    from listener.cli import db as upkeep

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
    from listener.cli import db as upkeep

    await upkeep.grant(role, not no_logs, config)


async def redact(*, dry_run: bool = False, config: ConfigFile = None) -> None:
    """Replace a leaked string, read from standard input, with a mask wherever it is stored.

    Parameters
    ----------
    dry_run
        Only say where it is.
    """
    from listener.cli import db as upkeep

    await upkeep.redact(dry_run, config)


async def prune(
    *,
    older_than: str | None = None,
    max_size: str | None = None,
    cluster: Clusters = (),
    dry_run: bool = False,
    config: ConfigFile = None,
) -> None:
    """Remove old history now, as `run` does by itself. Live work is never touched.

    Parameters
    ----------
    older_than
        Remove ended work that was last stored longer ago, such as 90d. Default: retention.history, or 400d.
    max_size
        Then remove the oldest ended work of all clusters, until the rest fits. Default: retention.max_size.
    dry_run
        Only say what would go. It stops early once a listener has waited ten seconds for it.
    """
    from listener.cli import db as upkeep

    await upkeep.prune(older_than, max_size, cluster, dry_run, config)


async def retire(cluster: str, /, *, dry_run: bool = False, config: ConfigFile = None) -> None:
    """Close the history of a cluster that is gone for good: its live work, its nodes and its open gaps.

    Parameters
    ----------
    cluster
        Its name, as `status` shows it.
    dry_run
        Only say what is open.
    """
    from listener.cli import db as upkeep

    await upkeep.retire(cluster, dry_run, config)


async def forget(cluster: str, /, *, dry_run: bool = False, config: ConfigFile = None) -> None:
    """Delete all that is stored of a cluster, and its spool in the data directory.

    Parameters
    ----------
    cluster
        Its name, as `status` shows it.
    dry_run
        Only say what would go.
    """
    from listener.cli import db as upkeep

    await upkeep.forget(cluster, dry_run, config)


async def distribute(*, config: ConfigFile = None) -> None:
    """Spread the tables over the workers of a Citus cluster, each cluster's history on one. Safe to repeat."""
    from listener.cli import db as distributing

    await distributing.distribute(config)


def register(app: App) -> None:
    db = App(name="db", help="Look after the database.")
    chores: list[Callable[..., object]] = [url, upgrade, rebuild, prune, grant, redact, retire, forget, distribute]
    for order, chore in enumerate(chores):
        db.command(chore, sort_key=order)
    app.command(db)
