"""The verdict and what became of the work, each in a sentence."""

from listener.analysis.postmortem import rollouts, workflows
from listener.analysis.postmortem.exit_codes import signal_name
from listener.analysis.postmortem.report import Attempt, Failure, Link, Moment, Postmortem, Shortfall
from listener.analysis.postmortem.subject import is_fault
from listener.model.causes import Cause
from listener.model.dialects import Dialect, node_fault

_HEALTHY = {"succeeded": "it succeeded", "running": "it is running", "pending": "it is waiting to start"}
_REPLACED = {"retry": "retried as", "update": "replaced in an update by", "migration": "replaced by"}


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def decisive_run(report: Postmortem) -> Attempt | None:
    return next((run for run in report.attempts if report.failure and run.id == report.failure.run_id), None)


def is_events_only(report: Postmortem) -> bool:
    return any(caveat.kind == "events_only" for caveat in report.caveats)


def is_bare(report: Postmortem, dialect: Dialect) -> bool:
    return bool(dialect.bare_kind and report.allocation and report.allocation.job_kind == dialect.bare_kind)


def latest_word(report: Postmortem, dialect: Dialect) -> Moment | None:
    """For work that has no fault and yet has not started, the scheduler's last remark on it."""
    if (report.state != "pending" or report.cause) and not is_events_only(report):
        return None
    own = (moment for moment in reversed(report.timeline) if moment.source in ("task", "allocation"))
    steps = {"Queued", "Started", "Exited", dialect.placed_event} - {None}
    return next((m for m in own if m.message and not m.routine and m.type not in steps), None)


def _is_down(report: Postmortem) -> bool:
    """The allocation lives on, but its task ran, failed and is not back."""
    run = decisive_run(report)
    alive = report.state in ("pending", "running") and report.blame in ("workload", "setup")
    if not (alive and run and run.started_at and run.finished_at):
        return False
    return not any(other.task == run.task and other.attempt > run.attempt for other in report.attempts)


def successors(report: Postmortem) -> list[Link]:
    ids = [link.id for link in report.chain]
    return report.chain[ids.index(report.allocation_id) + 1 :] if report.allocation_id in ids else []


def _last_state(report: Postmortem) -> tuple[str, str | None]:
    later = successors(report)
    return (later[-1].state, later[-1].cause) if later else (report.state, report.cause)


def runs_again(report: Postmortem) -> bool:
    return _last_state(report) == ("running", None)


def is_overcome(report: Postmortem) -> bool:
    succeeded = _last_state(report)[0] == "succeeded" or (report.instance and report.instance.state == "succeeded")
    return report.failure is not None and bool(succeeded or runs_again(report))


def summary(report: Postmortem, dialect: Dialect, limit: str | None) -> str:
    if is_events_only(report):
        return f"only its events are recorded, and not the {dialect.noun} itself"
    if workflows.is_untold(report):
        return f"the run is over, and its {dialect.noun}s can't show whether it succeeded"
    kinds = {caveat.kind for caveat in report.caveats}
    notes = [f"{report.cause}, blame: {report.blame}"] if report.cause else []
    notes += ["end inferred"] * ("end_inferred" in kinds) + ["the recording has a gap"] * ("gap" in kinds)
    if is_fault(report.cause):
        words = _fault(report, dialect, report.cause or "", limit)
        if report.workflow and report.workflow.gave_up:
            words += f", and the {report.workflow.gave_up} then gave up"
    elif report.cause == "sibling":
        words = f"it was stopped because of another {dialect.noun} of its job"
    elif report.state == "pending" and not report.allocation and report.instance and report.instance.waited_for:
        words = f"{_HEALTHY['pending']}: {report.instance.waited_for}"
    else:
        words = Cause.REQUESTED.row.headline if report.cause else _HEALTHY.get(report.state, Cause.UNKNOWN.row.headline)
    words += f" ({'; '.join(notes)})" if notes else ""
    if report.rollout and (fate := rollouts.headline(report)):
        return "; ".join(filter(None, (f"{fate}: {words}", _objection(report), rollouts.what_serves(report.rollout))))
    return "; ".join(
        filter(None, (words, _objection(report), _aside(report, dialect, limit), rollouts.objection(report)))
    )


