"""An allocation's runs, and the allocations before and after it."""

from datetime import datetime

from listener.analysis.postmortem import exit_codes
from listener.analysis.postmortem.report import Attempt, Link
from listener.analysis.postmortem.subject import NEVER, Subject
from listener.analysis.snapshot import Snapshot
from listener.analysis.targets import OF_JOB

_MOST_BEFORE = 50
_PAGES_AFTER = (20, 500, 5000)


async def attempts(views: Snapshot, subject: Subject) -> list[Attempt]:
    if subject.allocation is None:
        return []
    source = "task_runs WHERE cluster = $1 AND allocation_id = $2 ORDER BY task, attempt, started_at, id"
    runs = await views.all(Attempt, source, subject.cluster, subject.allocation.id)
    expected: dict[str, int] = {}
    began: dict[str, tuple[datetime, bool]] = {}
    for run in runs:
        run.exit_meaning = exit_codes.explain(run.exit_code, run.signal, run.cause)
        run.unseen_before = max(run.attempt - expected.get(run.task, 0), 0)
        expected[run.task] = run.attempt + 1
        began.setdefault(run.task, (run.started_at or run.finished_at or NEVER, run.role != "init"))
    return sorted(runs, key=lambda run: began[run.task])


async def chain(views: Snapshot, subject: Subject) -> list[Link]:
    """Back to the last update of the spec, and forward to the end. Without an allocation: up to the instance's last."""
    arguments: tuple[object, ...] = subject.job_key
    where = OF_JOB
    if subject.instance:
        where, arguments = "cluster = $1 AND job_instance_id = $2", (subject.cluster, subject.instance.id)
    if subject.allocation:
        own_id = subject.allocation.id
    else:
        own_id = await views.value(
            f"SELECT id FROM allocations WHERE {where} ORDER BY queued_at DESC LIMIT 1", *arguments
        )
    own = await _link(views, subject, own_id)
    if own is None:
        return []
    return [*await _before(views, subject, own), own, *await _after(views, own, where, arguments)]


async def _before(views: Snapshot, subject: Subject, own: Link) -> list[Link]:
    links = [own]
    while len(links) <= _MOST_BEFORE and (links[0] is own or links[0].previous_reason != "update"):
        earlier = await _link(views, subject, links[0].previous_id)
        if earlier is None or earlier in links:
            break
        links.insert(0, earlier)
    return links[:-1]


async def _after(views: Snapshot, own: Link, where: str, arguments: tuple[object, ...]) -> list[Link]:
    """No index finds a successor, and a predecessor can be costly to work out, so few are read at first."""
    links = {own.id: own}
    last = own
    source = f"allocations WHERE {where} AND queued_at >= ${len(arguments) + 1} ORDER BY queued_at LIMIT "
    for size in _PAGES_AFTER:
        page = await views.all(Link, f"{source}{size}", *arguments, last.queued_at)
        successors = {link.previous_id: link for link in page}
        while (later := successors.get(last.id)) and later.id not in links:
            last = links[later.id] = later
        if len(page) < size:
            break
    return list(links.values())[1:]


async def _link(views: Snapshot, subject: Subject, allocation_id: str | None) -> Link | None:
    return await views.first(Link, "allocations WHERE cluster = $1 AND id = $2", subject.cluster, allocation_id)
