"""The lines of a post-mortem that tell of devices and NUMA zones. Nothing is escaped yet."""

import json
from collections.abc import Iterator
from datetime import timedelta

from listener.analysis.postmortem.report import Device, Eviction, Postmortem, Topology
from listener.analysis.postmortem.verdict import counted
from listener.model.dialects import Json
from listener.wording.phrases import duration, utc

Fact = tuple[str, str]

_SHOWN = 4
_UNTOLERATED = {
    "no_toleration": "no toleration matches the taint",
    "other_value": "its toleration is for another value",
    "other_effect": "its toleration lacks the effect NoExecute, and only one that names it prevents eviction",
}


def cause(report: Postmortem) -> Iterator[Fact]:
    """What says more than the scheduler's message, which names neither the device nor the zones."""
    if taint := report.eviction:
        yield "Taint", _taint(taint)
        yield "Evicted" if report.cause == "device_taint" else "Due", f"{utc(taint.due_at)}: {_untolerated(taint)}"
    elif report.cause == "device_taint":
        yield "Taint", "not known: the claim, slice or taint rule behind it was not recorded"
    if report.topology:
        yield "Zones", _zones(report.topology)


def background(report: Postmortem, everything: bool) -> Iterator[Fact]:
    if taint := report.eviction:
        saving = " and ".join(map(_flow, taint.saving_tolerations))
        verb = "would have saved it" if report.cause == "device_taint" else "would save it"
        yield "Tolerate", f"{saving} in its claim's allocation {verb}"
        if taint.devices_tainted > 1 or taint.others_evicted:
            tainted = f"{counted(taint.devices_tainted, 'device')} of {taint.pool} had this taint"
            yield "Scope", f"{tainted}; it evicted {counted(taint.others_evicted, 'other allocation')} from the node"
    if report.devices:
        shown = report.devices if everything else report.devices[:_SHOWN]
        hidden = len(report.devices) - len(shown)
        yield "Devices", "; ".join(map(_device, shown)) + (f"; {hidden} more" if hidden else "")


def _device(device: Device) -> str:
    uuid, claim = device.uuid if device.uuid != device.device else None, device.claim and f"claim {device.claim}"
    return ", ".join(filter(None, (f"{device.device} of {device.driver}", device.model, uuid, claim)))


def _taint(taint: Eviction) -> str:
    words = (
        f"{taint.key}{f'={taint.value}' if taint.value else ''}:NoExecute on {taint.device}, {utc(taint.tainted_at)}"
    )
    words += f", by the rule {taint.rule}" if taint.rule else ""
    words += "" if taint.certain else " (probably: the rule's selector can't be evaluated)"
    return words + (f"; lifted {utc(taint.lifted_at)}" if taint.lifted_at else "")


def _untolerated(taint: Eviction) -> str:
    deciding = taint.toleration or taint.dropped_toleration
    if deciding is None:
        return _UNTOLERATED[taint.reason]
    seconds = deciding.get("tolerationSeconds")
    span = duration(taint.tainted_at, taint.tainted_at + timedelta(seconds=min(max(seconds or 0, 0), 10**9)))
    if taint.reason == "dropped":
        how = "for good" if seconds is None else f"for {span}" if seconds > 0 else "for no time"
        return f"its claim asked to tolerate this {how}, but the scheduler left the toleration out of the allocation"
    return f"the end of its {span} toleration" if seconds and seconds > 0 else f"its toleration allows {seconds} s"


def _flow(toleration: Json) -> str:
    """YAML, to paste into a claim."""
    pairs = (f"{name}: {json.dumps(text) if name == 'value' else text}" for name, text in toleration.items())
    return "{" + ", ".join(pairs) + "}"


def _zones(topology: Topology) -> str:
    if not topology.zones:
        return f"not known: no topology of {topology.node} is recorded for that time"
    zones = [
        f"{zone.name} had {_amounts(zone.free)} free" + (f" (short of {', '.join(zone.short)})" if zone.short else "")
        for zone in topology.zones
    ]
    asked = [f"{topology.task or 'it'} asked for {_amounts(topology.request)}"] if topology.request else []
    manager = [f"policy {topology.policy}" + (f", {topology.scope} scope" if topology.scope else "")]
    doubt = [] if topology.fits_no_zone else ["by this report a zone had room, but reports lag behind the node"]
    return "; ".join(asked + zones + (manager if topology.policy else []) + doubt)


def _amounts(amounts: dict[str, int | float]) -> str:
    return ", ".join(f"{name} {_amount(name, amount)}" for name, amount in amounts.items())


def _amount(name: str, amount: float) -> str:
    if name == "memory" or name.startswith("hugepages-"):
        for power, suffix in ((40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")):
            if amount >= 2**power:
                return f"{round(amount / 2**power, 2):g}{suffix}"
    return str(amount)