def _objection(report: Postmortem) -> str | None:
    """Evidence against what the state or the blame of the cause suggests."""
    if report.concern:
        return f"but {report.concern.text}"
    if report.shortfalls:
        return f"but the request is at fault: {'; '.join(map(_too_large, report.shortfalls))}"
    if report.node and (jobs := report.node.jobs_failing_only_here):
        return f"but suspect node {report.node.name}, which fails {len(jobs)} jobs that do well elsewhere"
    if incident := report.incident:
        own_node = [name for name in incident.suspect_nodes if report.node and report.node.name == name]
        return suspect_objection(report.blame, report.suspect_kind, own_node)
    return None


def suspect_objection(blame: str | None, suspect_kind: str | None, nodes: list[str]) -> str | None:
    """A blame follows from how one run ended, so it can point at the job where many runs point elsewhere."""
    if blame not in ("workload", "setup"):
        return None
    if suspect_kind == "shared":
        return "but suspect something that several jobs share"
    return f"but suspect node{'s' * (len(nodes) > 1)} {', '.join(nodes)}" if nodes else None


def _too_large(shortfall: Shortfall) -> str:
    size, unit = {"bytes": (2**30, " GiB"), "mhz": (1, " MHz")}.get(shortfall.unit, (1, ""))
    asked, most = (f"{round(amount / size, 3):.12g}{unit}" for amount in (shortfall.requested, shortfall.largest))
    return f"it asks for {shortfall.name} {asked}, and no recorded node has more than {most}"


def _aside(report: Postmortem, dialect: Dialect, limit: str | None) -> str | None:
    failure, instance = report.failure, report.instance
    if is_fault(report.cause):
        if not report.overcome:
            return f"{report.task} is down" if _is_down(report) else None
        if successors(report):
            return "a replacement is running" if runs_again(report) else "a retry succeeded"
        return "the job succeeded all the same"
    if failure:
        return f"earlier, {_fault(report, dialect, failure.cause, limit)} ({failure.cause}, blame: {failure.blame})"
    if instance and instance.state == "failed":
        return f"its job failed ({instance.cause})"
    if report.target.kind != "job" or report.concern:
        return None
    return "the job has no recorded failure" + (" but a wait for a node" if report.waits else "")


def _fault(report: Postmortem, dialect: Dialect, cause: str, limit: str | None) -> str:
    run, allocation = decisive_run(report), report.allocation
    task = (report.failure.task if report.failure else None) or "it"
    if run and run.role != "main":
        task = f"{run.role} task {task}"
    task = task if task == "it" else workflows.who(report, task)
    if cause == "exit_code":
        code = run.exit_code if run else report.exit_code
        words = f"{task} exited {code}" if code else f"{task} exited though it must keep running"
        words = words if allocation else Cause.EXIT_CODE.row.headline.format(task=task)
    elif cause == "signal":
        words = f"{task} was killed by {signal_name(run.signal) if run and run.signal else 'a signal'}"
    elif cause == "oom_killed":
        words = f"{task} ran out of memory" + (f", with a limit of {limit}" if limit else "")
    elif cause == "deadline" and limit:
        words = f"it ran out of time, with a limit of {limit}"
    elif cause == "preempted" and (winner := report.preempted_by):
        words = f"it was preempted by {'/'.join(filter(None, (winner.namespace, winner.job))) or winner.id}"
    elif cause == "drained" and report.node and "draining" in (report.node.troubles or []):
        words = f"node {report.node.name} was drained"
    elif cause == "device_taint" and (taint := report.eviction):
        words = f"its device {taint.device}{f' on {taint.node}' if taint.node else ''} was tainted {taint.key}"
    elif cause == "rejected" and report.topology and report.topology.fits_no_zone:
        words = f"node {report.topology.node} refused it, as no NUMA zone had room for it"
    elif cause == "setup_failed" and allocation is None:
        words = f"no {dialect.noun} could be created"
    elif cause == "unschedulable" and report.state not in ("pending", "running"):
        words = "no node fitted"
    elif cause == "unknown" and report.state == "unknown":
        words = "it is out of contact" if allocation and not allocation.finished_at else "its end was not seen"
    else:
        node = f"node {allocation.node}" if allocation and allocation.node else "its node"
        part = (
            node_fault(report.failure.message if report.failure else report.message) if cause == "node_fault" else None
        )
        words = (part.words if part else Cause(cause).row.headline).format(task=task, node=node)
    if report.workflow and (own := report.workflow.part) and not (own in task and task in words):
        words = f"in {own}, {words}"
    if run and (failed := sum(other.task == run.task and other.state == "failed" for other in report.attempts)) > 1:
        unseen = any(other.unseen_before for other in report.attempts if other.task == run.task)
        words += f", the last of {'at least ' if unseen else ''}{failed} failed attempts"
    return words


