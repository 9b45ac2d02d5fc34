"""The rollout that brought the failed version, what followed it, and what serves now."""

from listener.analysis.postmortem.report import Postmortem, Rollout, RolloutStory, Serving
from listener.analysis.postmortem.subject import Subject, is_fault
from listener.analysis.snapshot import Snapshot
from listener.analysis.targets import OF_JOB
from listener.model.dialects import Dialect

_NEWEST_FIRST = """ORDER BY state = 'running' IS TRUE DESC, coalesce(started_at, finished_at) DESC NULLS LAST,
    length(version) DESC, version DESC, id"""


async def story(views: Snapshot, subject: Subject) -> RolloutStory | None:
    """None for a job without rollouts, and where they went well and so explain nothing."""

    async def find(condition: str, *arguments: object) -> Rollout | None:
        source = f"rollouts WHERE {OF_JOB} AND {condition} {_NEWEST_FIRST}"
        return await views.first(Rollout, source, *subject.job_key, *arguments)

    newest = await find("true")
    if newest is None:
        return None
    while later := await find("previous_version_id = $4", newest.job_version_id):
        newest = later
    if subject.failure or subject.target.kind != "job":
        own = await find("job_version_id = $4", await _version_id(views, subject))
    else:
        # A version that never became ready leaves no failure to go by.
        undone = await find("job_version_id = $4", newest.previous_version_id) if newest.is_rollback else None
        own = undone or newest
    following = await find("previous_version_id = $4", own.job_version_id) if own else None
    if own is None or (own.state in ("succeeded", None) and not (following and following.is_rollback)):
        if subject.target.kind != "job" or newest.state not in ("running", "failed"):
            return None
        own, following, is_own = newest, None, False
    else:
        is_own = subject.failure is not None
    serving = await _serving(views, subject)
    return RolloutStory(
        attempt=own,
        brought_the_failure=is_own,
        previous=await find("job_version_id = $4", own.previous_version_id),
        following=following,
        newest=newest,
        serving=serving,
        is_stopped=not serving and await _is_stopped(views, subject, newest),
    )


async def _is_stopped(views: Snapshot, subject: Subject, newest: Rollout) -> bool:
    sql = "SELECT job_instance_id FROM job_versions WHERE cluster = $1 AND id = $2"
    instance = await views.value(sql, subject.cluster, newest.job_version_id)
    sql = "SELECT state = 'stopped' AND cause = 'requested' FROM job_instances WHERE cluster = $1 AND id = $2"
    return bool(await views.value(sql, subject.cluster, instance))


async def _version_id(views: Snapshot, subject: Subject) -> str | None:
    if allocation := subject.allocation:
        sql = "SELECT job_version_id FROM task_runs WHERE cluster = $1 AND allocation_id = $2 AND id = $3"
        run_id = subject.failure.run_id if subject.failure else None
        return await views.value(sql, subject.cluster, allocation.id, run_id) or allocation.job_version_id
    sql = f"""
        SELECT id FROM job_versions WHERE {OF_JOB} AND job_instance_id = $4
        ORDER BY valid_from <= $5 DESC, valid_from DESC, id LIMIT 1"""
    found: str | None = await views.value(sql, *subject.job_key, subject.instance and subject.instance.id, subject.at)
    return found


async def _serving(views: Snapshot, subject: Subject) -> list[Serving]:
    """Work that never becomes ready runs too, so a version doesn't count if its own rollout came to nothing."""
    sql = f"""
        SELECT v.version, a.allocations, r.restored_version
        FROM (
            SELECT cluster, job_version_id, count(*) AS allocations FROM allocations
            WHERE {OF_JOB} AND finished_at IS NULL AND state = 'running' AND cause IS NULL GROUP BY 1, 2) a
        JOIN job_versions v ON v.cluster = a.cluster AND v.id = a.job_version_id
        LEFT JOIN LATERAL (
            SELECT state, is_rollback, restored_version FROM rollouts
            WHERE cluster = a.cluster AND job_version_id = a.job_version_id
            ORDER BY started_at DESC, id LIMIT 1) r ON true
        WHERE coalesce(r.state, 'succeeded') = 'succeeded' OR (r.is_rollback AND r.state = 'running')
        ORDER BY v.valid_from, v.id"""
    return await views.records(Serving, sql, *subject.job_key)


def headline(report: Postmortem) -> str | None:
    """What became of the version, if it is a change that failed through a fault of its own."""
    found = report.rollout
    blame = report.failure.blame if report.failure else None
    if not (found and found.brought_the_failure and is_fault(report.cause)) or blame in ("platform", "operator"):
        return None
    attempt = found.attempt
    if found.rollback:
        return f"version {attempt.version} failed and {_undone(found.rollback)}"
    if attempt.previous_version_id is None:
        return None
    if attempt.state == "failed":
        return f"version {attempt.version} failed to roll out"
    if attempt.state == "running" and not report.overcome:
        return f"version {attempt.version} is failing to roll out"
    return f"version {attempt.version} failed and was replaced" if found.following else None


def _undone(rollback: Rollout) -> str:
    words = {"running": "is being rolled back", "failed": "its rollback failed too"}
    return words.get(rollback.state or "", "was rolled back")


def objection(report: Postmortem) -> str | None:
    """A rollout can fail without a failure of the work that the post-mortem is about."""
    found = report.rollout
    if found is None or (found.brought_the_failure and is_fault(report.cause)):
        return None
    attempt, rollback = found.attempt, found.rollback
    if attempt.state == "failed":
        return f"the rollout of version {attempt.version} failed" + (f" and {_undone(rollback)}" if rollback else "")
    return f"version {attempt.version} {_undone(rollback)}" if rollback and rollback.state != "failed" else None


def what_serves(found: RolloutStory) -> str:
    if found.is_stopped:
        return "the job has since been stopped"
    if not found.serving:
        return "no other version is running" if found.following is None else "no version is known to be serving"
    # What a rollback brings back serves under two numbers, if some of its allocations never went.
    specs = list(dict.fromkeys(each.restored_version or each.version for each in found.serving))
    if len(specs) > 1:
        return f"versions {', '.join(specs[:-1])} and {specs[-1]} are serving"
    again = [each.version for each in found.serving if each.restored_version]
    return f"version {specs[0]} is serving" + (f" again, as version {again[-1]}" if again else "")


def next_step(report: Postmortem, dialect: Dialect, step: str) -> str | None:
    """The step that mends the fault, within what the rollout calls for."""
    found = report.rollout
    if found is None or headline(report) is None:
        return None
    if rollback := found.rollback:
        allocation = report.allocation
        is_in_the_way = rollback.state == "running" and allocation and allocation.finished_at is None
        if allocation and is_in_the_way and (unblock := dialect.blocked_rollback_advice.get(allocation.job_kind or "")):
            return f"{unblock.format(name=allocation.name)}; {step}"
        return f"{step}; then roll out again" if rollback.id == found.newest.id else None
    if found.attempt.id == found.newest.id and found.previous and found.previous.state == "succeeded":
        return f"{step}; or roll back to version {found.previous.version}"
    return None
