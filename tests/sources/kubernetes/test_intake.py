import pytest
from hypothesis import given
from hypothesis import strategies as st

from listener.model.entries import Form, Reject, Revision
from listener.model.times import from_text
from listener.sources.kubernetes.intake import GROUPS, KubernetesIntake
from listener.streams.masks import Masker
from tests.streams.strategies import mutations, seeded, values
from tests.support.recordings import records

FIELDS = ["type", "object", "kind", "apiVersion", "metadata", "name", "spec", "status", "containers", "env", "template"]


def intake():
    return KubernetesIntake(Masker(b"key"), live=False)


def last_event(kind, name="failures-1.34"):
    changes = [event for event in records(f"kubernetes/{name}") if event["type"] != "BOOKMARK"]
    return [event for event in changes if event["object"].get("kind") == kind][-1]


@seeded
@given(values(st.sampled_from(FIELDS)))
def test_no_value_makes_it_raise(value):
    for kind in GROUPS:
        intake().listed(kind, "v1", value)
        (entry,) = intake().saved({"kind": kind, "metadata": {"name": "a"}, "spec": value, "status": value})
        assert isinstance(entry, Revision)
    assert [type(entry) for entry in intake().change({"type": value, "object": value})] == [Reject]
    if isinstance(value, dict):
        intake().saved(value)


@pytest.mark.parametrize("kind", ["Pod", "Event", "Node", "Job", "CronJob", "ResourceClaim"])
def test_no_mutation_of_a_real_event_makes_it_raise(kind):
    subject = intake()
    for mutant in mutations(last_event(kind, "dra-v1" if kind == "ResourceClaim" else "failures-1.34")):
        assert all(isinstance(entry, Revision | Reject) for entry in subject.saved(mutant))


@pytest.mark.parametrize("kind", ["Pod", "Event", "Node", "Job", "CronJob"])
def test_an_item_without_kind_equals_the_same_version_from_a_watch(kind):
    item = last_event(kind)["object"]
    del item["kind"], item["apiVersion"]
    assert intake().saved(item) == intake().saved(last_event(kind)["object"])


def test_a_watched_item_takes_its_kind_from_its_list():
    (revision,) = intake().saved({"type": "DELETED", "object": {"metadata": {"name": "a"}}}, "PodList")
    assert (revision.kind, revision.id, revision.form) == ("Pod", "/a", Form.DELETED)


def test_secrets_and_other_projects_kinds_are_counted_and_dropped():
    subject = intake()
    for version, kind in [("v1", "Secret"), ("batch.volcano.sh/v1alpha1", "Job")]:
        assert subject.saved({"apiVersion": version, "kind": kind, "metadata": {"name": "a"}}) == []
    assert subject.dropped == {"Secret": 1, "Job": 1}


def test_managed_fields_give_their_time_before_they_are_dropped():
    metadata = {"name": "a", "managedFields": [{"time": "2026-01-02T03:04:05Z"}]}
    (revision,) = intake().saved({"kind": "Pod", "metadata": metadata})
    assert revision.observed_at == from_text("2026-01-02T03:04:05Z")
    assert b"managedFields" not in revision.payload


def test_a_nodes_heartbeat_is_dropped():
    subject, counts = intake(), []
    for version, ready in [("1", "True"), ("2", "True"), ("3", "False")]:
        status = {"conditions": [{"status": ready, "lastHeartbeatTime": version}]}
        node = {"metadata": {"uid": "n", "resourceVersion": version}, "status": status}
        counts.append(len(subject.listed("Node", "v1", node)))
    assert counts == [1, 0, 1]


@pytest.mark.parametrize("step", [1, -1])
async def test_namesakes_of_different_kinds_without_a_uid_stay_apart(history, step):
    template = {"spec": {"containers": [{"name": "main"}]}}
    specs = {
        "Pod": template["spec"],
        "Job": {"template": template},
        "ReplicaSet": {"template": template},
        "CronJob": {},
    }
    for kind, spec in list(specs.items())[::step]:
        await history.add("kubernetes", {"kind": kind, "metadata": {"namespace": "a", "name": "x"}, "spec": spec})
    instances = await history.tuples("SELECT job_kind, allocations FROM job_instances ORDER BY 1")
    assert instances == [("Job", 0), ("Pod", 1), ("ReplicaSet", 0)]
    assert {kind for (kind,) in await history.tuples("SELECT document ->> 'kind' FROM job_versions")} == set(specs)
    assert await history.one("SELECT id FROM allocations") == ("a/x",)


def test_no_two_kinds_without_a_uid_share_an_id():
    revisions = [intake().saved({"kind": kind, "metadata": {"name": "x"}})[0] for kind in GROUPS]
    assert len({revision.id for revision in revisions}) == len(GROUPS)
