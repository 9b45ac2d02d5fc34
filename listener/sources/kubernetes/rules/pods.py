"""A pod's rows."""

from listener.model.causes import Cause
from listener.model.dossier import FOREVER, Dossier, Links
from listener.model.resources import holdings
from listener.model.rows import Allocation, Instance, Row, Sighting
from listener.model.times import latest
from listener.model.words import Role, State
from listener.sources.kubernetes.rules import nodes, owners, spells, tools, versions
from listener.sources.kubernetes.rules import pod_facts as facts
from listener.sources.kubernetes.rules.pod_verdicts import Judge
from listener.sources.kubernetes.rules.rollouts import controller_revisions
from listener.sources.kubernetes.rules.runs import ContainerRuns
from listener.sources.kubernetes.rules.workflows import membership


def links(pod: Dossier) -> Links:
    now = pod.get(facts.LATEST)
    if now is None:
        return Links()
    ends = [milestone for slot in (facts.END, facts.DELETED, facts.ABSENCE) if (milestone := pod.get(slot))]
    over = now.phase in facts.ENDED or any(end.seen >= now.seen for end in ends)
    deletion = pod.get(facts.DELETION)
    moments = [max(end.at, end.observed_at) for end in ends] + ([deletion.at] if deletion else [])
    owner = membership.owner_of(pod, now.owner.subject if now.owner else None)
    end = pod.get(facts.END)
    had_ended = now.phase in facts.ENDED and end and deletion and end.seen < deletion.seen
    may_be_signalled = now.owner and now.owner.kind in tools.SIGNALLING_OWNERS and now.phase != "Succeeded"
    owner_until = owners.DELETED_PODS if (deletion and not had_ended) or may_be_signalled else 0
    return Links(
        owner, owner_until, nodes.subject_of(now.node) if now.node else None, max(moments) if over else FOREVER
    )


def diagnose(pod: Dossier, owner: Dossier, node: Dossier) -> list[Row]:
    now = pod.get(facts.LATEST)
    if now is None:
        return []
    tasks = [ContainerRuns(pod, node, name, t.role, keeps_running=t.keeps_running) for name, t in now.tasks.items()]
    placed_at, started_at = pod.get(facts.PLACED), pod.get(facts.FIRST_START)
    verdict = Judge(pod, now, tasks, owner, node).verdict()
    if verdict.finished_at is not None:
        verdict.finished_at = latest(verdict.finished_at, started_at, placed_at, now.created_at)
    runs = [task.runs for task in tasks]
    faults = verdict.conclude(pod.id, runs)
    _tidy_failures(tasks)
    gated = f"held by the scheduling gates {', '.join(now.gates)}" if now.gates and not verdict.finished_at else None
    name = (owner.get(owners.NAME) or now.owner) if now.owner else None
    slot = now.slot or ("only" if owner.get(owners.SERIAL) else None)
    row = Allocation(
        id=pod.id,
        name=now.name,
        namespace=now.namespace,
        job=name.job if name else now.name,
        job_kind=name.job_kind if name else "Pod",
        job_instance_id=name.id if name else pod.id,
        job_version_id=_version_id(pod, now, owner),
        slot=slot,
        node=now.node,
        node_id=now.node,
        addresses=pod.get(facts.ADDRESSES) or [],
        state=verdict.state,
        cause=verdict.cause,
        message=verdict.message or gated,
        exit_code=verdict.exit_code(runs),
        restarts=sum(max(now.tasks[t.task].restarts, t.runs[-1].attempt if t.runs else 0) for t in tasks),
        queued_at=now.created_at,
        placed_at=placed_at,
        started_at=started_at,
        running_at=pod.get(facts.FIRST_RUNNING),
        finished_at=verdict.finished_at,
        end_inferred=verdict.inferred,
        previous_by_slot=slot is not None,
        preempted_by=pod.get(facts.PREEMPTED_BY),
        labels=now.labels,
    )
    membership.place(row, pod, owner, name.name if name else None)
    rows: list[Row] = [row, *faults, *(run for task in runs for run in task), *_silences(row, node), *holdings(pod)]
    absence = pod.get(facts.ABSENCE)
    rows += spells.diagnose(pod, row, now.seen[0], absence.at if absence and absence.seen >= now.seen else None)
    if row.job_instance_id == pod.id:
        rows.append(
            Instance(
                id=pod.id,
                namespace=now.namespace,
                job=now.name,
                job_kind="Pod",
                name=now.name,
                submitted_at=now.created_at,
                labels=now.labels,
            )
        )
    return rows


def _tidy_failures(tasks: list[ContainerRuns]) -> None:
    """A reboot is one failure however many containers it ends, and an init container that exits 0 holds nothing up."""
    for task in tasks:
        for run in task.lost_with_another:
            if run.cause is Cause.NODE_FAULT:
                run.is_failure, run.resolved_at = False, None
        if task.role is Role.INIT and task.runs and task.runs[-1].is_failure and task.runs[-1].exit_code == 0:
            task.runs[-1].resolved_at = task.runs[-1].finished_at


def _version_id(pod: Dossier, now: facts.Latest, owner: Dossier) -> str | None:
    if now.owner is None:
        return f"{pod.id}/1"
    first_seen = pod.get(facts.FIRST_SEEN) or now.seen
    if now.owner.kind not in owners.KINDS:
        digest = versions.pod_version(now.labels)
        return controller_revisions.version_of(owner, digest, first_seen) or f"{now.owner.id}/{digest}"
    return versions.version_of(owner, first_seen)


def _silences(pod: Allocation, node: Dossier) -> list[Sighting]:
    """A pod's own status stands still while its node is out of contact."""
    if pod.placed_at is None:
        return []
    changes = nodes.contact_since(node, pod.placed_at, pod.finished_at)
    if all(heard for _, heard in changes):
        return []
    return [Sighting(pod.id, max(at, pod.placed_at), at, None if heard else State.UNKNOWN) for at, heard in changes]
