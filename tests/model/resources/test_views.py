"""What `resources` and `node_resources` make of each scheduler's objects."""

import random
import re
from decimal import Decimal
from pathlib import Path

import pytest

from listener.sources import SCHEDULERS
from listener.store.queries import query
from listener.upkeep.rebuild import rebuild
from tests.model.resources import made_up as m
from tests.model.resources.made_up import GIB, asks, moment
from tests.pipeline.test_order import disordered, entries_of
from tests.support import payloads as p
from tests.support.history import stamped

MIB = 2**20
SPANS = "SELECT amount, valid_from, valid_to FROM resources WHERE name = $1 ORDER BY valid_from"


def spans(*rows):
    return [(amount, moment(since), until and moment(until)) for amount, since, until in rows]


async def test_a_pod_holds_its_effective_request(history):
    web, log = asks("web", cpu="500m", memory="1Gi"), asks("log", {"cpu": "1"}, cpu="250m")
    proxy, setup = asks("proxy", sidecar=True, cpu="100m"), asks("setup", cpu="2", memory="1Mi")
    specs = {
        "plain": {"ephemeralContainers": [asks("debug", cpu="9")]},
        "sidecar-first": {"initContainers": [proxy, setup]},
        "sidecar-last": {"initContainers": [setup, proxy]},
        "small-init": {"initContainers": [proxy, asks("setup", cpu="100m")]},
        "overhead": {"overhead": {"cpu": "50m", "memory": "1Gi"}},
        "pod-level": {"resources": {"requests": {"cpu": "3"}, "limits": {"cpu": "4"}}, "overhead": {"cpu": "50m"}},
    }
    await history.add("kubernetes", *(m.pod(1, 0, web, log, name=name, spec=spec) for name, spec in specs.items()))
    sums = """SELECT job, sum(cores)::text, sum(limit_amount)::text, sum(amount) FILTER (WHERE name = 'memory')
        FROM resources GROUP BY job"""
    assert {job: (Decimal(cpu), Decimal(limit), memory) for job, cpu, limit, memory in await history.tuples(sums)} == {
        "plain": (Decimal("0.75"), 1, GIB),
        "sidecar-first": (Decimal("2.1"), 1, GIB),
        "sidecar-last": (2, 1, GIB),
        "small-init": (Decimal("0.85"), 1, GIB),
        "overhead": (Decimal("0.8"), Decimal("1.05"), 2 * GIB),
        "pod-level": (Decimal("3.05"), Decimal("4.05"), GIB),
    }
    tasks = "SELECT task, amount::text FROM resources WHERE job = 'sidecar-first' AND name = 'cpu'"
    assert dict(await history.tuples(tasks)) == {"proxy": "0.1", "web": "0.5", "log": "0.25", None: "1.25"}


async def test_a_pods_own_limit_caps_the_sum_of_its_containers_limits(history):
    containers = (asks(name, {"cpu": "1500m"}, cpu="1") for name in "ab")
    await history.add("kubernetes", m.pod(1, 0, *containers, spec={"resources": {"limits": {"cpu": "2500m"}}}))
    assert await history.one("SELECT sum(amount), sum(limit_amount) FROM resources") == (2, Decimal("2.5"))


async def test_a_pods_resources_get_the_common_names_and_a_bad_one_costs_no_other(history):
    limits = {"nvidia.com/gpu": 2, "hugepages-2Mi": "4Mi", "example.com/dongle": "1", "example.com/gpu": "1"}
    container = asks(limits=limits, cpu="1K", memory="12E", **{"ephemeral-storage": "1G"})
    container["ports"] = [{"containerPort": 80, "hostPort": 8080}, {"containerPort": 81}]
    by_dra = {"extendedResourceClaimStatus": {"requestMappings": [{"resourceName": "example.com/gpu"}]}}
    await history.add("kubernetes", m.pod(1, 0, container, status=by_dra))
    assert await history.tuples(
        "SELECT name, unit, amount, provider_id, ranges, problem IS NOT NULL FROM resources ORDER BY name"
    ) == [
        ("cpu", "cores", None, None, None, True),
        ("disk", "bytes", 10**9, None, None, False),
        ("example.com/dongle", "count", 1, None, None, False),
        ("gpu", "count", 2, "nvidia.com/gpu", None, False),
        ("hugepages-2Mi", "bytes", 4 * MIB, None, None, False),
        ("memory", "bytes", 12 * 10**18, None, None, False),
        ("ports", "count", 1, None, [[8080, 8080]], False),
    ]


