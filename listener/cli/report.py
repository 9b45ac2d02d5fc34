"""`report`."""

from collections.abc import Sequence
from datetime import UTC, datetime

from listener.analysis import reports, usage
from listener.cli.database import existing
from listener.cli.output import print_rows
from listener.cli.terminal import say
from listener.model.errors import UsageError
from listener.store.queries import Table
from listener.wording.typed_times import parse_moment
from listener.wording.values import cell


async def report(
    name: str | None,
    since: str | None,
    until: str | None,
    clusters: Sequence[str],
    namespaces: Sequence[str],
    jobs: Sequence[str],
    by: Sequence[str],
    style: str,
    file: str | None,
) -> None:
    if name is None:
        rows = [(each.name, each.function, each.shows) for each in reports.REPORTS]
        print_rows(Table(["name", "function", "shows"], rows), style)
        return
    chosen, now = reports.named(name), datetime.now(UTC)
    if jobs and not chosen.by_job:
        raise UsageError(f"{chosen.name} has no row for each job, so --job does not apply")
    if namespaces and chosen is reports.CAPACITY:
        raise UsageError("capacity belongs to no namespace; `report usage` shows a namespace's share of it")
    if by and chosen is not reports.USAGE:
        raise UsageError("--by applies only to usage")
    usage.groups(by)
    start, end = (parse_moment(text, now) if text else None for text in (since, until))
    async with existing(file) as connection:
        period = await reports.period(connection, clusters, start, end, now)
        table = await reports.run(
            connection, chosen, period, clusters=clusters, namespaces=namespaces, jobs=jobs, by=by
        )
        incomplete = await reports.gaps(connection, period, clusters)
    moved = ", the last day that was recorded" if period.moved else ""
    say(f"From {cell(period.since)} to {cell(period.until)}{moved}{'' if table.rows else ': nothing to report'}.")
    for cluster, ended in period.earlier.items():
        say(f"The history of {cluster} ends before that, at {cell(ended)}; choose a period with --since.")
    if incomplete := [cluster for cluster in incomplete if cluster not in period.earlier]:
        say(f"The history of {', '.join(incomplete)} has gaps in that period; see the view `gaps`.")
    if chosen is reports.USAGE and (unknown := sum(row["cores_unknown"] for row in table.dicts())):
        say(f"core_hours leaves out {unknown} of the allocations: the MHz of their nodes' cores is unknown.")
    print_rows(table, style, hide=("job_instance_id", "cores_unknown"))
