"""The rollouts of StatefulSets and DaemonSets. They have no deadline, so none fails: it runs until it is replaced."""

from bisect import bisect_right

from msgspec import Struct

from listener.model.dossier import ArchivedError, Dossier, Extraction, Slot
from listener.model.rows import Rollout
from listener.model.times import from_text
from listener.model.words import RolloutState
from listener.sources.kubernetes.rules import owners
from listener.sources.kubernetes.rules.rollouts import controller_revisions, workloads
from listener.sources.kubernetes.rules.rollouts.workloads import Report, RollingUpdate, Spec, Status, Strategy, Workload
from listener.streams.values import count, texts


class Mark(Struct, array_like=True):
    report: Report
    digest: str | None
    """The hash that a StatefulSet is bringing its pods to. A DaemonSet doesn't say."""


MARKS = Slot("marks", Mark, keep=32)
"""By the generation that the status tells of, and a kind of moment. Scaling raises the generation too."""
_FIRST, _LAST, _DONE = "first", "last", "done"


def extract(out: Extraction) -> None:
    workload, revision = workloads.read(out), out.revision
    if workload is None:
        return
    metadata, status = workload.metadata, workload.status or Status()
    name = owners.Name(revision.kind, revision.id, metadata.name, metadata.namespace, revision.kind, metadata.name)
    out.note(owners.NAME, name, b"\1" + out.last, reach=0)
    description = owners.Description(from_text(metadata.creation_timestamp), None, texts(metadata.labels))
    out.note(owners.DESCRIPTION, description, b"\1" + out.last)
    if not (generation := count(status.observed_generation)):
        return
    is_done, reason = _progress(revision.kind, workload)
    report = Report((revision.epoch, revision.position), revision.observed_at or None, reason, workload.is_outdated)
    mark = Mark(report, status.update_revision)
    out.note(MARKS, mark, out.first, key=(generation, _FIRST))
    out.note(MARKS, mark, out.last, key=(generation, _LAST))
    if is_done and not workload.is_outdated:
        out.note(MARKS, mark, out.first_in_epoch, key=(generation, _DONE))


def _progress(kind: str, workload: Workload) -> tuple[bool, str | None]:
    """Go by the counts. After an undo, a StatefulSet's two revisions are equal while the bad pod stays."""
    status, strategy = workload.status or Status(), (workload.spec or Spec()).update_strategy or Strategy()
    held_back = 0
    if kind == "DaemonSet":
        wanted, updated = count(status.desired_number_scheduled), count(status.updated_number_scheduled)
        available = count(status.number_available)
    else:
        wanted, updated = workload.replicas, count(status.updated_replicas)
        available = count(status.ready_replicas if status.available_replicas is None else status.available_replicas)
        held_back = min(count((strategy.rolling_update or RollingUpdate()).partition), wanted)
    if updated >= wanted - held_back and available >= wanted:
        return (
            True,
            f"its partition leaves {wanted - updated} of {wanted} pods as they were" if updated < wanted else None,
        )
    counts = workloads.pod_counts(updated, available, wanted)
    return (
        False,
        f"{counts}; under OnDelete, a pod is updated only when it is deleted"
        if strategy.type == "OnDelete"
        else counts,
    )


def diagnose(owner: Dossier) -> list[Rollout]:
    versions = controller_revisions.versions_of(owner)
    marks = [(str(key[1]), mark) for key, mark in owner.recent(MARKS)]
    if not versions:
        return []
    rollouts = [
        Rollout(
            id=f"{owner.id}/{version.number}",
            namespace=version.first.namespace,
            job=version.first.job,
            version=version.number,
            job_version_id=version.id,
            previous_version_id=previous.id if previous and previous.number == version.number - 1 else None,
            started_at=version.valid_from,
            state=RolloutState.RUNNING,
            is_rollback=version.is_rollback,
            restores=version.restores,
        )
        for previous, version in zip([None, *versions], versions, strict=False)
    ]
    # The controller writes a ControllerRevision before any status that tells of it.
    starts = sorted((version.first.seen, place) for place, version in enumerate(versions))
    reports: list[list[tuple[str, Report]]] = [[] for _ in versions]
    for moment, mark in marks:
        begun = [place for _, place in starts[: bisect_right(starts, (mark.report.seen, len(versions)))]]
        fitting = [place for place in begun if mark.digest in (None, versions[place].digest)]
        if fitting:
            reports[max(fitting)].append((moment, mark.report))
    for rollout, own, following in zip(rollouts, reports, [*rollouts[1:], None], strict=True):
        _conclude(rollout, owner, own, following)
    if not owner.is_trimmed(MARKS):
        return rollouts
    # Success is final. If the oldest generation at hand had it, then no row that began before that can change.
    if owner.fresh(controller_revisions.REVISIONS) or marks[0][0] != _DONE:
        raise ArchivedError(owner.subject)
    oldest = marks[0][1].report.seen
    return [rollout for rollout, version in zip(rollouts, versions, strict=True) if version.first.seen > oldest]


def _conclude(rollout: Rollout, owner: Dossier, reports: list[tuple[str, Report]], following: Rollout | None) -> None:
    in_order = sorted((report for _, report in reports), key=lambda report: report.seen)
    if done := min((report for moment, report in reports if moment == _DONE), key=lambda r: r.seen, default=None):
        is_witnessed = in_order[0].seen < done.seen or (rollout.restores and rollout.started_at)
        workloads.finish(rollout, RolloutState.SUCCEEDED, done.at if is_witnessed else None, done.reason)
    elif owner.get(workloads.LAST_SEEN) is None:
        workloads.finish(rollout, None, None)
    else:
        last = in_order[-1] if in_order else None
        rollout.reason = last.reason if last else None
        workloads.cut_short(rollout, owner, following, saw_handover=bool(last and last.is_outdated))
