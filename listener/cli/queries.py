"""`sql`, `ls` and `status`."""

from collections.abc import Collection, Mapping, Sequence

from listener.analysis import allocations
from listener.cli.database import existing, say_upgrades, upgrades
from listener.cli.options import Selection
from listener.cli.output import print_rows
from listener.cli.terminal import read_input, say
from listener.model.errors import UsageError
from listener.model.words import Cause, State
from listener.store import queries
from listener.store.retention import sizes
from listener.wording.phrases import short_id
from listener.wording.typed_times import parse_moment

_TABLE_ROWS = 100
_MAX_LAG_SECONDS = 60


async def sql(query: str, style: str, file: str | None) -> None:
    if query.startswith("--") and "\n" not in query:
        raise UsageError(f"Unknown option: {query}.")
    query = read_input() if query == "-" else query
    if not query.strip():
        raise UsageError("the query is empty")
    async with existing(file) as connection:
        table = await queries.query(connection, query)
    print_rows(table, style)


def filter_of(selection: Selection) -> allocations.Filter:
    columns = {name: getattr(selection, name) for name in ("cluster", "namespace", "job", "node")}
    columns |= {
        "state": _words("state", selection.state, list(State)),
        "cause": _words("cause", selection.cause, list(Cause)),
    }
    pairs = (label.partition("=") for label in selection.label)
    return allocations.Filter(columns, {name: value if equals else None for name, equals, value in pairs})


def _words(option: str, given: Sequence[str], known: Collection[str]) -> list[str]:
    words = [word.strip().lower().replace("-", "_") for text in given for word in text.split(",")]
    if wrong := [word for word in words if word not in known]:
        raise UsageError(f"{wrong[0]!r} is no {option}; choose from {', '.join(known)}")
    return words


async def ls(
    selection: Selection,
    since: str | None,
    until: str | None,
    at: str | None,
    limit: int | None,
    style: str,
    file: str | None,
) -> None:
    wanted = filter_of(selection)
    wanted.since, wanted.until, moment = (parse_moment(text) if text else None for text in (since, until, at))
    if limit is not None and not 0 <= limit < 2**62:
        raise UsageError("--limit must be a number of rows, or 0 for all")
    most = limit if limit is not None else _TABLE_ROWS if style == "table" else 0
    async with existing(file) as connection:
        table = await allocations.allocations(connection, wanted, at=moment, limit=most + 1 if most else None)
    rows = table.rows[: most or None]
    if style == "table":
        rows = [(cluster, short_id(own), *rest) for cluster, own, *rest in rows]
    hidden = ("name", "started_at", "finished_at", "end_inferred", "message")
    print_rows(table._replace(rows=rows), style, hide=hidden)
    if moment and rows and style == "table":
        say("`state` is as it was then; `cause`, `exit_code` and `restarts` are as they are now.")
    if limit is None and len(table.rows) > len(rows):
        say(f"These are the newest {most}; --limit 0 lists all.")


def _print_status(
    table: queries.Table, rooms: Mapping[str, tuple[int, int]], progress: Mapping[str, str], style: str
) -> None:
    """Size and growth are the cluster's, so a table shows them once for each."""
    if style == "table":
        shown = {cluster: [_readable(amount) for amount in room] for cluster, room in rooms.items()}
        at = table.columns.index("problem")
        rows = [(*row[:at], *shown.pop(row[0], (None, None)), *row[at:]) for row in table.rows]
        table = queries.Table([*table.columns[:at], "size", "growth_a_day", *table.columns[at:]], rows)
    else:
        rows = [(*row, *rooms.get(row[0], (None, None)), progress.get(row[0])) for row in table.rows]
        table = queries.Table([*table.columns, "size_bytes", "growth_bytes_a_day", "upgrade"], rows)
    print_rows(table, style, hide=("scheduler", "listeners", "spool_bytes", "optional"))


def _readable(size: int) -> str:
    power = min((len(str(size)) - 1) // 3, 4)
    return f"{size / 1000**power:.{1 if power else 0}f} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


async def status(check: bool, style: str, file: str | None) -> int:
    async with existing(file) as connection:
        table = await queries.query(connection, "SELECT * FROM streams ORDER BY cluster, stream")
        rooms = await sizes.by_cluster(connection)
        progress = await upgrades(connection)
    _print_status(table, rooms, progress, style)
    say_upgrades(progress)
    if not check:
        return 0
    followed = [row for row in table.dicts() if row["stream"] and not row["optional"]]
    troubles = [] if followed else ["no cluster is being followed"]
    for row in followed:
        lagging = f"{row['lag_seconds']} s behind" if (row["lag_seconds"] or 0) > _MAX_LAG_SECONDS else None
        if trouble := row["problem"] or lagging:
            troubles.append(f"{row['cluster']}: {trouble}")
    for trouble in dict.fromkeys(troubles):
        say(f"unhealthy: {trouble}")
    return 1 if troubles else 0