def resizes(counted):
    steps = [
        (0, 1, "1", "1", "1"),
        (1, 2, "2", "1", "1", "Deferred"),  # The scheduler counts a larger request at once,
        (2, 2, "2", "2", "2"),
        (3, 3, "1", "2", "2"),  # and a smaller one when it has been applied.
        (4, 3, "1", "1", "2"),
        (5, 3, "1", "1", "1"),
        (6, 4, "64", "1", "1"),
        (7, 4, "64", "1", "1", "Infeasible"),
    ]
    return [m.resizing(n, hour, counted and spec, *rest) for n, (hour, spec, *rest) in enumerate(steps, 1)]


@pytest.mark.parametrize("counted", [True, None], ids=["generations", "before 1.33"])
async def test_a_resize_starts_a_span_of_the_resource_that_it_changes(history, counted):
    await history.add("kubernetes", *resizes(counted))
    assert await history.tuples(SPANS, "cpu") == spans((1, 0, 1), (2, 1, 5), (1, 5, 6), (64, 6, 7), (1, 7, None))
    assert await history.tuples(SPANS, "memory") == spans((GIB, 0, None))


async def test_a_nomad_allocation_holds_what_the_scheduler_set_aside(history):
    gpus = [{"Vendor": "nvidia", "Type": "gpu", "Name": "T4", "DeviceIDs": ["GPU-a", "GPU-b"]}]
    tasks = {
        "main": m.task(500, 256, 1024, Devices=gpus, Networks=[{"ReservedPorts": [{"Value": 81}]}]),
        "pinned": m.task(4200, 64, -1, cores=[2, 3]),
        "proxy": m.task(100, 32),
        "setup": m.task(800, 16),
        "cleanup": m.task(600, "lots"),
    }
    hooks = {"proxy": {"Hook": "prestart", "Sidecar": True}, "setup": {"Hook": "prestart"}}
    shared = {
        "DiskMB": 300,
        "Ports": [{"Value": 80}],
        "Networks": [{"DynamicPorts": [{"Value": 80}, {"Value": 25000}]}],
    }
    placed = m.allocation(11, 0, "running", tasks, shared, hooks | {"cleanup": {"Hook": "poststop"}})
    await history.add("nomad", placed, m.client(5, 1, 8000, 4))
    columns = "name, task, unit, amount, limit_amount, cores, coalesce(items, ranges)"
    assert await history.tuples(f"SELECT {columns} FROM resources ORDER BY 1, 2") == [
        ("cpu", "main", "mhz", 500, None, Decimal("0.25"), None),
        ("cpu", "pinned", "mhz", 4200, None, 2, ["2", "3"]),
        ("cpu", "proxy", "mhz", 100, None, Decimal("0.05"), None),
        ("cpu", None, "mhz", 300, None, Decimal("0.15"), None),
        ("disk", None, "bytes", 300 * MIB, None, None, None),
        ("gpu", "main", "count", 2, None, None, ["GPU-a", "GPU-b"]),
        ("memory", "cleanup", "bytes", None, None, None, None),
        ("memory", "main", "bytes", 256 * MIB, GIB, None, None),
        ("memory", "pinned", "bytes", 64 * MIB, None, None, None),
        ("memory", "proxy", "bytes", 32 * MIB, 32 * MIB, None, None),
        ("ports", None, "count", 3, None, None, [[80, 81], [25000, 25000]]),
    ]


async def test_a_partition_of_a_gpu_is_no_whole_one_on_nomad_either(history):
    group = {"Vendor": "nvidia", "Type": "gpu", "Name": "A100 MIG 1g.5gb"}
    tasks = {"main": m.task(0, 0, Devices=[group | {"DeviceIDs": ["MIG-a"]}])}
    node = m.client(5, 0, 8000, 4, Devices=[group | {"Instances": [{"ID": "MIG-a"}, {"ID": "MIG-b"}]}])
    await history.add("nomad", node, m.allocation(11, 0, "running", tasks))
    assert await history.tuples("SELECT name, amount FROM resources") == [("mig", 1)]
    assert await history.tuples("SELECT name, capacity FROM node_resources WHERE unit = 'count'") == [("mig", 2)]


def updates():
    """More in-place updates than a dossier keeps at hand, two of which change its CPU."""
    tasks = ({"main": m.task(200 if 3 <= n < 50 else 100, 64)} for n in range(p.LONG + 20))
    return [m.allocation(11 + n, n, "running", each, AllocModifyIndex=11 + n) for n, each in enumerate(tasks)]


async def test_an_in_place_update_starts_a_span_and_the_row_is_written_only_then(history):
    entries, version = stamped("nomad", updates()), "SELECT xmin::text FROM alloclog_data.holdings"
    await history.store("nomad", entries[:-3], sizes=lambda: 9)
    written = await history.one(version)
    await history.store("nomad", entries[-3:], sizes=lambda: 1)
    assert await history.one(version) == written
    assert await history.tuples(SPANS, "cpu") == spans((100, 0, 3), (200, 3, 50), (100, 50, None))


