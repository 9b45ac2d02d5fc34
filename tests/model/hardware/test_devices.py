"""Claims, slices and taints, in cases that no recording shows."""

import pytest

from listener.model.entries import Listing
from listener.sources.kubernetes.rules.devices.payloads import resource_of
from tests.analysis.asking import text, why
from tests.model.hardware.objects import DRIVER, at, claim, device, device_slice, pod, result, rule, taint
from tests.support import payloads

TAINTS = "SELECT device, effect, valid_from, valid_to FROM device_taints ORDER BY device, valid_from"
EVICTIONS = "SELECT allocation_id, evict_at FROM device_evictions ORDER BY 1, 2"
OFFERS = "SELECT device, valid_from, valid_to FROM alloclog_data.offered_devices ORDER BY 1, 2"


def tolerating(seconds=None, **fields):
    return {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds, **fields}


async def test_a_config_applies_to_its_own_requests_and_driver(history):
    scopes = {"all": [], "main": ["main"], "sub": ["main/sub"], "other": ["main/other"], "second": ["second"]}
    config = [
        {"source": "FromClaim", "requests": names, "opaque": {"driver": DRIVER, "parameters": {"for": name}}}
        for name, names in scopes.items()
    ]
    config.append({"source": "FromClass", "opaque": {"driver": "nic.example.com", "parameters": {"for": "nic"}}})
    config[0]["opaque"]["parameters"]["password"] = "hunter2"
    await history.add("kubernetes", claim(result("a", "main/sub"), result("b", "second"), config=config))
    rows = await history.tuples("SELECT device, configs FROM devices ORDER BY 1")
    assert [(name, [c["parameters"]["for"] for c in configs]) for name, configs in rows] == [
        ("a", ["all", "main", "sub"]),
        ("b", ["all", "second"]),
    ]
    assert "hunter2" not in str(rows)


async def test_a_device_is_held_from_placement_to_the_end_by_each_pod_that_shares_it(history):
    shared = [claim(result(), pods=["p"]), claim(result(), version=21, second=20, pods=["p", "q", "unseen"])]
    released = [claim(result(), version=22, second=50, pods=["q"])]
    watching = claim(result(adminAccess=True), name="monitor", pods=["q"])
    await history.add("kubernetes", *shared, pod("p", 10, 30), pod("q", 20), *released, watching)
    assert await history.tuples("SELECT allocation_id, claim, valid_from, valid_to FROM devices ORDER BY 1") == [
        ("p-uid", "c", at(10), at(30)),
        ("q-uid", "c", at(20), None),
        ("unseen-uid", "c", at(20), at(50)),
    ]


async def test_a_claim_allocated_anew_before_binding_counts_with_its_last_result(history):
    await history.add("kubernetes", claim(result("a")), claim(version=21), claim(result("b"), version=22), pod())
    assert await history.tuples("SELECT device FROM devices") == [("b",)]


async def test_a_device_is_described_as_its_slice_had_it_then(history):
    before = device_slice(1, 0, device(uuid="GPU-1", productName="A100"))
    after = device_slice(2, 40, device(**{"gpu.example.com/uuid": "GPU-2", "type": "mig"}))
    later = claim(result(), name="d", pods=["q"], second=50)
    await history.add("kubernetes", before, claim(result()), pod("p", 10, 30), after, later, pod("q", 50))
    rows = await history.tuples("SELECT uuid, model, resource FROM devices ORDER BY valid_from")
    assert rows == [("GPU-1", "A100", "gpu"), ("GPU-2", None, "mig")]


@pytest.mark.parametrize(
    ("driver", "kind", "resource"),
    [
        ("gpu.nvidia.com", "gpu", "gpu"),
        ("gpu.nvidia.com", "mig.nvidia.com", "mig"),
        ("gpu.amd.com", None, "gpu"),
        ("accel.example.com", "GPU", "gpu"),
        ("compute-domain.nvidia.com", "channel", "compute-domain.nvidia.com"),
        ("dra.net", "gpu-direct-nic", "dra.net"),
    ],
)
def test_only_a_whole_gpu_counts_as_one(driver, kind, resource):
    assert resource_of(driver, kind) == resource


