"""`report` and `incidents`."""

import shutil
import sys
import textwrap
from datetime import UTC, datetime, timedelta

from msgspec import structs

from listener.analysis import reliability, reports, usage
from listener.analysis.incidents import Incident, listed
from listener.analysis.snapshot import snapshot
from listener.cli import filters
from listener.cli.database import existing
from listener.cli.options import Clusters, ConfigFile, Format
from listener.cli.output import print_rows
from listener.cli.terminal import say
from listener.model.errors import UsageError
from listener.store.queries import Table
from listener.store.transactions import Connection
from listener.wording import incidents as incident_words
from listener.wording import measured
from listener.wording.escaping import escaped
from listener.wording.values import cell
from listener.wording.why_text import aligned

_HIDDEN = ("job_instance_id", "job_version_id", "previous_version_id", "cores_unknown", "due_at", "judged_at")
# The proof that a quiet stream is complete can be this old.
_LAG = timedelta(minutes=2)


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
    compare: bool = False,
    style: Format = "table",
    config: ConfigFile = None,
) -> None:
    """
    Parameters
    ----------
    name
        Which report. Without one, they are listed.
    since
        The period's start: 7d, yesterday, 03:12, a date or RFC 3339. Default: a day before its end.
    until
        The period's end. Default: now, or the end of the history if that is over a day ago.
    namespace
        Only this namespace. May be repeated.
    job
        Only this job, in a report that has a row for each. May be repeated.
    by
        For usage: cluster, namespace, job, step, role, node, state or label:KEY. May be repeated. Default: namespace.
        For reliability: the same without role and state. Default: job.
    compare
        For reliability: compare with the period before, and say what got worse.
    """
    if name is None:
        rows = [(each.name, each.function, each.shows) for each in reports.REPORTS]
        print_rows(Table(["name", "function", "shows"], rows), style)
        return
    chosen, now = reports.named(name), datetime.now(UTC)
    if job and not chosen.by_job:
        raise UsageError(f"{chosen.name} has no row for each job, so --job does not apply")
    if namespace and chosen is reports.CAPACITY:
        raise UsageError("capacity belongs to no namespace; `report usage` shows a namespace's share of it")
    _check_options(chosen, since, by, compare)
    start, end = (filters.moment(text, now) for text in (since, until))
    if chosen is reports.OVERDUE:
        end = min(end or now, now)
        start = max(end, datetime.fromtimestamp(0, UTC)) - _LAG
    async with existing(config) as connection:
        namespace, job = await _names(connection, namespace, job)
        period = await reports.period(connection, cluster, start, end, now)
        table = await reports.run(
            connection, chosen, period, clusters=cluster, namespaces=namespace, jobs=job, by=by, compare=compare
        )
        await filters.say_unknown(
            connection, {"cluster": cluster, "namespace": namespace, "job": job}, is_empty=not table.rows
        )
        before = reliability.period_before(period.since, period.until) if compare else period.since
        incomplete = await reports.gaps(connection, period._replace(since=before), cluster)
    if chosen is reports.OVERDUE:
        _say_moment(period, incomplete, is_empty=not table.rows)
    else:
        _say_period(period, incomplete, is_empty=not table.rows)
    if compare:
        say(f"The period before it begins at {cell(before)}.")
    if chosen is reports.USAGE and (unknown := sum(row["cores_unknown"] for row in table.dicts())):
        say(f"core_hours leaves out {unknown} of the allocations: the MHz of their nodes' cores is unknown.")
    if chosen is reports.RIGHT_SIZING:
        for note in measured.sizing_notes(table):
            say(note)
        table = measured.readable_sizes(table) if style == "table" else table
    print_rows(table, style, hide=_hidden(chosen))


def _hidden(chosen: reports.Report) -> tuple[str, ...]:
    """The columns that a table leaves out."""
    if chosen is reports.RELIABILITY:
        return (*_HIDDEN, *reliability.ONLY_FOR_PROGRAMS)
    if chosen is reports.OVERDUE and sys.stdout.isatty():
        # With these, a terminal has no room left for `detail`, which says what is wrong.
        return (*_HIDDEN, "allocation_id", "since", "usual")
    return _HIDDEN


