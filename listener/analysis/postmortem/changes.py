"""What changed in the spec since the job last did well."""

from typing import Literal, NamedTuple

from listener.analysis.postmortem.report import Allocation, Changes
from listener.analysis.postmortem.subject import Subject
from listener.analysis.snapshot import Snapshot
from listener.analysis.targets import HOME, OF_JOB
from listener.model.dialects import Dialect, Json
from listener.model.differences import Difference, compare

_SEARCHED = 10_000
_EARLIER = "queued_at <= $5 ORDER BY queued_at DESC"
# A service never succeeds. The best that it does is to run until it is replaced.
_RAN_WELL = """started_at IS NOT NULL AND coalesce(cause, 'requested') = 'requested' AND state IN ('running', 'stopped')
    AND job_kind <> ALL (batch_kinds)
    AND NOT EXISTS (
        SELECT FROM task_runs r WHERE r.cluster = home AND r.allocation_id = a.id AND r.state = 'failed')"""
_BASELINES: list[tuple[Literal["succeeded_before", "ran_before", "succeeded_after"], str, str]] = [
    ("succeeded_before", _EARLIER, "state = 'succeeded'"),
    ("ran_before", _EARLIER, _RAN_WELL),
    ("succeeded_after", "queued_at > $5 ORDER BY queued_at", "state = 'succeeded'"),
]


class Documents(NamedTuple):
    version: Json
    allocation: Json
    """Each is empty if it was not recorded."""


async def documents(views: Snapshot, cluster: str, allocation_id: str, run_id: str | None = None) -> Documents:
    """With a run, the version is the one that it had, though an in-place update may have followed."""
    sql = """
        SELECT (SELECT document FROM job_versions v WHERE v.cluster = a.cluster AND v.id = coalesce(
                (SELECT r.job_version_id FROM task_runs r WHERE r.cluster = $1 AND r.allocation_id = $2 AND r.id = $3),
                a.job_version_id)) AS version,
            document
        FROM allocations a WHERE cluster = $1 AND id = $2"""
    rows = await views.rows(sql, cluster, allocation_id, run_id)
    return Documents(rows[0]["version"] or {}, rows[0]["document"] or {}) if rows else Documents({}, {})


async def own_documents(views: Snapshot, subject: Subject) -> Documents:
    if subject.allocation:
        return await documents(
            views, subject.cluster, subject.allocation.id, subject.failure.run_id if subject.failure else None
        )
    sql = f"""
        SELECT document FROM job_versions WHERE {OF_JOB} AND job_instance_id = $4
        ORDER BY valid_from <= $5 DESC, valid_from DESC, id LIMIT 1"""
    instance_id = subject.instance.id if subject.instance else None
    return Documents(await views.value(sql, *subject.job_key, instance_id, subject.at) or {}, {})


async def changes(views: Snapshot, subject: Subject, dialect: Dialect, own: Documents) -> Changes | None:
    group, own_id = (subject.allocation.task_group, subject.allocation.id) if subject.allocation else (None, "")
    began_at = subject.began_at if subject.allocation else subject.at
    for relation, order, good in _BASELINES:
        source = f"""(
            SELECT * FROM allocations WHERE {OF_JOB} AND ($4::text IS NULL OR task_group = $4) AND id <> $6
                AND {order} LIMIT {_SEARCHED}) a, {HOME}, (SELECT $7::text[] AS batch_kinds) kinds
            WHERE {good} AND {order}"""
        arguments = (*subject.job_key, group, began_at, own_id, dialect.batch_kinds)
        if baseline := await views.first(Allocation, source, *arguments):
            other = await documents(views, subject.cluster, baseline.id)
            pair = (own, other) if relation == "succeeded_after" else (other, own)
            at = baseline.finished_at or baseline.started_at
            return Changes(baseline.id, relation, at, differences(dialect, *pair, group))
    return None


def differences(dialect: Dialect, before: Documents, after: Documents, group: str | None) -> list[Difference] | None:
    """A template is compared only with a template, since a cluster adds much to the allocations made from it."""
    compared = (dialect.spec_differences(old, new, group) for old, new in zip(before, after, strict=True))
    found = next((pair for pair in compared if pair is not None), None)
    if found is None:
        return None
    changed = {difference.path for difference in found}
    old_digests, new_digests = dialect.image_digests(before.allocation), dialect.image_digests(after.allocation)
    for task in old_digests.keys() & new_digests.keys():
        if f"{task}.image" not in changed:
            found += compare({f"{task}.image_digest": old_digests[task]}, {f"{task}.image_digest": new_digests[task]})
    return sorted(found, key=_importance)


def _importance(difference: Difference) -> tuple[bool, int, str]:
    words = ("image", "command", "args", "resources", "env", "meta")
    rank = next((n for n, word in enumerate(words) if word in difference.path), len(words))
    return difference.change == "incomparable", rank, difference.path
