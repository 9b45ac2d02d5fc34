"""What `why` and `history` need to know of a scheduler's documents and words. The defaults suit one that they don't."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, ClassVar, NamedTuple

from listener.model.differences import Difference, compare
from listener.model.resources import Amount

Json = dict[str, Any]
Hints = Mapping[str, list[tuple[tuple[str, ...], str]]]
"""Next steps by cause. The first applies that has a word which the message holds, in lower case."""


def dig(value: Any, *path: str) -> Json:
    """The object at the path, or an empty one: a cluster may put anything anywhere."""
    for field in path:
        value = value.get(field) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def without(fields: Json, *names: str) -> Json:
    return {name: value for name, value in fields.items() if name not in names}


class Finding(NamedTuple):
    words: str
    step: str


# The runtimes and network plugins are the same under every scheduler. The first entry with a fitting word applies.
_NODE_FAULTS = {
    ("no space left", "disk quota"): Finding(
        "the disk of {node} was full", "free space on {node}, and find what filled its disk"
    ),
    ("sandbox image", "/pause:"): Finding(
        "{node} could not get the image of its sandboxes",
        "restore the pause image on {node}, or its runtime's access to it",
    ),
    ("iptables",): Finding(
        "the firewall rules of {node} could not be set", "check iptables on {node}, and restart its runtime"
    ),
    ("duplicate allocation",): Finding(
        "the network plugin of {node} still held its address",
        "remove the stale lease from the network plugin of {node}",
    ),
    ("assign an ip", "allocate for range", "no ip addresses"): Finding(
        "the network plugin of {node} had no address to give", "free or add addresses in the range of {node}"
    ),
    ("cni", "network", "plugin type=", "failed to find plugin"): Finding(
        "the network plugin of {node} failed", "check that the network plugin on {node} is installed and running"
    ),
    ("has been rebooted",): Finding("{node} was rebooted", "check whether the reboot of {node} was planned"),
    ("reboot", "restor", "reattach"): Finding(
        "{node} lost it in a restart of the machine or its runtime",
        "check the uptime of {node}, and the logs of its agent and runtime",
    ),
    ("deadline exceeded", "deadlineexceeded", "timeout", "is reserved", "failed to reserve"): Finding(
        "the runtime of {node} timed out", "check the load on {node} and its disk, and the log of its runtime"
    ),
    ("docker", "containerd", "podman", "ttrpc"): Finding(
        "the container runtime of {node} failed", "find in the system log of {node} why its runtime stopped"
    ),
    ("executor", "plugin is shut down"): Finding(
        "its executor on {node} died", "find what killed the executor, in the logs of the agent and kernel of {node}"
    ),
    ("unexpected eof", "connection reset"): Finding(
        "the runtime of {node} broke off contact", "find in the system log of {node} whether its runtime stopped"
    ),
}


def node_fault(message: str | None) -> Finding | None:
    """Which part of a node's machinery the message points to."""
    text = (message or "").lower()
    return next((found for words, found in _NODE_FAULTS.items() if any(word in text for word in words)), None)


