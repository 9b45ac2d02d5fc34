"""What ended a pod from outside, as its status, its Job and its node tell it."""

from listener.model.causes import Cause
from listener.model.dossier import Dossier
from listener.model.verdicts import Reason
from listener.sources.kubernetes.rules import nodes, owners
from listener.sources.kubernetes.rules.pod_facts import Latest, Milestone

_DISRUPTIONS = {
    "PreemptionByScheduler": Cause.PREEMPTED,
    "PreemptionByKubeScheduler": Cause.PREEMPTED,
    "EvictionByEvictionAPI": Cause.DRAINED,
    "DeletionByTaintManager": Cause.NODE_TAINT,
    "DeletionByDeviceTaintManager": Cause.DEVICE_TAINT,
    "DeletionByPodGC": Cause.NODE_LOST,
}
_KUBELET_REASONS = {
    "DeadlineExceeded": Cause.DEADLINE,
    "Evicted": Cause.EVICTED,
    "Preempting": Cause.PREEMPTED,
    "Terminated": Cause.DRAINED,
    "Shutdown": Cause.DRAINED,
    "NodeLost": Cause.NODE_LOST,
}
_REFUSALS = (
    "OutOf",
    "TopologyAffinityError",
    "SMTAlignmentError",
    "UnexpectedAdmissionError",
    "NodeAffinity",
    "NodePorts",
    "NodeShutdown",
    "SysctlForbidden",
    "AppArmor",
    "PodOS",
)
_OWN_STORAGE = ("ephemeral local storage usage exceeds", "Usage of EmptyDir volume", "local ephemeral storage limit")


def by_kubelet(now: Latest) -> Reason | None:
    """The kubelet gives a reason for the pod as a whole only when it refused or killed it."""
    reason, message = now.reason or "", (now.message or "").strip()
    if reason.startswith(_REFUSALS) or message.startswith("Pod was rejected"):
        return Reason(Cause.REJECTED, f"{reason}: {message}" if message else reason)
    cause = _KUBELET_REASONS.get(reason)
    if cause is Cause.EVICTED and any(words in message for words in _OWN_STORAGE):
        cause = Cause.DISK_LIMIT
    if cause is None and now.disruption and now.disruption[0] == "TerminationByKubelet":
        message = now.disruption[1] or ""
        # Under pressure, the message names containers, which may be called anything.
        shutdown, preempted = "node shutdown" in message, "was preempted" in message
        cause = Cause.DRAINED if shutdown else Cause.PREEMPTED if preempted else Cause.EVICTED
    if cause is None and now.disruption and now.disruption[0] == "DeletionByPodGC":
        cause, message = Cause.NODE_LOST, now.disruption[1] or ""
    return Reason(cause, message or reason or None) if cause else None


def by_deletion(now: Latest, deletion: Milestone, owner: Dossier, node: Dossier) -> tuple[Reason, bool]:
    """Why the pod was deleted, and whether it was its Job giving up."""
    if now.disruption and (cause := _DISRUPTIONS.get(now.disruption[0])):
        message = now.disruption[1]
        # The condition doesn't name the taint.
        contact = nodes.contact_since(node, deletion.at, deletion.at)
        if cause is Cause.NODE_TAINT and contact and not contact[-1][1]:
            cause, message = Cause.NODE_LOST, "its node stopped answering, and it was marked for deletion"
        return Reason(cause, message, deletion.at), False
    # A pod that its Job deletes looks just like one that a person deleted.
    giving_up = owner.get(owners.GIVING_UP)
    if giving_up and giving_up.since <= deletion.at:
        cause = Cause.DEADLINE if giving_up.reason == "DeadlineExceeded" else Cause.REQUESTED
        return Reason(cause, giving_up.message or giving_up.reason, deletion.at), True
    return Reason(Cause.REQUESTED, "the pod was deleted", deletion.at), False
