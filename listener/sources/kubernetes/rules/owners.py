"""What owns pods: Jobs, ReplicaSets and the rest as job instances."""

import re
from typing import Any

import msgspec
from msgspec import Struct

from listener.model.causes import Cause
from listener.model.dossier import Dossier, Extraction, Links, Slot, highest, lowest
from listener.model.entries import Form
from listener.model.rows import Fault, Instance, Row
from listener.model.times import MINUTE, SECOND, Micros, from_text, plausible
from listener.model.words import State
from listener.sources.kubernetes.rules import payloads, tools, versions
from listener.sources.kubernetes.rules.runs import Seen
from listener.sources.kubernetes.rules.workflows import membership
from listener.sources.kubernetes.rules.workflows.matching import Run
from listener.streams.values import count, integer, texts

KINDS = ("Job", "ReplicaSet", "CronJob")
"""The owners that are recorded themselves. Any other is known by its pods alone."""

_decode = msgspec.json.Decoder(payloads.Owner).decode
# The controller deletes a failing Job's pods around the time that it writes the condition, before it in old releases.
_GIVING_UP = 30 * SECOND
_DELETED_JOB = re.compile(r"Deleted job \S+-(\d+)$")

DELETED_PODS = 1
"""The reach of an owner's evidence that concerns only those of its pods that it may have deleted or signalled."""


class Name(Struct, array_like=True):
    """An instance, and the job that it belongs to."""

    kind: str
    id: str
    name: str | None
    namespace: str | None
    job_kind: str
    job: str | None

    @property
    def subject(self) -> str:
        return f"{self.kind}/{self.id}"


class Description(Struct, array_like=True):
    created_at: Micros | None
    scheduled_for: Micros | None
    labels: dict[str, Any]


class Outcome(Struct, array_like=True):
    seen: Seen
    verdict: State | None
    at: Micros | None
    counts_running: bool = False
    """Its own status counts pods that run."""
    waits_for: str | None = None
    is_refused: bool = False
    """Its status says that it cannot create pods."""


class Refusal(Struct, array_like=True):
    """A CronJob could not create a Job."""

    cron_job: str
    """Its subject."""
    first: Micros
    last: Micros
    namespace: str | None
    name: str | None
    message: str | None


class GivingUp(Struct, array_like=True):
    since: Micros
    reason: str | None
    message: str | None


NAME = Slot("name", Name)
DESCRIPTION = Slot("description", Description)
SERIAL = Slot("serial", bool)
"""The Job runs one pod to completion, so each pod is a retry of the one before."""
OUTCOME = Slot("outcome", Outcome)
REMOVAL = Slot("removal", tuple[Seen, int, bool])
"""Where and when it went, and whether it was seen to be deleted."""
GIVING_UP = Slot("giving-up", GivingUp)
REFUSED_SINCE = Slot("refused", tuple[int, str | None, str | None])
REFUSED_LAST = Slot("refusal", tuple[int, str | None])
"""From the Events that say a pod could not be created: times, namespace, name and message."""
HAS_PODS = Slot("has-pods", bool)
FAILED_PODS = Slot("failed-pods", str)
"""Of a Job, by time and the pod's name: how it failed."""
INTERRUPTED = Slot("interrupted", tuple[str, int])
"""Of a Job that was deleted unfinished: its CronJob's subject, and the time that it was scheduled for."""
DELETED_JOBS = Slot("deleted-jobs", bool)
"""Of a CronJob, by their scheduled times: the Jobs that it deleted itself."""
LAST_LAUNCH = Slot("launch", int)
LAST_REFUSAL = Slot("refused-launch", int)
"""Of a CronJob: when it last created a Job, and when it last began to be refused one."""
REFUSAL = Slot("launch-refusal", Refusal)
"""Of the Event itself, so that the failure is pruned with the Event while the CronJob lives on."""


def note_pod(out: Extraction, pod: payloads.Metadata, run: Run | None) -> Name | None:
    """What a pod says of its owner, which stands until the owner is seen itself. A workflow's run replaces that."""
    owner, labels = pod.owner, texts(pod.labels)
    created_at = from_text(pod.creation_timestamp)
    if owner is None:
        if run is None:
            versions.note_pod_version(out, out.revision.id, pod.name, pod, "1")
        return None
    name = Name(owner.kind or "", owner.uid or "", owner.name, pod.namespace, owner.kind or "", owner.name)
    if run:
        name.job_kind, name.job = run.job_kind, run.job
        if owner.kind != "Job":
            return name
    suffix = f"-{labels.get('pod-template-hash')}"
    if owner.kind == "ReplicaSet" and owner.name and owner.name.endswith(suffix):
        name.job_kind, name.job = "Deployment", owner.name.removesuffix(suffix)
    rank = b"\0" + lowest(created_at or 0) + out.first
    out.note(NAME, name, rank, about=name.subject, reach=0)
    out.note(DESCRIPTION, Description(created_at, None, labels), rank, about=name.subject)
    if owner.kind not in KINDS:
        versions.note_pod_version(out, name.id, name.job, pod, versions.pod_version(labels))
    return name


