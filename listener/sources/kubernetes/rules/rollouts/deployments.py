"""A Deployment's rollouts.

Its ReplicaSets show when each began, and which version it brings. They also show a success well enough where the
Deployment is not recorded. Only the Deployment shows a missed deadline.
"""

import re

from msgspec import Struct

from listener.model.dossier import Dossier, Extraction, Slot
from listener.model.entries import Form
from listener.model.rows import Document, Rollout, Row
from listener.model.times import Micros, from_text
from listener.model.words import RolloutState
from listener.sources.kubernetes.rules.payloads import Metadata
from listener.sources.kubernetes.rules.rollouts import workloads
from listener.sources.kubernetes.rules.rollouts.workloads import Report, Spec, Status
from listener.sources.kubernetes.rules.runs import Seen
from listener.streams.values import count, integer

_NAMED_SET = re.compile(r'[Rr]eplica ?[Ss]et "([^"]+)"')


class ReplicaSet(Struct, array_like=True):
    id: str
    name: str | None
    version_id: str | None
    created_at: Micros | None
    restores: int | None
    """The number that it had before a rollback took it up again."""


class Mark(Struct, array_like=True):
    """One moment of a revision. They are one series, so that all of a revision's are archived together."""

    report: Report
    namespace: str | None
    job: str | None
    replica_set: ReplicaSet | None = None
    wants_pods: bool = False


MARKS = Slot("marks", Mark, keep=8)
"""By the revision's number, a kind of moment, and the ReplicaSet that a condition names."""
_SET_FIRST, _SET_LAST, _SET_SHORT, _SET_FULL, _SET_BUSY = "set", "set-last", "set-short", "set-full", "set-busy"
_FIRST, _LAST, _DONE, _STUCK = "first", "last", "done", "stuck"

Marks = dict[tuple[str, str], Mark]


def _annotation(metadata: Metadata, name: str) -> object:
    return (metadata.annotations or {}).get(f"deployment.kubernetes.io/{name}")


def extract_replica_set(out: Extraction) -> None:
    """Call it after the ReplicaSet's own rules, whose document names the version."""
    revision = out.revision
    if revision.form is Form.ABSENT:
        return
    replica_set = workloads.decode(revision.payload)
    metadata, status = replica_set.metadata, replica_set.status or Status()
    owner, number = metadata.owner, count(_annotation(metadata, "revision"))
    if owner is None or owner.kind != "Deployment" or not number:
        return
    report = Report((revision.epoch, revision.position), revision.observed_at or None)

    def note(moment: str, rank: bytes, own: ReplicaSet | None = None) -> None:
        mark = Mark(report, metadata.namespace, owner.name, own, replica_set.replicas > 0)
        out.note(MARKS, mark, rank, key=(number, moment, ""), about=f"Deployment/{owner.uid}")

    version_id = next((row.id for row in out.rows if isinstance(row, Document)), None)
    restores = count(str(_annotation(metadata, "revision-history") or "").rpartition(",")[2]) or None
    created_at = from_text(metadata.creation_timestamp)
    note(_SET_FIRST, out.first, ReplicaSet(revision.id, metadata.name, version_id, created_at, restores))
    note(_SET_LAST, out.last)
    wanted = integer(_annotation(metadata, "desired-replicas"))
    if wanted is not None and min(replica_set.replicas, count(status.available_replicas)) >= wanted:
        note(_SET_FULL, out.first)
    elif replica_set.replicas > 0:
        note(_SET_SHORT, out.first)
    if count(status.replicas) > 0:
        note(_SET_BUSY, out.last)


def extract(out: Extraction) -> None:
    deployment, revision = workloads.read(out), out.revision
    number = count(_annotation(deployment.metadata, "revision")) if deployment else 0
    if deployment is None or not number:
        return
    metadata, status, wanted = deployment.metadata, deployment.status or Status(), deployment.replicas
    conditions = {condition.type: condition for condition in status.conditions or []}
    progress, refusal = conditions.get("Progressing") or workloads.Progress(), conditions.get("ReplicaFailure")
    # lastTransitionTime stands still from one good rollout to the next.
    progressed_at = from_text(progress.last_update_time)
    named = match[1] if (match := _NAMED_SET.search(progress.message or "")) else ""
    updated, available = count(status.updated_replicas), count(status.available_replicas)

    def note(moment: str, rank: bytes, at: Micros | None, reason: str | None = None, replica_set: str = "") -> None:
        report = Report((revision.epoch, revision.position), at, reason, deployment.is_outdated)
        out.note(MARKS, Mark(report, metadata.namespace, metadata.name), rank, key=(number, moment, replica_set))

    reason = workloads.pod_counts(updated, available, wanted)
    if (deployment.spec or Spec()).paused:
        reason = "it is paused"
    elif refusal and refusal.holds and refusal.message:
        reason = refusal.message
    note(_LAST, out.last, revision.observed_at, reason)
    is_new = progress.reason in ("NewReplicaSetCreated", "FoundNewReplicaSet")
    note(_FIRST, out.first, progressed_at if is_new else None)
    if deployment.is_outdated:
        return
    if wanted == updated == count(status.replicas) <= available:
        note(_DONE, out.first_in_epoch, revision.observed_at or None)
    if progress.reason == "NewReplicaSetAvailable" and named:
        note(_DONE, out.first_in_epoch, progressed_at, replica_set=named)
    elif progress.reason == "ProgressDeadlineExceeded":
        reason = f"its progress deadline passed: {reason}"
        note(_STUCK, out.first_in_epoch, progressed_at or revision.observed_at, reason, named)


