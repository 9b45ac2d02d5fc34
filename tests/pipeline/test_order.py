"""Order and repetition don't matter, and neither does a rebuild or a trip through an export."""

import io
import json
import random
from unittest.mock import AsyncMock

import pytest
import zstandard
from msgspec.structs import replace

from listener.model.entries import LogTail, Progress, Reject
from listener.pipeline import batches
from listener.sources import SCHEDULERS
from listener.store.transactions import parts
from listener.upkeep.rebuild import rebuild
from tests.support import payloads
from tests.support.command import Alloclog
from tests.support.history import assert_same, open_history, recording, stamped
from tests.support.recordings import RECORDINGS

pytestmark = pytest.mark.slow_after_first

FAILURES = [
    *("nomad/failures-1.11", "nomad/failures-1.7", "nomad/failures-1.3", "nomad/docker-1.11"),
    *("kubernetes/failures-1.34", "kubernetes/kubelet-1.34", "kubernetes/kubelet-1.34-outage"),
]
T = 1_798_198_400_000_000
PRIMARY = [
    Progress("events", "1", T, T + 5),
    Progress("events", "2", T + 5, T + 9),
    Progress("events", "3", T + 20, T + 30, "the buffer had moved on"),
    Reject(T, "not JSON", "9 bytes"),
    LogTail("a/main/0", "stderr", "a", "main", T, "fatal\n"),
]


def entries_of(name):
    entries = recording(name)
    if name == "kubernetes/kubelet-1.34":
        entries += recording(f"{name}-pressure")
    elif (rest := RECORDINGS / f"{name}.rest.json.zst").exists():
        replies = json.load(io.TextIOWrapper(zstandard.open(rest), encoding="utf-8"))
        lists = [replies[kind] for kind in ("allocations", "evaluations", "jobs", "deployments", "nodes")]
        entries += stamped("nomad", [*(item for items in lists for item in items), *replies["allocation"].values()])
    return entries + PRIMARY