def note_failed_pod(out: Extraction, job: Name, pod: str, at: Micros, how: str) -> None:
    out.note(FAILED_PODS, how, out.first, key=(at, pod), about=job.subject, reach=DELETED_PODS)


def links(subject: Dossier) -> Links:
    """A CronJob's Event names the Job that it deletes, but not its uid, so that Job has to look it up."""
    part = subject.get(membership.PART)
    own = Links(part.run.subject, membership.NO_REACH) if part else Links()
    if interrupted := subject.get(INTERRUPTED):
        return own._replace(node=interrupted[0], node_until=interrupted[1])
    refusal = subject.get(REFUSAL)
    return Links(node=refusal.cron_job) if refusal else own


def was_replaced(job: Dossier) -> bool:
    """A CronJob deletes an unfinished Job only under the concurrency policy Replace."""
    interrupted = job.get(INTERRUPTED)
    return bool(interrupted and job.linked and job.linked.get(DELETED_JOBS, (interrupted[1],)))


def extract(out: Extraction) -> None:
    revision = out.revision
    seen = (revision.epoch, revision.position)
    owner = _decode(revision.payload) if revision.form is not Form.ABSENT else payloads.Owner(payloads.Metadata())
    metadata, spec = owner.metadata, owner.spec or payloads.OwnerSpec()
    out.expect(metadata.namespace, metadata.name)
    if revision.form >= Form.DELETED or metadata.deletion_timestamp:
        deleted = revision.form is not Form.ABSENT
        at = from_text(metadata.deletion_timestamp) or revision.observed_at
        rank = b"\1" + out.first_in_epoch if deleted else b"\0" + out.last
        out.note(REMOVAL, (seen, at, deleted), rank, reach=0 if revision.kind == "CronJob" else None)
    if revision.form is Form.ABSENT:
        return
    top = metadata.owner if revision.kind != "CronJob" else None
    job_kind, job = (top.kind or "", top.name) if top else (revision.kind, metadata.name)
    name = Name(revision.kind, revision.id, metadata.name, metadata.namespace, job_kind, job)
    # Deleting a CronJob or a Deployment can orphan what it owned, which stays part of the same job.
    out.note(NAME, name, b"\2" + out.first if top else b"\1" + out.last, reach=0)
    created_at = from_text(metadata.creation_timestamp)
    status = owner.status or payloads.OwnerStatus()
    if revision.kind == "CronJob":
        versions.note_cron_version(out, metadata, created_at)
        if launched_at := from_text(status.last_schedule_time):
            out.note(LAST_LAUNCH, launched_at, highest(launched_at), reach=launched_at)
        return
    description = Description(created_at, _scheduled_for(metadata, top), texts(metadata.labels))
    out.note(DESCRIPTION, description, b"\1" + out.last)
    versions.note_template(out, metadata, spec)
    if revision.kind == "Job":
        _extract_job(out, metadata, spec, status, description.scheduled_for)
    else:
        _extract_replica_set(out, metadata, spec, status)


def _extract_replica_set(
    out: Extraction, metadata: payloads.Metadata, spec: payloads.OwnerSpec, status: payloads.OwnerStatus
) -> None:
    revision = out.revision
    outcome = Outcome((revision.epoch, revision.position), None, None, count(status.ready_replicas) > 0)
    if integer(spec.replicas) == 0:
        outcome.verdict, outcome.at = State.STOPPED, revision.observed_at
    for condition in status.conditions or []:
        if condition.type == "ReplicaFailure" and condition.holds and condition.reason == "FailedCreate":
            outcome.is_refused = True
            at = from_text(condition.last_transition_time) or revision.observed_at
            out.note(REFUSED_SINCE, (at, metadata.namespace, metadata.name), lowest(at))
            out.note(REFUSED_LAST, (at, condition.message), highest(at))
    out.note(OUTCOME, outcome, out.last)