class Dialect:
    noun: ClassVar[str] = "allocation"
    """What the scheduler calls an allocation."""
    bare_kind: ClassVar[str | None] = None
    """The job_kind of an allocation that has no controller to replace it."""
    batch_kinds: ClassVar[tuple[str, ...]] = ()
    """The job_kinds of work that is meant to finish."""
    kin_labels: ClassVar[tuple[str, ...]] = ()
    """Allocations of a workflow's step are of one sort only if they have the same ones of these labels."""
    retry_settings: ClassVar[tuple[str, ...]] = ()
    """Settings that only say what follows a failure, and so can't have caused it."""
    numa_zone_type: ClassVar[str | None] = None

    placed_event: ClassVar[str | None] = None
    unplaced_event: ClassVar[str | None] = None
    start_events: ClassVar[tuple[str, ...]] = ()
    """Of the events that share a time, these come first, in this order."""
    stop_events: ClassVar[tuple[str, ...]] = ()
    """Of the events that share a time, these come last."""
    routine_events: ClassVar[frozenset[str]] = frozenset()
    """Steps of every start and stop, and what the timeline takes from the runs instead."""
    final_events: ClassVar[frozenset[str]] = frozenset()
    """In which the scheduler says why it tries no more."""
    signal_events: ClassVar[frozenset[str]] = frozenset()
    """In which a task is sent a signal that need not stop it."""
    trouble_events: ClassVar[Mapping[str, str]] = {}
    """A node's events that tell of trouble, each with the words that follow "the node was"."""
    probe_events: ClassVar[frozenset[str]] = frozenset()
    """In which a health check says what it found."""
    advice: ClassVar[Mapping[str, str]] = {}
    """Next steps by cause, in the scheduler's own terms."""
    step_advice: ClassVar[Mapping[tuple[str | None, str, str], str]] = {}
    """The same by job_kind, step and cause, in a workflow tool's terms."""
    hints: ClassVar[Hints] = {}
    measuring_needs: ClassVar[str] = "its scheduler gave no figure"
    """Why a run's usage may not have been measured."""
    lost_toleration_advice: ClassVar[str | None] = None
    """What to do when a toleration that was asked for is missing from the allocation."""
    blocked_rollback_advice: ClassVar[Mapping[str, str]] = {}
    """By job_kind: what to do about a failed allocation, {name}, that a rollback does not replace by itself."""

    glosses: ClassVar[Mapping[str, str]] = {}
    """What words that mislead really mean."""

    def recognises(self, document: Json) -> bool:
        return False

    def spec(self, document: Json, group: str | None) -> Json:
        """What its author wrote, by task, without what differs from one run to the next anyway."""
        return {}

    def spec_differences(self, before: Json, after: Json, group: str | None) -> list[Difference] | None:
        """None unless both documents hold a spec."""
        old, new = self.spec(before, group), self.spec(after, group)
        return [found for part in old for found in compare(old[part], new[part])] if old and new else None

    def inputs(self, version: Json) -> set[str]:
        """The paths of a spec that whoever starts a run fills in, so that they differ without an edit of the job."""
        return set()

    def name(self, document: Json) -> str | None:
        return None

    def readable(self, document: Json) -> Json:
        """Any object, without its bookkeeping, in the form whose differences read best."""
        return dict(document)

    def is_noise(self, difference: Difference) -> bool:
        return False

    def image_digests(self, allocation: Json) -> dict[str, str]:
        return {}

    def memory_limit(self, spec: Json, task: str) -> str | None:
        return None

    def time_limits(self, spec: Json) -> list[int]:
        """In seconds."""
        return []

    def last_retry(self, version: Json, allocation: Json) -> str | None:
        """For an allocation that was itself a retry, what its job's policy says of another."""
        return None

    def demands(self, spec: Json) -> list[str]:
        """What a node must have or be to take the work."""
        return []

    def least_requests(self, document: Json, group: str | None) -> dict[tuple[str, str], Amount]:
        """What one node must have at least, by the name and unit of the view `node_resources`."""
        return {}

    def unfinished(self, allocation: Json, ended: bool, until: datetime) -> Finding | None:
        """What is amiss with an allocation that has no fault and still exists when the recording ends."""
        return None

    def is_about_another(self, event: str | None, message: str, name: str | None) -> bool:
        """Whether an event of the job concerns another allocation than the one with this name."""
        return False

    def is_joining(self, conditions: Json) -> bool:
        """Whether a node has yet to take its first work."""
        return False

    def bad_conditions(self, conditions: Json) -> list[str]:
        return ["draining"] if conditions.get("draining") else []

    def bad_taints(self, taints: list[Any]) -> list[str]:
        return []

    def toleration_for(self, key: str, value: str) -> Json:
        return {}

    def tolerates_value(self, toleration: Json, value: str) -> bool:
        return False

    def is_misaligned(self, message: str) -> bool:
        """Whether a node refused the work because of its NUMA zones."""
        return False

    def aligned_requests(self, allocation: Json, scope: str | None) -> list[tuple[str | None, dict[str, Amount]]]:
        """What must come from one zone: by task if the scope aligns each alone, and last, with no task, in all."""
        return []

    def has_killing_probe(self, spec: Json, task: str) -> bool:
        """One whose kills look like any other unless its event was recorded."""
        return False

    def priority(self, document: Json) -> int | None:
        return None


class Dialects:
    """Every scheduler's, by its name. The analysis is handed these, since it knows no scheduler itself."""

    def __init__(self, by_scheduler: Mapping[str, Dialect]) -> None:
        self._by_scheduler = by_scheduler

    def of(self, scheduler: str | None, document: Json) -> Dialect:
        """Only an allocation names its scheduler. Of anything else, its document has to tell."""
        recognised = (dialect for dialect in self._by_scheduler.values() if dialect.recognises(document))
        return self._by_scheduler.get(scheduler or "") or next(recognised, Dialect())

    def gloss(self, message: str) -> str | None:
        """Any scheduler's, since work without an allocation names none."""
        glosses = (pair for dialect in self._by_scheduler.values() for pair in dialect.glosses.items())
        return next((gloss for words, gloss in glosses if words in message), None)
