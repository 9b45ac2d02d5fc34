"""The commands' options and help. The work is imported only when it is asked for, so that `--help` is quick."""

from collections.abc import Callable
from typing import Annotated, Literal

from cyclopts import App, Parameter

from listener.cli.options import Clusters, ConfigFile, Dashed, Format, Selection, Source


async def run(
    *,
    source: Source | None = None,
    config: ConfigFile = None,
    listen: str | None = None,
    log_format: Literal["text", "json"] | None = None,
    no_logs: bool = False,
) -> None:
    """Follow clusters and record them, until stopped.

    Parameters
    ----------
    listen
        HOST:PORT on which to serve the web pages, /healthz, /readyz and /metrics.
    log_format
        How to write the log.
    no_logs
        Don't capture the log tails of failed runs.
    """
    from listener.cli import run as following

    await following.run(source or Source(), config, listen, log_format, logs=not no_logs)


async def check(
    *, source: Source | None = None, config: ConfigFile = None, style: Format = "table", no_logs: bool = False
) -> int:
    """Try the database, each stream and log access, and say what to fix.

    Parameters
    ----------
    no_logs
        Don't require access to logs.
    """
    from listener.cli import run as following

    return await following.check(source or Source(), config, style, logs=not no_logs)


async def import_(
    file: Annotated[list[str], Dashed], /, *, cluster: str | None = None, config: ConfigFile = None
) -> int:
    """Store recorded streams, saved objects or an export.

    Parameters
    ----------
    file
        JSON or YAML, plain or compressed with gzip or zstd; - is standard input.
    cluster
        The name to store under. Default: the scheduler's, as in nomad-import, or an export's own names.
    """
    from listener.cli import files

    return await files.import_files(file, cluster, config)


async def export(*, cluster: Clusters = (), config: ConfigFile = None) -> None:
    """Write the stored history to standard output, as JSON lines that `import` reads."""
    from listener.cli import files

    await files.export(cluster, config)


async def sql(query: Annotated[str, Dashed], /, *, style: Format = "table", config: ConfigFile = None) -> None:
    """Run one read-only query, with the views on the search path.

    Parameters
    ----------
    query
        The SQL; - reads it from standard input.
    """
    from listener.cli import queries

    await queries.sql(query, style, config)


async def ls(
    *,
    selection: Selection | None = None,
    since: str | None = None,
    until: str | None = None,
    at: str | None = None,
    limit: int | None = None,
    style: Format = "table",
    config: ConfigFile = None,
) -> None:
    """List allocations, newest first.

    Parameters
    ----------
    since
        Only those that had not ended by then: 2h, yesterday, 03:12, a date or RFC 3339.
    until
        Only those created by then.
    at
        Those that existed then, in the state that they had.
    limit
        At most so many; 0 for all. Default: 100 in a table, all in JSON and CSV.
    """
    from listener.cli import queries

    await queries.ls(selection or Selection(), since, until, at, limit, style, config)


async def why(
    target: str,
    /,
    *,
    cluster: str | None = None,
    namespace: str | None = None,
    everything: Annotated[bool, Parameter(name="--all")] = False,
    style: Annotated[Literal["text", "markdown", "json"], Parameter(name="--format")] = "text",
    config: ConfigFile = None,
) -> int:
    """Tell why a job failed, and what to do next.

    Parameters
    ----------
    target
        A job (its newest failure), a job instance, or an allocation by name, id or id prefix. NAMESPACE/ or
        CLUSTER/NAMESPACE/ may come first.
    cluster
        Look only in this cluster.
    namespace
        Look only in this namespace.
    everything
        Fold and shorten nothing.
    style
        Text for a terminal, Markdown for a ticket, or one JSON object.
    """
    from listener.cli import why as explaining

    return await explaining.why(explaining.Wanted(target, cluster, namespace), everything, style, config)


async def history(
    target: str,
    /,
    *,
    cluster: str | None = None,
    namespace: str | None = None,
    style: Format = "table",
    config: ConfigFile = None,
) -> int:
    """Show each stored revision of an allocation, a job or a node, and what it changed.

    Parameters
    ----------
    target
        As for `why`, or a node's name or id, or any id in the view `revisions`.
    cluster
        Look only in this cluster.
    namespace
        Look only in this namespace.
    style
        How to print the revisions. JSON includes their payloads.
    """
    from listener.cli import why as explaining

    return await explaining.history(explaining.Wanted(target, cluster, namespace), style, config)


async def logs(
    target: str,
    /,
    *,
    cluster: str | None = None,
    namespace: str | None = None,
    limit: int | None = None,
    style: Annotated[Literal["text", "table", "json", "csv"], Parameter(name="--format")] = "text",
    config: ConfigFile = None,
) -> int:
    """Print the captured log tails of failed runs, oldest first.

    Parameters
    ----------
    target
        A job, a job instance or an allocation, as for `why`.
    cluster
        Look only in this cluster.
    namespace
        Look only in this namespace.
    limit
        Only the newest so many tails; 0 for all. Default: 20 as text, all in JSON and CSV.
    style
        How to print them; table is the same as text.
    """
    from listener.cli import why as explaining

    return await explaining.logs(explaining.Wanted(target, cluster, namespace), limit, style, config)


async def status(*, check: bool = False, style: Format = "table", config: ConfigFile = None) -> int:
    """Show for each cluster and stream: connection, lag, spool, gaps and rejects.

    Parameters
    ----------
    check
        Exit with status 1 unless all that was ever followed is connected and keeping up.
    """
    from listener.cli import queries

    return await queries.status(check, style, config)


async def serve(
    *, listen: str | None = None, log_format: Literal["text", "json"] | None = None, config: ConfigFile = None
) -> None:
    """Show the history in a browser, and as a JSON API, until stopped.

    Parameters
    ----------
    listen
        HOST:PORT. Default: 127.0.0.1:8464. On loopback it prints a link that signs you in; any other host needs
        $ALLOCLOG_WEB_TOKEN.
    log_format
        How to write the log.
    """
    from listener.cli import serve as serving

    await serving.serve(config, listen, log_format)


def register(app: App) -> None:
    commands: list[Callable[..., object]] = [run, check, import_, export, why, history, logs, ls, sql, status, serve]
    for order, command in enumerate(commands):
        app.command(command, name=command.__name__.rstrip("_"), sort_key=order)
