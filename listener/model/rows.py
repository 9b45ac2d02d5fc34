"""Derived rows: what a scheduler's rules hand to the store. Each is the row of one private table.

A row replaces the one with its key, unless it has a `rank` and that one's is higher.
"""

from typing import Any, ClassVar, Literal, NamedTuple, Self

from msgspec import Struct

from listener.model.causes import Cause
from listener.model.times import Micros
from listener.model.words import Role, RolloutState, State

Json = dict[str, Any]


class Table(NamedTuple):
    name: str
    key: tuple[str, ...]
    ties_replace: bool = False
    """A row of equal rank replaces the stored one too."""


class Row(Struct, gc=False):
    table: ClassVar[Table]


class Allocation(Row, kw_only=True):
    table = Table("allocations", ("id",))

    id: str
    name: str | None
    namespace: str | None
    job: str | None
    job_kind: str | None
    job_instance_id: str | None
    job_version_id: str | None
    task_group: str | None = None
    step: str | None = None
    """The part of its job that it runs, which is the same in every instance."""
    slot: str | None = None
    """Allocations of one instance that share a slot replace each other."""
    leads: bool = False
    """It is the driver of a workflow's run, whose outcome is its own."""
    node: str | None
    node_id: str | None
    addresses: list[str]
    state: State
    cause: Cause | None
    message: str | None
    exit_code: int | None
    restarts: int
    queued_at: Micros | None
    placed_at: Micros | None
    started_at: Micros | None
    running_at: Micros | None
    """When its state first became `running`, which init tasks may precede."""
    finished_at: Micros | None
    end_inferred: bool
    previous_id: str | None = None
    previous_by_slot: bool = False
    """The scheduler names no predecessor, so it is whatever held the slot before."""
    retry: bool = False
    """The scheduler says that it placed this because its predecessor failed."""
    preempted_by: str | None
    labels: Json
    native: Json | None = None
    """A few fields in the scheduler's own terms, for filtering without reading the document."""


class Run(Row, kw_only=True):
    table = Table("runs", ("allocation_id", "id"))

    id: str
    allocation_id: str
    task: str
    attempt: int
    role: Role
    image: str | None
    started_at: Micros | None = None
    finished_at: Micros | None = None
    state: State = State.RUNNING
    exit_code: int | None = None
    signal: int | None = None
    cause: Cause | None = None
    message: str | None = None
    is_failure: bool = False
    """False for all but one of the runs that a single fault cut short together."""
    resolved_at: Micros | None = None
    memory_peak: int | None = None
    """In bytes, if the scheduler states it with the run's end."""


class Fault(Row, kw_only=True):
    """A failure that no run shows."""

    table = Table("faults", ("id",))

    id: str
    at: Micros | None
    resolved_at: Micros | None = None
    retried_at: Micros | None = None
    """For a placement whose end the scheduler doesn't announce: the next allocation after this resolves it."""
    allocation_id: str | None = None
    """None for a placement, which names its job instead."""
    namespace: str | None = None
    job: str | None = None
    job_instance_id: str | None = None
    task_group: str | None = None
    task: str | None = None
    cause: Cause
    message: str | None


class SignedFailure(Row, kw_only=True):
    """A failure as incidents need it. It is made from a scheduler's rows, and not by its rules."""

    table = Table("signed_failures", ("id",))

    id: str
    at: Micros | None
    is_failure: bool = True
    """False once later evidence has shown that it was none. The row stays, since an incident was named after it."""
    allocation_id: str | None
    run_id: str | None
    """The run whose log may say more."""
    namespace: str | None
    job: str | None
    node: str | None
    cause: Cause
    error: str | None
    """From the scheduler's message."""
    is_final: bool
    """That error stands, whatever the log says."""
    own_signature: str
    """Without the log."""
    signature: str


class Failure(NamedTuple):
    """Points to a row of `failures`: a fault, or a failed run."""

    id: str
    cause: Cause
    allocation_id: str | None


class Instance(Row, kw_only=True):
    """What the scheduler says of a job instance. The view adds what its allocations show."""

    table = Table("instances", ("id",))

    id: str
    namespace: str | None
    job: str | None
    job_kind: str | None
    name: str | None
    scheduled_for: Micros | None = None
    submitted_at: Micros | None
    active: bool | None = None
    """Whether the scheduler still means to run it; None if only its allocations can tell."""
    verdict: State | None = None
    """The scheduler's word on how it ended; None leaves that to its allocations."""
    cause: Cause | None = None
    """Stands unless an allocation or a placement shows a better one."""
    finished_at: Micros | None = None
    labels: Json
    counts_running: bool = False
    """The scheduler counts running allocations. That gives the state if none of them was recorded."""
    waits_for: str | None = None
    """What holds it back on purpose, such as a suspension."""
    outcome: str | None = None
    """For a workflow's run, what tells how it ended if no allocation leads: its `steps`, only their `faults`, or
    nothing but a `driver`."""
    part_of: str | None = None
    """The workflow's run that it belongs to. The views then show that run in its place."""


