"""The labelled lines that a post-mortem opens with. The first five are enough to act on. Nothing is escaped yet."""

import json
from collections.abc import Iterator
from datetime import timedelta

from listener.analysis.postmortem.configuration import certain
from listener.analysis.postmortem.report import Device, Eviction, Logs, Postmortem, Tally, Topology
from listener.analysis.postmortem.subject import is_fault
from listener.analysis.postmortem.verdict import counted, decisive_run, is_for_replacement, latest_word
from listener.model.dialects import Json
from listener.model.logs import NoLog
from listener.sources import dialects
from listener.wording import incidents, measured, why_configuration, why_progress
from listener.wording.phrases import describe, duration, one_line, short_id, shortened, utc
from listener.wording.why_rollouts import rollout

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


_NO_LOGS = {
    "imported": "this was imported, and logs are captured only from a live cluster",
    "not_captured": "they have not been fetched yet, or a release before 0.3.0 recorded this and kept no reason",
    "withheld": "they are withheld from this database role",
    "never_started": "the program never started",
    "no_failed_run": "only those of failed or overdue runs are captured",
    NoLog.DISABLED: "capture was off",
    NoLog.REFUSED: "the cluster refused access to them; `alloclog check` names the right that is missing",
    NoLog.UNREACHABLE: "the cluster or the node did not serve them",
    NoLog.GONE: "the cluster no longer had them when they were asked for",
    NoLog.SUPERSEDED: "a later attempt was writing to the same log when they were asked for",
    NoLog.NODE_LOST: "the node was lost, and they with it",
    NoLog.EXPIRED: "they were captured, and removed at the age of retention.logs",
}
_RELATIONS = {
    "succeeded_before": "against {id}, which succeeded at {at}",
    "ran_before": "against {id}, which ran without failing",
    "succeeded_after": "up to {id}, which succeeded later",
}
_GAPS_SHOWN = 2
# These causes are themselves trouble on the node, whether or not its own record shows it.
_OF_THE_NODE = ("node_fault", "node_lost", "node_taint", "device_taint", "evicted")


def address(report: Postmortem) -> str:
    return "/".join(filter(None, (report.cluster, report.namespace, report.job or report.allocation_id)))


def facts(report: Postmortem, everything: bool) -> list[Fact]:
    evidence = list(_evidence(report, everything))
    # Nothing else shows an edit outside the spec, so it comes early.
    edited = bool(certain(report))
    found = [
        ("Now", why_progress.now(report)),
        *evidence[:2],
        ("Changed", _changed(report, everything) if edited else None),
        ("Retry", report.retry),
        ("Next", report.next_step),
        ("Overdue", why_progress.others_overdue(report)),
        ("Rollout", rollout(report)),
        ("Scope", _scope_in_run(report)),
        *evidence[2:],
        ("Memory", None if measured.leads(report.memory) else measured.memory(report.memory, everything)),
        ("Incident", _incident(report)),
        *background(report, everything),
        ("Where", _where(report)),
        ("Time", why_progress.time_spent(report, everything)),
        ("Instance", _instance(report)),
        *_waits(report, everything),
        ("Changed", None if edited else _changed(report, everything)),
        ("Reads", why_configuration.refers_to(report, everything)),
        ("Job", _record(report)),
        ("Node", _node(report)),
        ("Logs", _no_logs(report)),
        *_caveats(report, everything),
    ]
    return [(label, text) for label, text in found if text]


