"""The versions of the specs that pods are made from."""

import hashlib
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct

from listener.model.dossier import Dossier, Extraction, Slot, highest, lowest
from listener.model.rows import Document, JobVersion
from listener.model.times import Micros, from_text
from listener.sources.kubernetes import masking
from listener.sources.kubernetes.rules import payloads
from listener.sources.kubernetes.rules.runs import Seen
from listener.streams.decoding import decode, encode, mapping
from listener.streams.masks import Masker, MaskSettings, blanked
from listener.streams.values import count

_STRICT = Masker(b"only its blanks are used", MaskSettings(strict=True))


class Template(Struct, array_like=True):
    seen: Seen
    version: str
    at: Micros


TEMPLATES = Slot("templates", Template, keep=10_000)
"""Only a rollback or a change by hand gives a Job or a ReplicaSet a second one."""


def pod_version(labels: dict[str, Any]) -> str:
    return str(labels.get("controller-revision-hash") or "1")


def note_pod_version(
    out: Extraction, instance_id: str, job: str | None, pod: payloads.Metadata, version: str, key: str = ""
) -> None:
    """The oldest pod's spec stands for that of an owner that is not recorded."""
    created_at = from_text(pod.creation_timestamp)
    rank = lowest(created_at or 0) + out.first
    version_id = f"{instance_id}/{key or version}"
    row = JobVersion(
        id=version_id,
        rank=rank,
        namespace=pod.namespace,
        job=job,
        job_instance_id=instance_id,
        version=version,
        valid_from=created_at,
    )
    out.rows += [row, Document(version_id, False, rank, _without_status(out.revision.payload))]


def note_cron_version(out: Extraction, metadata: payloads.Metadata, created_at: Micros | None) -> None:
    generation = count(metadata.generation) or 1
    version = JobVersion(
        id=f"{out.revision.id}/{generation}",
        rank=out.first,
        namespace=metadata.namespace,
        job=metadata.name,
        job_instance_id=None,
        version=str(generation),
        valid_from=created_at if generation == 1 else out.revision.observed_at,
    )
    out.rows += [version, Document(version.id, False, out.first, _without_status(out.revision.payload))]


def note_template(out: Extraction, metadata: payloads.Metadata, spec: payloads.OwnerSpec) -> None:
    """Scaling changes the generation but not the template, which is what pods are made from."""
    revision = out.revision
    rollout = count((metadata.annotations or {}).get("deployment.kubernetes.io/revision"))
    template_json = encode(spec.template)
    # A Job's secrets can't change, and a Deployment makes a new ReplicaSet for new ones. So if their masks differ, the
    # cause is a listener's key or its `mask.keep`.
    is_fixed = revision.kind == "Job" or rollout
    digest = hashlib.sha256(_fully_masked(template_json) if is_fixed else template_json).hexdigest()[:10]
    # A rollback takes an old ReplicaSet up again, under a new number.
    name = f"{digest}.{rollout}" if rollout else digest
    version = rollout or count(metadata.generation) or 1
    template = Template((revision.epoch, revision.position), str(version), revision.observed_at)
    out.note(TEMPLATES, template, out.first, key=(name,), reach=0)
    # A Job's limits can be patched while it runs, and those that held at its end are the ones that explain it.
    rank = highest(count(metadata.generation)) + out.first if revision.kind == "Job" else out.first
    out.rows.append(Document(f"{revision.id}/{name}", False, rank, _without_status(revision.payload)))


@lru_cache(maxsize=256)
def _fully_masked(template: bytes) -> bytes:
    masking.mask("Pod", document := mapping(decode(template)), _STRICT)
    return blanked(encode(document))


def _without_status(payload: bytes) -> str:
    fields = msgspec.json.decode(payload, type=dict[str, msgspec.Raw])
    fields.pop("status", None)
    return msgspec.json.encode(fields).decode()


def version_of(owner: Dossier, pod_seen: Seen) -> str | None:
    """The template that was current when the pod first showed."""
    templates = sorted((template.seen, key[0]) for key, template in owner.recent(TEMPLATES))
    current = [digest for seen, digest in templates if seen <= pod_seen] or [digest for _, digest in templates[:1]]
    return f"{owner.id}/{current[-1]}" if current else None


def diagnose(owner: Dossier, namespace: str | None, job: str | None, created_at: Micros | None) -> list[JobVersion]:
    templates = sorted(owner.recent(TEMPLATES), key=lambda item: item[1].seen)
    return [
        JobVersion(
            id=f"{owner.id}/{key[0]}",
            namespace=namespace,
            job=job,
            job_instance_id=owner.id,
            version=template.version,
            valid_from=template.at if number else created_at,
        )
        for number, (key, template) in enumerate(templates)
    ]