def retry(report: Postmortem, dialect: Dialect, last_retry: str | None) -> str | None:
    """What the scheduler did about it, in its own words where it gave up."""
    allocation, later = report.allocation, successors(report)
    if allocation is None:
        if report.waits and report.instance and report.instance.finished_at and report.instance.waited_for:
            return "none: the job ended while it still waited"
        return "the scheduler keeps trying" if is_fault(report.cause) and report.state == "pending" else None
    # A scheduler may count a restart when it decides on one, before the delay.
    begun = sum({run.task: run.attempt for run in report.attempts}.values())
    due = _is_down(report) and allocation.restarts > begun
    restarts = allocation.restarts - due
    parts = [f"restarted {counted(restarts, 'time')}"] if restarts else []
    earlier = [link for link in report.chain[: -len(later) - 1] if is_fault(link.cause)]
    if earlier:
        first = report.chain[0]
        more = "at least " if first.previous_reason == "retry" and first is earlier[0] else ""
        parts.insert(0, f"follows {more}{counted(len(earlier), 'allocation')} that failed")
    if later:
        last = later[-1]
        how = _REPLACED.get(last.previous_reason or "", "replaced by")
        how = how if len(later) == 1 else f"replaced {len(later)} times, last by"
        parts.append(f"{how} {last.id[:8]}{f' on {last.node}' if last.node else ''}, which {outcome(last)}")
    elif is_fault(report.cause) and allocation.finished_at is None:
        held = "it is still held up by this" if report.blame in ("workload", "setup") else "it has not ended yet"
        if _is_down(report):
            held = f"{report.task} {'waits to restart' if due else 'has not started again'}"
        parts.append("the scheduler keeps trying" if report.cause == "unschedulable" else held)
    elif is_fault(report.cause):
        parts.append(_not_replaced(report, dialect, last_retry))
    newest = report.record.newest_instance
    if report.failure and newest and newest.id != report.job_instance_id and newest.cause is None:
        parts.append(f"the job's newest instance {'' if newest.finished_at else 'is '}{newest.state}")
    running = report.record.running_instance
    if report.failure and newest and running and newest.id == report.job_instance_id != running.id:
        parts.append(f"the job's earlier instance {running.name or running.id} is running")
    return "; ".join(parts) or None


def is_for_replacement(report: Postmortem, wait: Failure) -> bool:
    began = report.allocation.queued_at if report.allocation else None
    return bool(wait.kind == "placement" and began and wait.at and wait.at > began)


def _not_replaced(report: Postmortem, dialect: Dialect, last_retry: str | None) -> str:
    instance = report.instance
    if any(is_for_replacement(report, wait) for wait in report.waits):
        return "its replacement could not be placed"
    if is_bare(report, dialect):
        return f"not replaced: a bare {dialect.noun} has no controller"
    final = [m for m in report.timeline if m.type in dialect.final_events and m.name and m.message != report.message]
    final = [m for m in final if m.source == "job" or m.name == report.task]
    # A task's last event tells only why it was not restarted in place.
    reason = last_retry or (final[-1].message if final else None)
    said = f" ({reason})" if reason else ""
    if instance and instance.finished_at is None and instance.allocations > 1 and len(report.chain) == 1:
        return f"no direct replacement is recorded{said}; the job is {instance.state}"
    return f"no further attempt is recorded{said}"


def outcome(link: Link) -> str:
    if link.finished_at is None:
        return f"is {link.state}" + (f" but stuck ({link.cause})" if link.cause and link.state != "unknown" else "")
    verb = {"stopped": "was stopped", "lost": "was lost", "unknown": "ended unseen"}.get(link.state, link.state)
    return verb + (f" ({link.cause})" if link.cause else "")
