"""A post-mortem as data. This is the shape of `why --format json`: fields may be added, never changed or removed."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from listener.analysis.incidents import Incident, Recurrence, Related
from listener.analysis.overdue import Overdue
from listener.analysis.targets import Target
from listener.model.differences import Difference


class Allocation(Struct):
    id: str
    scheduler: str
    name: str | None
    job_kind: str | None
    job_instance_id: str | None
    job_version_id: str | None
    task_group: str | None
    node: str | None
    node_id: str | None
    state: str
    cause: str | None
    message: str | None
    exit_code: int | None
    restarts: int
    queued_at: datetime | None
    placed_at: datetime | None
    started_at: datetime | None
    finished_at: datetime | None
    end_inferred: bool
    previous_id: str | None
    previous_reason: str | None
    preempted_by: str | None
    labels: dict[str, Any]
    step: str | None
    slot: str | None


class Instance(Struct):
    id: str
    name: str | None
    job_kind: str | None
    state: str
    cause: str | None
    scheduled_for: datetime | None
    submitted_at: datetime | None
    finished_at: datetime | None
    waited_for: str | None
    allocations: int
    deciding_allocation_id: str | None
    is_workflow: bool
    driver_allocation_id: str | None


class Failure(Struct):
    id: str
    kind: str
    at: datetime | None
    resolved_at: datetime | None
    job_instance_id: str | None
    allocation_id: str | None
    run_id: str | None
    task: str | None
    cause: str
    blame: str
    exit_code: int | None
    message: str | None


class Attempt(Struct):
    id: str
    task: str
    attempt: int
    role: str
    image: str | None
    state: str
    cause: str | None
    message: str | None
    started_at: datetime | None
    finished_at: datetime | None
    exit_code: int | None
    signal: int | None
    exit_meaning: str | None = None
    unseen_before: int = 0
    """How many of the task's attempts just before this one the scheduler never showed."""


class Link(Struct):
    """An allocation in a chain of replacements."""

    id: str
    node: str | None
    state: str
    cause: str | None
    exit_code: int | None
    queued_at: datetime | None
    finished_at: datetime | None
    previous_id: str | None
    previous_reason: str | None


class Preemptor(Struct):
    id: str
    namespace: str | None
    job: str | None
    name: str | None
    priority: int | None = None
    victim_priority: int | None = None


class Changes(Struct):
    allocation_id: str
    """The allocation that it is compared with."""
    relation: Literal["succeeded_before", "ran_before", "succeeded_after"]
    at: datetime | None
    differences: list[Difference] | None
    """None if one of the two specs was not recorded."""
    inputs: list[str] = []
    """The paths among them that were given to this run when it was dispatched, and are no edit of the job."""


class Neighbours(Struct):
    """Other allocations on the node that had one kind of fault."""

    cause: str
    blame: str
    allocations: int
    jobs: list[str]


class Node(Struct):
    name: str
    troubles: list[str] | None
    """What was amiss with it around the failure; None if its state was not recorded."""
    window_seconds: int
    """How far before and after the failure the counts of other work reach."""
    others_failed: int
    others_succeeded: int
    failures: list[Neighbours]
    jobs_alike: list[str] = []
    """Other jobs that failed there within the window with the same cause, exit code and message."""
    jobs_failing_only_here: list[str] = []
    """Jobs that do well elsewhere, if this is one of several and all work that ended there around then failed."""


class Device(Struct):
    claim: str | None
    request: str | None
    task: str | None
    driver: str
    pool: str
    device: str
    resource: str
    uuid: str | None
    model: str | None
    tolerations: list[dict[str, Any]]
    requested_tolerations: list[dict[str, Any]]


Untolerated = Literal["no_toleration", "other_value", "other_effect", "expired", "dropped"]


