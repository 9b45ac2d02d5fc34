"""When an allocation was healthy for its deployment, and how long it took to stop."""

from listener.model.dossier import Dossier, Extraction, Slot
from listener.model.rows import Allocation, Spell
from listener.model.times import Micros, from_text, latest
from listener.model.verdicts import Readiness, readiness_spells
from listener.sources.nomad.rules import jobs, payloads
from listener.streams.values import count

_HEALTH = Slot("health", Readiness, keep=8)
"""By the plan that it belongs to, since an in-place update has the health judged anew, and then by the verdict."""
_ASKED = Slot("asked", int)
"""When it was told to stop, if it still ran then."""
# Nomad's default kill_timeout.
_GRACE = 5


def extract(out: Extraction, allocation: payloads.Allocation, at: Micros, *, has_ended: bool) -> None:
    if allocation.DesiredStatus in ("stop", "evict"):
        if not has_ended:
            out.note(_ASKED, at, out.first)
        return
    status = allocation.DeploymentStatus or payloads.Health()
    if status.Healthy is not None:
        verdict, message = 1 + status.Healthy, None if status.Healthy else "its deployment found it unhealthy"
        change = Readiness(from_text(status.Timestamp) or at, status.Healthy, message=message)
    elif allocation.DeploymentID and not has_ended:
        verdict, change = 0, Readiness(at, False, message="its deployment waits for it to become healthy")
    else:
        return
    # A stub names no plan. Its own index lies between that of its plan and the next.
    plan = jobs.life_key(out.revision.epoch, count(allocation.AllocModifyIndex) or out.revision.position)
    out.note(_HEALTH, change, out.first, key=(*plan, verdict))


def diagnose(allocation: Dossier, row: Allocation, group: jobs.Group | None) -> list[Spell]:
    spells = readiness_spells(row, allocation.recent(_HEALTH))
    for spell in spells:
        spell.grace = group.min_healthy if group else 0
    if at := allocation.get(_ASKED):
        grace = group.grace if group else _GRACE
        spells.append(Spell.stopping(row.id, at, row.finished_at and latest(row.finished_at, at), grace, None))
    return spells
