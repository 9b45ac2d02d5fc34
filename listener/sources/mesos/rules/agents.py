"""Agents as nodes."""

import msgspec

from listener.model.dossier import Extraction, Slot
from listener.model.entries import Form
from listener.model.resources import Offer
from listener.model.rows import NodeState
from listener.model.times import latest
from listener.sources.mesos.rules import fields, resources
from listener.sources.mesos.rules.fields import text, value_of
from listener.streams.decoding import Document, mapping, mappings

HOSTNAME = Slot("hostname", str)
REMOVED = Slot("removed", int)
"""When the master removed it for good."""
GROUP_FAILURES = Slot("groups", str)
"""The name of a member of a task group that failed here, by the time and the group's container."""

# A fact's reach: a name concerns every task, and a removal only those that have not ended.
ALL, UNENDED = 0, 1


def extract(out: Extraction) -> None:
    revision = out.revision
    agent = mapping(msgspec.json.decode(revision.payload))
    info = mapping(agent.get("agent_info"))
    hostname = out.absent_name if revision.form is Form.ABSENT else text(info.get("hostname"))
    out.expect(None, hostname)
    if hostname:
        out.note(HOSTNAME, hostname, out.last, reach=ALL)
    if not revision.observed_at:
        return  # Nothing in its file dates it.
    if revision.form is Form.DELETED:
        out.note(REMOVED, revision.observed_at, out.first, reach=UNENDED)
    state = NodeState(
        node_id=revision.id,
        order=out.order,
        rank=out.last,
        node=hostname,
        observed_at=revision.observed_at,
        gone=revision.form >= Form.DELETED,
    )
    out.rows.append(state)
    if state.gone:
        return
    drain = text(mapping(agent.get("drain_info")).get("state"))
    # An agent is inactive when it is disconnected, but also when an operator has deactivated or drained it.
    active, deactivated = agent.get("active") is True, agent.get("deactivated") is True
    state.ready = active or deactivated
    state.schedulable = active and not deactivated and drain is None
    status = "deactivated" if deactivated else "active" if active else "inactive"
    state.conditions = {"status": status, "draining": drain is not None}
    state.labels = _attributes(info)
    registered_at = latest(fields.time_of(agent, "registered_time"), fields.time_of(agent, "reregistered_time"))
    # Nothing dates a drain or a loss of contact.
    state.changed_at = registered_at if state.schedulable else revision.observed_at
    offered = resources.read(agent.get("total_resources") or info.get("resources"))
    out.rows.append(Offer(node_id=revision.id, order=out.order, resources=offered))


def _attributes(info: Document) -> dict[str, str]:
    found = {name: _spelt(item) for item in mappings(info.get("attributes")) if (name := text(item.get("name")))}
    domain = mapping(mapping(info.get("domain")).get("fault_domain"))
    return {part: name for part in ("region", "zone") if (name := text(mapping(domain.get(part)).get("name")))} | found


def _spelt(attribute: Document) -> str:
    """As the agent's `--attributes` flag has it."""
    if "scalar" in attribute:
        return str(mapping(attribute["scalar"]).get("value")).removesuffix(".0")
    if "ranges" in attribute:
        ranges = mappings(mapping(attribute["ranges"]).get("range"))
        return "[" + ",".join(f"{each.get('begin')}-{each.get('end')}" for each in ranges) + "]"
    if isinstance(items := mapping(attribute.get("set")).get("item"), list):
        return "{" + ",".join(map(str, items)) + "}"
    return value_of(attribute, "text") or ""