def _scheduled_for(metadata: payloads.Metadata, top: payloads.Reference | None) -> Micros | None:
    if top is None or top.kind != "CronJob":
        return None
    # Before 1.28 only the name tells: the CronJob's, and the minutes since 1970.
    minutes = integer((metadata.name or "").removeprefix(f"{top.name}-"))
    annotated = from_text((metadata.annotations or {}).get("batch.kubernetes.io/cronjob-scheduled-timestamp"))
    return annotated or (plausible(minutes * MINUTE) if minutes else None)


def _extract_job(
    out: Extraction,
    metadata: payloads.Metadata,
    spec: payloads.OwnerSpec,
    status: payloads.OwnerStatus,
    scheduled_for: Micros | None,
) -> None:
    conditions = {condition.type: condition for condition in status.conditions or [] if condition.holds}
    ended = conditions.get("Failed") or conditions.get("Complete")
    verdict = None if ended is None else State.FAILED if ended.type == "Failed" else State.SUCCEEDED
    at = from_text(ended.last_transition_time) if ended else None
    # Releases before 1.24 don't count the ready pods.
    counts_running = count(status.active if status.ready is None else status.ready) > 0
    outcome = Outcome((out.revision.epoch, out.revision.position), verdict, at, counts_running)
    if spec.suspend and ended is None:
        queue = (metadata.labels or {}).get(tools.KUEUE_QUEUE_LABEL)
        outcome.waits_for = "the Job is suspended" + (f" until Kueue admits it from the queue {queue}" if queue else "")
    out.note(OUTCOME, outcome, out.last)
    if (suspended := conditions.get("Suspended")) and (since := from_text(suspended.last_transition_time)):
        notice = tools.Notice(Cause.REQUESTED, "its Job was suspended", is_vague=True)
        out.note(tools.NOTICES, notice, out.first, key=(since, ""), reach=DELETED_PODS)
    met = conditions.get("SuccessCriteriaMet")
    if met and met.reason == "SuccessPolicy" and (since := from_text(met.last_transition_time)):
        notice = tools.Notice(Cause.SIBLING, "its Job had met its success policy, and no longer needed the pod")
        out.note(tools.NOTICES, notice, out.first, key=(since, "success"), reach=DELETED_PODS)
    is_deleted = out.revision.form is Form.DELETED or metadata.deletion_timestamp
    ended_at = at or (out.revision.observed_at if is_deleted else None)
    membership.note_job(out, metadata, spec, membership.Member(ended_at, outcome.waits_for))
    if is_deleted and ended is None and scheduled_for and metadata.owner:
        out.note(INTERRUPTED, (f"CronJob/{metadata.owner.uid}", scheduled_for), out.first, reach=DELETED_PODS)
    out.note(SERIAL, count(spec.parallelism) <= 1 and count(spec.completions) <= 1, out.first, reach=0)
    if failing := conditions.get("FailureTarget") or conditions.get("Failed"):
        since = (from_text(failing.last_transition_time) or out.revision.observed_at) - _GIVING_UP
        started_at = from_text(status.start_time)
        if failing.reason == "DeadlineExceeded" and started_at and spec.active_deadline_seconds:
            since = started_at + (count(spec.active_deadline_seconds) - 1) * SECOND
        out.note(GIVING_UP, GivingUp(since, failing.reason, failing.message), b"\1" + out.first, reach=0)


def note_event(out: Extraction, about: payloads.Reference, event: payloads.Event, first: Micros, last: Micros) -> None:
    subject, message = f"{about.kind}/{about.uid}", event.message or event.note
    if about.kind == "CronJob":
        _note_cron_event(out, event.reason, Refusal(subject, first, last, about.namespace, about.name, message))
    elif event.reason == "FailedCreate":
        out.note(REFUSED_SINCE, (first, about.namespace, about.name), lowest(first), about=subject)
        out.note(REFUSED_LAST, (last, message), highest(last), about=subject)
    elif about.kind == "Job" and event.reason in ("DeadlineExceeded", "BackoffLimitExceeded"):
        giving_up = GivingUp(first - _GIVING_UP, event.reason, message)
        out.note(GIVING_UP, giving_up, b"\0" + out.first, about=subject, reach=0)


def _note_cron_event(out: Extraction, reason: str | None, said: Refusal) -> None:
    subject, message = said.cron_job, said.message or ""
    # A Job that already exists was launched: the controller merely acted on an outdated cache.
    if reason == "FailedCreate" and not message.endswith("already exists"):
        out.note(REFUSAL, said, out.last)
        out.note(LAST_REFUSAL, said.first, highest(said.first), about=subject, reach=said.first)
    elif reason == "SuccessfulCreate":
        out.note(LAST_LAUNCH, said.last, highest(said.last), about=subject, reach=said.last)
    elif reason == "SuccessfulDelete":
        job = _DELETED_JOB.search(message)
        if job and (scheduled_for := plausible(count(job[1]) * MINUTE)):
            out.note(DELETED_JOBS, True, b"", key=(scheduled_for,), about=subject, reach=scheduled_for)


