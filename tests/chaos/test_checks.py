import math

import pytest

from tools.chaos.checks import Comparison
from tools.chaos.history import NOMAD_FRAMES
from tools.chaos.plan import DATABASE, LISTENER, Action, Episode, Fault, plan
from tools.chaos.record import KUBERNETES, NOMAD, Change, Ending, Key, Record
from tools.chaos.views import Gap, Outcome, Views


def history(cluster=NOMAD):
    """A revision every second, at that position, and views that hold them all."""
    kind, stream = ("Allocation", "events") if cluster == NOMAD else ("Pod", "pods")
    record = Record(cluster, states={"a": "failed"})
    for second in range(300):
        record.changes[Key(kind, "a", second)] = Change(stream, second + 0.1)
        record.stood_at(second - 1, second)
        record.frames.append(second + 0.1)
    return record, Views([(key, "full") for key in record.changes], allocations={"a": Outcome("failed")})


def episode(start, end, target=LISTENER, **notes):
    return Episode([Fault(Action.KILL, target, start=start, end=end)], recovered=end + 1, **notes)


def violations(record, views, *episodes, **options):
    return [text.partition(":")[0] for text in Comparison(record, views, episodes, **options).findings().violations]


LONG = episode(50.5, 50.5 + NOMAD_FRAMES)
ITS_GAP = Gap("events", 50.5, LONG.recovered, "outrun")


def test_faithful_views_pass():
    assert violations(*history(), LONG) == []


@pytest.mark.parametrize(("position", "found"), [(50, ["lost"]), (51, []), (151, []), (152, ["lost"])])
def test_a_missing_revision_is_excused_only_inside_a_gap(position, found):
    record, views = history()
    views.gaps.append(ITS_GAP)
    del views.revisions[position]
    assert violations(record, views, LONG) == found


def test_a_gap_does_not_excuse_what_was_spooled_before_the_fault():
    record, views = history()
    views.gaps.append(ITS_GAP._replace(start=0))
    del views.revisions[20]
    assert violations(record, views, LONG) == ["dropped"]


def test_a_gap_in_another_stream_excuses_nothing():
    record, views = history()
    views.gaps.append(ITS_GAP._replace(stream="nodes"))
    del views.revisions[100]
    assert violations(record, views, LONG) == ["lost"]


def test_a_stub_does_not_stand_in_for_a_revision():
    record, views = history()
    views.revisions[7] = (views.revisions[7][0], "stub")
    assert violations(record, views) == ["lost"]


@pytest.mark.parametrize(("form", "found"), [("full", ["doubled"]), ("stub", [])])
def test_a_second_row_of_the_same_form_is_a_double(form, found):
    record, views = history()
    views.revisions.append((views.revisions[7][0], form))
    assert violations(record, views) == found


def test_a_run_that_is_shown_twice_is_a_double():
    record, views = history()
    views.allocations["a"] = Outcome("failed", runs=2)
    assert violations(record, views) == ["doubled"]


def test_a_revision_that_never_was_is_caught_unless_the_record_has_a_hole_there():
    record, views = history()
    views.revisions.append((Key("Allocation", "b", 7), "full"))
    assert violations(record, views) == ["invented"]
    record.holes.append((5, 9))
    assert violations(record, views) == []


@pytest.mark.parametrize(
    ("truth", "outcome", "found"),
    [
        ("failed", Outcome("succeeded"), ["wrong"]),
        ("failed", Outcome("unknown"), ["wrong"]),
        ("failed", None, ["wrong"]),
        ("failed", Outcome("unknown", inferred=True), ["wrong"]),
        ("vanished", Outcome("stopped", inferred=True), []),
        ("failed", Outcome("running"), ["left running"]),
        ("vanished", Outcome("stopped"), ["wrong"]),
        ("running", Outcome("unknown", inferred=True), ["wrong"]),
    ],
)
def test_a_final_state_must_be_right_where_nothing_was_missed(truth, outcome, found):
    record, views = history()
    record.states["a"], views.allocations = truth, {"a": outcome} if outcome else {}
    assert violations(record, views) == found


