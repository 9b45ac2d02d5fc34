"""The log tails and the error, and the limits of what was recorded."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from listener.analysis import incidents
from listener.analysis.postmortem.report import Attempt, Caveat, Concern, Gap, Logs, Postmortem, Tail
from listener.analysis.postmortem.subject import NEVER, Subject, is_fault
from listener.analysis.snapshot import Snapshot
from listener.model.dialects import Dialect, Json
from listener.model.error_lines import find_in_logs
from listener.model.signatures import TOLD_BY_THE_LOG

_SIGNAL_LASTS = timedelta(minutes=2)


async def is_imported(views: Snapshot, subject: Subject) -> bool:
    """No listener ever saw it, or for work without an allocation, its cluster."""
    if subject.allocation is None:
        return not await views.value("SELECT EXISTS (SELECT FROM coverage WHERE cluster = $1)", subject.cluster)
    sql = "SELECT EXISTS (SELECT FROM revisions WHERE cluster = $1 AND id = $2 AND origin = 'live')"
    return not await views.value(sql, subject.cluster, subject.allocation.id)


async def logs(views: Snapshot, subject: Subject, attempts: list[Attempt], imported: bool) -> Logs:
    if subject.allocation is None:
        return Logs("never_started", None, [])
    if not await views.value("SELECT has_table_privilege('logs', 'SELECT')"):
        return Logs("withheld" if subject.failure else "no_failed_run", None, [])
    allocation = (subject.cluster, subject.allocation.id)
    source = "logs WHERE cluster = $1 AND allocation_id = $2 ORDER BY captured_at, run_id, stream DESC"
    tails = await views.all(Tail, source, *allocation)
    ended_at = {run.id: run.finished_at or NEVER for run in attempts}
    tails.sort(key=lambda tail: ended_at.get(tail.run_id, NEVER))
    run_id = _run_with_the_log(subject, attempts)
    sql = "SELECT reason FROM missing_logs WHERE cluster = $1 AND allocation_id = $2 AND run_id = $3"
    reason = await views.value(sql, *allocation, run_id)
    if tails:
        # Errors go to stderr, which sorts last.
        streams = {tail.stream: tail.text for tail in tails if tail.run_id == run_id and tail.text.strip()}
        if not streams:
            return Logs("captured", None, tails, reason=reason)
        last_line = [*streams.values()][-1].strip().rpartition("\n")[2].strip()
        # A program that was killed from outside did not die of an error that it had logged.
        crashed = subject.failure is not None and subject.failure.cause in TOLD_BY_THE_LOG
        found = find_in_logs(streams if crashed else {"output": last_line})
        return Logs("captured", last_line, tails, found.error, tells_an_error=found.is_real)
    if subject.failure is None:
        return Logs("no_failed_run", None, [])
    task = subject.failure.task
    if not any(run.started_at for run in attempts if task in (None, run.task)) and (
        subject.allocation.started_at is None or task is not None
    ):
        return Logs("never_started", None, [])
    return Logs("imported" if imported and not reason else "not_captured", None, [], reason=reason)


async def add_error(views: Snapshot, report: Postmortem) -> None:
    """Adds the failure's error, and the incident that it belongs to."""
    if (failure := report.failure) is None:
        return
    owner = "allocation_id = $3" if failure.allocation_id else "kind = $3"
    sql = f"SELECT error, excerpt, signature FROM failures WHERE cluster = $1 AND id = $2 AND {owner}"
    for row in await views.rows(sql, report.cluster, failure.id, failure.allocation_id or failure.kind):
        report.error, report.excerpt, report.signature = row.values()
    if report.signature and failure.at:
        report.incident = await incidents.holding(views, report.cluster, report.signature, failure.at)
    if report.incident:
        report.earlier_incidents = await incidents.recurrence(views, report.incident)
        report.suspect_kind, report.suspect = report.incident.suspect_for(report.namespace, report.job)
        if not report.suspect:
            report.related_incidents = await incidents.related(views, report.incident)


