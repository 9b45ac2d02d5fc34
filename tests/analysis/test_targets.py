import pytest

from listener.analysis.targets import AmbiguousTargetError, UnknownTargetError
from listener.model.errors import UsageError
from tests.analysis.asking import find, why
from tests.support import payloads as made
from tests.support.history import stamped

DISPATCH = "dispatch/dispatch-1798198444-10836ee5"


@pytest.mark.parametrize(
    ("typed", "kind", "name"),
    [
        (["dispatch"], "job", "dispatch"),
        (["default/dispatch"], "job", "dispatch"),
        (["nomad/default/dispatch"], "job", "dispatch"),
        ([DISPATCH], "instance", DISPATCH),
        ([f"nomad/default/{DISPATCH}"], "instance", DISPATCH),
        (["default/placement-memory@24"], "instance", "placement-memory"),
        ([f"{DISPATCH}.main[0]"], "allocation", f"{DISPATCH}.main[0]"),
        (["1a9e"], "allocation", f"{DISPATCH}.main[0]"),
        (["job-deadline-4rtz5"], "allocation", "job-deadline-4rtz5"),
        (["crash-loop", "kubelet"], "job", "crash-loop"),
        (["crash-loop", None, "batch"], "job", "crash-loop"),
    ],
)
async def test_a_target_is_found_however_it_is_written(recorded, typed, kind, name):
    target = await find(recorded, *typed)
    assert (target.kind, target.name) == (kind, name)


@pytest.mark.parametrize("name", ["api-eviction", "469bde6d", "job-deadline", "name-reuse"])
async def test_a_pod_its_instance_and_its_job_under_one_name_are_one_thing(recorded, name):
    assert (await find(recorded, name)).cluster == "kubernetes"


async def test_a_name_that_a_jobs_allocations_share_means_their_newest_failure(recorded):
    assert (await why(recorded, "deployment-revert.main[0]")).state == "failed"


async def test_a_busy_job_hides_no_older_one_of_its_name(history, monkeypatch):
    monkeypatch.setattr("listener.analysis.targets._NEWEST_ALLOCATIONS", 1)
    await history.add("nomad", made.job(10, 0), made.allocation(12, 50, "running", CreateTime=made.nanos(50)))
    assert (await find(history, "web")).namespace == "default"
    await history.add("nomad", made.job(13, 0, Namespace="z"), made.allocation(14, 1, "running", ID="b", Namespace="m"))
    with pytest.raises(AmbiguousTargetError) as raised:
        await find(history, "web")
    assert [candidate.namespace for candidate in raised.value.candidates] == ["default", "m", "z"]


async def test_each_way_to_choose_means_one_thing(history):
    member = made.pod(1, 0, "Running", made.container(made.running(0)), owner=("StatefulSet", "web"), name="web-0")
    bare = made.pod(2, 0, "Running", made.container(made.running(0)), name="web-0", metadata={"uid": "bare"})
    for cluster in ("east", "arn:aws:eks:cluster/west"):
        await history.store("kubernetes", stamped("kubernetes", [member, bare]), cluster=cluster)
    with pytest.raises(AmbiguousTargetError) as raised:
        await find(history, "web-0")
    assert len(raised.value.candidates) == 4
    for candidate in raised.value.candidates:
        assert await find(history, *candidate.arguments[::2]) == candidate


@pytest.mark.parametrize(
    ("typed", "near"),
    [
        (["dispach"], "dispatch"),
        (["Node-Drain"], "node-drain"),
        (["backoff-limit"], "job-backoff-limit"),
        (["job-deadline-zzzzz"], "job-deadline"),
        (["other-namespace", None, "default"], "nomad/team-a/other-namespace"),
    ],
)
async def test_an_unknown_name_suggests_near_ones(recorded, typed, near):
    with pytest.raises(UnknownTargetError) as raised:
        await find(recorded, *typed)
    assert near in raised.value.near


@pytest.mark.parametrize("name", ["%", "____", "1a9", "default/", "'; --", "/" * 50])
async def test_no_name_is_a_pattern(recorded, name):
    with pytest.raises(UnknownTargetError):
        await find(recorded, name)


@pytest.mark.parametrize("name", ["", " ", "a\0b", "\udcff", "x" * 5000], ids=lambda name: ascii(name[:5]))
async def test_what_can_be_no_name_is_wrong_usage(recorded, name):
    with pytest.raises(UsageError):
        await find(recorded, name)
