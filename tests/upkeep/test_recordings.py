"""Real recordings, pruned at several ages."""

import json

import pytest

from listener.store import tables
from listener.upkeep.retire import retire
from tests.support.history import recording
from tests.upkeep.support import assert_true_to_its_revisions, column, everything, now, prune

pytestmark = pytest.mark.slow_after_first

NAMES = ["nomad/failures-1.11", "kubernetes/failures-1.34", "kubernetes/dra-v1", "kubernetes/rollouts-1.34"]
# What sums over an instance's allocations, or looks back to an earlier one, goes by those that are kept.
SUMS = {
    "job_instances": {"allocations", "started_at", "waited_for"},
    "allocations": {"previous_id", "previous_reason"},
    "nomad_allocations": set(),
    "rollouts": {"job_version_id", "previous_version_id"},
}


def steady(view, rows):
    ignored = SUMS.get(view, {"valid_from", "counted_from"} if "node" in view or "topology" in view else set())
    return {json.dumps({name: value for name, value in json.loads(row).items() if name not in ignored}) for row in rows}


def of_allocations(view, rows, ids):
    name = "id" if view in ("allocations", "nomad_allocations") else "allocation_id"
    return [row for row in rows if json.loads(row).get(name) in ids]


@pytest.mark.parametrize("name", NAMES)
async def test_what_is_kept_shows_as_before_and_rebuilds_and_exports_alike(history, name, tmp_path):
    scheduler, entries, marks = name.partition("/")[0], recording(name), []
    third = len(entries) // 3 + 1
    for start in range(0, len(entries), third):
        await history.store(scheduler, entries[start : start + third], sizes=lambda: 60)
        marks.append(await now(history))
    before = await everything(history)
    live = set(await column(history, "SELECT id FROM allocations WHERE finished_at IS NULL"))

    for number, mark in enumerate(marks[1:]):
        young = f"SELECT id FROM alloclog_data.revisions WHERE cluster = 'test' AND stored_at > '{mark}'"
        wanted = live | set(await column(history, f"SELECT id FROM allocations WHERE id IN ({young})"))
        await prune(history, scheduler, mark, page=100)
        after = await everything(history)
        kept = {json.loads(row)["id"] for row in after["allocations"]}
        assert wanted <= kept
        for view, rows in after.items():
            assert steady(view, rows) <= steady(view, before[view]), view
            assert steady(view, of_allocations(view, before[view], kept)) <= steady(view, rows), view
        await assert_true_to_its_revisions(history, scheduler, f"copy{number}")
    assert len(after["revisions"]) < len(before["revisions"])

    await retire(history.connection, "test", tmp_path, history.scrubber, dry_run=False)
    await prune(history, scheduler)
    left = {
        table: await history.rows(f"SELECT * FROM alloclog_data.{table} WHERE cluster = 'test' LIMIT 1")
        for table, declared in tables.TABLES.items()
        if declared.info["ends"] in ("with its allocation", "with its object")
    }
    assert {table: rows for table, rows in left.items() if rows} == {}
