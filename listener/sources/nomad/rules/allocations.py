"""A Nomad allocation's rows."""

from typing import Any

from listener.model.dossier import FOREVER, ArchivedError, Dossier, Key, Links
from listener.model.resources import holdings
from listener.model.rows import Allocation, Row
from listener.model.times import latest
from listener.model.words import Role
from listener.sources.nomad.rules import allocation_facts as facts
from listener.sources.nomad.rules import jobs, spells
from listener.sources.nomad.rules.allocation_verdicts import Judge, stop_of
from listener.sources.nomad.rules.runs import TaskRuns


def links(allocation: Dossier) -> Links:
    now = allocation.get(facts.LATEST)
    if now is None:
        return Links()
    ended = now.client_status in facts.ENDED
    # Only a migration can turn out to be a drain, and one that begins later can't explain it.
    node = f"Node/{now.node_id}" if now.migrating else None
    stopped_at = allocation.get(facts.STOP) or 0
    until = max(now.seen[1], now.create_index, allocation.get(facts.PLANNED) or 0) if ended else FOREVER
    return Links(jobs.subject_of(now.namespace, now.job_id), until, node, stopped_at)


def diagnose(allocation: Dossier, job: Dossier, node: Dossier) -> list[Row]:
    now = allocation.get(facts.LATEST)
    if now is None:
        return []
    if allocation.fresh(facts.ROLES) and not allocation.is_whole:
        raise ArchivedError(allocation.subject)
    life, birth = jobs.birth_at(job, now.lineage, now.create_index) or (None, None)
    stub = allocation.get(facts.STUB)
    registered, version = (birth and _version(allocation, now, job, birth)) or ((), None)
    group = version.groups.get(now.group or "") if version else None
    specs = group.tasks if group else {task: (role, None) for task, role in (allocation.get(facts.ROLES) or {}).items()}
    # Nomad lists task states by name. Where tasks fail at the same moment, the first in the job's spec is blamed.
    names = [task for task in specs if task in now.tasks] if group else []
    tasks = [
        TaskRuns(allocation, task, *specs.get(task, (Role.MAIN, None))) for task in dict.fromkeys([*names, *now.tasks])
    ]
    started_at = allocation.get(facts.FIRST_START)
    deletion = jobs.deletion_of(job, life, now.seen) if life and now.client_status not in facts.ENDED else None

    verdict = Judge(allocation, now, tasks, stop_of(allocation, now, node), deletion).verdict()
    if verdict.finished_at is not None:
        verdict.finished_at = latest(verdict.finished_at, started_at, now.created_at)
    runs = [task.runs for task in tasks]
    faults = verdict.conclude(allocation.id, runs)
    kind = (birth.type if birth else None) or (stub[2] if stub else None)
    previous_id = allocation.get(facts.PREVIOUS) or now.rescheduled_from
    row = Allocation(
        id=allocation.id,
        name=now.name,
        namespace=now.namespace,
        job=jobs.name_of(now.job_id, birth.parent if birth else None),
        job_kind=kind,
        job_instance_id=jobs.instance_at(job, birth, now.lineage, now.create_index) if birth else None,
        job_version_id=version.id if version else None,
        task_group=now.group,
        step=now.group,
        # A system job's allocations have the same name on every node.
        slot=f"{now.name}@{now.node_id}" if kind in ("system", "sysbatch") else now.name,
        node=now.node,
        node_id=now.node_id,
        addresses=allocation.get(facts.ADDRESSES) or [],
        state=verdict.state,
        cause=verdict.cause,
        message=verdict.message,
        exit_code=verdict.exit_code(runs),
        restarts=sum(task.restarts for task in now.tasks.values()),
        queued_at=now.created_at,
        placed_at=now.created_at,
        started_at=started_at,
        running_at=started_at,
        finished_at=verdict.finished_at,
        end_inferred=verdict.inferred,
        previous_id=previous_id,
        retry=previous_id is not None and previous_id == now.rescheduled_from,
        preempted_by=now.preempted_by,
        labels=_labels(version, group),
        native={
            "job_id": now.job_id,
            "eval_id": now.eval_id,
            "client_status": now.client_status,
            "desired_status": now.desired_status,
            "create_index": now.create_index,
            "alloc_modify_index": allocation.get(facts.ALLOC_INDEX),
        }
        | ({"updated_in_place": True} if registered > jobs.life_key(now.lineage, now.create_index) else {})
        | ({} if now.plainly_dated else {"modify_index": now.modify_index, "modify_time": now.modified_at}),
    )
    waits = spells.diagnose(allocation, row, group)
    return [row, *faults, *(run for task in runs for run in task), *holdings(allocation), *waits]


def _version(
    allocation: Dossier, now: facts.Latest, job: Dossier, birth: jobs.Birth
) -> tuple[Key, jobs.Version] | None:
    """The stream doesn't name it. A stub does, and is right unless a plan has updated the allocation since."""
    planned = allocation.get(facts.PLANNED) or now.create_index
    stub = allocation.get(facts.STUB)
    named = stub[1] if stub and stub[0] >= planned else None
    start = max(now.seen[1], planned) if named is not None else planned
    for key, version in job.backwards(jobs.VERSIONS, jobs.life_key(now.lineage, start)):
        if version.instance_id != birth.instance_id or (named is not None and version.number < named):
            break
        if named in (None, version.number):
            return key, version
    return None


def _labels(version: jobs.Version | None, group: jobs.Group | None) -> dict[str, Any]:
    if version is None:
        return {}
    dispatched = {name: version.meta[name] for name in version.dispatched if name in version.meta}
    return version.meta | (group.meta if group else {}) | dispatched
