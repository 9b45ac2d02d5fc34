"""Nomad jobs: their instances, and the versions of their specs.

A job's life lasts from its registration to its purge, and is one instance. But a batch job that is submitted again
after its work has ended runs anew, so each such submission begins another instance.
"""

import hashlib
import re
from itertools import pairwise
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from listener.model.causes import Cause
from listener.model.dossier import Dossier, Extraction, Key, Slot, highest, lowest
from listener.model.entries import Form
from listener.model.rows import Document, Instance, JobVersion, Row
from listener.model.times import SECOND, Micros, from_nanos, plausible
from listener.model.words import Role, State
from listener.sources.nomad.rules import payloads
from listener.streams.values import count, integer, texts

_decode = msgspec.json.Decoder(payloads.Job).decode
# `nomad job dispatch -id-prefix-template` puts words of its own before the time.
_CHILD = re.compile(r"(/dispatch-(\d+-[0-9a-f]+|[^/]+-\d{10}-[0-9a-f]{8})|/periodic-\d+)+\Z")
_LAUNCH = re.compile(r"/periodic-(\d{1,12})\Z")
_BATCH = ("batch", "sysbatch")
BOOKKEEPING = (
    *("Status", "StatusDescription", "Stable", "Stop", "Version", "VersionTag", "SubmitTime", "CreateIndex"),
    *("ModifyIndex", "JobModifyIndex", "NomadTokenID"),
)
"""The fields of a job that Nomad writes itself."""


class Birth(Struct, array_like=True):
    """What stays the same from a job's registration to its purge."""

    instance_id: str
    type: str | None
    parent: str | None
    launcher: bool
    """Periodic or parameterised: only its children run."""
    submitted_at: Micros | None


class Status(Struct, array_like=True):
    seen: tuple[int, int]
    active: bool | None
    stopped: bool
    at: Micros | None


class Removal(Struct, array_like=True):
    seen: tuple[int, int]
    at: Micros
    purged: bool = False
    """By a person, while it was alive; otherwise collected."""


class Group(Struct, array_like=True):
    meta: dict[str, Any]
    tasks: dict[str, tuple[Role, str | None]]
    grace: int = 0
    """The seconds that it may take to stop."""
    min_healthy: int = 0
    """The seconds for which it must do well before it counts as healthy."""


class Version(Struct, array_like=True):
    id: str
    instance_id: str
    """That of the first instance in its job's life."""
    number: int
    submitted_at: Micros | None
    observed_at: Micros
    meta: dict[str, Any]
    dispatched: list[str]
    """The meta keys that a dispatch may set."""
    groups: dict[str, Group]
    stopped: bool = False
    rerun_id: str = ""
    """The id of the instance that it begins, if it runs a batch job again. Empty in a dossier of 0.2.0."""
    spec: str | None = None
    """A digest by which a revert is recognised. A batch job has no rollouts, and needs none."""


# By lineage and CreateIndex, since a purged job's ID can be registered again.
BIRTHS = Slot("births", Birth)
STATUSES = Slot("statuses", Status)
METAS = Slot("metas", dict[str, Any])
DELETIONS = Slot("deletions", Removal)
ABSENCE = Slot("absence", Removal)
DEREGISTRATION = Slot("deregistration", Removal)
"""From the evaluation that follows it, which on Nomad 1.3 is the only sign of a purge."""
# By lineage and JobModifyIndex.
VERSIONS = Slot("versions", Version, keep=16)
FOUND_IDLE = Slot("idle", bool, keep=16)
"""When this version of a batch job was registered, none of the job's allocations was alive."""
ENDS = Slot("ends", int, keep=16)
"""When a batch job was last seen dead or stopped at this version."""


def life_key(lineage: int, index: int) -> tuple[int]:
    """One number, because a series is trimmed by its keys' first part."""
    return ((lineage << 48) + index,)


def subject_of(namespace: str, job_id: str) -> str:
    return f"Job/{namespace}/{job_id}"