class Eviction(Struct):
    node: str | None
    claim: str | None
    driver: str
    pool: str
    device: str
    key: str
    value: str
    rule: str | None
    certain: bool
    tainted_at: datetime
    lifted_at: datetime | None
    due_at: datetime
    evict_at: datetime | None
    toleration: dict[str, Any] | None
    dropped_toleration: dict[str, Any] | None
    reason: Untolerated = "no_toleration"
    saving_tolerations: list[dict[str, Any]] = []
    """One for this taint, and one for each other that would have evicted it."""
    devices_tainted: int = 0
    """Of its pool, with this key."""
    others_evicted: int = 0
    """From its node, by this taint."""


class Zone(Struct):
    name: str
    free: dict[str, int | float]
    short: list[str]


class Topology(Struct):
    node: str
    policy: str | None
    scope: str | None
    task: str | None
    """Whose request it is; None for that of all tasks together."""
    request: dict[str, int | float]
    zones: list[Zone]
    """Empty if they were not recorded."""

    @property
    def fits_no_zone(self) -> bool:
        return bool(self.zones) and all(zone.short for zone in self.zones)


class Tally(Struct):
    total: int = 0
    succeeded: int = 0
    failed: int = 0
    """Ended or held up by a fault."""


class Record(Struct):
    """How the job's newest instances and allocations fared."""

    instances: Tally
    allocations: Tally
    on_this_node: Tally
    on_other_nodes: Tally
    complete: bool
    """False if the job has older ones than were counted."""
    newest_instance: Instance | None
    last_succeeded_at: datetime | None
    running_instance: Instance | None = None
    """The newest that runs without a fault. After a rollback, that is not the newest of all."""


class Moment(Struct):
    at: datetime | None
    source: Literal["allocation", "task", "job", "node"]
    name: str | None
    type: str | None
    message: str | None
    count: int = 1
    routine: bool = False


class Tail(Struct):
    allocation_id: str
    run_id: str
    task: str
    stream: str
    captured_at: datetime
    text: str


class Logs(Struct):
    status: Literal["captured", "no_failed_run", "never_started", "imported", "not_captured", "withheld"]
    last_line: str | None
    """Of the run behind the failure."""
    tails: list[Tail]
    telling_line: str | None = None
    """Of the same run, the line that most likely says what went wrong."""
    reason: str | None = None
    """Why that run has no tail, from the view `missing_logs`."""
    tells_an_error: bool = False
    """The telling line is an error, and not merely the last line."""


class Gap(Struct):
    stream: str
    from_at: datetime
    to_at: datetime | None
    reason: str


class Caveat(Struct):
    kind: Literal["end_inferred", "gap", "before_recording", "unseen_attempts", "imported", "events_only"]
    text: str


class Shortfall(Struct):
    """A request that is larger than every recorded node."""

    name: str
    unit: str
    requested: float
    largest: float


class Concern(Struct):
    """Something amiss with work that has no fault."""

    text: str
    next_step: str


class Phase(Struct):
    name: str
    """`queued`, `starting`, `running` or `stopping`."""
    since: datetime
    seconds: float
    goes_on: bool


class Present(Struct):
    """What an allocation without a fault is doing when the recording ends."""

    state: str
    """The name of its last phase, or `not_ready`."""
    since: datetime
    seconds: float
    usual_seconds: float | None = None
    allowed_seconds: float | None = None
    held_by: str | None = None
    is_restart: bool = False
    """`since` is when a task that had ended was started again."""


class Rollout(Struct):
    id: str
    version: str
    job_version_id: str | None
    previous_version_id: str | None
    started_at: datetime | None
    finished_at: datetime | None
    state: str | None
    reason: str | None
    is_rollback: bool
    restored_version: str | None


class Serving(Struct):
    """A version whose allocations run without a fault."""

    version: str
    allocations: int
    restored_version: str | None


