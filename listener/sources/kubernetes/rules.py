"""Routes each Kubernetes kind to its rules. Devices and topologies are kept as revisions only."""

import msgspec

from listener.model.dossier import Dossier
from listener.model.entries import Form
from listener.model.facts import Extraction
from listener.model.rows import Row
from listener.model.rules import Links, Rules
from listener.sources.kubernetes import events, nodes, owners, payloads, pod_facts, pods

_EXTRACT = {"Pod": pod_facts.extract, "Event": events.extract, "Node": nodes.extract} | dict.fromkeys(
    owners.KINDS, owners.extract
)
_decode_named = msgspec.json.Decoder(payloads.Named).decode


def _extract(out: Extraction) -> None:
    if extract := _EXTRACT.get(out.revision.kind):
        extract(out)
    elif out.revision.form is Form.ABSENT:
        out.expect(None, None)
    else:
        metadata = _decode_named(out.revision.payload).metadata
        out.expect(metadata.namespace, metadata.name)


def _links(subject: Dossier) -> Links:
    return pods.links(subject) if subject.kind == "Pod" else Links()


def _diagnose(subject: Dossier, owner: Dossier, node: Dossier) -> list[Row]:
    return pods.diagnose(subject, owner, node) if subject.kind == "Pod" else owners.diagnose(subject)


RULES = Rules(_extract, _links, _diagnose)