def name_of(job_id: str, parent: str | None = None) -> str:
    """What its owner would call the job: for a dispatch or a periodic launch, the parent."""
    return _CHILD.sub("", parent or job_id) or job_id


def role_of(lifecycle: payloads.Lifecycle | None) -> Role:
    if lifecycle is None or not lifecycle.Hook:
        return Role.MAIN
    if lifecycle.Sidecar:
        return Role.SIDECAR
    return Role.INIT if lifecycle.Hook == "prestart" else Role.POST


def extract(out: Extraction) -> None:
    revision = out.revision
    seen = (revision.epoch, revision.position)
    out.expect(revision.id.partition("/")[0], None)
    if revision.form is Form.ABSENT:
        out.note(ABSENCE, Removal(seen, revision.observed_at), out.last)
        return
    job = _decode(revision.payload)
    created = count(job.CreateIndex)
    key = life_key(revision.lineage, created)
    instance_id = _instance_id(out, created)
    submitted_at = from_nanos(job.SubmitTime)
    launcher = bool(job.Periodic) or (bool(job.ParameterizedJob) and not job.ParentID)
    birth = Birth(instance_id, job.Type, job.ParentID or None, launcher, submitted_at)
    out.note(BIRTHS, birth, lowest(submitted_at or 2**62) + out.first, key=key, reach=created)
    if revision.form is Form.DELETED:
        removal = Removal(seen, revision.observed_at, purged=job.Status != "dead" or bool(job.Stop))
        out.note(DELETIONS, removal, out.first_in_epoch, key=key, reach=revision.position)
    active = None if job.Status is None else job.Status != "dead" and not job.Stop
    ended_at = submitted_at if job.Stop else revision.observed_at if active is False else None
    # One index can hold a job twice: dead, and then alive again by the evaluation that comes with the change.
    rank = highest(revision.epoch) + highest(revision.position) + bytes([active is True]) + out.last
    out.note(STATUSES, Status(seen, active, bool(job.Stop), ended_at), rank, key=key)
    if job.TaskGroups is not None:
        out.note(METAS, texts(job.Meta), out.last, key=key)
        _extract_version(out, job, instance_id)
    if job.Type in _BATCH and not launcher:
        _extract_rerun(out, job)


def _instance_id(out: Extraction, index: int) -> str:
    return instance_id_of(out.revision.id, index, out.revision.lineage)


def instance_id_of(job_id: str, index: int, lineage: int) -> str:
    return f"{job_id}@{index}" + (f".{lineage}" if lineage else "")


def version_id_of(instance_id: str, number: int) -> str:
    return f"{instance_id}/v{number}"


def _extract_rerun(out: Extraction, job: payloads.Job) -> None:
    """Nomad says `running` of a job that has a live allocation, even in the revision that registers a new version."""
    index, position = count(job.JobModifyIndex), out.revision.position
    key = life_key(out.revision.lineage, index)
    if job.Stop or (position > index and job.Status == "dead" and not job.ParentID):
        out.note(ENDS, out.revision.observed_at, out.last, key=key, reach=position)
    elif position == index and count(job.Version) and job.Status in ("pending", "dead"):
        out.note(FOUND_IDLE, True, out.first, key=key, reach=index)


def _seconds(nanos: object) -> int:
    return max(integer(nanos) or 0, 0) // 10**9


def _group(group: payloads.TaskGroup) -> Group:
    tasks = group.Tasks or []
    # A leader, the other main tasks and the sidecars are stopped one after the other.
    delays = [group.ShutdownDelay, *(delay for task in tasks for delay in (task.ShutdownDelay, task.KillTimeout))]
    return Group(
        texts(group.Meta),
        {task.Name or "": (role_of(task.lifecycle), _image(task)) for task in tasks},
        sum(map(_seconds, delays)),
        _seconds(group.Update.MinHealthyTime) if group.Update else 0,
    )


