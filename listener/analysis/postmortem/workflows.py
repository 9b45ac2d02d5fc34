"""What an allocation is to its workflow's run, and what became of the run's other allocations."""

from listener.analysis.postmortem.report import Postmortem, WorkflowStory
from listener.analysis.postmortem.subject import Subject, is_fault
from listener.analysis.snapshot import Snapshot


async def story(views: Snapshot, subject: Subject) -> WorkflowStory | None:
    allocation, instance = subject.allocation, subject.instance
    if allocation is None or instance is None or not instance.is_workflow:
        return None
    step, slot = allocation.step, allocation.slot
    found = WorkflowStory(
        part=slot if step and slot and slot.startswith((f"{step} ", f"{step}(")) else step,
        is_untold=instance.state == "unknown" and instance.cause is None and instance.finished_at is not None,
    )
    if allocation.id != instance.deciding_allocation_id or not is_fault(instance.cause):
        return found
    sql = """
        SELECT count(*) FILTER (WHERE state = 'stopped') AS stopped,
            count(*) FILTER (WHERE state = 'failed' AND id IS DISTINCT FROM $5) AS failed,
            min(coalesce(step, 'driver')) FILTER (WHERE id = $5) AS driver
        FROM allocations WHERE cluster = $1 AND job_instance_id = $2 AND id <> $3 AND finished_at >= $4"""
    own = (subject.cluster, instance.id, allocation.id, allocation.finished_at, instance.driver_allocation_id)
    (after,) = await views.rows(sql, *own)
    found.gave_up, found.stopped_after, found.failed_after = after["driver"], after["stopped"], after["failed"]
    return found


def who(report: Postmortem, task: str) -> str:
    """A step that has one task goes by its own name, since tools give every step's task the same."""
    part = report.workflow.part if report.workflow else None
    if part is None:
        return task
    return part if {run.task for run in report.attempts if run.role == "main"} == {task} else f"{task} of {part}"


def is_untold(report: Postmortem) -> bool:
    """The run's outcome is not known, and this allocation has nothing to add."""
    return bool(report.workflow and report.workflow.is_untold and report.cause in (None, "sibling"))
