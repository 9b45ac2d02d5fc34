"""The fields of Nomad's objects that the rules read. Any may be missing or null: clients re-serialise them freely."""

from typing import Any

from msgspec import UNSET, Raw, Struct, UnsetType

Number = int | float | str | None


class TaskEvent(Struct):
    Type: str | None = None
    Time: Number = None
    DisplayMessage: str | None = None
    Message: str | None = None
    FailsTask: bool | None = None
    ExitCode: Number = None
    Signal: Number = None
    Details: dict[str, Any] | None = None


class TaskState(Struct):
    State: str | None = None
    Failed: bool | None = None
    Restarts: Number = None
    StartedAt: str | None = None
    FinishedAt: str | None = None
    Events: list[TaskEvent] | None = None


class Lifecycle(Struct):
    Hook: str | None = None
    Sidecar: bool | None = None


class Endpoint(Struct):
    """A network, a port or a network status: each names its address differently."""

    IP: str | None = None
    HostIP: str | None = None
    Address: str | None = None
    AddressIPv6: str | None = None
    Value: Any = None
    ReservedPorts: Any = None
    DynamicPorts: Any = None


class Allotment(Struct):
    """A task's resources, or those that its group shares. A bad amount is flagged, so any value is let through."""

    Networks: list[Endpoint] | None = None
    Ports: list[Endpoint] | None = None
    Cpu: Any = None
    Memory: Any = None
    DiskMB: Any = None
    Devices: Any = None


class Allocated(Struct):
    Shared: Allotment | None = None
    Tasks: dict[str, Allotment | None] | None = None
    TaskLifecycles: dict[str, Lifecycle | None] | None = None


class Transition(Struct):
    Migrate: bool | None = None
    Reschedule: bool | None = None
    NoShutdownDelay: bool | UnsetType | None = UNSET


class Reschedule(Struct):
    PrevAllocID: str | None = None


class Tracker(Struct):
    Events: list[Reschedule] | None = None


class Health(Struct):
    Healthy: bool | None = None
    Timestamp: str | None = None


class Allocation(Struct):
    Name: str | None = None
    Namespace: str | None = None
    JobID: str | None = None
    JobType: str | None = None
    JobVersion: Number = None
    EvalID: str | None = None
    NodeID: str | None = None
    NodeName: str | None = None
    TaskGroup: str | None = None
    ClientStatus: str | None = None
    ClientDescription: str | None = None
    DesiredStatus: str | None = None
    DesiredDescription: str | None = None
    DesiredTransition: Transition | None = None
    CreateIndex: Number = None
    ModifyIndex: Number = None
    AllocModifyIndex: Number = None
    CreateTime: Number = None
    ModifyTime: Number = None
    PreviousAllocation: str | None = None
    PreemptedByAllocation: str | None = None
    DeploymentID: str | None = None
    DeploymentStatus: Health | None = None
    RescheduleTracker: Tracker | None = None
    AllocatedResources: Raw = Raw()
    """An `Allocated`, left as JSON: most revisions repeat one that has been read before."""
    NetworkStatus: Endpoint | None = None
    TaskStates: dict[str, TaskState | None] | None = None


class Task(Struct, rename={"lifecycle": "Lifecycle"}):
    Name: str | None = None
    Config: dict[str, Any] | None = None
    lifecycle: Lifecycle | None = None
    KillTimeout: Number = None
    ShutdownDelay: Number = None


class UpdateStrategy(Struct):
    MinHealthyTime: Number = None


class TaskGroup(Struct):
    Name: str | None = None
    Meta: dict[str, Any] | None = None
    Tasks: list[Task] | None = None
    ShutdownDelay: Number = None
    Update: UpdateStrategy | None = None


class Parameters(Struct):
    MetaRequired: list[str] | None = None
    MetaOptional: list[str] | None = None


class Job(Struct):
    ParentID: str | None = None
    Type: str | None = None
    Status: str | None = None
    Stop: bool | None = None
    Version: Number = None
    CreateIndex: Number = None
    JobModifyIndex: Number = None
    SubmitTime: Number = None
    Periodic: dict[str, Any] | bool | None = None
    ParameterizedJob: Parameters | bool | None = None
    Meta: dict[str, Any] | None = None
    TaskGroups: list[TaskGroup] | None = None


class Metric(Struct):
    NodesEvaluated: int | None = None
    ConstraintFiltered: dict[str, int] | None = None
    ClassFiltered: dict[str, int] | None = None
    DimensionExhausted: dict[str, int] | None = None
    QuotaExhausted: list[str] | None = None


class Evaluation(Struct):
    Namespace: str | None = None
    JobID: str | None = None
    Status: str | None = None
    TriggeredBy: str | None = None
    BlockedEval: str | None = None
    JobModifyIndex: Number = None
    CreateIndex: Number = None
    CreateTime: Number = None
    ModifyTime: Number = None
    FailedTGAllocs: dict[str, Metric | None] | None = None


class Drain(Struct):
    StartedAt: str | None = None
    UpdatedAt: str | None = None
    Status: str | None = None


class Node(Struct, rename={"draining": "Drain"}):
    Name: str | None = None
    Datacenter: str | None = None
    NodeClass: str | None = None
    NodePool: str | None = None
    Status: str | None = None
    StatusUpdatedAt: Number = None
    SchedulingEligibility: str | None = None
    draining: bool | None = None
    DrainStrategy: dict[str, Any] | None = None
    LastDrain: Drain | None = None
    Attributes: Any = None
    NodeResources: Any = None
    ReservedResources: Any = None
    Meta: dict[str, Any] | None = None