def test_an_end_may_be_inferred_after_a_gap():
    record, views = history()
    views.gaps.append(ITS_GAP)
    del views.revisions[100]
    views.allocations["a"] = Outcome("unknown", inferred=True)
    assert violations(record, views, LONG) == []


@pytest.mark.parametrize(
    "cause",
    [episode(200, 290), episode(60, 70), episode(50.5, 160, DATABASE), episode(50.5, 160, KUBERNETES)],
    ids=["at another time", "covered by the history", "of the database", "of another cluster"],
)
def test_a_gap_is_false_beside_a_fault(cause):
    record, views = history()
    views.gaps.append(ITS_GAP)
    assert violations(record, views, cause) == ["false gap"]


def test_a_slow_reconnection_does_not_excuse_its_own_gap():
    record, views = history()
    views.gaps.append(ITS_GAP)
    slow = episode(50.5, 52)
    slow.recovered = LONG.recovered
    assert violations(record, views, slow) == ["false gap"]


def test_any_gap_is_false_while_a_second_listener_is_up():
    record, views = history()
    views.gaps.append(ITS_GAP)
    assert violations(record, views, LONG, redundant=True) == ["false gap"]


@pytest.mark.parametrize("end", [LONG.healed + 61, math.inf])
def test_a_gap_must_close_within_a_minute(end):
    record, views = history()
    views.gaps.append(ITS_GAP._replace(end=end))
    assert violations(record, views, LONG) == ["late gap"]


@pytest.mark.parametrize(
    ("stream", "notes", "found"),
    [
        ("pods", {}, ["false gap"]),
        ("pods", {"restarts": [110]}, []),
        ("jobs", {"restarts": [110]}, ["false gap"]),
        ("jobs", {"restarts": [110], "compactions": [105]}, []),
        ("events", {"restarts": [110]}, ["false gap"]),
        ("events", {"compactions": [105]}, []),
    ],
)
def test_a_restarted_apiserver_excuses_only_streams_whose_history_is_gone(stream, notes, found):
    record, views = history(KUBERNETES)
    views.gaps.append(Gap(stream, 99, 111, "expired"))
    assert violations(record, views, episode(100, 110, KUBERNETES, **notes)) == found


def test_a_seed_gives_the_same_faults_and_as_many_as_asked():
    episodes = list(plan(5, 200, 1))
    assert episodes == list(plan(5, 200, 1)) != list(plan(6, 200, 1))
    assert sum(len(each.faults) for each in episodes) == 200


WRITTEN = {"metadata": {"managedFields": [1]}, "args": ["-c", "a secret"], "code": 1, "empty": None}


@pytest.mark.parametrize(
    ("changed", "found"),
    [
        ({}, []),
        ({"args": ["-c", "a [masked 0123abcd]"]}, []),
        ({"args": ["-c", "b [masked 0123abcd]"]}, ["altered"]),
        ({"args": ["-c"]}, ["altered"]),
        ({"code": 2}, ["altered"]),
        ({"code": None}, ["altered"]),
        ({"invented": "x"}, ["altered"]),
    ],
)
def test_a_payload_may_differ_only_by_masks_and_dropped_fields(changed, found):
    record, views = history()
    key = views.revisions[7][0]
    record.changes[key].payloads = [WRITTEN]
    views.payloads[key] = [{"metadata": {}, "args": WRITTEN["args"], "code": 1} | changed]
    assert violations(record, views) == found


@pytest.mark.parametrize(
    ("cause", "code", "found"),
    [("exit_code", 2, []), ("exit_code", 1, ["wrong cause"]), ("signal", 2, ["wrong cause"])],
)
def test_the_cause_and_the_exit_code_must_be_the_true_ones(cause, code, found):
    record, views = history()
    record.causes["a"] = Ending("exit_code", 2)
    views.allocations["a"] = Outcome("failed", cause=cause, exit_code=code)
    assert violations(record, views) == found


def test_a_gap_does_not_excuse_the_loss_of_what_still_exists():
    record, views = history()
    views.gaps.append(ITS_GAP)
    record.remaining["a"], _ = views.revisions.pop(100)
    assert violations(record, views, LONG) == ["unrepaired"]