async def test_tolerations_are_weighed_as_the_eviction_controller_does(history):
    cases = {
        "none": ([], 20),
        "any": ([tolerating()], None),
        "equal": ([tolerating(key="broken", operator="Equal", value="ecc")], None),
        "no-operator": ([tolerating(key="broken", operator=None, value="ecc")], None),
        "no-key-equal": ([tolerating(operator="Equal", value="ecc")], None),
        "no-value": ([tolerating(key="broken", operator="Equal")], 20),
        "other-key": ([tolerating(key="hot")], 20),
        "no-effect": ([tolerating(effect=None)], 20),
        "no-schedule": ([tolerating(effect="NoSchedule")], 20),
        "unknown-operator": ([tolerating(operator="Gt", value="ecc")], 20),
        "negative": ([tolerating(-5)], 20),
        "shortest": ([tolerating(9), tolerating(4)], 24),
        "one-for-good": ([tolerating(4), tolerating()], None),
        "absurd": ([tolerating(2**63 - 1)], 20 + 9 * 10**9),
    }
    claims = [claim(result(tolerations=found), name=name, pods=[name]) for name, (found, _) in cases.items()]
    await history.add("kubernetes", *claims, device_slice(1, 20, device("gpu-0", taint(20))))
    assert dict(await history.tuples(EVICTIONS)) == {f"{name}-uid": at(due) for name, (_, due) in cases.items()}


async def test_a_taint_evicts_only_those_who_hold_the_device_until_their_time_is_up(history):
    lives = {"before": (1, 19), "lifted": (10, None), "late": (28, None), "after": (30, None), "expired": (10, None)}
    seconds = {"lifted": 11, "late": 5, "expired": 9}
    documents = [device_slice(1, 20, device("gpu-0", taint(20))), device_slice(2, 30, device())]
    for name, (placed, ended) in lives.items():
        held = result(tolerations=[tolerating(seconds[name])] if name in seconds else [])
        documents += [claim(held, name=name, pods=[name]), pod(name, placed, ended)]
    await history.add("kubernetes", *documents)
    assert await history.tuples(EVICTIONS) == [("expired-uid", at(29)), ("late-uid", at(28)), ("lifted-uid", None)]


async def test_a_taint_spans_revisions_and_ends_with_its_slice(history):
    tainted = device("gpu-0", taint(20))
    slices = [device_slice(1, 0, device()), device_slice(2, 20, tainted), device_slice(3, 30, tainted, device("b"))]
    await history.add("kubernetes", *slices)
    assert await history.tuples(TAINTS) == [("gpu-0", "NoExecute", at(20), None)]
    await history.store("kubernetes", [Listing("ResourceSlice", 9, (payloads.START + 60) * 10**6, [])])
    assert await history.tuples(TAINTS) == [("gpu-0", "NoExecute", at(20), at(60))]
    assert await history.tuples(OFFERS) == [("b", at(30), at(60)), ("gpu-0", at(0), at(60))]


async def test_a_slice_that_its_pool_left_behind_offers_and_taints_nothing(history):
    await history.add(
        "kubernetes",
        device_slice(1, 0, device("a", taint(0)), name="stale"),
        device_slice(2, 0, device("b"), name="slow"),
        device_slice(3, 10, device("c"), name="new", generation=2),
        device_slice(4, 11, device("b"), name="slow", generation=2),
    )
    assert await history.tuples(OFFERS) == [("a", at(0), at(10)), ("b", at(0), None), ("c", at(10), None)]
    assert await history.tuples(TAINTS) == [("a", "NoExecute", at(0), at(10))]


