"""The numbered versions of a StatefulSet or a DaemonSet. Its pods bear only a hash, which a rollback uses again."""

from typing import Any

import msgspec
from msgspec import Struct

from listener.model.dossier import Dossier, Extraction, Slot
from listener.model.entries import Form
from listener.model.rows import Document, JobVersion
from listener.model.times import Micros, from_text
from listener.sources.kubernetes.rules.payloads import Metadata, Number, Payload
from listener.sources.kubernetes.rules.runs import Seen
from listener.streams.decoding import encode, mapping
from listener.streams.values import count

OWNERS = ("StatefulSet", "DaemonSet")


class _Payload(Payload):
    metadata: Metadata
    revision: Number = None
    data: dict[str, Any] | None = None


class Sighting(Struct, array_like=True):
    seen: Seen
    at: Micros | None
    created_at: Micros | None
    namespace: str | None
    job: str | None


class Version(Struct):
    id: str
    number: int
    digest: str
    """As in the pods' label controller-revision-hash."""
    first: Sighting
    valid_from: Micros | None
    is_rollback: bool
    restores: int | None


REVISIONS = Slot("controller-revisions", Sighting, keep=10_000)
"""By number and hash. The oldest pod may still need the oldest of them."""

_decode = msgspec.json.Decoder(_Payload).decode


def extract(out: Extraction) -> None:
    revision = out.revision
    if revision.form is Form.ABSENT:
        return
    stored = _decode(revision.payload)
    metadata, owner, number = stored.metadata, stored.metadata.owner, count(stored.revision)
    if owner is None or owner.kind not in OWNERS or not number:
        return
    labelled = (metadata.labels or {}).get("controller-revision-hash") if owner.kind == "DaemonSet" else None
    digest = str(labelled or metadata.name)
    created_at = from_text(metadata.creation_timestamp)
    seen = (revision.epoch, revision.position)
    sighting = Sighting(seen, revision.observed_at or None, created_at, metadata.namespace, owner.name)
    out.note(REVISIONS, sighting, out.first, key=(number, digest), about=f"{owner.kind}/{owner.uid}", reach=0)
    template = mapping(mapping((stored.data or {}).get("spec")).get("template"))
    document = {
        "apiVersion": "apps/v1",
        "kind": owner.kind,
        "metadata": {"name": owner.name, "namespace": metadata.namespace, "annotations": metadata.annotations or {}},
        "spec": {"template": {name: part for name, part in template.items() if name != "$patch"}},
    }
    out.rows.append(Document(_version_id(owner.uid or "", digest, number), False, out.first, encode(document).decode()))


def _version_id(owner_id: str, digest: str, number: int) -> str:
    return f"{owner_id}/{digest}.{number}"


def versions_of(owner: Dossier) -> list[Version]:
    """Oldest first. A rollback gives an old ControllerRevision the next number."""
    versions: list[Version] = []
    numbers: dict[str, int] = {}
    for key, first in owner.recent(REVISIONS):
        number, digest = int(key[0]), str(key[1])
        restores, before = numbers.get(digest), versions[-1].first.created_at if versions else None
        is_older = bool(first.created_at and before and first.created_at < before)
        valid_from = first.at if restores else None if is_older else first.created_at
        version_id = _version_id(owner.id, digest, number)
        versions.append(Version(version_id, number, digest, first, valid_from, bool(restores) or is_older, restores))
        numbers[digest] = number
    return versions


def version_of(owner: Dossier, digest: str, pod_seen: Seen) -> str | None:
    """The number that the pod's hash had when the pod first showed."""
    numbers = [(int(key[0]), first.seen) for key, first in owner.recent(REVISIONS) if key[1] == digest]
    current = [number for number, seen in numbers if seen <= pod_seen] or [number for number, _ in numbers[:1]]
    return _version_id(owner.id, digest, current[-1]) if current else None


def diagnose(owner: Dossier) -> list[JobVersion]:
    return [
        JobVersion(
            id=version.id,
            namespace=version.first.namespace,
            job=version.first.job,
            job_instance_id=owner.id,
            version=str(version.number),
            valid_from=version.valid_from or version.first.created_at,
            spec=version.digest,
        )
        for version in versions_of(owner)
    ]