def diagnose_refusal(event: Dossier, cron_job: Dossier) -> list[Row]:
    """A refusal stands until the CronJob launches a Job, is refused anew or goes. It then ends at its last repeat."""
    refusal = event.get(REFUSAL)
    if refusal is None:
        return []
    at = refusal.first
    has_launched = (cron_job.get(LAST_LAUNCH) or 0) >= at - at % MINUTE
    is_over = has_launched or (cron_job.get(LAST_REFUSAL) or 0) > at or cron_job.get(REMOVAL) is not None
    fault = Fault(
        id=f"{event.id}/placement",
        at=at,
        resolved_at=max(at, refusal.last) if is_over else None,
        namespace=refusal.namespace,
        job=refusal.name,
        cause=Cause.SETUP_FAILED,
        message=refusal.message,
    )
    return [fault]


def diagnose(owner: Dossier) -> list[Row]:
    name, description = owner.get(NAME), owner.get(DESCRIPTION)
    refused = owner.get(REFUSED_SINCE)
    if name is None and refused:
        name = Name(owner.kind, owner.id, refused[2], refused[1], owner.kind, refused[2])
    if name is None or (description is None and refused is None):
        return []
    description = description or Description(refused[0] if refused else None, None, {})
    instance, outcome = _instance(owner, name, description), owner.get(OUTCOME)
    rows: list[Row] = [instance]
    rows += versions.diagnose(owner, name.namespace, name.job, description.created_at)
    if refused and (last := owner.get(REFUSED_LAST)):
        rows.append(
            Fault(
                id=f"{owner.id}/placement",
                at=refused[0],
                retried_at=None if outcome and outcome.is_refused else last[0],
                namespace=name.namespace,
                job=name.job,
                job_instance_id=owner.id,
                cause=Cause.SETUP_FAILED,
                message=last[1],
            )
        )
    elif instance.verdict is State.FAILED and not owner.get(HAS_PODS):
        rows.append(_failure_without_pods(instance, owner.get(GIVING_UP)))
    return rows


def _failure_without_pods(job: Instance, giving_up: GivingUp | None) -> Fault:
    said = ": ".join(filter(None, [giving_up.reason, giving_up.message])) if giving_up else ""
    return Fault(
        id=f"{job.id}/outcome",
        at=job.finished_at,
        resolved_at=job.finished_at,
        namespace=job.namespace,
        job=job.job,
        job_instance_id=job.id,
        cause=Cause.EXIT_CODE if "failed with exit code" in said else job.cause or Cause.UNKNOWN,
        message=f"{said or 'the Job failed'} (none of its pods was recorded)",
    )


def _instance(owner: Dossier, name: Name, description: Description) -> Instance:
    instance = Instance(
        id=owner.id,
        namespace=name.namespace,
        job=name.job,
        job_kind=name.job_kind,
        name=name.name,
        scheduled_for=description.scheduled_for,
        submitted_at=description.created_at,
        labels=description.labels,
    )
    outcome, removal, giving_up = owner.get(OUTCOME), owner.get(REMOVAL), owner.get(GIVING_UP)
    if outcome is None:
        return instance
    instance.active, instance.verdict, instance.finished_at = outcome.verdict is None, outcome.verdict, outcome.at
    instance.counts_running, instance.waits_for = outcome.counts_running, outcome.waits_for
    if outcome.verdict is State.FAILED:
        instance.cause = Cause.DEADLINE if giving_up and giving_up.reason == "DeadlineExceeded" else Cause.UNKNOWN
    elif outcome.verdict is State.STOPPED:
        instance.cause = Cause.REQUESTED
    elif outcome.verdict is None and removal and _still_removed(removal, outcome.seen):
        instance.active, instance.finished_at = False, removal[1]
        if removal[2]:
            instance.verdict, instance.cause = State.STOPPED, Cause.REQUESTED
    return instance


def _still_removed(removal: tuple[Seen, int, bool], last_seen: Seen) -> bool:
    """A deletion stands unless a restore undid it; an absence, unless the object showed again."""
    seen, _, deleted = removal
    return seen[0] >= last_seen[0] if deleted else seen >= last_seen
