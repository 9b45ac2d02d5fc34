"""The options and help of `tail` and `report`."""

from cyclopts import App

from listener.cli.options import Clusters, ConfigFile, Format, Selection


async def tail(*, selection: Selection | None = None, style: Format = "table", config: ConfigFile = None) -> None:
    """Print changes of allocations as they are stored, until stopped.

    JSON is one array, with an object on each line, that is closed when the command is stopped.
    """
    from listener.cli import tail as tailing

    await tailing.tail(selection or Selection(), style, config)


async def report(
    name: str | None = None,
    /,
    *,
    since: str | None = None,
    until: str | None = None,
    cluster: Clusters = (),
    namespace: tuple[str, ...] = (),
    job: tuple[str, ...] = (),
    by: tuple[str, ...] = (),
    style: Format = "table",
    config: ConfigFile = None,
) -> None:
    """Show a ready report: failures, flaky jobs, suspect nodes, waiting times, missed runs, usage, capacity.

    Parameters
    ----------
    name
        Which report. Without one, they are listed.
    since
        The period's start: 7d, yesterday, 03:12, a date or RFC 3339. Default: a day before its end.
    until
        Its end. Default: now, or the end of a history that is older than a day.
    namespace
        Only this namespace. May be repeated.
    job
        Only this job, in a report that has a row for each. May be repeated.
    by
        For usage: cluster, namespace, job, role, node, state or label:KEY. May be repeated. Default: namespace.
    """
    from listener.cli import report as reporting

    await reporting.report(name, since, until, cluster, namespace, job, by, style, config)


def register(app: App) -> None:
    app.command(tail, sort_key=7.1)
    app.command(report, sort_key=7.2)
