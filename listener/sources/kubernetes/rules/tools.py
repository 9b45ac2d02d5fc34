"""What other people's tools leave in pods and Events, as tables. Each row was read in that tool's source or reports."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from msgspec import Struct

from listener.model.causes import Cause
from listener.model.dossier import Slot


class Notice(Struct, array_like=True):
    """Why a pod is deleted, in the words of whoever deletes it."""

    cause: Cause
    message: str
    is_vague: bool = False
    """It says only what was done, so a notice or a condition that says why outranks it."""


NOTICES = Slot("notices", Notice)
"""Of a pod, or of an owner for all its pods: by time and tool."""


class Remover(NamedTuple):
    tool: str
    reason: str | None
    """The reason of its Event or condition; None if that varies."""
    words: str
    cause: Cause
    is_vague: bool = False
    verb: str = "removed"


_ARGO_ENDS = {r"(shutdown|Stopped) with strategy": Cause.REQUESTED, r"Step exceeded its deadline": Cause.DEADLINE}
SIGNALLING_OWNERS = ("Workflow",)
"""The kinds of owner whose tool ends a pod by signalling its containers, and doesn't delete it."""

# The first row that fits decides.
_REMOVERS = (
    Remover("Kueue", "Stopped", r"Preempted to accommodate|DueToPreempted", Cause.PREEMPTED),
    Remover("Kueue", "Stopped", r"PodsReady ?[tT]imeout|[mM]aximum ?[eE]xecution ?[tT]ime", Cause.DEADLINE),
    Remover("Kueue", "Stopped", r"[nN]ode ?[fF]ailures|unhealthy node|[aA]dmission ?[cC]heck", Cause.DRAINED),
    Remover("Kueue", "Stopped", r"[wW]orkload|Queue is stopped|Not ?[aA]dmitted", Cause.REQUESTED),
    Remover("Kueue", "ExcessPodDeleted", r"", Cause.REQUESTED),
    Remover("Volcano", "Evict", r"^Pod is evicted, because of .*(preempt|reclaim)", Cause.PREEMPTED),
    Remover("Volcano", "Evict", r"^Pod is evicted, because of ", Cause.DRAINED),
    Remover("Volcano", "Evicted", r"^Evict offline pod due to", Cause.EVICTED),
    Remover("Karpenter", "Evicted", r"^Evicted pod", Cause.DRAINED),
    Remover("Karpenter", "Disrupted", r"^Deleting the pod to accommodate the terminationTime", Cause.DRAINED),
    Remover("cluster-autoscaler", "ScaleDown", r"^deleting pod for node scale down", Cause.DRAINED),
    Remover("the vertical pod autoscaler", "EvictedByVPA", r"", Cause.DRAINED),
    Remover("the AWS node termination handler", "PodEviction", r"^Pod evicted due to node drain", Cause.DRAINED),
    Remover("YuniKorn", "Informational", r"^Preempted by \S+ from application ", Cause.PREEMPTED),
    Remover("the scheduler", "Preempted", r"^(Preempted )?by ", Cause.PREEMPTED, is_vague=True),
    *(
        Remover("Argo Workflows", reason, words, cause, verb="stopped")
        for reason in ("WorkflowNodeFailed", "WorkflowFailed")
        for words, cause in _ARGO_ENDS.items()
    ),
    # The descheduler's reason is the name of the strategy.
    Remover("the descheduler", None, r"by sigs\.k8s\.io/descheduler(?! failed)", Cause.DRAINED),
)
_REMOVERS_BY_REASON = {
    reason: [(re.compile(row.words), row) for row in _REMOVERS if row.reason in (reason, None)]
    for reason in {row.reason for row in _REMOVERS}
}
NOTICE_REASONS = sorted(filter(None, _REMOVERS_BY_REASON))
KUEUE_CONDITION = "TerminationTarget"
KUEUE_QUEUE_LABEL = "kueue.x-k8s.io/queue-name"


def notice(reason: str | None, message: str) -> Notice | None:
    for words, row in _REMOVERS_BY_REASON.get(reason) or _REMOVERS_BY_REASON[None]:
        if words.search(message):
            strategy = f" ({reason})" if row.reason is None else ""
            return Notice(row.cause, f"{row.verb} by {row.tool}{strategy}: {message}", row.is_vague)
    return None


class Layout(NamedTuple):
    """How a tool tells the work from the helpers among a pod's ordinary containers."""

    owner_kinds: tuple[str, ...]
    labels: tuple[str, ...]
    """A pod is the tool's if it has one of those owners, or one of these labels."""
    work: str
    """The names of the containers that do the work. All others help."""
    strict: bool = False
    """The tool fails the step for a helper's own error, even after the work has succeeded."""
    sequential: bool = False
    """The work containers run in the spec's order, and those after a failed one exit without running."""