async def _names(connection: Connection, namespaces: tuple[str, ...], jobs: tuple[str, ...]) -> list[tuple[str, ...]]:
    return [await filters.trimmed(connection, "namespace", namespaces), await filters.trimmed(connection, "job", jobs)]


def _check_options(chosen: reports.Report, since: str | None, by: tuple[str, ...], compare: bool) -> None:
    if since and chosen is reports.OVERDUE:
        raise UsageError("overdue is about one moment, which --until chooses")
    if chosen is reports.RELIABILITY:
        reliability.groups(by)
    elif compare:
        raise UsageError("--compare applies only to reliability")
    elif by and chosen is not reports.USAGE:
        raise UsageError("--by applies only to usage and reliability")
    else:
        usage.groups(by)


def _say_moment(period: reports.Period, incomplete: list[str], *, is_empty: bool) -> None:
    say(f"At {cell(period.until)}{': nothing is overdue' if is_empty else ''}.")
    for own, ended in period.earlier.items():
        say(f"{own} is judged up to {cell(ended)}, where its history ends.")
    if incomplete := [own for own in incomplete if own not in period.earlier]:
        say(f"The history of {', '.join(incomplete)} has a gap then, and time in a gap is not judged.")


async def incidents(
    *,
    since: str | None = None,
    until: str | None = None,
    cluster: Clusters = (),
    namespace: tuple[str, ...] = (),
    job: tuple[str, ...] = (),
    style: Format = "table",
    config: ConfigFile = None,
) -> None:
    """
    Parameters
    ----------
    since
        The period's start: 7d, yesterday, 03:12, a date or RFC 3339. Default: a day before its end.
    until
        The period's end. Default: now, or the end of the history if that is over a day ago.
    namespace
        Only incidents that reach this namespace. May be repeated.
    job
        Only incidents that reach this job. May be repeated.
    """
    now = datetime.now(UTC)
    start, end = (filters.moment(text, now) for text in (since, until))
    async with existing(config) as connection:
        namespace, job = await _names(connection, namespace, job)
        period = await reports.period(connection, cluster, start, end, now)
        incomplete = await reports.gaps(connection, period, cluster)
        wanted = {"cluster": cluster, "namespace": namespace, "job": job}
        async with snapshot(connection) as views:
            found = await listed(views, period.since, period.until, wanted)
        await filters.say_unknown(connection, wanted, is_empty=not found)
    _say_period(period, incomplete, is_empty=not found)
    if style != "table":
        rows = [[*(structs.asdict(each) | {"by_job": [*map(structs.asdict, each.by_job)]}).values()] for each in found]
        print_rows(Table(list(Incident.__struct_fields__), rows), style)
    elif found:
        _print_incidents(found)
        say("`alloclog why ID` explains one. Times are UTC.")


def _print_incidents(found: list[Incident]) -> None:
    """A terminal has no room for the suspect beside the error, so there it gets a line of its own."""
    headings, *rows = incident_words.table(found)
    if not sys.stdout.isatty():
        print_rows(Table(headings, rows), "table")
        return
    width, indent = shutil.get_terminal_size().columns, " " * 4
    first, *lines = aligned([row[:-1] for row in (headings, *rows)], width)
    print(first)
    for line, (*_, suspect) in zip(lines, rows, strict=True):
        print(line)
        if suspect:
            print(
                textwrap.fill(
                    escaped(f"suspect: {suspect}"), max(width, 40), initial_indent=indent, subsequent_indent=indent
                )
            )


def _say_period(period: reports.Period, incomplete: list[str], *, is_empty: bool) -> None:
    moved = ", the last day that was recorded" if period.moved else ""
    say(f"From {cell(period.since)} to {cell(period.until)}{moved}{': nothing to report' if is_empty else ''}.")
    for own, ended in period.earlier.items():
        say(f"The history of {own} ends before that, at {cell(ended)}; choose a period with --since.")
    if incomplete := [own for own in incomplete if own not in period.earlier]:
        say(f"The history of {', '.join(incomplete)} has gaps in that period; see the view `gaps`.")
