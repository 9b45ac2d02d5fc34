"""What a spec refers to, and what changed there between the job's last good start and its first failure."""

from datetime import datetime, timedelta
from itertools import groupby

from listener.analysis.postmortem.changes import Documents
from listener.analysis.postmortem.report import Changes, ConfigChange, Configuration, Postmortem, Reference
from listener.analysis.postmortem.subject import Subject
from listener.analysis.snapshot import Snapshot
from listener.analysis.targets import OF_JOB
from listener.model.differences import compare

_MOST_EDITS = 5000
# A start is dated in whole seconds, so an edit within that second may have come first.
_SECOND = timedelta(seconds=1)
_OF_NAME = "cluster = $1 AND namespace = $2 AND kind = $3 AND name = $4"
_NAMED = 3


async def configuration(
    views: Snapshot, subject: Subject, documents: Documents, changes: Changes | None
) -> Configuration | None:
    sql = """
        SELECT kind, name, key, bool_or(is_live) AS is_live FROM (
            SELECT * FROM config_references($1, $3) UNION ALL SELECT * FROM config_references($2, $3)) found
        GROUP BY kind, name, key ORDER BY kind, name, key"""
    uses = await views.rows(sql, *documents, subject.allocation.task_group if subject.allocation else None)
    if not uses:
        return None
    good_at = await _last_good_start(views, subject, changes)
    failed_at, started_at = await _first_failure(views, subject, good_at)
    found = Configuration([], [], failed_at)
    for (kind, name), group in groupby(uses, key=lambda use: (use["kind"], use["name"])):
        is_live = {use["key"]: use["is_live"] for use in group}
        key = (subject.cluster, subject.target.namespace, kind, name)
        recorded_from = await views.value(f"SELECT min(valid_from) FROM config_versions WHERE {_OF_NAME}", *key)
        is_recorded = bool(recorded_from and (good_at is None or recorded_from < good_at + _SECOND))
        found.references.append(Reference(kind, name, None if None in is_live else list(is_live), is_recorded))
        if not (recorded_from and good_at and failed_at):
            continue
        source = f"""config_changes WHERE {_OF_NAME} AND changed_at >= $5 AND observed_at >= $5
            AND ($6::text[] IS NULL OR key = ANY($6)) ORDER BY observed_at, changed_at LIMIT {_MOST_EDITS}"""
        edits = await views.all(ConfigChange, source, *key, good_at + _SECOND, found.references[-1].keys)
        for setting, own in groupby(sorted(edits, key=lambda edit: edit.key), key=lambda edit: edit.key):
            read_at = failed_at if is_live.get(setting) or is_live.get(None) else started_at or failed_at
            found.changes += _net_change(list(own), read_at + _SECOND)
    found.changes.sort(key=lambda change: change.changed_at, reverse=True)
    return found


async def _last_good_start(views: Snapshot, subject: Subject, changes: Changes | None) -> datetime | None:
    """With no earlier allocation that did well, its own start: it may have done well itself until an edit."""
    if subject.failure is None:
        return None
    own = subject.allocation.started_at if subject.allocation else None
    if changes is None or changes.relation == "succeeded_after":
        return own
    sql = "SELECT started_at FROM allocations WHERE cluster = $1 AND id = $2"
    other: datetime | None = await views.value(sql, subject.cluster, changes.allocation_id)
    return min(filter(None, (own, other)), default=None)


async def _first_failure(
    views: Snapshot, subject: Subject, since: datetime | None
) -> tuple[datetime | None, datetime | None]:
    """When the job first failed in this way, and when that run had started. A later edit can't be the cause."""
    if subject.failure is None or since is None:
        return None, None
    sql = f"""
        SELECT id, allocation_id, at FROM failure_signatures WHERE {OF_JOB} AND at >= $4 AND signature = $5
        ORDER BY at, id LIMIT 1"""
    own = "SELECT signature FROM failure_signatures WHERE cluster = $1 AND allocation_id = $2 AND id = $3"
    signature = await views.value(own, subject.cluster, subject.failure.allocation_id, subject.failure.id)
    rows = await views.rows(sql, *subject.job_key, since, signature)
    if not rows:
        return subject.failure.at, None
    sql = "SELECT started_at FROM task_runs WHERE cluster = $1 AND allocation_id = $2 AND id = $3"
    return rows[0]["at"], await views.value(sql, subject.cluster, rows[0]["allocation_id"], rows[0]["id"])


def _net_change(edits: list[ConfigChange], until: datetime) -> list[ConfigChange]:
    """One key's edits up to then as one, unless they cancel out, with what has become of it since."""
    read = [edit for edit in edits if edit.changed_at < until]
    if not read or read[0].before == read[-1].after:
        return []
    net, before, after = read[-1], read[0].before, read[-1].after
    net.before, net.change = before, "added" if before is None else "removed" if after is None else "changed"
    if before and after:
        net.change = compare(before, after)[0].change
    if len(edits) > len(read):
        net.changed_again_at, net.is_restored = edits[-1].changed_at, edits[-1].after == before
    return [net]


def certain(report: Postmortem) -> list[ConfigChange]:
    changes = report.configuration.changes if report.configuration else []
    return [change for change in changes if change.change != "incomparable"]


def listed(words: list[str], most: int = _NAMED) -> str:
    return ", ".join(words[:most]) + (f" and {len(words) - most} more" if len(words) > most else "")


def edit_to_review(report: Postmortem) -> str | None:
    changes = certain(report)
    if not changes:
        return None
    newest = changes[0]
    own = [change for change in changes if (change.kind, change.name) == (newest.kind, newest.name)]
    what = f"{listed([change.key for change in own])} in {newest.kind} {newest.name}"
    if all(change.is_restored for change in own):
        return f"the edit of {what} is undone, so check that it starts with the old value"
    return f"review the change to {what}"


def unrecorded(report: Postmortem) -> list[str]:
    references = report.configuration.references if report.configuration else []
    return [f"{reference.kind} {reference.name}" for reference in references if not reference.is_recorded]


def edit_to_look_for(report: Postmortem) -> str | None:
    """For a failure that nothing recorded explains, if the program or its set-up is what failed."""
    changes, names = report.changes, unrecorded(report)
    is_unexplained = changes and changes.relation != "succeeded_after" and changes.differences == []
    may_follow = report.failure and report.failure.cause in ("exit_code", "signal", "unhealthy", "start_failed")
    return f"check whether {listed(names)} changed" if names and is_unexplained and may_follow else None
