"""The events of an allocation, its job and its node, in one order."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Literal

from listener.analysis.postmortem.report import Attempt, Eviction, Failure, Moment
from listener.analysis.postmortem.subject import NEVER, Subject
from listener.analysis.postmortem.surroundings import once_joined, troubles
from listener.analysis.snapshot import Snapshot
from listener.analysis.targets import OF_JOB
from listener.model.dialects import Dialect, Json

_BEFORE = timedelta(minutes=15)
_AFTER = timedelta(minutes=1)
_MOST_OF_OTHERS = 200
_EVENT = "SELECT at, task, object_kind, object_name, type, message, count FROM events"


async def timeline(
    views: Snapshot,
    subject: Subject,
    dialect: Dialect,
    attempts: list[Attempt],
    waits: list[Failure],
    taint: Eviction | None,
) -> list[Moment]:
    own = await _own_events(views, subject, dialect)
    of_placing = {dialect.unplaced_event, dialect.placed_event} - {None}
    placing = [moment for moment in own if moment.type in of_placing]
    own = [moment for moment in own if moment.type not in of_placing]
    # Times may be whole seconds. Within one, this order stands, which puts causes before their effects.
    moments = [*_beginning(subject), *placing, *await _node_events(views, subject, dialect), *_tainting(taint), *own]
    moments += await _job_events(views, subject, dialect)
    for moment in moments:
        moment.routine |= moment.type in dialect.routine_events
    told = {moment.message for moment in moments}
    moments += [Moment(w.at, "job", None, "Unplaced", w.message) for w in waits if w.message not in told]
    moments += _runs(attempts, subject.failure)
    if subject.finished_at:
        inferred = subject.allocation is not None and subject.allocation.end_inferred
        words = ", ".join(filter(None, (subject.cause, "time inferred" if inferred else None))) or None
        end = subject.state.capitalize()
        moments.append(Moment(subject.finished_at, "allocation" if subject.allocation else "job", None, end, words))
    return sorted(moments, key=lambda moment: moment.at or NEVER)


def _beginning(subject: Subject) -> Iterator[Moment]:
    if allocation := subject.allocation:
        replaced = allocation.previous_id
        words = f"replaces {replaced[:8]} ({allocation.previous_reason or 'reason unknown'})" if replaced else None
        yield Moment(allocation.queued_at, "allocation", None, "Queued", words)
    elif subject.began_at:
        yield Moment(subject.began_at, "job", None, "Submitted", None)


def _tainting(taint: Eviction | None) -> Iterator[Moment]:
    if taint:
        yield Moment(taint.tainted_at, "node", taint.node, "Device", f"{taint.device} tainted {taint.key}")


async def _own_events(views: Snapshot, subject: Subject, dialect: Dialect) -> list[Moment]:
    if subject.events_only:
        sql = """
            SELECT at, task, type, message, count FROM named_events
            WHERE cluster = $1 AND namespace IS NOT DISTINCT FROM $2 AND name = $3 ORDER BY at, type, message"""
        rows = await views.rows(sql, subject.cluster, subject.target.namespace, subject.target.name)
        return list(map(_own_moment, rows))
    if subject.allocation is None:
        return []
    # The name spares the view from matching every event that lacks an id.
    sql = f"""
        {_EVENT} WHERE cluster = $1 AND allocation_id = $2 AND ($3::text IS NULL OR object_name = $3)
        ORDER BY at, type = ANY($5), array_position($4::text[], type), task, type, message"""
    own = (subject.cluster, subject.allocation.id, subject.allocation.name)
    rows = await views.rows(sql, *own, dialect.start_events, dialect.stop_events)
    return list(map(_own_moment, rows))


def _own_moment(row: Json) -> Moment:
    source: Literal["task", "allocation"] = "task" if row["task"] else "allocation"
    return Moment(row["at"], source, row["task"], row["type"], row["message"], row["count"])


def _runs(attempts: list[Attempt], failure: Failure | None) -> Iterator[Moment]:
    """A scheduler may have no event for an exit, and only one for all of a task's starts."""
    telling = {run.task: run.id for run in attempts}.values()
    for run in attempts:
        routine = run.id not in telling and not (failure and failure.run_id == run.id)
        number = f"attempt {run.attempt + 1}" if run.attempt else None
        if run.started_at:
            yield Moment(run.started_at, "task", run.task, "Started", number, routine=routine)
        if run.finished_at and run.exit_code is not None:
            cause = f" ({run.cause})" if run.cause not in (None, "exit_code") else ""
            yield Moment(run.finished_at, "task", run.task, "Exited", f"code {run.exit_code}{cause}", routine=routine)


