"""What owns pods: Jobs, ReplicaSets and the rest as job instances."""

from typing import Any

import msgspec
from msgspec import Struct

from listener.model.causes import Cause
from listener.model.dossier import Dossier, Extraction, Slot, highest, lowest
from listener.model.entries import Form
from listener.model.rows import Fault, Instance, Row
from listener.model.times import MINUTE, SECOND, Micros, from_text, plausible
from listener.model.words import State
from listener.sources.kubernetes.rules import payloads, versions
from listener.sources.kubernetes.rules.runs import Seen
from listener.streams.values import count, integer, texts

KINDS = ("Job", "ReplicaSet", "CronJob")
"""The owners that are recorded themselves. Any other is known by its pods alone."""

_decode = msgspec.json.Decoder(payloads.Owner).decode
# The controller deletes a failing Job's pods around the time that it writes the condition, before it in old releases.
_GIVING_UP = 30 * SECOND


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


def note_pod(out: Extraction, pod: payloads.Metadata) -> Name | None:
    """What a pod says of its owner, which stands until the owner is seen itself."""
    owner, labels = pod.owner, texts(pod.labels)
    created_at = from_text(pod.creation_timestamp)
    if owner is None:
        versions.note_pod_version(out, out.revision.id, pod.name, pod, "1")
        return None
    name = Name(owner.kind or "", owner.uid or "", owner.name, pod.namespace, owner.kind or "", owner.name)
    suffix = f"-{labels.get('pod-template-hash')}"
    if owner.kind == "ReplicaSet" and owner.name and owner.name.endswith(suffix):
        name.job_kind, name.job = "Deployment", owner.name.removesuffix(suffix)
    rank = b"\0" + lowest(created_at or 0) + out.first
    out.note(NAME, name, rank, about=name.subject, reach=0)
    out.note(DESCRIPTION, Description(created_at, None, labels), rank, about=name.subject)
    if owner.kind not in KINDS:
        versions.note_pod_version(out, name.id, name.job, pod, versions.pod_version(labels))
    return name


def extract(out: Extraction) -> None:
    revision = out.revision
    seen = (revision.epoch, revision.position)
    owner = _decode(revision.payload) if revision.form is not Form.ABSENT else payloads.Owner(payloads.Metadata())
    metadata, spec = owner.metadata, owner.spec or payloads.OwnerSpec()
    out.expect(metadata.namespace, metadata.name)
    if revision.form >= Form.DELETED or metadata.deletion_timestamp:
        deleted = revision.form is not Form.ABSENT
        at = from_text(metadata.deletion_timestamp) or revision.observed_at
        out.note(REMOVAL, (seen, at, deleted), b"\1" + out.first_in_epoch if deleted else b"\0" + out.last)
    if revision.form is Form.ABSENT:
        return
    top = metadata.owner if revision.kind != "CronJob" else None
    job_kind, job = (top.kind or "", top.name) if top else (revision.kind, metadata.name)
    name = Name(revision.kind, revision.id, metadata.name, metadata.namespace, job_kind, job)
    # Deleting a CronJob or a Deployment can orphan what it owned, which stays part of the same job.
    out.note(NAME, name, b"\2" + out.first if top else b"\1" + out.last, reach=0)
    created_at = from_text(metadata.creation_timestamp)
    if revision.kind == "CronJob":
        versions.note_cron_version(out, metadata, created_at)
        return
    description = Description(created_at, _scheduled_for(metadata, top), texts(metadata.labels))
    out.note(DESCRIPTION, description, b"\1" + out.last)
    versions.note_template(out, metadata, spec)
    if revision.kind == "Job":
        _extract_job(out, spec, owner.status or payloads.OwnerStatus())
    else:
        retired = integer(spec.replicas) == 0
        out.note(
            OUTCOME,
            Outcome(seen, State.STOPPED, revision.observed_at) if retired else Outcome(seen, None, None),
            out.last,
        )


def _scheduled_for(metadata: payloads.Metadata, top: payloads.Reference | None) -> Micros | None:
    if top is None or top.kind != "CronJob":
        return None
    # Before 1.28 only the name tells: the CronJob's, and the minutes since 1970.
    minutes = integer((metadata.name or "").removeprefix(f"{top.name}-"))
    annotated = from_text((metadata.annotations or {}).get("batch.kubernetes.io/cronjob-scheduled-timestamp"))
    return annotated or (plausible(minutes * MINUTE) if minutes else None)


def _extract_job(out: Extraction, spec: payloads.OwnerSpec, status: payloads.OwnerStatus) -> None:
    conditions = {condition.type: condition for condition in status.conditions or [] if condition.holds}
    ended = conditions.get("Failed") or conditions.get("Complete")
    verdict = None if ended is None else State.FAILED if ended.type == "Failed" else State.SUCCEEDED
    at = from_text(ended.last_transition_time) if ended else None
    out.note(OUTCOME, Outcome((out.revision.epoch, out.revision.position), verdict, at), out.last)
    out.note(SERIAL, count(spec.parallelism) <= 1 and count(spec.completions) <= 1, out.first, reach=0)
    if failing := conditions.get("FailureTarget") or conditions.get("Failed"):
        since = (from_text(failing.last_transition_time) or out.revision.observed_at) - _GIVING_UP
        started_at = from_text(status.start_time)
        if failing.reason == "DeadlineExceeded" and started_at and spec.active_deadline_seconds:
            since = started_at + (count(spec.active_deadline_seconds) - 1) * SECOND
        out.note(GIVING_UP, GivingUp(since, failing.reason, failing.message), b"\1" + out.first, reach=0)


def note_event(out: Extraction, about: payloads.Reference, event: payloads.Event, first: Micros, last: Micros) -> None:
    subject, message = f"{about.kind}/{about.uid}", event.message or event.note
    if event.reason == "FailedCreate" and about.kind != "CronJob":
        out.note(REFUSED_SINCE, (first, about.namespace, about.name), lowest(first), about=subject)
        out.note(REFUSED_LAST, (last, message), highest(last), about=subject)
    elif about.kind == "Job" and event.reason in ("DeadlineExceeded", "BackoffLimitExceeded"):
        giving_up = GivingUp(first - _GIVING_UP, event.reason, message)
        out.note(GIVING_UP, giving_up, b"\0" + out.first, about=subject, reach=0)


def diagnose(owner: Dossier) -> list[Row]:
    name, description = owner.get(NAME), owner.get(DESCRIPTION)
    refused = owner.get(REFUSED_SINCE)
    if name is None and refused:
        name = Name(owner.kind, owner.id, refused[2], refused[1], owner.kind, refused[2])
    if name is None or (description is None and refused is None):
        return []
    description = description or Description(refused[0] if refused else None, None, {})
    rows: list[Row] = [_instance(owner, name, description)]
    rows += versions.diagnose(owner, name.namespace, name.job, description.created_at)
    if refused and (last := owner.get(REFUSED_LAST)):
        rows.append(
            Fault(
                id=f"{owner.id}/placement",
                at=refused[0],
                retried_at=last[0],
                namespace=name.namespace,
                job=name.job,
                job_instance_id=owner.id,
                cause=Cause.SETUP_FAILED,
                message=last[1],
            )
        )
    return rows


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