def _extract_version(out: Extraction, job: payloads.Job, instance_id: str) -> None:
    number, index = count(job.Version), count(job.JobModifyIndex)
    groups = {group.Name or "": _group(group) for group in job.TaskGroups or []}
    parameters = (
        job.ParameterizedJob if isinstance(job.ParameterizedJob, payloads.Parameters) else payloads.Parameters()
    )
    dispatched = [*(parameters.MetaRequired or []), *(parameters.MetaOptional or [])]
    version = Version(
        id=version_id_of(instance_id, number),
        instance_id=instance_id,
        number=number,
        submitted_at=from_nanos(job.SubmitTime),
        observed_at=out.revision.observed_at,
        meta=texts(job.Meta),
        dispatched=dispatched,
        groups=groups,
        stopped=bool(job.Stop),
        rerun_id=_instance_id(out, index),
        spec=None if job.Type in _BATCH else _spec_digest(out.revision.payload),
    )
    out.note(VERSIONS, version, out.first, key=life_key(out.revision.lineage, index), reach=index)
    out.rows.append(Document(version.id, False, out.first, out.revision.payload.decode()))


def _spec_digest(payload: bytes) -> str:
    """Without the groups' counts, so that scaling up and down again is no revert."""
    job = msgspec.json.decode(payload)
    spec = {name: value for name, value in job.items() if name not in BOOKKEEPING}
    spec["TaskGroups"] = [group | {"Count": None, "Scaling": None} for group in job["TaskGroups"]]
    return hashlib.sha256(msgspec.json.encode(spec)).hexdigest()[:16]


def _image(task: payloads.Task) -> str | None:
    image = (task.Config or {}).get("image")
    return image if isinstance(image, str) else None


def birth_at(job: Dossier, lineage: int, index: int) -> tuple[Key, Birth] | None:
    """The life of the job in which something was created at this index."""
    found = next(job.backwards(BIRTHS, life_key(lineage, index)), None)
    return found if found and found[0] >= life_key(lineage, 0) else None


def instance_at(job: Dossier, birth: Birth, lineage: int, index: int) -> str:
    """The id of the instance in which something was created at this index."""
    if _may_have_reruns(job, birth):
        later: tuple[Key, Version] | None = None
        for found in job.backwards(VERSIONS, life_key(lineage, index)):
            if found[1].instance_id != birth.instance_id:
                break
            if later and _is_rerun(job, found, later):
                return later[1].rerun_id
            if found[1].number == 0:
                break
            later = found
    return birth.instance_id


def _may_have_reruns(job: Dossier, birth: Birth) -> bool:
    """Spares most jobs the walk through their versions, which may lead into the archive."""
    return birth.type in _BATCH and bool(job.recent(FOUND_IDLE) or job.recent(ENDS))


def _is_rerun(job: Dossier, earlier: tuple[Key, Version], later: tuple[Key, Version]) -> bool:
    """More evidence never turns a yes into a no, since an instance's row can't be taken back."""
    (earlier_key, before), (key, version) = earlier, later
    if version.stopped or not version.rerun_id:
        return False
    follows_end = version.number == before.number + 1 and job.get(ENDS, earlier_key) is not None
    return follows_end or bool(job.get(FOUND_IDLE, key))


def _submissions(job: Dossier, birth: Birth) -> list[list[tuple[Key, Version]]]:
    """The versions of a batch job's life, oldest first, in one list for each instance."""
    if not _may_have_reruns(job, birth):
        return []
    versions = [found for found in job.backwards(VERSIONS) if found[1].instance_id == birth.instance_id][::-1]
    submissions = [versions[:1]]
    for earlier, later in pairwise(versions):
        if _is_rerun(job, earlier, later):
            submissions.append([])
        submissions[-1].append(later)
    return submissions