def disordered(entries, chance):
    """Shuffled, with a third repeated: some as they were, and some as a second listener saw them later."""
    again = chance.sample(entries, len(entries) // 3)
    later = [replace(e, observed_at=e.observed_at + 7) if hasattr(e, "observed_at") else e for e in again[::2]]
    return chance.sample(mixed := entries + again + later, len(mixed))


async def assert_order_is_irrelevant(history, scheduler, entries, seeds):
    await history.store(scheduler, entries)
    wanted = await history.snapshot()
    for seed in seeds:
        chance = random.Random(seed)
        sizes = lambda chance=chance: chance.choice([1, 2, 5, 20, 100])  # noqa: E731
        await history.store(scheduler, disordered(entries, chance), cluster=f"seed-{seed}", sizes=sizes)
        assert_same(await history.snapshot(f"seed-{seed}"), wanted)
    await history.store(scheduler, entries, cluster="in-order", sizes=lambda: 7)
    assert_same(await history.snapshot("in-order"), wanted)
    await rebuild(history.connection, "test", SCHEDULERS[scheduler])
    assert_same(await history.snapshot(), wanted)
    return wanted


@pytest.mark.parametrize("name", FAILURES)
async def test_any_order_repetition_and_batching_give_the_same_rows(history, name):
    scheduler = name.partition("/")[0]
    rows = await assert_order_is_irrelevant(history, scheduler, entries_of(name), range(3))
    empty = {view for view in rows if not rows[view]}
    assert empty <= (set() if scheduler == "nomad" else {"nomad_allocations", "rollouts"})


@pytest.mark.parametrize("name", ["nomad/failures-1.11", "kubernetes/kubelet-1.34"])
async def test_a_turn_of_many_batches_gives_the_same_rows_with_fewer_writes(history, monkeypatch, name):
    scheduler, entries = SCHEDULERS[name.partition("/")[0]], entries_of(name)
    bad = replace(next(e for e in entries if getattr(e, "kind", "") in ("Allocation", "Pod")), id="bad", payload=b"[]")
    entries.insert(len(entries) // 2, bad)
    monkeypatch.setattr(batches, "BATCH_ENTRIES", 30)
    store = (history.connection, "test", scheduler)
    apart = [await batches.store_batch(*store, some, history.scrubber) for some in parts(entries, 30)]
    together = await batches.store_batches(history.connection, "turn", scheduler, parts(entries, 30), history.scrubber)
    assert_same(await history.snapshot("turn"), await history.snapshot())
    assert together.rows < sum(stored.rows for stored in apart)
    assert [reject.payload for reject in together.rejects] == ["[]"]


async def test_a_turn_does_not_hold_on_to_objects_that_come_only_once(history, monkeypatch):
    pods = {e.id: e for e in entries_of("kubernetes/failures-1.34") if getattr(e, "kind", "") == "Pod"}
    await history.store("kubernetes", list(pods.values()))
    monkeypatch.setattr(batches, "_UNREPEATED", 10)
    monkeypatch.setattr(batches, "derive", derive := AsyncMock(wraps=batches.derive))
    listed = parts(list(pods.values()), 5)
    await batches.store_batches(history.connection, "turn", SCHEDULERS["kubernetes"], listed, history.scrubber)
    assert max(len(call.args[3]) for call in derive.call_args_list) == 10
    assert_same(await history.snapshot("turn"), await history.snapshot())


@pytest.mark.parametrize("scheduler", ["nomad", "kubernetes"])
async def test_histories_longer_than_a_dossier_keeps_give_the_same_rows_in_any_order(history, scheduler):
    documents = payloads.long_nomad_life() if scheduler == "nomad" else payloads.long_pod_life()
    rows = await assert_order_is_irrelevant(history, scheduler, stamped(scheduler, documents), range(4))
    assert len(rows["task_runs"]) >= payloads.LONG


@pytest.mark.parametrize("scheduler", ["nomad", "kubernetes"])
async def test_a_revision_of_an_old_allocation_reads_no_archive(history, scheduler):
    entries = stamped(scheduler, payloads.long_nomad_life() if scheduler == "nomad" else payloads.long_pod_life())
    await history.store(scheduler, entries[:-20])
    assert await history.one("SELECT count(*) > 0 FROM alloclog_data.archived_facts") == (True,)
    statements = []
    history.connection.add_query_logger(lambda logged: statements.append(logged.query))
    await history.store(scheduler, entries[-20:], sizes=lambda: 1)
    assert statements
    assert not [statement for statement in statements if "FROM archived_facts" in statement]


@pytest.mark.parametrize("name", ["nomad/failures-1.11", "kubernetes/failures-1.34", "kubernetes/kubelet-1.34"])
async def test_ids_survive_late_evidence(history, name):
    scheduler, entries = name.partition("/")[0], recording(name)
    ids = """SELECT id FROM task_runs UNION ALL SELECT 'f' || id FROM failures
        UNION ALL SELECT 'i' || id FROM job_instances"""
    await history.store(scheduler, [entry for entry in entries if entry.kind in ("Allocation", "Pod", "Evaluation")])
    early = set(await history.tuples(ids))
    await history.store(scheduler, entries)
    assert early <= set(await history.tuples(ids))


@pytest.mark.slow
async def test_export_then_import_and_rebuild_change_no_row(history, alloclog, postgres, tmp_path):
    for name in FAILURES:
        await history.store(name.partition("/")[0], entries_of(name), cluster=name)
    wanted = {name: await history.snapshot(name) for name in FAILURES}
    lines = alloclog("export").stdout.split("\n")[:-1]
    assert {json.loads(line)["alloclog"] for line in lines} == {1}
    random.Random(0).shuffle(lines)
    copy = Alloclog(tmp_path / "elsewhere", postgres.create_database(migrated=True))
    copy("import", "-", stdin="\n".join(lines))
    alloclog("db", "rebuild")
    async with open_history(copy.url) as imported:
        for name in FAILURES:
            assert_same(await imported.snapshot(name), wanted[name])
            assert_same(await history.snapshot(name), wanted[name])
    assert sorted(copy("export").stdout.split("\n")[:-1]) == sorted(lines)