def _run_with_the_log(subject: Subject, attempts: list[Attempt]) -> str | None:
    """The run that failed. For a fault that no run shows, such as a missed health deadline, its task's last run."""
    failure = subject.failure
    if failure is None or failure.run_id:
        return failure.run_id if failure else None
    runs = [run for run in attempts if run.task == failure.task]
    return max(runs, key=lambda run: run.attempt).id if runs else None


async def concern(views: Snapshot, report: Postmortem, dialect: Dialect, document: Json) -> Concern | None:
    own = report.allocation
    if own is None or is_fault(report.cause):
        return None
    signals = [moment for moment in report.timeline if moment.type in dialect.signal_events]
    for run in report.attempts if own.finished_at and own.job_kind in dialect.batch_kinds else []:
        if run.role == "main" and run.exit_code == 0 and run.started_at and run.finished_at:
            since = max(run.started_at, run.finished_at - _SIGNAL_LASTS)
            if any(sent.name == run.task and since <= (sent.at or NEVER) <= run.finished_at for sent in signals):
                step = f"check that the work of {run.task} is complete, and run it again if it is not"
                return Concern(f"{run.task} exited 0 just after it was sent a signal", step)
    sql = "SELECT count(*) FROM revisions WHERE cluster = $1 AND id = $2 AND form IN ('deleted', 'absent')"
    if await views.value(sql, report.cluster, own.id):
        return None
    until = await views.value("SELECT recorded_until FROM recordings WHERE cluster = $1", report.cluster)
    found = dialect.unfinished(document, own.finished_at is not None, until) if until else None
    return Concern(*found) if found else None


async def gaps(views: Snapshot, subject: Subject) -> list[Gap]:
    source = """gaps WHERE cluster = $1 AND ($3::timestamptz IS NULL OR from_at <= $3)
        AND (to_at IS NULL OR to_at >= $2) ORDER BY from_at, stream"""
    return await views.all(Gap, source, subject.cluster, subject.began_at or subject.at or NEVER, subject.finished_at)


async def caveats(
    views: Snapshot, subject: Subject, attempts: list[Attempt], touching: list[Gap], imported: bool
) -> list[Caveat]:
    if subject.events_only:
        return [Caveat("events_only", "its spec and status were never seen; it may have gone before the recording")]
    found = []
    if subject.allocation and subject.allocation.end_inferred:
        text = "the scheduler never reported its end; the time shown is when it was found gone or given up"
        found.append(Caveat("end_inferred", text))
    found += _of_gaps(touching)
    recorded_from = await views.value("SELECT min(from_at) FROM coverage WHERE cluster = $1", subject.cluster)
    if not imported and recorded_from and subject.began_at and subject.began_at < recorded_from.replace(microsecond=0):
        text = f"it is older than the recording, which began at {_time(recorded_from)}; early events may be missing"
        found.append(Caveat("before_recording", text))
    if unseen := sum(run.unseen_before for run in attempts):
        text = f"{unseen} of its attempts {'was' if unseen == 1 else 'were'} never seen, and may have ended otherwise"
        found.append(Caveat("unseen_attempts", text))
    if imported and subject.finished_at is None:
        found.append(Caveat("imported", "this is its state when the imported recording ends"))
    return found


def _of_gaps(touching: list[Gap]) -> Iterator[Caveat]:
    """One outage leaves a gap in each stream, so those that overlap are told as one."""
    outages: list[list[Gap]] = []
    for gap in touching:
        if outages and any(other.to_at is None or other.to_at >= gap.from_at for other in outages[-1]):
            outages[-1].append(gap)
        else:
            outages.append([gap])
    for outage in outages:
        ends = [gap.to_at for gap in outage if gap.to_at]
        since = _time(outage[0].from_at)
        span = f"from {since} to {_time(max(ends))}" if len(ends) == len(outage) else f"since {since}"
        streams = ", ".join(sorted({gap.stream for gap in outage}))
        yield Caveat("gap", f"the recording of {streams} has a gap {span}: {outage[0].reason}")


def _time(at: datetime) -> str:
    return f"{at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
