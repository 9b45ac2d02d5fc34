"""How much memory the run behind a post-mortem used, how earlier runs did, and a limit to try."""

import math
from datetime import timedelta

from listener.analysis.postmortem.report import Attempt, Measured, Memory, Postmortem
from listener.analysis.postmortem.subject import NEVER
from listener.analysis.postmortem.verdict import decisive_run
from listener.analysis.snapshot import Snapshot, columns
from listener.model.dialects import Dialect
from listener.model.usage.summaries import Trend

_EARLIER_RUNS = 20
_ALLOCATIONS_SEARCHED = 100
# As in the function right_sizing.
_HEADROOM, _STEP = 1.2, 16 * 2**20
_AROUND = timedelta(hours=1)
_UNITS = ("KiB", "MiB", "GiB", "TiB")


def size(amount: float) -> str:
    power = min(max((int(amount).bit_length() - 1) // 10, 1), len(_UNITS))
    scaled = float(amount) / 1024**power
    return f"{round(scaled, 2 if scaled < 10 else 1 if scaled < 100 else 0):g} {_UNITS[power - 1]}"


async def memory(views: Snapshot, report: Postmortem, dialect: Dialect, *, imported: bool) -> Memory | None:
    started = [run for run in report.attempts if run.started_at]
    run = decisive_run(report) or max(
        started, key=lambda run: (run.task == report.task, run.role == "main", run.started_at or NEVER), default=None
    )
    if report.allocation is None or run is None or run.started_at is None:
        return None
    own = report.cluster, report.allocation.id
    source = "measured_usage WHERE cluster = $1 AND allocation_id = $2 AND run_id = $3"
    found = Memory(
        task=run.task,
        run_id=run.id,
        ended_at=run.finished_at,
        is_suspect=run.cause in ("oom_killed", "evicted") or _is_killed(run),
        limit=await _limit(views, report.cluster, report.allocation.id, run),
        measured=await views.first(Measured, source, *own, run.id),
    )
    alike = await _alike(views, report)
    sql = f"""
        SELECT {columns(Measured)} FROM measured_usage
        WHERE cluster = $1 AND allocation_id = ANY($2) AND task = $3 AND started_at < $4
        ORDER BY started_at DESC, run_id LIMIT {_EARLIER_RUNS}"""
    earlier = await views.records(Measured, sql, report.cluster, alike, run.task, run.started_at)
    found.earlier_peaks = [each.memory_peak for each in reversed(earlier)]
    if found.measured is None:
        if imported and not earlier:
            return None
        found.missing = None if imported else await _why_missing(views, report, run, dialect)
    peaks = [*found.earlier_peaks, *([found.measured.memory_peak] if found.measured else [])]
    # Where the dialect has a hint, such as for a node that ran out, the task's own limit was not the trouble.
    said = (run.message or "").lower()
    has_hint = any(word in said for words, _ in dialect.hints.get("oom_killed", []) for word in words)
    if run.cause == "oom_killed" and found.limit and peaks and not has_hint:
        most = max(found.limit, *peaks, await _highest_hit(views, report.cluster, alike, run.task))
        found.suggested = math.ceil(most * _HEADROOM / _STEP) * _STEP
    return found


def limit_to_try(found: Memory | None) -> str:
    """The end of the advice for a run that ran out of memory."""
    if found is None or found.suggested is None:
        return ""
    grew = found.measured and found.measured.memory_trend == Trend.GROWING
    return f"; try a limit of about {size(found.suggested)}" + (", though a leak will reach any limit" if grew else "")


def _is_killed(run: Attempt) -> bool:
    """By SIGKILL, with no sender known. Not every driver notices that the kernel sent it."""
    return run.cause in ("signal", "exit_code") and (run.signal == 9 or run.exit_code == 137)


async def _limit(views: Snapshot, cluster: str, allocation_id: str, run: Attempt) -> int | None:
    """The one in force at the run's end."""
    sql = """
        SELECT limit_amount FROM resources
        WHERE cluster = $1 AND allocation_id = $2 AND task = $3 AND name = 'memory'
        ORDER BY valid_from > $4 IS TRUE, valid_from DESC, limit_amount DESC NULLS LAST LIMIT 1"""
    limit = await views.value(sql, cluster, allocation_id, run.task, run.finished_at)
    return int(limit) if limit else None


async def _alike(views: Snapshot, report: Postmortem) -> list[str]:
    """The allocation, and the last ones before it that ran the same step of its job."""
    assert report.allocation
    sql = f"""
        SELECT id FROM allocations
        WHERE cluster = $1 AND namespace = $2 AND job = $3 AND step IS NOT DISTINCT FROM $4 AND queued_at <= $5
        ORDER BY queued_at DESC, id LIMIT {_ALLOCATIONS_SEARCHED}"""
    own = report.allocation
    rows = await views.rows(sql, report.cluster, report.namespace, report.job, own.step, own.queued_at)
    return [own.id, *(row["id"] for row in rows)]


async def _highest_hit(views: Snapshot, cluster: str, allocations: list[str], task: str) -> int:
    sql = """
        SELECT allocation_id FROM task_runs
        WHERE cluster = $1 AND allocation_id = ANY($2) AND task = $3 AND cause = 'oom_killed' GROUP BY 1"""
    killed = [row["allocation_id"] for row in await views.rows(sql, cluster, allocations, task)]
    sql = """
        SELECT max(limit_amount) FROM resources
        WHERE cluster = $1 AND allocation_id = ANY($2) AND task = $3 AND name = 'memory'"""
    return int(await views.value(sql, cluster, killed, task) or 0)


async def _why_missing(views: Snapshot, report: Postmortem, run: Attempt, dialect: Dialect) -> str:
    """Nothing is stored of a request that gave no figure, so the node's other work must tell."""
    assert report.allocation
    assert run.started_at
    sql = f"""
        SELECT id FROM allocations
        WHERE cluster = $1 AND node = $2 AND (finished_at IS NULL OR finished_at > $3) AND started_at < $4
        ORDER BY finished_at LIMIT {_ALLOCATIONS_SEARCHED}"""
    end = run.finished_at or run.started_at + _AROUND
    near = await views.rows(sql, report.cluster, report.allocation.node, run.started_at - _AROUND, end)
    sql = """
        SELECT true FROM measured_usage
        WHERE cluster = $1 AND allocation_id = ANY($2) AND memory_last IS NOT NULL AND last_at > $3 AND first_at < $4
        LIMIT 1"""
    if await views.value(sql, report.cluster, [row["id"] for row in near], run.started_at - _AROUND, end):
        return "no sample fell within this run, though other runs on its node have some"
    return dialect.measuring_needs
