"""Nomad's client nodes, and their drains."""

import msgspec
from msgspec import Struct

from listener.model.dossier import Dossier, Extraction, Slot
from listener.model.entries import Form
from listener.model.resources import Offer
from listener.model.rows import NodeState
from listener.model.times import SECOND, Micros, from_text, latest, plausible
from listener.sources.nomad.rules import payloads
from listener.sources.nomad.rules.resources import offered
from listener.streams.values import count

_decode = msgspec.json.Decoder(payloads.Node).decode
# A drain's times are whole seconds, and the plan that stops its last allocation can follow its completion.
_SLACK = 5 * SECOND


class Drain(Struct, array_like=True):
    ended_at: Micros | None
    completed: bool


DRAINS = Slot("drains", Drain)
"""By start time."""


def extract(out: Extraction) -> None:
    revision = out.revision
    node = _decode(revision.payload)
    out.expect(None, node.Name)
    state = NodeState(
        node_id=revision.id,
        order=out.order,
        rank=out.last,
        node=node.Name,
        observed_at=revision.observed_at,
        gone=revision.form >= Form.DELETED,
    )
    out.rows.append(state)
    if state.gone:
        return
    draining = bool(node.draining or node.DrainStrategy)
    state.ready = node.Status == "ready"
    state.schedulable = node.SchedulingEligibility != "ineligible" and not draining
    state.conditions = {"status": node.Status, "draining": draining}
    state.changed_at = plausible(count(node.StatusUpdatedAt) * SECOND)
    if revision.form is Form.FULL:
        place = {"datacenter": node.Datacenter, "node_class": node.NodeClass, "node_pool": node.NodePool}
        state.labels = (node.Meta or {}) | {name: value for name, value in place.items() if value}
    if node.NodeResources:
        resources, speed = offered(node)
        out.rows.append(
            Offer(
                node_id=revision.id,
                order=out.order,
                rank=out.last,
                observed_at=revision.observed_at,
                mhz_per_core=speed,
                resources=resources,
            )
        )
    if (drain := node.LastDrain) and (started_at := from_text(drain.StartedAt)):
        ended_at = None if drain.Status == "draining" else from_text(drain.UpdatedAt)
        out.note(DRAINS, Drain(ended_at, drain.Status == "complete"), out.last, key=(started_at,), reach=started_at)
        state.changed_at = latest(state.changed_at, started_at, ended_at)


def was_draining(node: Dossier, placed_at: Micros, stopped_at: Micros) -> bool:
    """Whether a drain explains the stop of an allocation. One that completed took all that was there."""
    _, drain = next(node.backwards(DRAINS, (stopped_at,)), (None, None))
    if drain is None:
        return False
    if drain.ended_at is None:
        return True
    return placed_at <= drain.ended_at + SECOND and (drain.completed or stopped_at <= drain.ended_at + _SLACK)