def _evidence(report: Postmortem, everything: bool) -> Iterator[Fact]:
    """The most telling first."""

    def fitted(text: str) -> str:
        text = one_line(text)
        return text if everything else shortened(text, 360)

    run, failure = decisive_run(report), report.failure
    dialect = dialects().of(report.allocation.scheduler if report.allocation else None, {})
    # A message that only repeats the exit code has room for its meaning.
    bare = report.exit_meaning and (report.message or "").lower().startswith(("exit code", "exited with code"))
    yield from cause(report)
    said = report.logs.telling_line
    if (
        report.error
        and report.error != one_line(report.message or "")
        and (report.excerpt or "\n" in (report.message or ""))
    ):
        yield "Log" if report.error == said and not report.logs.tells_an_error else "Error", fitted(report.error)
    if measured.leads(report.memory):
        yield "Memory", measured.memory(report.memory, everything) or ""
    if report.suspect:
        yield "Suspect", report.suspect
    if report.message:
        # The message of a clean exit explains itself.
        gloss = report.exit_meaning if bare and report.exit_code else dialects().gloss(report.message)
        yield "Message", fitted(report.message) + (f" ({gloss})" if gloss else "")
    if word := latest_word(report, dialect):
        yield "Latest", fitted(": ".join(filter(None, (word.name, word.type, word.message))))
    if report.demands:
        yield "Asked", fitted("; ".join(report.demands))
    if failure and not is_fault(report.cause):
        yield "Earlier", f"{utc(failure.at)}: {fitted(failure.message or failure.cause)}"
    if report.concern or (failure and failure.cause == "unhealthy"):
        probes = [m for m in report.timeline if m.type in dialect.probe_events and m.message]
        probes = [m for m in probes if failure is None or m.name == failure.task]
        yield from (("Probe", fitted(probe.message or "")) for probe in probes[-1:])
    if said and said != report.error:
        yield "Log", fitted(said)
    if (winner := report.preempted_by) and winner.job:
        known = winner.priority is not None and winner.victim_priority is not None
        priorities = f", priority {winner.priority} against {winner.victim_priority}" if known else ""
        yield "Winner", f"{winner.name} ({short_id(winner.id)}){priorities}"
    if report.node and report.node.troubles and report.blame == "platform":
        yield "Then", f"{report.node.name} was {_troubles(report.node.troubles)}"
    if run and run.image and run.cause == "image_pull" and run.image not in (report.message or ""):
        yield "Image", run.image
    if report.exit_code is not None and report.exit_meaning and not bare:
        yield "Exit", f"{report.exit_code}: {report.exit_meaning}"


def _incident(report: Postmortem) -> str | None:
    incident, earlier = report.incident, report.earlier_incidents
    if incident is None or earlier is None:
        return None
    since = f" since {utc(incident.first_at)}" if incident.failures > 1 else ""
    others = f"; {incidents.related(report.related_incidents)}" if report.related_incidents else ""
    return f"{incident.id}: {incidents.reach(incident)}{since}; {incidents.novelty(earlier)}{others}"


def _troubles(troubles: list[str]) -> str:
    """A condition's name is no adjective."""
    return ", ".join(f"under {trouble}" if trouble[:1].isupper() else trouble for trouble in troubles)


def _scope_in_run(report: Postmortem) -> str | None:
    if report.workflow is None:
        return None
    stopped, failed = report.workflow.stopped_after, report.workflow.failed_after
    ends = [f"{failed} failed"] * bool(failed) + [f"{stopped} {'was' if stopped == 1 else 'were'} stopped"] * bool(
        stopped
    )
    return f"of the run's other allocations, {' and '.join(ends)} after it" if ends else None


def _where(report: Postmortem) -> str:
    allocation, instance = report.allocation, report.instance
    if allocation is None:
        began = instance.submitted_at if instance else None
        got = "no new allocation" if instance and instance.allocations else "no allocation is recorded"
        return f"{got}; submitted {utc(began)}" if began else got
    words = short_id(allocation.id)
    if allocation.name and allocation.name != report.job:
        words += f" ({allocation.name})"
    node = allocation.node or short_id(allocation.node_id or "")
    words += f" on {node}" if node else ", on no node"
    if allocation.finished_at is None:
        started = allocation.started_at
        return f"{words}, started {utc(started)}" if started else f"{words}, queued {utc(allocation.queued_at)}"
    ran = duration(allocation.started_at, allocation.finished_at)
    return f"{words}, ended {utc(allocation.finished_at)}" + (f" after {ran}" if ran else "")


def _instance(report: Postmortem) -> str | None:
    """Only where it adds something."""
    instance = report.instance
    if instance is None:
        return None
    differs = (instance.state, instance.cause) != (report.state, report.cause)
    shown = (report.allocation.name if report.allocation else report.job) or ""
    if not differs and not instance.scheduled_for and shown.startswith(instance.name or ""):
        return None
    words = f"{instance.name}: {instance.state}" + (f" ({instance.cause})" if instance.cause else "")
    return words + (f", scheduled for {utc(instance.scheduled_for)}" if instance.scheduled_for else "")


def _waits(report: Postmortem, everything: bool) -> Iterator[Fact]:
    for wait in report.waits if everything else report.waits[-2:]:
        span = duration(wait.at, wait.resolved_at)
        words = f"{span} from {utc(wait.at)}" if span else f"since {utc(wait.at)}"
        if is_for_replacement(report, wait):
            words = f"its replacement, {words}"
        said = wait.message if wait.message != report.message else None
        yield "Waited", words + (f": {said if everything else shortened(said, 200)}" if said else "")


