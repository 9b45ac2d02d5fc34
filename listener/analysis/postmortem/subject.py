"""Which allocation or instance a target's post-mortem is about, and which of its failures."""

from dataclasses import dataclass
from datetime import UTC, datetime

from listener.analysis.postmortem.report import Allocation, Failure, Instance
from listener.analysis.snapshot import Snapshot
from listener.analysis.targets import HOME, OF_JOB, Target
from listener.model.errors import AlloclogError

NEVER = datetime.min.replace(tzinfo=UTC)

# A wait for room or for a volume that passed by itself must not hide the last real failure.
_PASSED = """kind <> 'run' AND resolved_at IS NOT NULL AND cause IS DISTINCT FROM CASE kind
    WHEN 'allocation' THEN (SELECT cause FROM allocations WHERE cluster = home AND id = f.allocation_id)
    ELSE CASE WHEN job_instance_id IS NULL THEN cause
        ELSE (SELECT cause FROM job_instances WHERE cluster = home AND id = f.job_instance_id) END END"""
_NEWEST_FAILURES = 200
_RECENT = (100, 1000, 10_000)


def is_fault(cause: str | None) -> bool:
    return cause not in (None, "requested", "sibling")


@dataclass
class Subject:
    target: Target
    allocation: Allocation | None
    instance: Instance | None
    failures: list[Failure]
    """The allocation's, or else the instance's failures to get one; oldest first."""
    events_only: bool = False
    """The target is an allocation of which nothing but events was recorded."""

    def __post_init__(self) -> None:
        work = self.allocation or self.instance
        assert work is not None
        self.cluster = self.target.cluster
        self.job_key = (self.cluster, self.target.namespace, self.target.job)
        """The arguments of OF_JOB."""
        self.state, self.cause, self.finished_at = work.state, work.cause, work.finished_at
        self.began_at = work.queued_at if isinstance(work, Allocation) else work.submitted_at
        self.failure = self._decisive() if is_fault(self.cause) else self._got_past()
        self.at = (self.failure.at if self.failure and is_fault(self.cause) else None) or self.finished_at
        """When what the verdict tells of happened."""

    def _decisive(self) -> Failure | None:
        """The last failure of the task that failed first, among those that the views' verdict could stem from."""
        fitting = [failure for failure in self.failures if failure.cause == self.cause]
        if allocation := self.allocation:
            evidence = (allocation.message, allocation.exit_code)
            fitting = [failure for failure in fitting if (failure.message, failure.exit_code) == evidence] or fitting
        return next((failure for failure in reversed(fitting) if failure.task == fitting[0].task), None)

    def _got_past(self) -> Failure | None:
        return next((failure for failure in reversed(self.failures) if failure.cause != "unschedulable"), None)


async def choose(views: Snapshot, target: Target) -> Subject:
    if target.kind == "allocation" and target.id:
        return await _subject(views, target, target.id, None)
    if target.kind == "instance":
        return await _of_instance(views, target, target.id)
    where, arguments = OF_JOB, [target.cluster, target.namespace, target.job]
    failed = where
    if target.kind == "allocation":
        where, arguments = f"{where} AND name = $4", [*arguments, target.name]
        failed = f"{OF_JOB} AND allocation_id IN (SELECT id FROM allocations WHERE {where})"
    # The search of a busy job's last stretch spares that of its whole history.
    failure = None
    for count in _RECENT:
        sql = f"SELECT queued_at FROM allocations WHERE {where} ORDER BY queued_at DESC OFFSET {count} LIMIT 1"
        since = await views.value(sql, *arguments)
        failure = since and await _newest_failure(views, f"{failed} AND at >= ${len(arguments) + 1}", *arguments, since)
        if failure or not since:
            break
    if failure := failure or await _newest_failure(views, failed, *arguments):
        subject = await _subject(views, target, failure.allocation_id, failure.job_instance_id, failure)
        run = subject.instance
        # The last failure in a workflow's run is often only the consequence of another.
        if target.kind == "job" and run and run.is_workflow and run.finished_at and is_fault(run.cause):
            return await _of_instance(views, target, run.id)
        return subject
    if target.kind == "job":
        # A job can fail with nothing to show for it, as when its deadline passes before it has an allocation.
        source = f"(SELECT * FROM job_instances WHERE {OF_JOB} ORDER BY submitted_at DESC LIMIT 100) newest"
        if instance := await views.first(Instance, f"{source} WHERE state = 'failed'", *arguments):
            return await _of_instance(views, target, instance.id)
    newest = f"SELECT id FROM allocations WHERE {where} AND queued_at IS NOT NULL ORDER BY queued_at DESC, id LIMIT 1"
    allocation_id = await views.value(newest, *arguments) or await views.value(
        f"SELECT min(id) FROM allocations WHERE {where}", *arguments
    )
    instance_id = None
    if allocation_id is None:
        newest = f"SELECT id FROM job_instances WHERE {OF_JOB} ORDER BY submitted_at DESC, id LIMIT 1"
        instance_id = await views.value(newest, *arguments[:3])
    subject = await _subject(views, target, allocation_id, instance_id)
    if target.kind == "job" and (run := subject.instance) and run.is_workflow and run.finished_at:
        return await _of_instance(views, target, run.id)
    return subject


