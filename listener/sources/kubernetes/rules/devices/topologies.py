"""NodeResourceTopology objects, each named after its node."""

import msgspec

from listener.model.dossier import Extraction
from listener.model.entries import Form
from listener.model.hardware import Topology
from listener.model.rows import Json
from listener.model.times import from_text
from listener.sources.kubernetes.rules.payloads import Metadata, Number, Payload
from listener.sources.kubernetes.rules.quantities import quantity
from listener.streams.values import integer

# The deprecated `topologyPolicies` join policy and scope in one word.
_POLICIES = {
    "SingleNUMANode": "single-numa-node",
    "Restricted": "restricted",
    "BestEffort": "best-effort",
    "None": "none",
}
_SCOPES = {"ContainerLevel": "container", "PodLevel": "pod"}
# It changes with every pod, and would start a new span each time.
_FINGERPRINT = "nodeTopologyPodsFingerprint"


class _Pair(Payload):
    name: str | None = None
    value: Number | bool = None


class _Resource(Payload):
    name: str | None = None
    capacity: Number = None
    allocatable: Number = None
    available: Number = None


class _Zone(Payload):
    name: str | None = None
    type: str | None = None
    parent: str | None = None
    costs: list[_Pair] | None = None
    attributes: list[_Pair] | None = None
    resources: list[_Resource] | None = None


class _Topology(Payload):
    metadata: Metadata
    topology_policies: list[str] | None = None
    attributes: list[_Pair] | None = None
    zones: list[_Zone] | None = None


_decode = msgspec.json.Decoder(_Topology).decode


def extract(out: Extraction) -> None:
    revision = out.revision
    item = _decode(revision.payload) if revision.form is not Form.ABSENT else None
    node = (item.metadata.name if item else out.absent_name) or revision.id
    out.expect(None, node)
    row = Topology(node=node, order=out.order, rank=out.last, id=revision.id, at=revision.observed_at)
    out.rows.append(row)
    if item is None or revision.form is Form.DELETED:
        return
    if item.metadata.generation == 1:
        row.original_at = from_text(item.metadata.creation_timestamp)
    attributes = {name: value for name, value in _named(item.attributes).items() if not name.startswith(_FINGERPRINT)}
    policy, scope = _deprecated(item.topology_policies[0]) if item.topology_policies else (None, None)
    row.policy = str(attributes.get("topologyManagerPolicy") or "") or policy
    row.scope = str(attributes.get("topologyManagerScope") or "") or scope
    row.attributes = attributes
    row.zones = [_zone(zone) for zone in item.zones or [] if zone.name]


def _deprecated(word: str) -> tuple[str, str | None]:
    ending = next((ending for ending in _SCOPES if word.endswith(ending)), "")
    return _POLICIES.get(word.removesuffix(ending), word), _SCOPES.get(ending)


def _named(pairs: list[_Pair] | None) -> Json:
    return {pair.name: pair.value for pair in pairs or [] if pair.name}


def _zone(zone: _Zone) -> Json:
    resources = [
        {
            "name": resource.name,
            "capacity": quantity(resource.capacity),
            "allocatable": quantity(resource.allocatable),
            "available": quantity(resource.available),
        }
        for resource in zone.resources or []
        if resource.name
    ]
    return {
        "name": zone.name,
        "type": zone.type,
        "parent": zone.parent or None,
        "attributes": _named(zone.attributes),
        "costs": {name: integer(cost) for name, cost in _named(zone.costs).items()},
        "resources": resources,
    }