def _changed(report: Postmortem, everything: bool) -> str | None:
    edits, in_spec = why_configuration.edits(report, everything), _changed_in_spec(report)
    is_same = report.changes is not None and report.changes.differences == []
    if is_same and certain(report):
        return edits
    return "; ".join(filter(None, (edits, in_spec, why_configuration.blind_spot(report) if is_same else None)))


def _changed_in_spec(report: Postmortem) -> str | None:
    changes = report.changes
    if changes is None:
        return None
    against = _RELATIONS[changes.relation].format(id=short_id(changes.allocation_id), at=utc(changes.at))
    if changes.differences is None:
        return f"not known {against}: a spec was not recorded"
    if len(changes.differences) == 1:
        return f"{describe(changes.differences[0])}, {against}"
    sure = sum(difference.change != "incomparable" for difference in changes.differences)
    if changes.differences and not sure:
        return f"nothing that can be compared, {against}"
    return f"{counted(sure, 'setting')}, {against}" if sure else f"no difference in the spec, {against}"


def _record(report: Postmortem) -> str | None:
    record = report.record
    by_instance = record.instances.total > 1
    tally, noun = (record.instances, "instance") if by_instance else (record.allocations, "allocation")
    if tally.total <= 1:
        return "this is its only recorded allocation" if report.failure and tally.total else None
    parts = [f"{tally.failed} of {'' if record.complete else 'the newest '}{counted(tally.total, noun)} failed"]
    newest = record.newest_instance
    if by_instance and newest:
        state = newest.state if newest.finished_at else f"is {newest.state}"
        parts.append("this is the newest" if newest.id == report.job_instance_id else f"the newest {state}")
    if record.last_succeeded_at and report.failure:
        parts.append(f"last success {utc(record.last_succeeded_at)}")
    if report.node and record.on_other_nodes.total:
        parts.append(f"on {report.node.name} {_outcomes(record.on_this_node)}")
        parts.append(f"elsewhere {_outcomes(record.on_other_nodes)}")
    elif report.node and record.complete:
        parts.append(f"all on {report.node.name}" if record.on_this_node.total == record.allocations.total else "")
    return "; ".join(filter(None, parts))


def _outcomes(tally: Tally) -> str:
    return f"{tally.failed} of {tally.total} failed" + (f", {tally.succeeded} succeeded" if tally.succeeded else "")


def _node(report: Postmortem) -> str | None:
    node = report.node
    if node is None:
        return None
    state = ""
    causes_there = [found.cause for found in (report.failure, *node.failures) if found]
    if node.troubles == [] and not any(cause in _OF_THE_NODE for cause in causes_there):
        state = f"{node.name} reported no trouble; "
    elif node.troubles and report.blame != "platform":
        state = f"{node.name} was {_troubles(node.troubles)}; "
    window = f"within {node.window_seconds // 60} min"
    succeeded = f"; {counted(node.others_succeeded, 'other')} succeeded" if node.others_succeeded else ""
    if not node.others_failed:
        succeeded = f"; {counted(node.others_succeeded, 'allocation')} succeeded" if succeeded else ""
        return f"{state}{window}, no failure of another job is recorded there{succeeded}"
    causes = ", ".join(f"{found.allocations} {found.cause}" for found in node.failures[:3])
    causes += ", ..." if len(node.failures) > 3 else ""
    failed = counted(node.others_failed, "allocation")
    return f"{state}{window}, {failed} of other jobs failed there ({causes}){succeeded}"


def why_no_logs(logs: Logs) -> str:
    return _NO_LOGS[logs.reason or logs.status]


def _no_logs(report: Postmortem) -> str | None:
    logs = report.logs
    if logs.status == "captured" and logs.reason:
        return f"none of the run that failed: {why_no_logs(logs)}"
    if logs.status == "captured" and not any(tail.text.strip() for tail in logs.tails):
        return "captured, and empty"
    return f"none: {why_no_logs(logs)}" if logs.status in ("imported", "not_captured", "withheld") else None


def _caveats(report: Postmortem, everything: bool) -> Iterator[Fact]:
    gaps = [caveat for caveat in report.caveats if caveat.kind == "gap"]
    hidden = [] if everything else gaps[:-_GAPS_SHOWN]
    yield from (("Caveat", caveat.text) for caveat in report.caveats if caveat not in hidden)
    if hidden:
        yield "Caveat", f"{counted(len(hidden), 'earlier gap')} too; --all shows them"