async def test_a_rule_taints_what_it_selects(history):
    selectors = {
        "absent": None,
        "empty": {},
        "pool": {"driver": DRIVER, "pool": "one"},
        "name": {"device": "b"},
        "elsewhere": {"driver": "nic.example.com"},
        "class": {"deviceClassName": "big"},
        "cel": {"selectors": [{"cel": {"expression": "false"}}]},
    }
    rules = [rule(1, 20, taint(20, name), selector, name) for name, selector in selectors.items()]
    wanted = [{"name": "gpu", "exactly": {"deviceClassName": "big"}}]
    await history.add("kubernetes", device_slice(1, 0, device(), device("b")), claim(result(), requests=wanted), *rules)
    assert await history.tuples("SELECT rule, device, node FROM device_taints ORDER BY 1, 2") == [
        *[("cel", None, None), ("class", None, None)],
        *[("empty", "b", "one"), ("empty", "gpu-0", "one"), ("name", "b", "one")],
        *[("pool", "b", "one"), ("pool", "gpu-0", "one")],
    ]
    assert await history.tuples("SELECT rule FROM device_evictions ORDER BY 1") == [("class",), ("empty",), ("pool",)]


async def test_a_rule_edited_to_evict_does_so_from_the_edit(history):
    selector = {"driver": DRIVER, "pool": "one", "device": "gpu-0"}
    edits = [rule(1, 20, taint(20, effect="NoSchedule"), selector), rule(2, 50, taint(20), selector)]
    await history.add("kubernetes", claim(result()), pod(), *edits)
    assert await history.tuples(TAINTS) == [
        ("gpu-0", "NoSchedule", at(20), at(50)),
        ("gpu-0", "NoExecute", at(50), None),
    ]
    assert await history.tuples(EVICTIONS) == [("p-uid", at(50))]


async def test_why_names_the_taint_that_was_due_first_and_a_toleration_for_each(history):
    held = claim(result(tolerations=[tolerating(60, key="early")]))
    tainted = device_slice(1, 25, device("gpu-0", taint(20, "early", ""), taint(25)))
    await history.add("kubernetes", held, tainted, pod(ended=25, evicted=True))
    eviction = (await why(history, "p")).eviction
    assert (eviction.key, eviction.reason, eviction.due_at) == ("broken", "no_toleration", at(25))
    assert eviction.saving_tolerations == [
        {"key": "broken", "operator": "Equal", "value": "ecc", "effect": "NoExecute"},
        {"key": "early", "operator": "Exists", "effect": "NoExecute"},
    ]


async def test_why_claims_no_more_than_was_recorded_and_warns_of_what_is_due(history):
    await history.add("kubernetes", claim(result()), pod(ended=25, evicted=True))
    assert "Taint    not known" in await text(history, "p")
    await history.add("kubernetes", rule(1, 25, taint(25), {"selectors": [{"cel": {"expression": "true"}}]}))
    assert "by the rule r (probably" in await text(history, "p")
    waiting = claim(result("b", tolerations=[tolerating(600)]), name="d", pods=["q"])
    await history.add("kubernetes", waiting, pod("q"), device_slice(1, 60, device("b", taint(60))))
    assert f"Due      {at(660):%Y-%m-%d %H:%M:%S} UTC: the end of its 10 min toleration" in await text(history, "q")


async def test_nomad_devices_are_held_until_the_allocation_ends(history):
    gpus = {"Vendor": "nvidia", "Type": "gpu", "Name": "Tesla T4", "DeviceIDs": ["GPU-1", "MIG-2"]}
    fpga = {"Vendor": "xilinx", "Type": "fpga", "Name": "u250", "DeviceIDs": ["0"]}
    given = {"Tasks": {"train": {"Devices": [gpus]}, "pack": {"Devices": [fpga]}, "log": {"Devices": None}}}
    await history.add("nomad", payloads.allocation(11, 0, "running", AllocatedResources=given))
    await history.add("nomad", payloads.allocation(12, 60, "complete"))
    sql = "SELECT task, driver, device, model, resource FROM devices ORDER BY device"
    assert await history.tuples(sql) == [
        ("pack", "xilinx", "0", "u250", "fpga"),
        ("train", "nvidia", "GPU-1", "Tesla T4", "gpu"),
        ("train", "nvidia", "MIG-2", "Tesla T4", "mig"),
    ]
    assert await history.tuples("SELECT DISTINCT node, valid_from, valid_to FROM devices") == [("one", at(0), at(60))]
    assert "GPU-1 of nvidia, Tesla T4" in await text(history, "web")