class JobVersion(Row, kw_only=True):
    table = Table("job_versions", ("id",), ties_replace=True)

    id: str
    rank: bytes = b""
    namespace: str | None
    job: str | None
    job_instance_id: str | None
    version: str
    valid_from: Micros | None
    spec: str | None = None
    """Equal for those of an instance's numbered versions that have the same spec."""


class Rollout(Row, kw_only=True):
    """An attempt to bring a job to a version."""

    table = Table("rollouts", ("id",))

    id: str
    namespace: str | None
    job: str | None
    version: int
    job_version_id: str | None
    previous_version_id: str | None
    job_instance_id: str | None = None
    """The instance without which it can't go on. A scheduler may remove both and say nothing of the rollout."""
    started_at: Micros | None
    finished_at: Micros | None = None
    state: RolloutState | None
    """None if it is over, and the recording does not show how it ended."""
    reason: str | None = None
    is_rollback: bool = False
    restores: int | None = None
    """The version that it brings back. Where the scheduler doesn't tell, the view compares the versions' specs."""


class ConfigState(Row, kw_only=True):
    """Settings that live outside a job's spec. Each revision gives a row, and the views compare them."""

    table = Table("config_states", ("id", "order"))

    id: str
    order: bytes
    rank: bytes
    kind: str
    namespace: str | None
    name: str | None
    observed_at: Micros
    created_at: Micros | None = None
    written_at: Micros | None = None
    """When its values were last written, if the scheduler says so."""
    data: Json | None = None
    """The masked values by key; None once it is gone."""


class Sighting(Row):
    """An allocation's state between its first start and its end. None: whatever it was before it fell silent."""

    table = Table("sightings", ("allocation_id", "at", "step"))

    allocation_id: str
    at: Micros
    step: int
    """Orders sightings of the same moment."""
    state: State | None


class Spell(Row, kw_only=True):
    """A span in which an allocation was ready, was not, or had been told to stop and was still there."""

    table = Table("spells", ("allocation_id", "id"))

    allocation_id: str
    id: str
    kind: Literal["ready", "not_ready", "stopping"]
    from_at: Micros
    to_at: Micros | None
    grace: int
    """The seconds that its spec allows for this."""
    message: str | None

    @classmethod
    def stopping(cls, allocation_id: str, at: Micros, gone_at: Micros | None, grace: int, held_by: str | None) -> Self:
        return cls(
            allocation_id=allocation_id,
            id="stop",
            kind="stopping",
            from_at=at,
            to_at=gone_at,
            grace=grace,
            message=held_by,
        )


class Event(Row, kw_only=True):
    table = Table("events", ("about", "id"))

    about: str
    """The id of an allocation, instance or other object; empty if the event gives only a name."""
    id: str
    rank: bytes = b""
    at: Micros | None
    object_kind: str
    object_name: str | None = None
    of_allocation: bool
    namespace: str | None = None
    job: str | None = None
    task: str | None = None
    node: str | None = None
    type: str | None
    message: str | None
    count: int = 1


class NodeState(Row, kw_only=True):
    table = Table("node_states", ("node_id", "order"))

    node_id: str
    order: bytes
    rank: bytes
    node: str | None
    changed_at: Micros | None = None
    """The newest time in the payload, which dates this state only if it is newer than the state before."""
    observed_at: Micros
    gone: bool
    ready: bool | None = None
    schedulable: bool | None = None
    conditions: Json | None = None
    taints: list[Json] | None = None
    labels: Json | None = None
    """None if the payload doesn't show them."""


class Document(Row):
    """The payload that a view shows for an allocation or a job version."""

    table = Table("documents", ("id", "stub"))

    id: str
    stub: bool
    rank: bytes
    body: str


ROWS = (
    Allocation,
    Run,
    Fault,
    SignedFailure,
    Instance,
    JobVersion,
    Sighting,
    Spell,
    Event,
    NodeState,
    Document,
    Rollout,
    ConfigState,
)
