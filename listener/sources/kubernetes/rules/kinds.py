"""Routes each Kubernetes kind to its rules."""

from listener.model.dossier import Dossier, Extraction, Links, Rules
from listener.model.entries import Revision
from listener.model.rows import Row
from listener.sources.kubernetes.rules import (
    config_maps,
    events,
    nodes,
    owners,
    pod_facts,
    pods,
    rollouts,
)
from listener.sources.kubernetes.rules.devices import claims, slices, topologies
from listener.sources.kubernetes.rules.workflows import membership

_EXTRACT = {
    "Pod": pod_facts.extract,
    "Event": events.extract,
    "ConfigMap": config_maps.extract,
    "Node": nodes.extract,
    "ResourceClaim": claims.extract,
    "ResourceSlice": slices.extract_slice,
    "DeviceTaintRule": slices.extract_rule,
    "NodeResourceTopology": topologies.extract,
} | dict.fromkeys(owners.KINDS, owners.extract)


def _extract(out: Extraction) -> None:
    if extract := _EXTRACT.get(out.revision.kind):
        extract(out)
    rollouts.extract(out)


def _links(subject: Dossier) -> Links:
    return pods.links(subject) if subject.kind == "Pod" else owners.links(subject)


def _diagnose(subject: Dossier, owner: Dossier, node: Dossier) -> list[Row]:
    if subject.kind == "Event":
        return owners.diagnose_refusal(subject, node)
    if subject.kind == "Pod":
        return pods.diagnose(subject, owner, node)
    return membership.regroup(subject, owners.diagnose(subject)) + rollouts.diagnose(subject)


def _about(revision: Revision) -> str:
    return (revision.kind == "Event" and events.involved_uid(revision.payload)) or revision.id


RULES = Rules(_extract, _links, _diagnose, linked_owners=("Job",), unused_topics=(), about=_about)