async def test_a_nodes_resource_has_a_span_until_it_changes_or_the_node_goes(history):
    gpus = {"nvidia.com/gpu": "4"}
    await history.add(
        "kubernetes",
        m.node(1, 0, capacity={"cpu": "8"}, cpu="7500m", **gpus),
        m.node(2, 1, "Unknown", since=1, capacity={"cpu": "8"}, cpu="7500m", **gpus),
        m.node(3, 3, since=2, capacity={"cpu": "8"}, cpu="7500m", **gpus),
        m.node(4, 4, since=2, capacity={"cpu": "8"} | gpus, cpu="7500m", **{"nvidia.com/gpu": "3"}),
        m.node(5, 6, since=2, change="DELETED"),
    )
    assert await history.tuples(
        "SELECT name, capacity, allocatable, valid_from, valid_to FROM node_resources ORDER BY 1, 4"
    ) == [
        ("cpu", 8, Decimal("7.5"), moment(0), moment(6)),
        ("gpu", 4, 4, moment(0), moment(4)),
        ("gpu", 4, 3, moment(4), moment(6)),
    ]


async def test_a_nomad_node_offers_what_it_does_not_reserve_at_its_speed_of_the_time(history):
    gpus = [
        {"Vendor": "nvidia", "Type": "gpu", "Instances": [{"ID": "a", "Healthy": True}, {"ID": "b", "Healthy": False}]}
    ]
    reserved, tasks = {"Cpu": {"CpuShares": 1000}, "Memory": {"MemoryMB": 1024}}, {"main": m.task(1000, 64)}
    later = m.allocation(21, 3, "running", tasks, ID="a2")
    later["Events"][0]["Payload"]["Allocation"]["CreateTime"] = p.nanos(m.at(3))
    await history.add(
        "nomad",
        m.client(5, 0, 8000, 4, reserved, Devices=gpus),
        m.allocation(11, 0, "running", tasks),
        m.client(20, 2, 16000, 4, reserved, Devices=gpus),
        later,
    )
    assert await history.tuples(
        "SELECT name, unit, capacity, allocatable, cores, valid_to FROM node_resources ORDER BY name, valid_from"
    ) == [
        ("cpu", "mhz", 8000, 7000, Decimal("3.5"), moment(2)),
        ("cpu", "mhz", 16000, 15000, Decimal("3.75"), None),
        ("gpu", "count", 2, 1, None, None),
        ("memory", "bytes", 8 * GIB, 7 * GIB, None, None),
    ]
    cores = await history.tuples("SELECT allocation_id, cores FROM resources WHERE name = 'cpu' ORDER BY 1")
    assert cores == [("a1", Decimal("0.5")), ("a2", Decimal("0.25"))]


async def test_the_docs_name_every_column(history):
    page = (Path(__file__).parents[3] / "docs/resources.md").read_text()
    for view in ("resources", "node_resources"):
        documented = re.findall(r"(?m)^\| `(\w+)`", page.split(f"### `{view}`")[1].split("###")[0])
        assert (await query(history.connection, f"SELECT * FROM {view}")).columns == ["cluster", *documented]


HISTORIES = {
    "nomad/docker-1.11": lambda: entries_of("nomad/docker-1.11"),
    "nomad/updates": lambda: stamped("nomad", [m.client(5, 0, 8000, 4), *updates(), m.client(900, 99, 9000, 4)]),
    "kubernetes/failures-1.34": lambda: entries_of("kubernetes/failures-1.34"),
    "kubernetes/resizes": lambda: stamped("kubernetes", [m.node(1, 0, cpu="4"), *resizes(True)]),
}


@pytest.mark.parametrize("name", HISTORIES)
async def test_any_order_repetition_and_batching_give_the_same_rows(history, name):
    async def rows(cluster):
        sql = "SELECT (to_jsonb(v) - 'cluster')::text FROM {} v WHERE cluster = $1 ORDER BY 1"
        return [await history.tuples(sql.format(view), cluster) for view in ("resources", "node_resources")]

    scheduler, entries = name.partition("/")[0], HISTORIES[name]()
    await history.store(scheduler, entries)
    wanted = await rows("test")
    assert all(wanted)
    for seed in range(2):
        chance = random.Random(seed)
        sizes = lambda chance=chance: chance.choice([1, 3, max(len(entries) // 8, 1)])  # noqa: E731
        await history.store(scheduler, disordered(entries, chance), cluster=f"seed-{seed}", sizes=sizes)
        assert await rows(f"seed-{seed}") == wanted
    await rebuild(history.connection, "test", SCHEDULERS[scheduler])
    assert await rows("test") == wanted
