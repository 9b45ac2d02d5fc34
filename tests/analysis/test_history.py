import pytest

from listener.analysis import history as revisions
from listener.analysis.snapshot import snapshot
from listener.model.differences import compare
from listener.sources import dialects
from tests.analysis.asking import find
from tests.support import payloads as made


async def entries_of(history, *typed):
    target = await find(history, *typed, anything=True)
    async with snapshot(history.connection) as views:
        ids = await revisions.object_ids(views, target)
    return await revisions.read(history.connection, target, ids, dialects())


def changes(entries):
    return {(found.path, str(found.after)) for entry in entries for found in entry.differences}


async def test_an_allocations_history_is_all_its_revisions_without_bookkeeping(recorded):
    entries = await entries_of(recorded, "1a9e970f")
    stored = await recorded.tuples("SELECT version FROM revisions WHERE id = $1 ORDER BY position", entries[0].id)
    assert [(entry.version,) for entry in entries] == stored
    assert ("ClientStatus", "failed") in changes(entries)
    assert not [path for path, _ in changes(entries) if "Modify" in path]


@pytest.mark.parametrize(
    ("name", "kind", "path"),
    [
        ("deployment-revert", "Job", "TaskGroups[main].Tasks[worker].Config.args[1]"),
        ("periodic", "Job", "Stop"),
        ("deployment-rollout", "ReplicaSet", "main.image"),
        ("cronjob-children", "CronJob", "status.lastScheduleTime"),
        ("lab-2", "Node", "SchedulingEligibility"),
        ("node-silent", "Node", "status.conditions.Ready"),
    ],
)
async def test_jobs_and_nodes_of_both_schedulers_have_a_history(recorded, name, kind, path):
    entries = await entries_of(recorded, name)
    assert {entry.kind for entry in entries} == {kind}
    assert path in dict(changes(entries))


async def test_any_stored_object_has_a_history_by_its_id(recorded):
    (claim,) = await recorded.one("SELECT min(id) FROM revisions WHERE kind = 'ResourceClaim'")
    assert {entry.kind for entry in await entries_of(recorded, claim)} == {"ResourceClaim"}


async def test_a_stub_neither_removes_fields_nor_adds_its_own(history):
    full = [
        made.allocation(index, index, "running", DeploymentID="d1", Metrics={"NodesEvaluated": 1}) for index in (11, 13)
    ]
    stub = made.allocation(12, 12, "running", JobVersion=3, JobType="batch")["Events"][0]["Payload"]["Allocation"]
    await history.add(
        "nomad", full[0], {name: value for name, value in stub.items() if name != "AllocModifyIndex"}, full[1]
    )
    entries = await entries_of(history, "a1")
    assert [entry.form for entry in entries] == ["full", "stub", "full"]
    assert changes(entries) == set()


def test_an_item_put_into_a_list_shifts_no_other():
    before, after = [{"name": "b", "n": 1}], [{"name": "a", "n": 2}, {"name": "b", "n": 1}]
    assert [(found.path, found.change) for found in compare({"l": before}, {"l": after})] == [("l[a]", "added")]
