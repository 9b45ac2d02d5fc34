"""What ended a pod from outside, as its status, its Job and its node tell it."""

from listener.model.causes import Cause
from listener.model.dossier import Dossier
from listener.model.rows import Run
from listener.model.times import MINUTE, SECOND, Micros
from listener.model.verdicts import Reason
from listener.sources.kubernetes.rules import nodes, owners, tools
from listener.sources.kubernetes.rules.pod_facts import Latest, Milestone
from listener.sources.kubernetes.rules.workflows import membership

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
_DISPOSED = "the pod was deleted, which is how its workflow tool ends a pod that it no longer needs"
_DAEMON_STOPPED = "Argo stopped this daemon step, as it does when its work is over"
ANSWERS_TO_STOP = (0, 130, 137, 143)
# A tool may announce an eviction and then retry it for minutes, or write its Event just after the deletion.
_NOTICE_BEFORE, _NOTICE_AFTER = 3 * MINUTE, 30 * SECOND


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


def by_deletion(pod: Dossier, now: Latest, deletion: Milestone, owner: Dossier, node: Dossier) -> tuple[Reason, bool]:
    """Why the pod was deleted, and whether it was its Job giving up on this pod."""
    cause = _DISRUPTIONS.get(now.disruption[0]) if now.disruption else None
    notice = now.notice or _notice(pod, now.created_at, deletion.at)
    # An eviction's or a preemption's condition doesn't say who asked for it.
    if notice and (cause is None or (cause in (Cause.DRAINED, Cause.PREEMPTED) and not notice.is_vague)):
        return Reason(notice.cause, notice.message, deletion.at), False
    if now.disruption and cause:
        message = now.disruption[1]
        # The condition doesn't name the taint.
        contact = nodes.contact_since(node, deletion.at, deletion.at)
        if cause is Cause.NODE_TAINT and contact and not contact[-1][1]:
            cause, message = Cause.NODE_LOST, "its node stopped answering, and it was marked for deletion"
        return Reason(cause, message, deletion.at), False
    # A pod that its Job deletes looks just like one that a person deleted.
    giving_up = owner.get(owners.GIVING_UP)
    if giving_up and giving_up.since <= deletion.at:
        return _given_up(now, deletion, owner, giving_up)
    if notice := _notice(owner, now.created_at, deletion.at):
        return Reason(notice.cause, notice.message, deletion.at), False
    if owners.was_replaced(owner):
        message = (
            "its CronJob deleted the Job, which was still active when the next was due (concurrencyPolicy Replace)"
        )
        return Reason(Cause.DEADLINE, message, deletion.at), False
    if (part := pod.get(membership.PART)) and part.is_disposable:
        return Reason(Cause.SIBLING, _DISPOSED, deletion.at), False
    return Reason(Cause.REQUESTED, "the pod was deleted", deletion.at), False


def by_signal(pod: Dossier, now: Latest, run: Run, owner: Dossier) -> Reason | None:
    """Why a tool ended a run in a pod that it did not delete. To the kubelet, that is a failure like any other."""
    if not (now.owner and now.owner.kind in tools.SIGNALLING_OWNERS and run.started_at and run.finished_at):
        return None
    # The Event can follow the signal, but only an exit that looks like an answer can be known to have been one.
    answers = run.exit_code in ANSWERS_TO_STOP
    period = run.started_at, run.finished_at, _NOTICE_AFTER if answers else 0
    if notice := _notice(pod, *period) or _notice(owner, *period):
        return Reason(notice.cause, notice.message)
    return Reason(Cause.SIBLING, _DAEMON_STOPPED) if now.is_daemon and answers else None


def _notice(subject: Dossier, began: Micros | None, at: Micros, after: Micros = _NOTICE_AFTER) -> tools.Notice | None:
    since = max(at - _NOTICE_BEFORE, began or 0)
    vague = None
    for key, notice in subject.backwards(tools.NOTICES, (at + after,)):
        if int(key[0]) < since:
            break
        if not notice.is_vague:
            return notice
        vague = vague or notice
    return vague


def _given_up(now: Latest, deletion: Milestone, job: Dossier, giving_up: owners.GivingUp) -> tuple[Reason, bool]:
    said = giving_up.message or giving_up.reason
    if giving_up.reason == "DeadlineExceeded":
        return Reason(Cause.DEADLINE, said, deletion.at), True
    failed = next(job.backwards(owners.FAILED_PODS, (deletion.at + SECOND,)), None)
    if failed and failed[0][1] != now.name:
        message = f"its Job gave up after the pod {failed[0][1]} failed ({failed[1]}): {said}"
        return Reason(Cause.SIBLING, message, deletion.at), False
    if failed is None and job.get(owners.SERIAL) is False and not any(task.restarts for task in now.tasks.values()):
        return Reason(Cause.SIBLING, f"its Job gave up after another pod failed: {said}", deletion.at), False
    return Reason(Cause.REQUESTED, said, deletion.at), True
