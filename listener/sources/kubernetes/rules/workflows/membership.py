"""A workflow's run as a job instance, which is known from its pods and Jobs alone."""

import hashlib
from typing import Any

import msgspec
from msgspec import Struct, structs

from listener.model.causes import Cause
from listener.model.dossier import Dossier, Extraction, Slot, lowest
from listener.model.rows import Allocation, Fault, Instance, JobVersion, Row
from listener.model.times import Micros, from_text
from listener.sources.kubernetes.rules import payloads, tools, versions
from listener.sources.kubernetes.rules.workflows.matching import Part, Run, part_of
from listener.streams.decoding import mapping
from listener.streams.values import texts


class Beginning(Struct, array_like=True):
    run: Run
    created_at: Micros | None
    labels: dict[str, Any]


class Member(Struct, array_like=True):
    """A Job of a run."""

    ended_at: Micros | None
    waits_for: str | None


PART = Slot("part", Part)
"""Of a pod or a Job."""
VERSION = Slot("step-version", str)
BEGINNING = Slot("beginning", Beginning)
"""Of a run, from its oldest pod or Job."""
MEMBERS = Slot("members", Member, keep=10_000)

NO_REACH = -1
"""For a link that only ties a subject to its run, which no evidence about the run can change."""


def note_pod(out: Extraction, pod: payloads.Metadata, spec: payloads.PodSpec) -> Run | None:
    """Returns the pod's run, as far as it knows that itself."""
    if (part := part_of(pod, out.own.workflows)) is None:
        return None
    out.note(PART, part, out.first, reach=0)
    if part.defers:
        return part.run
    _note_beginning(out, part.run, pod)
    if pod.owner and pod.owner.kind == "Job":
        out.note(PART, part, b"\0" + out.first, about=f"Job/{pod.owner.uid}", reach=0)
    else:
        key = _version_key(part, pod, spec)
        out.note(VERSION, f"{part.run.id}/{key}", out.first)
        versions.note_pod_version(out, part.run.id, part.run.job, pod, "1", key)
    return part.run


def _version_key(part: Part, pod: payloads.Metadata, spec: payloads.PodSpec) -> str:
    """A step has one version in a run, unless its images change between its attempts. A helper's may do so anyway."""
    images = {container.name or "": container.image for container in spec.containers or []}
    helpers = tools.helpers(tools.layout_of(pod.owner.kind if pod.owner else None, pod.labels or {}), images)
    work = sorted((name, image or "") for name, image in images.items() if name not in helpers)
    return hashlib.sha256(msgspec.json.encode([part.step, work])).hexdigest()[:10]


def note_job(out: Extraction, job: payloads.Metadata, spec: payloads.OwnerSpec, member: Member) -> None:
    """A Job is read with its pods' labels too, so that it agrees with them."""
    template = mapping(mapping(spec.template).get("metadata"))
    labels = mapping(template.get("labels")) | (job.labels or {})
    annotations = mapping(template.get("annotations")) | (job.annotations or {})
    part = part_of(structs.replace(job, labels=labels, annotations=annotations), out.own.workflows)
    if part:
        out.note(PART, part, b"\1" + out.first, reach=0)
        out.note(MEMBERS, member, out.last, key=(out.revision.id,), about=part.run.subject)
        _note_beginning(out, part.run, job)


def _note_beginning(out: Extraction, run: Run, first: payloads.Metadata) -> None:
    created_at = from_text(first.creation_timestamp)
    beginning = Beginning(run, created_at, texts(first.labels))
    out.note(BEGINNING, beginning, lowest(created_at or 0) + out.first, about=run.subject, reach=0)


def owner_of(pod: Dossier, owner: str | None) -> str | None:
    """The subject that a pod is diagnosed with. A Job stays that, since it explains why it deleted its pods."""
    part = pod.get(PART)
    return owner if part is None or part.defers or (owner or "").startswith("Job/") else part.run.subject


def place(row: Allocation, pod: Dossier, owner: Dossier, job_name: str | None) -> None:
    """Put a pod's row in its run, if it has one."""
    own, inherited = pod.get(PART), owner.get(PART)
    part = own or (inherited if owner.kind == "Job" else None)
    if part is None:
        return
    known = owner.get(BEGINNING) or inherited
    run = known.run if known else part.run
    row.job, row.job_kind, row.step, row.leads = run.job, run.job_kind, part.step, part.leads
    if known or not part.defers:
        row.job_instance_id = run.id
    if owner.kind != "Job":
        row.slot, row.retry, row.job_version_id = part.slot, part.slot is not None, pod.get(VERSION)
    elif row.slot:
        # A Job that is made again for a new attempt has its old name.
        row.slot = f"{job_name}/{row.slot}"
    row.previous_by_slot = row.slot is not None


def regroup(subject: Dossier, rows: list[Row]) -> list[Row]:
    """The rows of an owner, once it is known whether it is a run, or a Job in one."""
    if beginning := subject.get(BEGINNING):
        run = beginning.run
        rows = [_instance(subject, beginning), *(row for row in rows if not isinstance(row, Instance))]
    elif part := subject.get(PART):
        run = part.run
    else:
        return rows
    for row in rows:
        if isinstance(row, Instance) and row.id != run.id:
            row.job, row.job_kind, row.part_of = run.job, run.job_kind, run.id
        elif isinstance(row, JobVersion | Fault):
            row.job, row.job_instance_id = run.job, run.id
    return rows


def _instance(subject: Dossier, beginning: Beginning) -> Instance:
    run, members = beginning.run, [member for _, member in subject.recent(MEMBERS)]
    instance = Instance(
        id=run.id,
        namespace=run.namespace,
        job=run.job,
        job_kind=run.job_kind,
        name=run.name,
        submitted_at=beginning.created_at,
        labels=beginning.labels,
        outcome=run.outcome,
        waits_for=next((member.waits_for for member in members if member.waits_for and not member.ended_at), None),
    )
    ends = [member.ended_at for member in members if member.ended_at]
    if ends and len(ends) == len(members):
        # That matters only for a run that never got a pod, which nothing else would end.
        instance.active, instance.finished_at, instance.cause = False, max(ends), Cause.REQUESTED
    return instance
