"""What else went on: on the node, in the job's other runs, and in the work that took its place."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

from listener.analysis.postmortem import changes
from listener.analysis.postmortem.report import Instance, Neighbours, Node, Preemptor, Record, Tally
from listener.analysis.postmortem.subject import Subject, is_fault
from listener.analysis.snapshot import Snapshot
from listener.analysis.targets import OF_JOB
from listener.model.dialects import Dialect, dig

WINDOW = timedelta(minutes=5)
_GRACE = timedelta(minutes=1)
_INSTANCES_COUNTED = 100
_ALLOCATIONS_COUNTED = 1000


def once_joined(dialect: Dialect, spans: list[dict[str, Any]], placed_at: datetime | None) -> list[dict[str, Any]]:
    """Nothing is placed on a node that is still joining, so such a span only seems to reach past the placement."""

    def joining(span: dict[str, Any]) -> bool:
        return dialect.is_joining(dig(span, "conditions")) and placed_at is not None and span["valid_from"] <= placed_at

    return [span for span in spans if not joining(span)]


def troubles(dialect: Dialect, state: dict[str, Any]) -> list[str]:
    """What is amiss in a row of `nodes`."""
    found = ["not ready"] if state["ready"] is False else []
    found += dialect.bad_conditions(dig(state, "conditions"))
    if state["schedulable"] is False and "draining" not in found:
        found.append("closed to new work")
    return found + [f"tainted {taint}" for taint in dialect.bad_taints(state["taints"])]


async def node(views: Snapshot, subject: Subject, dialect: Dialect) -> Node | None:
    allocation = subject.allocation
    at = subject.failure.at if subject.failure else None
    if allocation is None or allocation.node is None or at is None:
        return None
    arguments = (subject.cluster, allocation.node, at - WINDOW, at + WINDOW, allocation.id, subject.target.job)
    others = "cluster = $1 AND node = $2 AND job IS DISTINCT FROM $6"
    failures = f"failures WHERE {others} AND at BETWEEN $3 AND $4 AND allocation_id <> $5"
    sql = f"""
        SELECT cause, blame, count(DISTINCT allocation_id) AS allocations,
            coalesce((array_agg(DISTINCT job) FILTER (WHERE job IS NOT NULL))[:5], '{{}}') AS jobs
        FROM {failures} GROUP BY cause, blame ORDER BY 3 DESC, cause"""
    neighbours = [Neighbours(**row) for row in await views.rows(sql, *arguments)]
    sql = f"""
        SELECT (SELECT count(DISTINCT allocation_id) FROM {failures}) AS failed,
            (SELECT count(*) FROM allocations
                WHERE {others} AND finished_at BETWEEN $3 AND $4 AND state = 'succeeded') AS succeeded"""
    (counts,) = await views.rows(sql, *arguments)
    # Work ends some time after it is told to, when a drain or the pressure may be over already.
    sql = """
        SELECT valid_from, ready, schedulable, conditions, taints FROM nodes
        WHERE cluster = $1 AND node_id = $2 AND valid_from <= $3 AND (valid_to IS NULL OR valid_to >= $4)
        ORDER BY valid_from"""
    since = min(at, max(at - _GRACE, allocation.placed_at or at))
    states = once_joined(
        dialect, await views.rows(sql, subject.cluster, allocation.node_id, at, since), allocation.placed_at
    )
    amiss = list(dict.fromkeys(trouble for state in states for trouble in troubles(dialect, state))) if states else None
    return Node(allocation.node, amiss, WINDOW.seconds, counts["failed"], counts["succeeded"], neighbours)


async def record(views: Snapshot, subject: Subject) -> Record:
    source = f"job_instances WHERE {OF_JOB} ORDER BY submitted_at DESC, id LIMIT {_INSTANCES_COUNTED + 1}"
    instances = await views.all(Instance, source, *subject.job_key)
    sql = f"""
        SELECT node, state, cause FROM allocations WHERE {OF_JOB}
        ORDER BY queued_at DESC, id LIMIT {_ALLOCATIONS_COUNTED + 1}"""
    allocations = await views.rows(sql, *subject.job_key)
    complete = len(instances) <= _INSTANCES_COUNTED and len(allocations) <= _ALLOCATIONS_COUNTED
    instances, allocations = instances[:_INSTANCES_COUNTED], allocations[:_ALLOCATIONS_COUNTED]
    here = subject.allocation.node if subject.allocation else None
    return Record(
        instances=_tally((instance.state, instance.cause) for instance in instances),
        allocations=_tally((a["state"], a["cause"]) for a in allocations),
        on_this_node=_tally((a["state"], a["cause"]) for a in allocations if here and a["node"] == here),
        on_other_nodes=_tally((a["state"], a["cause"]) for a in allocations if a["node"] not in (None, here)),
        complete=complete,
        newest_instance=instances[0] if instances else None,
        last_succeeded_at=max(
            (i.finished_at for i in instances if i.state == "succeeded" and i.finished_at), default=None
        ),
    )


def _tally(outcomes: Iterable[tuple[str, str | None]]) -> Tally:
    tally = Tally()
    for state, cause in outcomes:
        tally.total += 1
        tally.succeeded += state == "succeeded"
        tally.failed += is_fault(cause) and state != "unknown"
    return tally


async def preemptor(views: Snapshot, subject: Subject, dialect: Dialect, own: changes.Documents) -> Preemptor | None:
    winner_id = subject.allocation.preempted_by if subject.allocation else None
    if winner_id is None:
        return None
    winner = await views.first(Preemptor, "allocations WHERE cluster = $1 AND id = $2", subject.cluster, winner_id)
    winner = winner or Preemptor(winner_id, None, None, None)
    winner.priority = _priority(dialect, await changes.documents(views, subject.cluster, winner_id))
    winner.victim_priority = _priority(dialect, own)
    return winner


def _priority(dialect: Dialect, documents: changes.Documents) -> int | None:
    return next((priority for priority in map(dialect.priority, documents) if priority is not None), None)