_LAYOUTS = (
    Layout(("Workflow",), ("workflows.argoproj.io/workflow",), r"main", strict=True),
    Layout(("TaskRun",), ("tekton.dev/taskRun",), r"step-.*", sequential=True),
    Layout((), ("kubernetes_pod_operator", "kubernetes_executor", "airflow-worker", "dag_id"), r"base"),
)
# These are helpers in any pod that has another container.
_INJECTED = frozenset(
    {
        *("istio-proxy", "linkerd-proxy", "kuma-sidecar", "consul-dataplane", "daprd", "vault-agent"),
        *("cloud-sql-proxy", "cloudsql-proxy", "gke-gcsfuse-sidecar", "otc-container", "airflow-xcom-sidecar"),
    }
)


def layout_of(owner_kind: str | None, labels: Collection[str]) -> Layout | None:
    fitting = (row for row in _LAYOUTS if owner_kind in row.owner_kinds or any(key in labels for key in row.labels))
    return next(fitting, None)


def helpers(layout: Layout | None, containers: Iterable[str]) -> set[str]:
    names = set(containers)
    work = {name for name in names if layout and re.fullmatch(layout.work, name)} or names - _INJECTED
    return names - work if work else set()


_TEKTON_RESULTS = re.compile(r'\[\s*\{\s*"key"')
_TEKTON_REASON = re.compile(r'"key":\s*"Reason",\s*"value":\s*"(\w+)"')
SKIPPED = "skipped, because an earlier step had failed"
_TEKTON_ENDINGS = {
    "Skipped": (Cause.SIBLING, SKIPPED),
    "TimeoutExceeded": (Cause.DEADLINE, "Tekton ended the step at its timeout"),
    "Cancelled": (Cause.REQUESTED, "Tekton cancelled the step"),
}


def read_termination(message: str) -> tuple[Cause | None, str]:
    """The cause that a termination message states, if any, and what of it is meant for people."""
    if not _TEKTON_RESULTS.match(message):
        return None, message
    reason = _TEKTON_REASON.search(message)
    return _TEKTON_ENDINGS.get(reason[1] if reason else "", (None, ""))


class Symptom(NamedTuple):
    """Words of a runtime or a plugin that give a failed start another cause than its step would suggest."""

    steps: tuple[str, ...]
    words: re.Pattern[str]
    cause: Cause


def _symptom(steps: str, cause: Cause, *words: str) -> Symptom:
    return Symptom(tuple(steps.split()), re.compile("|".join(words), re.IGNORECASE), cause)


# The first row that fits decides. A timeout in a pull or a mount is no sign: the registry or the storage may be slow.
_SYMPTOMS = (
    _symptom(
        "sandbox start",
        Cause.OOM_KILLED,
        r"container init was OOM-killed",
        r"memory limit too low",
        r"memory limit \d+ too low",
    ),
    # Multus: the pod names a network that doesn't exist.
    _symptom("sandbox", Cause.SETUP_FAILED, r"cannot find a network-attachment-definition"),
    _symptom("volume sandbox pull start", Cause.NODE_FAULT, r"no space left on device"),
    _symptom(
        "sandbox",
        Cause.NODE_FAULT,
        r"failed to set ?up network",
        r"failed to (create|set up) pod network",
        r"networkPlugin \w+ failed",
        r"plugin type=",
        r"failed to find plugin",
        r"cni (plugin not initialized|config uninitialized)",
        r"no CNI configuration file",
        r"network is not ready",
        r"failed to (assign an IP address|allocate for range)",
        r"no IP addresses available",
        # The image of a sandbox is in the runtime's settings, and not in the pod's spec.
        r"failed to get sandbox image|failed pulling image|initializing source docker://",
    ),
    _symptom(
        "sandbox start",
        Cause.NODE_FAULT,
        r"context deadline exceeded",
        r"code = (DeadlineExceeded|Unavailable)",
        r"operation timeout",
        # The runtime is still busy with an earlier try that timed out.
        r"failed to reserve (sandbox|container) name",
        r"name is reserved",
        r"ttrpc: closed",
        r"Cannot connect to the Docker daemon",
        # The sandbox died before the container could join it.
        r"namespace path: lstat /proc/\d+/ns/|sandbox container \S+ is not running",
        # The node could not make the pod's cgroup.
        r"unable to ensure pod container exists",
        # Its "requirement error" is different: the image asks for a newer CUDA.
        r"nvidia-container-cli: (initialization|detection) error",
    ),
)


def cause_of(step: str, message: str | None, otherwise: Cause) -> Cause:
    """Why a step of starting a pod failed. The steps are `volume`, `sandbox`, `pull` and `start`."""
    fitting = (row.cause for row in _SYMPTOMS if step in row.steps and row.words.search(message or ""))
    return next(fitting, otherwise)
