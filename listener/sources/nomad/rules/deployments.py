"""Nomad's deployments as rollouts."""

import msgspec
from msgspec import Struct

from listener.model.dossier import Dossier, Extraction, Slot
from listener.model.entries import Form
from listener.model.rows import Rollout, Row
from listener.model.times import Micros, from_nanos, latest
from listener.model.words import RolloutState
from listener.sources.nomad.rules import jobs, payloads
from listener.streams.values import count

_ENDS = {"successful": RolloutState.SUCCEEDED, "failed": RolloutState.FAILED, "cancelled": RolloutState.CANCELLED}


class _Payload(Struct):
    Namespace: str | None = None
    JobID: str | None = None
    JobVersion: payloads.Number = None
    JobCreateIndex: payloads.Number = None
    Status: str | None = None
    StatusDescription: str | None = None
    CreateIndex: payloads.Number = None
    CreateTime: payloads.Number = None
    ModifyTime: payloads.Number = None


class Latest(Struct, array_like=True):
    seen: tuple[int, int]
    namespace: str
    job_id: str
    instance_id: str
    version: int
    status: str | None
    description: str | None


LATEST = Slot("latest", Latest)
START = Slot("start", int)
WAS_RUNNING = Slot("running", bool)
END = Slot("end", tuple[int, int | None])
"""When it was first seen to have ended, and the ModifyTime that it had then."""
ABSENCE = Slot("absence", tuple[int, int])

_decode = msgspec.json.Decoder(_Payload).decode


def extract(out: Extraction) -> None:
    revision = out.revision
    seen = (revision.epoch, revision.position)
    if revision.form is Form.ABSENT:
        out.expect(None, None)
        out.note(ABSENCE, seen, out.last)
        return
    deployment = _decode(revision.payload)
    namespace, job_id, has_ended = deployment.Namespace or "default", deployment.JobID or "", deployment.Status in _ENDS
    out.expect(namespace, None, listed=not has_ended)
    now = Latest(
        seen=seen,
        namespace=namespace,
        job_id=job_id,
        instance_id=jobs.instance_id_of(f"{namespace}/{job_id}", count(deployment.JobCreateIndex), revision.lineage),
        version=count(deployment.JobVersion),
        status=deployment.Status,
        description=deployment.StatusDescription,
    )
    out.note(LATEST, now, out.last)
    # Nomad 1.7 and older put no times in a deployment.
    is_new = revision.position == count(deployment.CreateIndex)
    if started_at := from_nanos(deployment.CreateTime) or (revision.observed_at if is_new else None):
        out.note(START, started_at, out.first)
    if has_ended:
        out.note(END, (revision.observed_at, from_nanos(deployment.ModifyTime)), out.first_in_epoch)
    else:
        out.note(WAS_RUNNING, True, out.first)


def diagnose(deployment: Dossier) -> list[Row]:
    now = deployment.get(LATEST)
    if now is None:
        return []
    rollout = Rollout(
        id=deployment.id,
        namespace=now.namespace,
        job=jobs.name_of(now.job_id),
        version=now.version,
        job_version_id=jobs.version_id_of(now.instance_id, now.version),
        previous_version_id=jobs.version_id_of(now.instance_id, now.version - 1) if now.version else None,
        job_instance_id=now.instance_id,
        started_at=deployment.get(START),
        state=_ENDS.get(now.status or "", RolloutState.RUNNING),
        reason=now.description or None,
    )
    if rollout.state is not RolloutState.RUNNING:
        finished_at = _finished_at(deployment)
        rollout.finished_at = finished_at and latest(finished_at, rollout.started_at)
    elif (absence := deployment.get(ABSENCE)) and absence >= now.seen:
        rollout.state = rollout.reason = None
    if rollout.state is RolloutState.SUCCEEDED:
        rollout.reason = None
    return [rollout]


def _finished_at(deployment: Dossier) -> Micros | None:
    """Nomad 1.11 sets ModifyTime to 0 at the end, so only a recording that saw the deployment run can date that."""
    observed_at, modified_at = deployment.get(END) or (None, None)
    return modified_at or (observed_at if deployment.get(WAS_RUNNING) else None) or None