def _window(subject: Subject) -> tuple[datetime, datetime] | None:
    """Around the failure, since a service may have lived for months."""
    at = (subject.failure.at if subject.failure else None) or subject.finished_at or subject.began_at
    if at is None:
        return None
    return at - _BEFORE, min(max(at, subject.finished_at or at), at + _BEFORE) + _AFTER


async def _job_events(views: Snapshot, subject: Subject, dialect: Dialect) -> list[Moment]:
    window, instance = _window(subject), subject.instance
    if window is None or instance is None:
        return []
    since = max(window[0], subject.began_at or NEVER)
    # An event that repeats is dated by its last time, which for work that has no allocation may be any time since.
    until = window[1] if subject.allocation else None
    sql = f"""
        ({_EVENT} WHERE cluster = $1 AND job_instance_id = $4 AND object_name = $5 AND allocation_id IS NULL
            AND at >= $6 AND ($7::timestamptz IS NULL OR at <= $7) ORDER BY at DESC LIMIT {_MOST_OF_OTHERS})
        UNION ALL
        ({_EVENT} WHERE {OF_JOB} AND object_name = $3 AND job_instance_id IS NULL AND allocation_id IS NULL
            AND at BETWEEN $6 AND $8 ORDER BY at DESC LIMIT {_MOST_OF_OTHERS})
        ORDER BY at, type, message"""
    rows = await views.rows(sql, *subject.job_key, instance.id, instance.name, since, until, window[1])
    name = subject.allocation.name if subject.allocation else None
    moments = []
    for row in rows:
        of_another = dialect.is_about_another(row["type"], row["message"] or "", name)
        moments.append(
            Moment(row["at"], "job", row["object_name"], row["type"], row["message"], row["count"], of_another)
        )
    sql = f"""
        SELECT valid_from, version FROM job_versions
        WHERE {OF_JOB} AND job_instance_id = $4 AND valid_from > $5 AND valid_from <= $6 ORDER BY valid_from"""
    for row in await views.rows(sql, *subject.job_key, instance.id, since, subject.finished_at or window[1]):
        moments.append(Moment(row["valid_from"], "job", instance.name, "Updated", f"to version {row['version']}"))
    return moments


async def _node_events(views: Snapshot, subject: Subject, dialect: Dialect) -> list[Moment]:
    window, allocation = _window(subject), subject.allocation
    if window is None or allocation is None or allocation.node is None:
        return []
    sql = f"""
        {_EVENT} WHERE cluster = $1 AND node = $2 AND object_kind = 'Node' AND allocation_id IS NULL
            AND at BETWEEN $3 AND $4 ORDER BY at DESC, type LIMIT {_MOST_OF_OTHERS}"""
    moments = [
        Moment(row["at"], "node", allocation.node, row["type"], row["message"], row["count"])
        for row in await views.rows(sql, subject.cluster, allocation.node, *window)
    ]
    sql = """
        SELECT valid_from, valid_to, ready, schedulable, conditions, taints FROM nodes
        WHERE cluster = $1 AND node_id = $2 AND valid_from <= $4 AND (valid_to IS NULL OR valid_to >= $3)
        ORDER BY valid_from"""
    spans = once_joined(
        dialect, await views.rows(sql, subject.cluster, allocation.node_id, *window), allocation.placed_at
    )
    before: list[str] = []
    for span in spans:
        if (amiss := troubles(dialect, span)) != before:
            moments.append(Moment(span["valid_from"], "node", allocation.node, "State", ", ".join(amiss) or "healthy"))
        before = amiss
    if spans and spans[-1]["valid_to"] and spans[-1]["valid_to"] <= window[1]:
        moments.append(Moment(spans[-1]["valid_to"], "node", allocation.node, "State", "removed"))
    for moment in moments:
        # What the node went through before it took this work on, or after its end, is only background.
        early = (moment.at or NEVER) < (allocation.placed_at or NEVER)
        late = (moment.at or NEVER) > (subject.finished_at or window[1])
        moment.routine = early or late
    return moments
