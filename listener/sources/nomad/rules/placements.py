"""Placement failures, which create no allocation and show only in evaluations."""

import msgspec
from msgspec import Struct

from listener.model.causes import Cause
from listener.model.dossier import Dossier, Extraction, Links, Slot, highest
from listener.model.rows import Fault, Row
from listener.model.times import Micros, from_nanos
from listener.sources.nomad.rules import jobs, payloads
from listener.streams.values import count

_decode = msgspec.json.Decoder(payloads.Evaluation).decode


class Wait(Struct, array_like=True):
    namespace: str
    job_id: str
    lineage: int
    index: int
    at: Micros | None
    group: str
    message: str
    blocked: bool
    """An evaluation waits for room, and its end tells when the wait was over."""


FIRST = Slot("first", Wait)
MESSAGE = Slot("message", str)
OVER = Slot("over", int)


def extract(out: Extraction) -> None:
    """An evaluation that fails to place hands over to a blocked one. Both tell of one wait, named after the latter."""
    evaluation = _decode(out.revision.payload)
    waiting = evaluation.TriggeredBy in ("queued-allocs", "max-plan-attempts")
    if waiting and evaluation.Status in ("complete", "canceled", "failed"):
        out.note(OVER, from_nanos(evaluation.ModifyTime) or out.revision.observed_at, out.first)
    if evaluation.TriggeredBy == "job-deregister" and (index := count(evaluation.JobModifyIndex)):
        asked = jobs.Removal((out.revision.epoch, index), from_nanos(evaluation.CreateTime) or out.revision.observed_at)
        job = jobs.subject_of(evaluation.Namespace or "default", evaluation.JobID or "")
        out.note(jobs.DEREGISTRATION, asked, highest(out.revision.epoch) + highest(index) + out.first, about=job)
    if not evaluation.FailedTGAllocs:
        return
    about = f"Evaluation/{evaluation.BlockedEval}" if evaluation.BlockedEval else None
    groups = sorted(evaluation.FailedTGAllocs.items(), key=lambda group: group[0])
    message = "; ".join(f"group {name}: {_explain(metric or payloads.Metric())}" for name, metric in groups)
    wait = Wait(
        namespace=evaluation.Namespace or "default",
        job_id=evaluation.JobID or "",
        lineage=out.revision.lineage,
        index=count(evaluation.CreateIndex),
        at=from_nanos(evaluation.CreateTime if waiting else evaluation.ModifyTime) or out.revision.observed_at,
        group=groups[0][0],
        message=message,
        blocked=waiting or about is not None,
    )
    out.note(FIRST, wait, out.first, about=about)
    out.note(MESSAGE, message, out.last, about=about)


def _explain(metric: payloads.Metric) -> str:
    def nodes(number: int) -> str:
        return f"{number} node" + ("" if number == 1 else "s")

    reasons = [f"{name} exhausted on {nodes(n)}" for name, n in sorted((metric.DimensionExhausted or {}).items())]
    reasons += [f"quota exhausted: {quota}" for quota in metric.QuotaExhausted or []]
    reasons += [f'"{name}" ruled out {nodes(n)}' for name, n in sorted((metric.ConstraintFiltered or {}).items())]
    if not reasons:
        reasons = [f"class {name} ruled out {nodes(n)}" for name, n in sorted((metric.ClassFiltered or {}).items())]
    return ", ".join(reasons) or ("no node fits" if metric.NodesEvaluated else "no node is eligible")


def links(evaluation: Dossier) -> Links:
    wait = evaluation.get(FIRST)
    return Links(jobs.subject_of(wait.namespace, wait.job_id), wait.index) if wait else Links()


def diagnose(evaluation: Dossier, job: Dossier) -> list[Row]:
    wait = evaluation.get(FIRST)
    if wait is None:
        return []
    _, birth = jobs.birth_at(job, wait.lineage, wait.index) or (None, None)
    over = evaluation.get(OVER)
    fault = Fault(
        id=evaluation.id,
        at=wait.at,
        resolved_at=over and max(over, wait.at or 0),
        retried_at=None if wait.blocked else wait.at,
        namespace=wait.namespace,
        job=jobs.name_of(wait.job_id, birth.parent if birth else None),
        job_instance_id=jobs.instance_at(job, birth, wait.lineage, wait.index) if birth else None,
        task_group=wait.group,
        cause=Cause.UNSCHEDULABLE,
        message=evaluation.get(MESSAGE),
    )
    return [fault]
