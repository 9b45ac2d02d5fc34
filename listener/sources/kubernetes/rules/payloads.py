"""The fields of Kubernetes objects that the rules read. Any may be missing or null."""

from typing import Any

from msgspec import Raw, Struct, field

Number = int | float | str | None
# Resources are left as JSON: most revisions repeat some that have been read before.
_ABSENT = Raw()


class Payload(Struct, rename="camel"):
    pass


class Reference(Payload):
    kind: str | None = None
    name: str | None = None
    namespace: str | None = None
    uid: str | None = None
    controller: bool | None = None
    field_path: str | None = None


class Metadata(Payload):
    name: str | None = None
    namespace: str | None = None
    generation: Number = None
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    deletion_grace_period_seconds: Number = None
    labels: dict[str, Any] | None = None
    annotations: dict[str, Any] | None = None
    owner_references: list[Reference] | None = None
    finalizers: list[str] | None = None

    @property
    def owner(self) -> Reference | None:
        """The controller, or else the first owner. The node that "owns" a static pod's mirror doesn't count."""
        first = None
        for owner in self.owner_references or ():
            if owner.uid and owner.kind not in (None, "Node"):
                if owner.controller:
                    return owner
                first = first or owner
        return first


class Condition(Payload):
    type: str | None = None
    status: str | bool | None = None
    reason: str | None = None
    message: str | None = None
    last_transition_time: str | None = None

    @property
    def holds(self) -> bool:
        return self.status in ("True", True)


class Probe(Payload):
    initial_delay_seconds: Number = None
    period_seconds: Number = None
    failure_threshold: Number = None


class Container(Payload):
    name: str | None = None
    image: str | None = None
    restart_policy: str | None = None
    restart_policy_rules: list[dict[str, Any]] | None = None
    resources: Raw = _ABSENT
    ports: Raw = _ABSENT
    readiness_probe: Probe | None = None
    startup_probe: Probe | None = None


class Stage(Payload):
    """A container's waiting, running or terminated state."""

    reason: str | None = None
    message: str | None = None
    started_at: str | None = None
    finished_at: str | None = None
    exit_code: Number = None
    signal: Number = None
    container_id: str | None = field(default=None, name="containerID")


class ContainerState(Payload):
    waiting: Stage | None = None
    running: Stage | None = None
    terminated: Stage | None = None


class ContainerStatus(Payload):
    name: str | None = None
    restart_count: Number = None
    state: ContainerState | None = None
    last_state: ContainerState | None = None
    allocated_resources: Raw = _ABSENT
    resources: Raw = _ABSENT
    container_id: str | None = field(default=None, name="containerID")


class Gate(Payload):
    name: str | None = None


class PodSpec(Payload):
    scheduling_gates: list[Gate] | None = None
    node_name: str | None = None
    restart_policy: str | None = None
    init_containers: list[Container] | None = None
    containers: list[Container] | None = None
    ephemeral_containers: list[Container] | None = None
    resources: Raw = _ABSENT
    overhead: Raw = _ABSENT


class PodIP(Payload):
    ip: str | None = None


class PodStatus(Payload):
    phase: str | None = None
    reason: str | None = None
    message: str | None = None
    start_time: str | None = None
    conditions: list[Condition] | None = None
    pod_ip: str | None = field(default=None, name="podIP")
    pod_ips: list[PodIP] | None = field(default=None, name="podIPs")
    init_container_statuses: list[ContainerStatus] | None = None
    container_statuses: list[ContainerStatus] | None = None
    ephemeral_container_statuses: list[ContainerStatus] | None = None
    resize: Any = None
    """What the condition PodResizePending has said since 1.33."""
    allocated_resources: Raw = _ABSENT
    resources: Raw = _ABSENT
    extended_resource_claim_status: Raw = _ABSENT


class Pod(Payload):
    metadata: Metadata
    spec: PodSpec | None = None
    status: PodStatus | None = None


class OwnerSpec(Payload):
    replicas: Number = None
    parallelism: Number = None
    completions: Number = None
    active_deadline_seconds: Number = None
    suspend: bool | None = None
    template: dict[str, Any] | None = None


class OwnerStatus(Payload):
    active: Any = None
    """A Job's is a count, and a CronJob's a list."""
    ready: Number = None
    ready_replicas: Number = None
    last_schedule_time: str | None = None
    start_time: str | None = None
    conditions: list[Condition] | None = None


class Owner(Payload):
    """A Job, a ReplicaSet or a CronJob."""

    metadata: Metadata
    spec: OwnerSpec | None = None
    status: OwnerStatus | None = None


class Series(Payload):
    count: Number = None
    last_observed_time: str | None = None


class Source(Payload):
    host: str | None = None


class Event(Payload):
    """Both the core API's form and that of events.k8s.io."""

    metadata: Metadata
    involved_object: Reference | None = None
    regarding: Reference | None = None
    related: Reference | None = None
    reason: str | None = None
    message: str | None = None
    note: str | None = None
    count: Number = None
    deprecated_count: Number = None
    series: Series | None = None
    event_time: str | None = None
    first_timestamp: str | None = None
    last_timestamp: str | None = None
    deprecated_first_timestamp: str | None = None
    deprecated_last_timestamp: str | None = None
    source: Source | None = None
    deprecated_source: Source | None = None


class NodeSpec(Payload):
    unschedulable: bool | None = None
    taints: list[dict[str, Any]] | None = None


class NodeStatus(Payload):
    conditions: list[Condition] | None = None
    capacity: Any = None
    allocatable: Any = None


class Node(Payload):
    metadata: Metadata
    spec: NodeSpec | None = None
    status: NodeStatus | None = None
