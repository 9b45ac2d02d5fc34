"""What else went on: on the node, in the job's other runs, and in the work that took its place."""

import re
from collections.abc import Iterable
from datetime import datetime, timedelta
from itertools import takewhile
from typing import Any

from listener.analysis.postmortem import changes
from listener.analysis.postmortem.report import (
    Allocation,
    Instance,
    Neighbours,
    Node,
    Preemptor,
    Record,
    Shortfall,
    Tally,
)
from listener.analysis.postmortem.subject import Subject, is_fault
from listener.analysis.snapshot import Snapshot
from listener.analysis.targets import OF_JOB
from listener.model.dialects import Dialect, dig
from listener.model.resources import Amount

WINDOW = timedelta(minutes=5)
_GRACE = timedelta(minutes=1)
_AROUND = timedelta(days=1)
_NEIGHBOURS = 100
_JOBS_COMPARED = 10
_VARIABLE = re.compile(r"\b[0-9a-f-]{8,}\b|\d+")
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
    amiss = [trouble for state in states for trouble in troubles(dialect, state)]
    amiss += await _incidents(views, subject.cluster, allocation, at, dialect)
    return Node(
        allocation.node,
        list(dict.fromkeys(amiss)) if states or amiss else None,
        WINDOW.seconds,
        counts["failed"],
        counts["succeeded"],
        neighbours,
        await _jobs_alike(views, subject, failures, arguments),
        await _jobs_failing_only_here(views, subject, allocation, at),
    )


async def _incidents(views: Snapshot, cluster: str, own: Allocation, at: datetime, dialect: Dialect) -> list[str]:
    """The troubles that a node's state does not show. It reports a reboot only once it is back, so later ones count."""
    since = min(at, max(at - WINDOW, own.placed_at or at))
    sql = """
        SELECT type FROM events WHERE cluster = $1 AND node = $2 AND object_kind = 'Node' AND allocation_id IS NULL
            AND at BETWEEN $3 AND $4 AND type = ANY($5) ORDER BY at, type"""
    events = await views.rows(sql, cluster, own.node, since, at + WINDOW, list(dialect.trouble_events))
    found = [dialect.trouble_events[row["type"]] for row in events]
    sql = """
        SELECT count(DISTINCT ARRAY[driver, pool, device]) FROM device_taints
        WHERE cluster = $1 AND node = $2 AND effect <> 'None' AND valid_from <= $3 AND coalesce(valid_to, $3) >= $4"""
    if tainted := await views.value(sql, cluster, own.node, at, max(since, at - _GRACE)):
        found.append(f"host to {tainted} tainted device{'s' * (tainted > 1)}")
    sql = """
        SELECT valid_to BETWEEN $3 AND $4 FROM nodes WHERE cluster = $1 AND node_id = $2 AND valid_from <= $4
        ORDER BY valid_from DESC LIMIT 1"""
    removed = await views.value(sql, cluster, own.node_id, own.placed_at or since, at + WINDOW)
    return [*found, "removed"] if removed else found


async def _jobs_alike(views: Snapshot, subject: Subject, failures: str, arguments: tuple[object, ...]) -> list[str]:
    own = subject.failure
    # Nearly every program exits 1 on any error, so that code alone shows no likeness.
    if own is None or (own.exit_code == 1 and (own.message or "exit").lower().startswith("exit")):
        return []
    sql = f"""SELECT DISTINCT job, message FROM {failures} AND job IS NOT NULL
        AND cause = $7 AND exit_code IS NOT DISTINCT FROM $8 ORDER BY job, message LIMIT {_NEIGHBOURS}"""

    def gist(message: str | None, job: str | None) -> str:
        return _VARIABLE.sub("", (message or "").replace(job or "", ""))

    rows = await views.rows(sql, *arguments, own.cause, own.exit_code)
    wanted = gist(own.message, subject.target.job)
    return sorted({r["job"] for r in rows if r["message"] == own.message or gist(r["message"], r["job"]) == wanted})


async def _jobs_failing_only_here(views: Snapshot, subject: Subject, own: Allocation, at: datetime) -> list[str]:
    """Among the work that failed on the node between its last success before this failure and its first one after."""
    if subject.failure is None or subject.failure.blame == "platform":
        return []
    here = "SELECT namespace, job, state, blame FROM allocations WHERE cluster = $1 AND node = $2"
    failed = []
    for stretch, limits in (
        ("finished_at <= $3 AND finished_at > $4 ORDER BY finished_at DESC", (at, at - _AROUND)),
        ("finished_at > $3 AND finished_at < $4 ORDER BY finished_at", (at, at + _AROUND)),
        ("finished_at IS NULL AND cause IS NOT NULL AND placed_at < $3 ORDER BY placed_at DESC", (at + _AROUND,)),
    ):
        rows = await views.rows(f"{here} AND {stretch}, id LIMIT {_NEIGHBOURS}", subject.cluster, own.node, *limits)
        until_success = takewhile(lambda row: row["state"] != "succeeded", rows)
        failed += [(r["namespace"], r["job"]) for r in until_success if r["blame"] in ("workload", "setup")]
    own_job = subject.job_key[1:]
    jobs = list(dict.fromkeys([own_job, *failed]))[:_JOBS_COMPARED]
    if len(failed) < 3 or len(jobs) < 2:
        return []
    sql = f"""
        SELECT bool_or(cause IS NULL AND state IN ('succeeded', 'running'))
            AND NOT bool_or(coalesce(blame, '') IN ('workload', 'setup'))
        FROM (SELECT state, cause, blame FROM allocations WHERE {OF_JOB} AND node <> $4 AND queued_at < $5
            ORDER BY queued_at DESC, id LIMIT 20) elsewhere"""
    well = [job for job in jobs if await views.value(sql, subject.cluster, *job, own.node, at + _AROUND)]
    is_telling = own_job in well and len(well) > 1 and sum(job in well for job in failed) > 2
    return sorted(name for _, name in well if name) if is_telling else []


async def shortfalls(views: Snapshot, cluster: str, requests: dict[tuple[str, str], Amount]) -> list[Shortfall]:
    """A resource that no node has shown at all is left out, since its nodes may only have been scaled to zero."""
    sql = """
        SELECT name, unit, max(amount) AS largest FROM (
            SELECT name, unit, CASE WHEN name = 'gpu' THEN sum(capacity) ELSE max(allocatable) END AS amount
            FROM node_resources WHERE cluster = $1 AND name = ANY($2) GROUP BY cluster, node_id, name, unit) nodes
        GROUP BY name, unit HAVING max(amount) > 0 ORDER BY name"""
    rows = await views.rows(sql, cluster, [name for name, _ in requests]) if requests else []
    return [
        Shortfall(row["name"], row["unit"], float(requested), float(row["largest"]))
        for row in rows
        if (requested := requests.get((row["name"], row["unit"]), 0)) > row["largest"]
    ]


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
        running_instance=next((i for i in instances if i.state == "running" and i.cause is None), None),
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
