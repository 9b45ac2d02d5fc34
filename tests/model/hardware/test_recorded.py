"""Devices and zones in what real clusters did, and in other people's files."""

import copy
import json
import random
from datetime import UTC, datetime, timedelta

import yaml

from listener.sources import SCHEDULERS
from listener.upkeep.rebuild import rebuild
from tests.model.hardware.objects import VIEWS, snapshot
from tests.pipeline.test_mutations import ODD, places
from tests.pipeline.test_order import disordered
from tests.support.history import assert_same, recording, stamped
from tests.support.recordings import expected, records, wild

FAILURES = "kubernetes/failures-1.34"
KINDS = ("ResourceClaim", "ResourceSlice", "DeviceTaintRule", "NodeResourceTopology")


def relevant():
    return [e for e in recording(FAILURES) if e.kind in KINDS or (e.kind == "Pod" and b'"name":"dra-' in e.payload)]


async def test_the_three_versions_give_the_same_rows(history):
    for version in ("v1", "v1beta2", "v1beta1"):
        await history.store("kubernetes", recording(f"kubernetes/dra-{version}"), cluster=version)
    wanted = await snapshot(history, "v1")
    assert [len(wanted[view]) for view in VIEWS[:3]] == [11, 10, 9]
    assert await history.one("SELECT count(*) FROM devices WHERE cluster = 'v1' AND requested_tolerations <> '[]'") == (
        8,
    )
    for version in ("v1beta2", "v1beta1"):
        assert_same(await snapshot(history, version), wanted)
    assert await history.rows("SELECT error FROM rejects") == []


async def test_evictions_are_predicted_as_they_happened_and_results_outlast_their_claims(history):
    await history.store("kubernetes", relevant())
    truth = {pod["name"]: pod["cause"] for pod in expected(FAILURES)["pods"]}
    rows = await history.tuples("""
        SELECT a.name, a.finished_at, (SELECT min(evict_at) FROM device_evictions e
            WHERE e.cluster = d.cluster AND e.allocation_id = d.allocation_id)
        FROM devices d JOIN allocations a ON a.cluster = d.cluster AND a.id = d.allocation_id""")
    assert len(rows) == 11
    for name, finished_at, evict_at in rows:
        assert (evict_at is not None) == (truth[name] == "devicetaint"), name
        assert evict_at is None or timedelta(0) <= finished_at - evict_at <= timedelta(seconds=1), name
    request, model, configs = await history.one("SELECT request, model, configs FROM devices WHERE device = 'gpu-6'")
    assert (request, model) == ("gpu/small", "a100")
    assert [(c["source"], c["requests"]) for c in configs] == [
        ("FromClass", ["gpu/small"]),
        ("FromClaim", ["gpu/small"]),
        ("FromClaim", []),
    ]


async def test_any_order_repetition_and_batching_give_the_same_rows(history):
    entries = relevant()
    await history.store("kubernetes", entries)
    wanted = await snapshot(history)
    assert all(wanted.values())
    for seed in range(2):
        chance = random.Random(seed)
        sizes = lambda chance=chance: chance.choice([1, 5, 40])  # noqa: E731
        await history.store("kubernetes", disordered(entries, chance), cluster=f"seed-{seed}", sizes=sizes)
        assert_same(await snapshot(history, f"seed-{seed}"), wanted)
    await rebuild(history.connection, "test", SCHEDULERS["kubernetes"])
    assert_same(await snapshot(history), wanted)


