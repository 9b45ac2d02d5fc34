"""The options and help of `db` and its commands."""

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


def register(app: App) -> None:
    db = App(name="db", help="Look after the database.")
    for order, chore in enumerate((url, upgrade, rebuild)):
        db.command(chore, sort_key=order)
    app.command(db)