async def _newest_failure(views: Snapshot, where: str, *arguments: object) -> Failure | None:
    source = f"""
        (SELECT * FROM failures WHERE {where} ORDER BY at DESC NULLS LAST LIMIT {_NEWEST_FAILURES}) f, {HOME}
        WHERE NOT ({_PASSED})
        ORDER BY at DESC NULLS LAST,
            (SELECT queued_at FROM allocations WHERE cluster = home AND id = f.allocation_id) DESC, id"""
    return await views.first(Failure, source, *arguments)


async def _of_instance(views: Snapshot, target: Target, instance_id: str | None) -> Subject:
    """The allocation that shows the instance's own outcome, so that a success after retries reads as one."""
    key = (target.cluster, instance_id)
    instance = await views.first(Instance, "job_instances WHERE cluster = $1 AND id = $2", *key)
    assert instance is not None
    own = "cluster = $1 AND job_instance_id = $2"
    if is_fault(instance.cause):
        failure = await _newest_failure(views, f"{own} AND cause = $3", *key, instance.cause)
        if failure and failure.allocation_id is None:
            return await _subject(views, target, None, instance_id)
    if instance.is_workflow and instance.finished_at:
        return await _subject(views, target, instance.deciding_allocation_id, instance_id)
    sql = f"""
        SELECT id FROM allocations WHERE {own}
        ORDER BY cause IS NOT DISTINCT FROM $3 DESC, state = $4 DESC, id = $5 DESC, queued_at DESC, id LIMIT 1"""
    allocation_id = await views.value(sql, *key, instance.cause, instance.state, instance.deciding_allocation_id)
    return await _subject(views, target, allocation_id, instance_id)


async def _subject(
    views: Snapshot, target: Target, allocation_id: str | None, instance_id: str | None, failure: Failure | None = None
) -> Subject:
    cluster = target.cluster
    allocation = await views.first(Allocation, "allocations WHERE cluster = $1 AND id = $2", cluster, allocation_id)
    instance_id = allocation.job_instance_id if allocation else instance_id
    instance = await views.first(Instance, "job_instances WHERE cluster = $1 AND id = $2", cluster, instance_id)
    if allocation:
        source = "failures WHERE cluster = $1 AND allocation_id = $2 ORDER BY at, resolved_at, id"
        return Subject(target, allocation, instance, await views.all(Failure, source, cluster, allocation.id))
    if instance:
        return Subject(target, None, instance, await placements(views, cluster, instance.id))
    if failure:
        return Subject(target, None, _unseen_instance(target, failure), [failure])
    if target.kind == "allocation":
        stand_in = Instance("", target.name, None, "unknown", None, None, None, None, None, 0, None, False, None)
        return Subject(target, None, stand_in, [], events_only=True)
    raise AlloclogError(f"the job {target.name} is recorded, but no run of it is; `alloclog history` shows its spec")


async def placements(views: Snapshot, cluster: str, instance_id: str) -> list[Failure]:
    source = "failures WHERE cluster = $1 AND job_instance_id = $2 AND kind = 'placement' ORDER BY at, id"
    return await views.all(Failure, source, cluster, instance_id)


def _unseen_instance(target: Target, failure: Failure) -> Instance:
    """Stands in for a job that is known only from the scheduler's failure to place it."""
    state = "unknown" if failure.resolved_at else "pending"
    return Instance("", target.job, None, state, failure.cause, None, None, None, failure.message, 0, None, False, None)
