"""Why a piece of work failed, from the public views alone, so that the two always agree."""

from listener.analysis.postmortem import (
    advice,
    attempts,
    changes,
    configuration,
    evidence,
    hardware,
    memory,
    progress,
    rollouts,
    surroundings,
    timeline,
    verdict,
    workflows,
)
from listener.analysis.postmortem.report import Attempt, Failure, Postmortem
from listener.analysis.postmortem.subject import NEVER, Subject, choose, is_fault, placements
from listener.analysis.snapshot import Snapshot, scheduler_of
from listener.analysis.targets import Target
from listener.model.dialects import Dialects

__all__ = ["Postmortem", "examine"]


async def examine(views: Snapshot, target: Target, dialects: Dialects) -> Postmortem:
    late = await progress.of_target(views, target)
    subject = await progress.most_pressing(views, await choose(views, target), late)
    allocation, instance = subject.allocation, subject.instance
    documents = await changes.own_documents(views, subject)
    dialect = dialects.of(await scheduler_of(views, target.cluster), documents.version)
    runs = await attempts.attempts(views, subject)
    waits = await _waits(views, subject)
    imported = await evidence.is_imported(views, subject)
    gaps = await evidence.gaps(views, subject)
    failure = subject.failure if is_fault(subject.cause) else None
    run = _run_behind(subject, runs)
    devices = await hardware.devices(views, subject)
    eviction = await hardware.eviction(views, subject, dialect, devices)
    report = Postmortem(
        target=target,
        cluster=target.cluster,
        namespace=target.namespace,
        job=target.job,
        job_instance_id=(instance.id or None) if instance else None,
        allocation_id=allocation.id if allocation else None,
        state=subject.state,
        cause=subject.cause,
        blame=await views.value("SELECT blame FROM causes WHERE cause = $1", subject.cause),
        message=allocation.message if allocation else failure.message if failure else None,
        task=failure.task if failure else None,
        exit_code=allocation.exit_code if allocation else None,
        exit_meaning=run.exit_meaning if run else None,
        at=subject.at,
        caveats=await evidence.caveats(views, subject, runs, gaps, imported),
        failure=subject.failure,
        allocation=allocation,
        instance=instance if instance and instance.id else None,
        attempts=runs,
        chain=await attempts.chain(views, subject),
        waits=waits,
        preempted_by=await surroundings.preemptor(views, subject, dialect, documents),
        changes=await changes.changes(views, subject, dialect, documents) if subject.failure else None,
        node=await surroundings.node(views, subject, dialect),
        record=await surroundings.record(views, subject),
        timeline=await timeline.timeline(views, subject, dialect, runs, waits, eviction),
        logs=await evidence.logs(views, subject, runs, imported),
        gaps=gaps,
        rollout=await rollouts.story(views, subject),
        workflow=await workflows.story(views, subject),
        devices=devices,
        eviction=eviction,
        topology=await hardware.topology(views, subject, dialect, documents.allocation),
    )
    report.configuration = await configuration.configuration(views, subject, documents, report.changes)
    # The allocation comes before its template, since defaults and resizing show only there.
    specs = [dialect.spec(document, allocation.task_group if allocation else None) for document in documents[::-1]]
    spec = next(filter(None, specs), {})
    task = subject.failure.task if subject.failure else None
    limit = dialect.memory_limit(spec, task) if task else None
    if subject.failure and subject.failure.cause == "deadline":
        # An allocation and its job can each have one, and then either may be the one that passed.
        seconds = {found for each in specs for found in dialect.time_limits(each)}
        limit = f"{seconds.pop()} s" if len(seconds) == 1 else None
    if subject.cause in ("unschedulable", "rejected"):
        report.demands = dialect.demands(spec)
    if subject.cause == "unschedulable":
        group = allocation.task_group if allocation else None
        requests = dialect.least_requests(documents.allocation, group) or dialect.least_requests(
            documents.version, group
        )
        report.shortfalls = await surroundings.shortfalls(views, target.cluster, requests)
    await evidence.add_error(views, report)
    report.concern = await evidence.concern(views, report, dialect, documents.allocation)
    await progress.add(views, report, late)
    if workflows.is_untold(report) and target.kind != "allocation":
        report.state, report.cause, report.blame, report.exit_code = "unknown", None, None, None
    report.memory = await memory.memory(views, report, dialect, imported=imported)
    report.overcome = verdict.is_overcome(report)
    report.summary = verdict.summary(report, dialect, limit)
    report.retry = verdict.retry(report, dialect, dialect.last_retry(*documents))
    report.next_step = advice.next_step(report, dialect, spec)
    return report


def _run_behind(subject: Subject, runs: list[Attempt]) -> Attempt | None:
    """The run whose exit code the allocation shows."""
    if subject.allocation is None or subject.cause is None:
        return None
    fitting = [run for run in runs if (run.cause, run.exit_code) == (subject.cause, subject.allocation.exit_code)]
    named = [run for run in fitting if subject.failure and run.id == subject.failure.run_id]
    return next(iter(named or fitting[::-1]), None)


async def _waits(views: Snapshot, subject: Subject) -> list[Failure]:
    """What kept it from being placed, and what kept its replacement."""
    if subject.allocation is None:
        # A job can also have failed with none of its allocations recorded, which is no wait.
        return [failure for failure in subject.failures if failure.cause in ("unschedulable", "setup_failed")]
    waits = [failure for failure in subject.failures if failure.cause == "unschedulable"]
    if subject.instance and subject.instance.waited_for:
        found = await placements(views, subject.cluster, subject.instance.id)
        began, ended = subject.began_at or NEVER, subject.at
        waits += [w for w in found if (w.at or NEVER) <= began and w.resolved_at and w.resolved_at >= began][-1:]
        if ended and is_fault(subject.cause):
            # The scheduler looks for room as soon as it has decided to stop the allocation, before that has ended.
            waits += [w for w in found if (w.at or NEVER) > began and (w.resolved_at or ended) >= ended][:1]
    return waits