async def test_no_value_trips_the_rules_or_the_views(history):
    for seed in range(5):
        chance, documents = random.Random(seed), [r for r in records(FAILURES) if r["object"]["kind"] in KINDS]
        for document in documents:
            found = list(places(document["object"]))
            for holder, key in chance.sample(found, len(found) // 60):
                holder[key] = copy.deepcopy(chance.choice(ODD))
        await history.store("kubernetes", stamped("kubernetes", documents), cluster=f"seed-{seed}")
    errors = await history.tuples("SELECT error FROM rejects WHERE error NOT LIKE '%Expected `%'")
    assert [error for (error,) in errors if "it has no" not in error and "missing required" not in error] == []
    for view in VIEWS:
        assert (await history.one(f"SELECT count(v::text) FROM {view} v"))[0] > 0, view


async def test_objects_with_every_field_set_give_the_same_values_in_each_version(history):
    for version, rules in (("v1", "v1"), ("v1beta2", "v1beta2"), ("v1beta1", "v1alpha3")):
        names = (f"{version}.ResourceClaim", f"{version}.ResourceSlice", f"{rules}.DeviceTaintRule")
        items = [json.loads((wild() / f"kubernetes/api/resource.k8s.io.{name}.json").read_text()) for name in names]
        for item in items:
            item["metadata"]["uid"] = item["kind"]
        await history.store("kubernetes", stamped("kubernetes", items), cluster=version)
        # As it stands, the claim gives admin access to something that is no pod.
        assert await history.rows("SELECT * FROM devices WHERE cluster = $1", version) == []
        status = items[0]["status"]
        status["reservedFor"] = [{"resource": "pods", "uid": "pod"}]
        status["allocation"]["devices"]["results"][0] |= {"adminAccess": False, "request": "nameValue/nameValue"}
        del status["allocation"]["devices"]["config"][0]["requests"]
        await history.store("kubernetes", stamped("kubernetes", items[:1]), cluster=version)
    assert await history.rows("SELECT error FROM rejects") == []
    toleration = {name: f"{name}Value" for name in ("key", "operator", "value", "effect")} | {"tolerationSeconds": 5}
    sql = """SELECT driver, pool, device, device_class, tolerations, requested_tolerations,
        configs -> 0 ->> 'source', configs -> 0 -> 'parameters' ->> 'kind' FROM devices"""
    place = ("driverValue", "poolValue", "deviceValue")
    row = (*place, "deviceClassNameValue", [toleration], [toleration], "sourceValue", "CustomType")
    assert await history.tuples(sql) == [row] * 3
    sql = "SELECT device, key, value, effect, rule, count(*) FROM device_taints GROUP BY 1, 2, 3, 4, 5 ORDER BY 1"
    taint = ("keyValue", "valueValue", "effectValue")
    assert await history.tuples(sql) == [("deviceValue", *taint, "nameValue", 3), ("nameValue", *taint, None, 3)]


async def test_saved_topologies_give_their_values(history):
    items = [yaml.safe_load(path.read_text()) for path in sorted((wild() / "kubernetes/topology").iterdir())]
    await history.add("kubernetes", *items)
    amounts = ("capacity", "allocatable", "available")
    assert set(await history.tuples(f"SELECT node, zone, name, {', '.join(amounts)} FROM topology_resources")) == {
        (item["metadata"]["name"], zone["name"], resource["name"], *(int(resource[name]) for name in amounts))
        for item in items
        for zone in item["zones"]
        for resource in zone["resources"]
    }
    sql = "SELECT node, policy, scope, costs FROM topology_zones WHERE zone = 'node-0' AND valid_to IS NULL ORDER BY 1"
    assert await history.tuples(sql) == [
        ("master-0", "best-effort", "container", {"node-0": 10}),
        ("node-1.example.internal", "single-numa-node", "container", {"node-0": 10, "node-1": 21}),
        ("worker-node-a", "single-numa-node", "container", {}),
        ("worker-node-b", "single-numa-node", "container", {}),
    ]
    began = await history.one("SELECT valid_from FROM topology_zones WHERE node = 'master-0'")
    assert began == (datetime(2025, 9, 23, 10, 18, 34, tzinfo=UTC),)


async def test_the_docs_name_every_column(history, pytestconfig):
    page = (pytestconfig.rootpath / "docs/devices.md").read_text()
    for view in VIEWS:
        section = page.partition(f"### `{view}`")[2].partition("\n#")[0]
        sql = "SELECT attname::text FROM pg_attribute WHERE attrelid = $1::text::regclass AND attnum > 1"
        assert [name for (name,) in await history.tuples(sql, view) if f"`{name}`" not in section] == [], view
