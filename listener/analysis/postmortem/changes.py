"""What changed in the spec since the job last did well."""

from itertools import pairwise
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
# A driver's workers never succeed either. They are stopped when it has.
_STEP_DID_WELL = """state = 'succeeded' OR cause = 'sibling' AND started_at IS NOT NULL AND (
    SELECT i.state <> 'failed' FROM job_instances i WHERE i.cluster = home AND i.id = a.job_instance_id)"""
_STEPS_READ, _RUNS_COMPARED = 500, 3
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
    if subject.allocation and subject.instance and subject.instance.is_workflow:
        return await _of_step(views, subject, subject.allocation, dialect, own)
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
            found, given = differences(dialect, *pair, group), dialect.inputs(own.version)
            return Changes(baseline.id, relation, at, found, [each.path for each in found or () if each.path in given])
    return None


async def _of_step(
    views: Snapshot, subject: Subject, allocation: Allocation, dialect: Dialect, own: Documents
) -> Changes | None:
    """Against the same step in a workflow's earlier runs, or else against a later attempt at it."""
    kin = [label for label in dialect.kin_labels if label in allocation.labels]
    alike = f"""{OF_JOB} AND step IS NOT DISTINCT FROM $4 AND labels ?& $7::text[]
        AND NOT (labels - $7::text[]) ?| $8::text[]"""
    arguments = (
        *subject.job_key,
        allocation.step,
        subject.began_at,
        allocation.job_instance_id,
        kin,
        dialect.kin_labels,
    )
    source = f"""(
        SELECT * FROM allocations WHERE {alike} AND job_instance_id <> $6 AND {_EARLIER} LIMIT {_SEARCHED}) a, {HOME}
        WHERE ({_STEP_DID_WELL}) AND {_EARLIER} LIMIT {_STEPS_READ}"""
    earlier = await views.all(Allocation, source, *arguments)
    runs = list({each.job_instance_id: None for each in earlier})[:_RUNS_COMPARED]
    # Of a step's allocations in one run, that with the same slot is the most alike.
    good = [
        max((e for e in earlier if e.job_instance_id == run), key=lambda e: e.slot == allocation.slot) for run in runs
    ]
    if not good:
        source = f"""allocations WHERE {alike} AND queued_at > $5 AND state = 'succeeded'
            AND (job_instance_id <> $6 OR slot = $9) ORDER BY queued_at"""
        if (later := await views.first(Allocation, source, *arguments, allocation.slot)) is None:
            return None
        other = await documents(views, subject.cluster, later.id)
        return Changes(later.id, "succeeded_after", later.finished_at, differences(dialect, own, other, None))
    specs = [await documents(views, subject.cluster, each.id) for each in good]
    found = differences(dialect, specs[0], own, None)
    # Whatever the tool, a value that is each run's own name is no change.
    sql = "SELECT name FROM instance_names WHERE cluster = $1 AND id = $2"
    names = [await views.value(sql, subject.cluster, each.job_instance_id) for each in (good[0], allocation)]
    found = found and [each for each in found if [each.before, each.after] != names or "image" in each.path]
    if found and len(specs) == _RUNS_COMPARED:
        # What differs in every run, such as an argument that holds the run's id, is no change.
        varied = [{each.path for each in differences(dialect, *pair, None) or []} for pair in pairwise(specs)]
        found = [each for each in found if "image" in each.path or not all(each.path in paths for paths in varied)]
    relation: Literal["succeeded_before", "ran_before"] = (
        "succeeded_before" if good[0].state == "succeeded" else "ran_before"
    )
    return Changes(good[0].id, relation, good[0].finished_at, found)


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
