"""When a pod that serves was ready, and how long a deleted pod stayed."""

from listener.model.dossier import Dossier, Extraction, Slot
from listener.model.entries import Form
from listener.model.rows import Allocation, Spell
from listener.model.times import SECOND, Micros, from_text, latest
from listener.model.verdicts import Readiness, readiness_spells
from listener.sources.kubernetes.rules import payloads
from listener.streams.values import count

_READINESS = Slot("ready", tuple[int, Readiness], keep=8)
"""By the condition's time and status, with the position that orders two changes in one second."""
_ASKED = Slot("asked", tuple[int, int, int])
"""The epoch, the time and the grace period of a deletion that did not remove the pod at once."""
_FINALIZERS = Slot("finalizers", list[str])
_GONE = Slot("gone", int)


def extract(
    out: Extraction, pod: payloads.Pod, conditions: dict[str | None, payloads.Condition], *, has_ended: bool
) -> None:
    metadata, revision = pod.metadata, out.revision
    deadline = from_text(metadata.deletion_timestamp)
    if revision.form is Form.DELETED:
        out.note(_GONE, revision.observed_at, out.first_in_epoch)
    elif deadline and (metadata.finalizers or not has_ended):
        grace = count(metadata.deletion_grace_period_seconds)
        out.note(_ASKED, (revision.epoch, deadline - grace * SECOND, grace), out.first_in_epoch)
        out.note(_FINALIZERS, metadata.finalizers or [], out.last)
    ready = conditions.get("Ready")
    if ready is None or has_ended or pod.spec is None or pod.spec.restart_policy not in (None, "Always"):
        return
    # For a silent node, its controller changes only the status. The kubelet may later restore the older time.
    if not ready.holds and not ready.reason and (containers := conditions.get("ContainersReady")) and containers.holds:
        return
    if at := from_text(ready.last_transition_time):
        change = Readiness(at, True) if ready.holds else Readiness(at, False, _warm_up(pod.spec), ready.message)
        out.note(_READINESS, (revision.position, change), out.last, key=(at, int(ready.holds)))


def _warm_up(spec: payloads.PodSpec) -> int:
    """The seconds that its probes allow before it can be expected to be ready."""
    seconds = [0]
    for container in spec.containers or ():
        if probe := container.readiness_probe:
            seconds.append(count(probe.initial_delay_seconds))
        if probe := container.startup_probe:
            tries = (count(probe.failure_threshold) or 3) * (count(probe.period_seconds) or 10)
            seconds.append(count(probe.initial_delay_seconds) + tries)
    return count(max(seconds))


def diagnose(pod: Dossier, row: Allocation, epoch: int, absent_at: Micros | None) -> list[Spell]:
    changes = sorted(pod.recent(_READINESS), key=lambda fact: (fact[0][0], fact[1][0]))
    spells = readiness_spells(row, [(key, change) for key, (_, change) in changes])
    if asked := pod.get(_ASKED):
        asked_in, at, grace = asked
        # A restore can take a deletion back.
        gone_at = at if asked_in < epoch else pod.get(_GONE) or absent_at
        finalizers = pod.get(_FINALIZERS)
        held_by = f"the finalizer {', '.join(finalizers)}" if finalizers else None
        spells.append(Spell.stopping(row.id, at, gone_at and latest(gone_at, at), grace, held_by))
    return spells
