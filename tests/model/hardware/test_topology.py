"""NUMA zones over time, and what `why` makes of them."""

from decimal import Decimal

from listener.model.entries import Form, Revision
from tests.analysis.asking import text, why
from tests.model.hardware.objects import at, topology, zone
from tests.support import payloads

FREE = "SELECT zone, available, valid_from, valid_to FROM topology_resources ORDER BY zone, valid_from"


def refused(second, *requests, qos="Guaranteed", reason="TopologyAffinityError"):
    event = payloads.pod(100, second, "Failed", reason=reason, qosClass=qos, startTime=payloads.rfc(second))
    containers = [{"name": f"c{n}", "resources": {"limits": limits}} for n, limits in enumerate(requests)]
    event["object"]["spec"]["containers"] = containers
    return event


async def test_a_span_lasts_until_its_own_values_change(history):
    def report(version, second, free, **more):
        stamp = [{"name": "nodeTopologyPodsFingerprint", "value": str(version)}]
        inner = zone("b", {"cpu": 8}, parent="a", attributes=[{"name": "cache", "value": "L3"}])
        fields = {"attributes": stamp, "topologyPolicies": ["RestrictedPodLevel"], **more}
        return topology(version, second, zone("a", {"cpu": free}), inner, **fields)

    reports = [report(1, 0, 8), report(2, 10, "8000m"), report(3, 20, "1500m"), report(4, 30, 8, change="DELETED")]
    await history.add("kubernetes", *reports)
    assert await history.tuples(FREE) == [
        ("a", 8, at(0), at(20)),
        ("a", Decimal("1.5"), at(20), at(30)),
        ("b", 8, at(0), at(30)),
    ]
    assert await history.tuples("SELECT zone, parent, attributes, policy, scope FROM topology_zones ORDER BY 1") == [
        ("a", None, {}, "restricted", "pod"),
        ("b", "a", {"cache": "L3"}, "restricted", "pod"),
    ]


async def test_an_object_found_gone_does_not_end_the_one_that_replaced_it(history):
    first, second = topology(1, 0, zone("a", {"cpu": 8})), topology(5, 20, zone("a", {"cpu": "junk"}), uid="second")
    await history.add("kubernetes", first, second)
    seen = (payloads.START + 30) * 10**6
    gone = Revision("NodeResourceTopology", "first", 9, Form.ABSENT, bytes(8), seen, b'{"name":"one"}')
    await history.store("kubernetes", [gone])
    assert await history.tuples(FREE) == [("a", 8, at(0), at(20)), ("a", None, at(20), None)]


async def test_why_sets_the_container_that_fits_no_zone_against_what_was_free_then(history):
    zones = zone("a", {"cpu": 6, "example.com/nic": 0}), zone("b", {"cpu": 1, "example.com/nic": 1})
    roomy = zone("a", {"cpu": 8, "example.com/nic": 1})
    pod = refused(15, {"cpu": "1"}, {"cpu": "2", "example.com/nic": "1", "ephemeral-storage": "1Gi"})
    await history.add("kubernetes", topology(1, 0, roomy), topology(2, 10, *zones), pod, topology(3, 20, roomy))
    found = (await why(history, "p")).topology
    assert (found.task, found.request) == ("c1", {"cpu": 2, "example.com/nic": 1})
    assert [(each.name, each.short) for each in found.zones] == [("a", ["example.com/nic"]), ("b", ["cpu"])]


async def test_why_adds_up_the_containers_under_the_pod_scope(history):
    report = topology(1, 0, zone("a", {"cpu": 3}), topologyPolicies=["SingleNUMANodePodLevel"])
    await history.add("kubernetes", report, refused(15, {"cpu": 2}, {"cpu": 2}, {"cpu": "500m"}))
    assert "it asked for cpu 4; a had cpu 3 free (short of cpu)" in await text(history, "p")


async def test_why_looks_for_room_in_numa_zones_and_not_in_the_socket_around_them(history):
    zones = [zone("s", {"cpu": 6}) | {"type": "Socket"}, *(zone(name, {"cpu": 3}, parent="s") for name in "ab")]
    await history.add("kubernetes", topology(1, 0, *zones), refused(15, {"cpu": 4}))
    topology_then = (await why(history, "p")).topology
    assert [each.name for each in topology_then.zones] == ["a", "b"]
    assert topology_then.fits_no_zone


async def test_why_blames_no_zone_without_evidence(history):
    await history.add("kubernetes", refused(15, {"cpu": 4}, qos="Burstable"))
    assert "no topology of one is recorded" in await text(history, "p")
    await history.add("kubernetes", topology(1, 0, zone("a", {"cpu": 3})))
    told = await text(history, "p")
    assert "by this report a zone had room" in told
    assert "no NUMA zone had room" not in told