class RolloutStory(Struct):
    attempt: Rollout
    """The rollout that went badly, is still under way, or was undone."""
    brought_the_failure: bool
    """The post-mortem's failure is one of that rollout's version."""
    previous: Rollout | None
    following: Rollout | None
    newest: Rollout
    serving: list[Serving]
    is_stopped: bool = False
    """Nothing serves because the job was stopped on request."""

    @property
    def rollback(self) -> Rollout | None:
        return self.following if self.following and self.following.is_rollback else None


class WorkflowStory(Struct):
    part: str | None
    """The allocation's step, with its index if it has one."""
    is_untold: bool
    """The run has ended, and its allocations can't show how."""
    gave_up: str | None = None
    """The step of the driver that failed after this allocation had."""
    stopped_after: int = 0
    failed_after: int = 0
    """How many of the run's other allocations ended so, if this one is why the run failed."""


class Reference(Struct):
    """Something outside the spec that it takes settings from."""

    kind: str
    name: str
    keys: list[str] | None
    """None for all of them."""
    is_recorded: bool
    """Its content is recorded, and was already when the job last started well."""


class ConfigChange(Struct):
    kind: str
    name: str
    key: str
    change: str
    changed_at: datetime
    before: str | None
    after: str | None
    changed_again_at: datetime | None = None
    """Its newest edit, if that came too late for the first failure."""
    is_restored: bool = False


class Configuration(Struct):
    references: list[Reference]
    changes: list[ConfigChange]
    """Between the job's last good start and its first failure of this kind since; newest first."""
    first_failure_at: datetime | None


class Measured(Struct):
    """From the view `measured_usage`."""

    first_at: datetime
    last_at: datetime
    samples: int
    memory_peak: int
    memory_last: int | None
    memory_kind: str
    memory_trend: str | None
    memory_course: list[int | None] | None


class Memory(Struct):
    """Of one run. Sizes are in bytes."""

    task: str
    run_id: str
    ended_at: datetime | None
    is_suspect: bool
    """It ran out of memory, or was killed in a way that may mean that."""
    limit: int | None
    measured: Measured | None
    missing: str | None = None
    """Why it may not have been measured."""
    earlier_peaks: list[int] = []
    """Of the same task's last measured runs, oldest first."""
    suggested: int | None = None
    """A limit to try."""


class Postmortem(Struct, kw_only=True):
    target: Target
    cluster: str
    namespace: str | None
    job: str | None
    job_instance_id: str | None
    allocation_id: str | None
    state: str
    cause: str | None
    blame: str | None
    summary: str = ""
    message: str | None
    task: str | None
    exit_code: int | None
    exit_meaning: str | None
    at: datetime | None
    overcome: bool = False
    """The work has since succeeded or is running again, in a later attempt or in a replacement."""
    retry: str | None = None
    next_step: str = ""
    caveats: list[Caveat]
    failure: Failure | None
    """The one behind the cause, or else the newest that the allocation got past."""
    allocation: Allocation | None
    instance: Instance | None
    attempts: list[Attempt]
    chain: list[Link]
    waits: list[Failure]
    demands: list[str] = []
    """What it asked of a node, if none would have it."""
    preempted_by: Preemptor | None
    changes: Changes | None
    node: Node | None
    record: Record
    timeline: list[Moment]
    logs: Logs
    gaps: list[Gap]
    devices: list[Device]
    eviction: Eviction | None
    topology: Topology | None
    shortfalls: list[Shortfall] = []
    concern: Concern | None = None
    present: Present | None = None
    phases: list[Phase] = []
    overdue: list[Overdue] = []
    rollout: RolloutStory | None = None
    configuration: Configuration | None = None
    workflow: WorkflowStory | None = None
    error: str | None = None
    """This and the next two are the failure's, from the view `failures`."""
    excerpt: str | None = None
    signature: str | None = None
    incident: Incident | None = None
    earlier_incidents: Recurrence | None = None
    suspect_kind: str | None = None
    suspect: str | None = None
    """The incident's, as far as it concerns this job."""
    related_incidents: list[Related] = []
    """Looked up only if there is no suspect."""
    memory: Memory | None = None
