import pytest
from hypothesis import given
from hypothesis import strategies as st

from listener.model.entries import Form, Reject, Revision
from listener.sources.nomad.intake import KINDS, NomadIntake
from listener.streams.masks import Masker
from tests.streams.strategies import mutations, seeded, values
from tests.support.recordings import records

FIELDS = ["Events", "Index", "Topic", "Type", "Payload", "ID", "JobID", "TaskGroups", "Meta", "Config", "Args", "Tags"]


def intake():
    return NomadIntake(Masker(b"key"), live=False)


def event(kind, item, index=5, **fields):
    return {"Topic": kind, "Index": index, "Payload": {kind: item}, **fields}


@seeded
@given(values(st.sampled_from([*FIELDS, *KINDS, "ModifyTime", "Versions", "Namespace"])))
def test_no_value_makes_it_raise(value):
    entries = intake().frame({"Events": value})
    for kind in KINDS:
        listed = intake().listed(kind, value)
        assert listed, "neither kept nor rejected"
        entries += listed
    if isinstance(value, dict):
        entries += intake().saved(value) or []
    assert all(isinstance(entry, Revision | Reject) for entry in entries)


@pytest.mark.parametrize("kind", KINDS)
def test_no_mutation_of_a_real_event_makes_it_raise(kind):
    events = [e for frame in records("nomad/failures-1.11") for e in frame.get("Events", ()) if e["Topic"] == kind]
    subject = intake()
    for mutant in mutations(events[len(events) // 2]):
        assert all(isinstance(entry, Revision | Reject) for entry in subject.saved(mutant))


def test_a_bad_event_is_a_masked_reject_between_its_neighbours():
    events = [event("Evaluation", {"ID": "a"}), event("Job", {"Odd": "hunter2"}), event("Evaluation", {"ID": "b"})]
    first, reject, last = intake().frame({"Index": 5, "Events": events})
    assert (first.id, last.id, reject.error) == ("a", "b", "Nomad Job: it has no id")
    assert "hunter2" not in reject.payload


def test_an_unknown_topic_is_counted_and_dropped():
    subject = intake()
    assert subject.saved(event("Variable", {})) == []
    assert subject.dropped == {"Variable": 1}


@pytest.mark.parametrize(("modified", "form"), [(4, Form.DELETED), (5, Form.FULL)])
def test_a_purge_is_told_from_a_stop(modified, form):
    job = {"ID": "a", "TaskGroups": [], "ModifyIndex": modified}
    (revision,) = intake().saved(event("Job", job, Type="JobDeregistered"))
    assert (revision.id, revision.position, revision.form) == ("default/a", 5, form)


def test_a_node_repeated_by_an_allocation_update_is_dropped():
    subject = intake()
    nodes = [{"ID": "n", "Meta": {}, "LastAllocUpdateIndex": index} for index in (1, 2)]
    assert [len(subject.saved(event("Node", node))) for node in nodes] == [1, 0]


def test_another_schedulers_record_is_declined():
    assert intake().saved({"kind": "Pod", "metadata": {}}) is None