def diagnose(deployment: Dossier) -> list[Row]:
    revisions: dict[int, Marks] = {}
    for (number, moment, replica_set), mark in deployment.recent(MARKS):
        revisions.setdefault(int(number), {})[str(moment), str(replica_set)] = mark
    rollouts = [_begin(deployment, number, revisions) for number in revisions]
    for rollout, following in zip(rollouts, [*rollouts[1:], None], strict=False):
        _conclude(rollout, deployment, revisions, following)
    # The oldest at hand lacks its predecessor. Its row was written while that was at hand too.
    return [*rollouts[deployment.is_trimmed(MARKS) :]]


def _replica_set(marks: Marks) -> ReplicaSet | None:
    first = marks.get((_SET_FIRST, ""))
    return first.replica_set if first else None


def _begin(deployment: Dossier, number: int, revisions: dict[int, Marks]) -> Rollout:
    marks, earlier = revisions[number], revisions.get(number - 1, {})
    own, previous = _replica_set(marks), _replica_set(earlier)
    first, last = marks.get((_SET_FIRST, "")) or marks[_FIRST, ""], marks.get((_SET_LAST, ""))
    started_at = own.created_at if own else first.report.at
    if own and own.restores:
        # Nothing dates a rollback. A recording that knew the ReplicaSet by its old number saw it happen.
        is_witnessed = deployment.get(MARKS, (own.restores, _SET_FIRST, "")) is not None
        started_at = first.report.at if is_witnessed else None
    return Rollout(
        id=f"{deployment.id}/{number}",
        namespace=first.namespace,
        job=first.job,
        version=number,
        job_version_id=own.version_id if own else None,
        previous_version_id=previous.version_id if previous else None,
        job_instance_id=own.id if own and last and last.wants_pods else None,
        started_at=started_at,
        state=RolloutState.RUNNING,
        is_rollback=bool(own and own.restores),
        restores=own.restores if own else None,
    )


def _condition(moment: str, marks: Marks, earlier: Marks) -> Report | None:
    """After a rollback or a change, the condition Progressing goes on telling of the ReplicaSet before."""
    own = _replica_set(marks)
    inherited = {name for kind, name in earlier if kind in (_DONE, _STUCK) and name}
    for (kind, name), mark in marks.items():
        if kind == moment and name and (name == own.name if own else name not in inherited):
            return mark.report
    return None


def _conclude(rollout: Rollout, deployment: Dossier, revisions: dict[int, Marks], following: Rollout | None) -> None:
    marks, earlier = revisions[rollout.version], revisions.get(rollout.version - 1, {})
    reports = {moment: mark.report for (moment, name), mark in marks.items() if not name}
    last, stuck = reports.get(_LAST), _condition(_STUCK, marks, earlier) or reports.get(_STUCK)
    if done := _condition(_DONE, marks, earlier):
        workloads.finish(rollout, RolloutState.SUCCEEDED, done.at)
    elif done := reports.get(_DONE):
        workloads.finish(rollout, RolloutState.SUCCEEDED, done.at if reports[_FIRST].seen < done.seen else None)
    elif stuck:
        workloads.finish(rollout, RolloutState.FAILED, stuck.at, stuck.reason)
    elif (full := reports.get(_SET_FULL)) and (last is None or following):
        is_witnessed = reports[_SET_FIRST].seen < full.seen or (rollout.is_rollback and rollout.started_at)
        workloads.finish(rollout, RolloutState.SUCCEEDED, full.at if is_witnessed else None)
    else:
        rollout.reason = last.reason if last else None
        handover = _first_seen(revisions[following.version]) if following else (0, 0)
        short, busy = reports.get(_SET_SHORT), reports.get(_SET_BUSY)
        saw_handover = (last and last.is_outdated) or (short and busy and short.seen < handover < busy.seen)
        workloads.cut_short(rollout, deployment, following, saw_handover=bool(saw_handover))


def _first_seen(marks: Marks) -> Seen:
    return min(mark.report.seen for mark in marks.values())
