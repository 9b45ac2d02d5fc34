"""`sql`, `ls` and `status`."""

import sys
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any

from listener.analysis import allocations, health
from listener.cli import filters
from listener.cli.database import existing, say_upgrades, upgrades
from listener.cli.options import ConfigFile, Dashed, Format, Selection
from listener.cli.output import print_query, print_rows
from listener.cli.terminal import say
from listener.model.causes import Cause
from listener.model.errors import UsageError
from listener.model.words import State
from listener.settings import load
from listener.store import queries
from listener.store.retention import sizes
from listener.store.statements import compiled
from listener.streams.decoding import text_of
from listener.wording.phrases import short_id, utc

_TABLE_ROWS = 100


async def sql(query: Annotated[str, Dashed], /, *, style: Format = "table", config: ConfigFile = None) -> None:
    """
    Parameters
    ----------
    query
        The SQL; - reads it from standard input.
    """
    if query.startswith("--") and "\n" not in query:
        raise UsageError(f"Unknown option: {query}.")
    query = text_of(sys.stdin.buffer.read(), "standard input") if query == "-" else query
    if not query.strip():
        raise UsageError("the query is empty")
    async with existing(config) as connection:
        await print_query(connection, query, style=style)


def filter_of(selection: Selection) -> allocations.Filter:
    columns = {name: getattr(selection, name) for name in ("cluster", "namespace", "job", "node")}
    columns |= {
        "state": _words("state", selection.state, list(State)),
        "cause": _words("cause", selection.cause, list(Cause)),
    }
    return allocations.Filter(columns, allocations.labels_of(selection.label))


def _words(option: str, given: Sequence[str], known: Collection[str]) -> list[str]:
    words = [word.strip().lower().replace("-", "_") for text in given for word in text.split(",")]
    if wrong := [word for word in words if word not in known]:
        raise UsageError(f"{wrong[0]!r} is no {option}; choose from {', '.join(known)}")
    return words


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
    """
    Parameters
    ----------
    since
        Only allocations that had not ended by this time: 2h, yesterday, 03:12, a date or RFC 3339.
    until
        Only allocations that were created by this time.
    at
        Show the allocations that existed at this time, in the state that they had then.
    limit
        Show at most this many; 0 for all. Default: 100 in a table, all in the other formats.
    """
    wanted = filter_of(selection or Selection())
    wanted.since, wanted.until, moment = (filters.moment(text, datetime.now(UTC)) for text in (since, until, at))
    if limit is not None and not 0 <= limit < 2**62:
        raise UsageError("--limit must be a number of rows, or 0 for all")
    most = limit if limit is not None else _TABLE_ROWS if style == "table" else 0
    async with existing(config) as connection:
        names = {
            kind: await filters.trimmed(connection, kind, wanted.columns[kind]) for kind in ("namespace", "job", "node")
        }
        wanted.columns = {**wanted.columns, **names}
        # Parquet is written as the rows come, so one row is enough here to check the filters.
        needed = 1 if style == "parquet" else most + 1 if most else None
        table = await allocations.allocations(connection, wanted, at=moment, limit=needed)
        await filters.say_unknown(connection, wanted.columns, is_empty=not table.rows)
        if style == "parquet":
            listing = await allocations.listing(connection, wanted, at=moment, limit=most or None)
            await print_query(connection, *compiled(listing), style=style)
            return
    rows = table.rows[: most or None]
    if style == "table":
        rows = [(cluster, short_id(own), *rest) for cluster, own, *rest in rows]
    hidden = ("name", "started_at", "finished_at", "end_inferred", "message")
    print_rows(table._replace(rows=rows), style, hide=hidden)
    if moment and rows and style == "table":
        say("`state` is as it was then; `cause`, `exit_code` and `restarts` are as they are now.")
    if limit is None and len(table.rows) > len(rows):
        say(f"These are the newest {most}; --limit 0 lists all.")


def _print_status(table: queries.Table, details: Mapping[str, Mapping[str, Any]], style: str) -> None:
    """`details` are by column and cluster. A table shows only size and growth of them, once for each cluster."""
    if style == "table":
        amounts = details["size_bytes"], details["growth_bytes_a_day"]
        shown = {cluster: [_readable(column[cluster]) for column in amounts] for cluster in amounts[0]}
        at = table.columns.index("problem")
        rows = [(*row[:at], *shown.pop(row[0], (None, None)), *row[at:]) for row in table.rows]
        table = queries.Table([*table.columns[:at], "size", "growth_a_day", *table.columns[at:]], rows)
    else:
        rows = [(*row, *(column.get(row[0]) for column in details.values())) for row in table.rows]
        table = queries.Table([*table.columns, *details], rows)
    print_rows(table, style, hide=("scheduler", "listeners", "spool_bytes", "optional"))


def _readable(size: int) -> str:
    power = min((len(str(size)) - 1) // 3, 4)
    return f"{size / 1000**power:.{1 if power else 0}f} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


async def status(*, check: bool = False, style: Format = "table", config: ConfigFile = None) -> int:
    """
    Parameters
    ----------
    check
        Exit with status 1 if a required stream is disconnected or lags, or the private database's disk is full.
    """
    async with existing(config) as connection:
        table = await queries.query(connection, "SELECT * FROM streams ORDER BY cluster, stream")
        rooms = await sizes.by_cluster(connection)
        progress = await upgrades(connection)
        webhooks = (await queries.query(connection, "SELECT * FROM webhooks ORDER BY cluster")).dicts()
    space = load(config).database(writes=False).space()
    details: dict[str, Mapping[str, Any]] = {
        "size_bytes": {cluster: size for cluster, (size, _) in rooms.items()},
        "growth_bytes_a_day": {cluster: growth for cluster, (_, growth) in rooms.items()},
        "upgrade": progress,
        "disk_free_bytes": {row[0]: space.free for row in table.rows} if space else {},
        "webhook_waiting": {row["cluster"]: row["waiting"] for row in webhooks},
        "webhook_problem": {row["cluster"]: row["problem"] for row in webhooks},
    }
    _print_status(table, details, style)
    say_upgrades(progress)
    for row in webhooks:
        if row["problem"]:
            failing = f"has failed since {utc(row['failing_since'])}, with {row['waiting']:,} waiting"
            say(f"{row['cluster']}: the webhook {failing}: {row['problem']}")
    if space and style == "table":
        say(f"disk: {_readable(space.free)} free; storing stops below {_readable(space.reserve)}")
    troubles = [problem] if space and (problem := space.problem()) else []
    if not check:
        for each in troubles:
            say(f"nothing is being stored: {each}")
        return 0
    followed = [row for row in table.dicts() if row["stream"] and not row["optional"]]
    troubles += [] if followed else ["no cluster is being followed"]
    for row in followed:
        if trouble := health.trouble(row["problem"], row["lag_seconds"]):
            troubles.append(f"{row['cluster']}: {trouble}")
    for trouble in dict.fromkeys(troubles):
        say(f"unhealthy: {trouble}")
    return 1 if troubles else 0
