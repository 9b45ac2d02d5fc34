"""Captures from real clusters, as files and replayed by a master."""

import random
from collections import Counter
from decimal import Decimal

import pytest

from listener.sources import SCHEDULERS
from listener.upkeep.rebuild import rebuild
from tests.pipeline.test_mutations import ODD, places
from tests.sources.mesos.support import assert_order_is_irrelevant, capture, deliver, listening
from tests.support.history import VIEWS, assert_same, stamped

STATES = {
    "stream-1.5-launches.ndjson": {"running": 12},
    "stream-1.5-reservations-kills.ndjson": {"stopped": 4, "succeeded": 1},
    "stream-1.6-reservations.ndjson": {"running": 4},
    "stream-1.7-task-group.ndjson": {"running": 1, "succeeded": 1},
    "stream-1.9-failover-failed-task.ndjson": {"failed": 1, "running": 1},
    "get-state-1.8-ports.json": {"running": 1},
    "get-state-1.8-unhealthy.json": {"running": 1},
    "get-tasks-network-modes.json": {"running": 3},
    "agent-get-state-nested.json": {"running": 1},
}
LEGACY = ["v0-state-0.22-failed-lost.json", "v0-state-0.27-failed.json", "v0-state-1.5.json"]
WORDS = {"RUNNING": "running", "FINISHED": "succeeded", "FAILED": "failed", "KILLED": "stopped", "LOST": "lost"}


def tasks_in(value):
    """Wherever they are, and by no code of the product's."""
    if isinstance(value, dict) and {"name", "state", "resources"} <= value.keys():
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tasks_in(item)


async def states(history, cluster):
    return dict(await history.tuples("SELECT state, count(*) FROM allocations WHERE cluster = $1 GROUP BY 1", cluster))


async def test_each_capture_gives_its_tasks_states_and_amounts(history):
    for name, wanted in STATES.items():
        await history.store("mesos", stamped("mesos", capture(name)), cluster=name)
        assert await states(history, name) == wanted
        amounts = Counter()
        for resource in (resource for task in tasks_in(capture(name)) for resource in task["resources"]):
            ranges = resource.get("ranges", {}).get("range", [])
            amounts[resource["name"]] += sum(each["end"] - each["begin"] + 1 for each in ranges)
            amounts[resource["name"]] += Decimal(str(resource.get("scalar", {}).get("value", 0)))
        sums = {"cpu": amounts["cpus"], "memory": amounts["mem"] * 2**20, "disk": amounts["disk"] * 2**20}
        found = await history.tuples("SELECT name, sum(amount) FROM resources WHERE cluster = $1 GROUP BY 1", name)
        assert +Counter(dict(found)) == +Counter(sums | {"ports": amounts["ports"]}), name
    faults = "SELECT error FROM rejects UNION SELECT problem FROM resources UNION SELECT problem FROM node_resources"
    assert await history.tuples(faults) == [(None,)]


async def test_reservations_volumes_and_a_failover_read_right(history):
    for name in ("stream-1.5-reservations-kills.ndjson", "stream-1.9-failover-failed-task.ndjson"):
        await history.add("mesos", *capture(name))
    sql = """SELECT DISTINCT role, reservations -> 0 ->> 'type' FROM resources r
        JOIN allocations a ON a.id = allocation_id WHERE a.name = 'hello-0-server'"""
    assert await history.tuples(sql) == [("hello-world-role", "dynamic")]
    sql = """SELECT namespace, node, cause, message, host(addresses[1]), (finished_at - started_at)::text
        FROM allocations WHERE state = 'failed'"""
    row = ("marathon", "172.17.0.4", "node_fault", "Executor terminated", "172.31.254.9", "00:03:33.223844")
    assert await history.one(sql) == row
    sql = "SELECT name, allocatable FROM node_resources WHERE node_id LIKE '65fccc5d%' AND name <> 'ports' ORDER BY 1"
    assert await history.tuples(sql) == [("cpu", 4), ("disk", 31119 * 2**20), ("memory", 6949 * 2**20)]


async def test_a_legacy_state_gives_a_row_for_each_task(history):
    for name in LEGACY:
        await history.store("mesos", stamped("mesos", capture(name)), cluster=name)
        tasks = {(t["framework_id"], t["id"], str(t["statuses"])): t["state"] for t in tasks_in(capture(name))}
        assert await states(history, name) == Counter(WORDS[state[5:]] for state in tasks.values())
    assert await history.tuples("SELECT error FROM rejects UNION SELECT problem FROM resources") == [(None,)]


async def test_neither_order_nor_a_rebuild_changes_a_row(history):
    for name in STATES:
        await history.add("mesos", *capture(name))
    await assert_order_is_irrelevant(history)
    wanted = await history.snapshot()
    await rebuild(history.connection, "test", SCHEDULERS["mesos"])
    assert_same(await history.snapshot(), wanted)


async def test_a_replayed_stream_gives_the_tasks_that_its_file_does(master, history):
    for name in [name for name in STATES if name.startswith("stream")]:
        master.snapshot, *events = capture(name)
        async with listening(master) as feed:
            await deliver(master, [feed], *events)
        await history.store("mesos", feed.entries, cluster=f"live {name}")
        await history.store("mesos", stamped("mesos", capture(name)), cluster=name)
        live, saved = await history.snapshot(f"live {name}"), await history.snapshot(name)
        assert_same(live, {view: saved[view] for view in ("allocations", "task_runs", "events", "transitions")})


@pytest.mark.parametrize("seed", range(2))
async def test_no_value_trips_the_intake_the_rules_or_the_views(history, seed):
    chance = random.Random(seed)
    for name in [*STATES, *LEGACY]:
        documents = capture(name)
        for document in documents:
            found = list(places(document))
            for holder, key in chance.sample(found, len(found) // 25):
                holder[key] = chance.choice(ODD)
        await history.store("mesos", stamped("mesos", documents))
    assert await history.tuples("SELECT error FROM rejects WHERE error NOT LIKE 'Mesos %'") == []
    counts = {view: (await history.one(f"SELECT count(v::text) FROM {view} v"))[0] for view in (*VIEWS, "resources")}
    assert counts["allocations"] > 10
