"""The fields of resource.k8s.io that the rules read, in every version. Any may be missing or null."""

from typing import Any

from msgspec import field

from listener.model.hardware import GPU, MIG
from listener.sources.kubernetes.rules.payloads import Metadata, Number, Payload


class Toleration(Payload):
    key: str | None = None
    operator: str | None = None
    value: str | None = None
    effect: str | None = None
    toleration_seconds: Number = None


class Wanted(Payload):
    name: str | None = None
    device_class_name: str | None = None
    tolerations: list[Toleration] | None = None


class Request(Wanted):
    """v1beta1 has no `exactly`, and its fields stand in the request itself."""

    exactly: Wanted | None = None
    first_available: list[Wanted] | None = None


class Result(Payload):
    request: str | None = None
    driver: str | None = None
    pool: str | None = None
    device: str | None = None
    admin_access: bool | None = None
    share_id: str | None = field(default=None, name="shareID")
    tolerations: list[Toleration] | None = None


class Opaque(Payload):
    driver: str | None = None
    parameters: Any = None


class Config(Payload):
    source: str | None = None
    requests: list[str] | None = None
    opaque: Opaque | None = None


class Devices(Payload):
    """What a claim asks for, or what it was given."""

    requests: list[Request] | None = None
    results: list[Result] | None = None
    config: list[Config] | None = None


class Requirement(Payload):
    key: str | None = None
    operator: str | None = None
    values: list[str] | None = None


class Term(Payload):
    match_fields: list[Requirement] | None = None


class NodeSelector(Payload):
    node_selector_terms: list[Term] | None = None


class Allocation(Payload):
    devices: Devices | None = None
    node_selector: NodeSelector | None = None


class Consumer(Payload):
    api_group: str | None = None
    resource: str | None = None
    uid: str | None = None


class ClaimSpec(Payload):
    devices: Devices | None = None


class ClaimStatus(Payload):
    allocation: Allocation | None = None
    reserved_for: list[Consumer] | None = None


class Claim(Payload):
    metadata: Metadata
    spec: ClaimSpec | None = None
    status: ClaimStatus | None = None


class Taint(Payload):
    key: str | None = None
    value: str | None = None
    effect: str | None = None
    time_added: str | None = None


class Attribute(Payload):
    string: str | None = None


class Traits(Payload):
    node_name: str | None = None
    attributes: dict[str, Attribute | None] | None = None
    taints: list[Taint] | None = None


class Device(Traits):
    """v1beta1 keeps all but the name under `basic`."""

    name: str | None = None
    basic: Traits | None = None


class Pool(Payload):
    name: str | None = None
    generation: Number = None


class SliceSpec(Payload):
    driver: str | None = None
    pool: Pool | None = None
    node_name: str | None = None
    devices: list[Device] | None = None


class Slice(Payload):
    metadata: Metadata
    spec: SliceSpec | None = None


class DeviceSelector(Payload):
    driver: str | None = None
    pool: str | None = None
    device: str | None = None
    # Only v1alpha3 had these two, until Kubernetes 1.35.
    device_class_name: str | None = None
    selectors: list[dict[str, Any]] | None = None


class RuleSpec(Payload):
    device_selector: DeviceSelector | None = None
    taint: Taint | None = None


class Rule(Payload):
    metadata: Metadata
    spec: RuleSpec | None = None


def resource_of(driver: str, kind: str | None) -> str:
    """`kind` is the device's `type` attribute, or its class, such as mig.nvidia.com."""
    words = (kind or "").lower().split(".")
    drives_gpus = GPU in driver.lower().split(".")
    if drives_gpus and words[0].partition("-")[0] == MIG:
        return MIG
    return GPU if drives_gpus or GPU in words else driver