def _split(job: Dossier, life: Instance, submissions: list[list[tuple[Key, Version]]]) -> list[Instance]:
    """One instance for each submission. What is known of the job's life as a whole describes the last."""
    instances = [life]
    for earlier, later in pairwise(submissions):
        (key, last), (_, first) = earlier[-1], later[0]
        submitted_at = _valid_from(last, first)
        ended_at = job.get(ENDS, key)
        instances[-1] = replace(
            instances[-1],
            active=False,
            cause=Cause.REQUESTED if last.stopped or ended_at is None else None,
            finished_at=last.submitted_at if last.stopped else ended_at or submitted_at,
            labels=last.meta,
        )
        instances.append(replace(life, id=first.rerun_id, submitted_at=submitted_at, scheduled_for=None))
    return instances


def _valid_from(before: Version | None, version: Version) -> Micros | None:
    # A reverted version carries the SubmitTime of the one that it copies.
    reverted = before is not None and (version.submitted_at or 0) <= (before.submitted_at or 0)
    return version.observed_at if reverted else version.submitted_at


def deletion_of(job: Dossier, life: Key, last_seen: tuple[int, int]) -> Removal | None:
    """Unless a restore has undone it."""
    deletion = job.get(DELETIONS, life)
    return deletion if deletion and deletion.seen[0] >= last_seen[0] else None


def diagnose(job: Dossier) -> list[Row]:
    namespace, _, job_id = job.id.partition("/")
    births = job.recent(BIRTHS)
    if not births:
        return []
    name = name_of(job_id, births[-1][1].parent)
    rows: list[Row] = []
    instance_ids: dict[str, str] = {}
    for (key, birth), following in zip(births, [*births[1:], None], strict=True):
        status = job.get(STATUSES, key)
        if birth.launcher or status is None:
            continue
        launch = _LAUNCH.search(job_id) if birth.parent else None
        instance = Instance(
            id=birth.instance_id,
            namespace=namespace,
            job=name_of(job_id, birth.parent),
            job_kind=birth.type,
            name=job_id,
            scheduled_for=plausible(int(launch[1]) * SECOND) if launch else None,
            submitted_at=birth.submitted_at,
            active=status.active,
            finished_at=status.at,
            labels=job.get(METAS, key) or {},
        )
        deletion, absence = deletion_of(job, key, status.seen), job.get(ABSENCE)
        if status.stopped or (deletion and deletion.purged):
            instance.active, instance.cause = False, Cause.REQUESTED
            instance.finished_at = status.at or (deletion.at if deletion else None)
        elif deletion:
            instance.active, instance.finished_at = False, deletion.at
        elif following:
            instance.active, instance.finished_at = False, following[1].submitted_at
        elif (asked := job.get(DEREGISTRATION)) and asked.seen > status.seen:
            instance.active, instance.cause, instance.finished_at = False, Cause.REQUESTED, asked.at
        elif absence and absence.seen >= status.seen:
            instance.active, instance.finished_at = False, absence.at
        if instance.active is False and birth.type in ("service", "system"):
            instance.verdict = State.STOPPED
        submissions = _submissions(job, birth)
        instances = _split(job, instance, submissions)
        rows += instances
        for own, versions in zip(instances, submissions, strict=False):
            instance_ids |= {version.id: own.id for _, version in versions}
    launchers = {birth.instance_id for _, birth in births if birth.launcher}
    return rows + _versions(job, namespace, name, launchers, instance_ids)


def _versions(job: Dossier, namespace: str, name: str, launchers: set[str], instance_ids: dict[str, str]) -> list[Row]:
    rows: dict[str, Row] = {}
    versions = [version for _, version in job.recent(VERSIONS)]
    for before, version in zip([None, *versions], versions, strict=False):
        if before is None and job.is_trimmed(VERSIONS):
            continue
        instance_id = instance_ids.get(version.id, version.instance_id)
        rows[version.id] = JobVersion(
            id=version.id,
            namespace=namespace,
            job=name,
            job_instance_id=None if version.instance_id in launchers else instance_id,
            version=str(version.number),
            valid_from=_valid_from(before, version),
            spec=version.spec,
        )
    return list(rows.values())
