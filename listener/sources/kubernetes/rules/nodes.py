"""Kubernetes nodes. Pods know their node only by name, so the name serves as its id."""

import msgspec

from listener.model.dossier import Dossier, Extraction, Slot
from listener.model.entries import Form
from listener.model.resources import Offer
from listener.model.rows import NodeState
from listener.model.times import MINUTE, SECOND, Micros, from_text, latest
from listener.sources.kubernetes.rules import payloads, requests

_decode = msgspec.json.Decoder(payloads.Node).decode

CONTACT = Slot("contact", bool, keep=64)
"""By the time that its Ready condition changed: whether the control plane heard from it from then on."""
REBOOTS = Slot("reboots", str, keep=64)
OOM_KILLS = Slot("oom-kills", str, keep=64)
"""By time, the messages of the Events `Rebooted` and `SystemOOM`."""

OOM_LAG = 5 * SECOND
"""How far apart the kubelet's Event and the runtime's record of the same kill can be."""
BOOT_LAG = 2 * MINUTE
"""How long before the kubelet reports a reboot the runtime can have noticed that its containers are gone."""
REBOOT_TIME = 10 * MINUTE
"""How long a node can take from stopping its containers to reporting its reboot."""
_EVENTS = {"Rebooted": REBOOTS, "SystemOOM": OOM_KILLS}


def subject_of(name: str) -> str:
    return f"Host/{name}"


def extract(out: Extraction) -> None:
    revision = out.revision
    node = _decode(revision.payload) if revision.form is not Form.ABSENT else None
    name = (node.metadata.name if node else out.absent_name) or revision.id
    out.expect(None, name)
    state = NodeState(
        node_id=name,
        order=out.order,
        rank=out.last,
        node=name,
        observed_at=revision.observed_at,
        gone=revision.form >= Form.DELETED,
    )
    out.rows.append(state)
    if node is None or state.gone:
        return
    spec = node.spec or payloads.NodeSpec()
    conditions = {c.type: c for c in (node.status.conditions if node.status else None) or [] if c.type}
    ready = conditions.get("Ready")
    state.ready = ready is not None and ready.holds
    state.schedulable = not spec.unschedulable
    state.conditions = {name: str(condition.status) for name, condition in conditions.items()}
    state.taints = spec.taints or []
    state.labels = node.metadata.labels or {}
    state.changed_at = latest(
        from_text(node.metadata.creation_timestamp),
        *(from_text(condition.last_transition_time) for condition in conditions.values()),
        *(from_text(taint.get("timeAdded")) for taint in state.taints),
    )
    if node.status and (resources := requests.offered(node.status)):
        out.rows.append(Offer(node_id=name, order=out.order, resources=resources))
    if ready and (at := from_text(ready.last_transition_time)):
        out.note(CONTACT, ready.status != "Unknown", out.last, key=(at,), about=subject_of(name), reach=at)


def note_event(out: Extraction, name: str, reason: str | None, message: str, moments: set[Micros]) -> None:
    if slot := _EVENTS.get(reason or ""):
        lag = REBOOT_TIME if slot is REBOOTS else BOOT_LAG
        for at in moments:
            out.note(slot, message, out.first, key=(at,), about=subject_of(name), reach=at - lag)


def reported(node: Dossier, slot: Slot[str], since: Micros, until: Micros) -> str | None:
    """The newest message of that kind in a period."""
    found = next(node.backwards(slot, (until,)), None)
    return found[1] if found and int(found[0][0]) >= since else None


def contact_since(node: Dossier, since: Micros, until: Micros | None) -> list[tuple[Micros, bool]]:
    """The node's changes of contact in a period, oldest first, beginning with the one in force at its start."""
    changes = []
    for (at,), heard in node.backwards(CONTACT, None if until is None else (until,)):
        changes.append((int(at), heard))
        if int(at) <= since:
            break
    return changes[::-1]
