"""An operator's own rules are stored with the cluster, and old history follows them."""

import msgspec
import pytest

from listener import settings
from listener.model import times
from listener.model.entries import Statement
from listener.model.errors import UsageError
from listener.upkeep.upgrade import upgrade
from tests.support.history import assert_same, stamped
from tests.support.workflows import life
from tests.upkeep.support import assert_true_to_its_revisions, column, everything, prune

RULE = {
    "kind": "Conveyor",
    "run": "{label:run}",
    "job": "{label:line}",
    "step": "{label:stage}",
    "slot": "{label:stage}",
}
CONFIG = "[[workflows]]\n" + "".join(f'{key} = "{value}"\n' for key, value in RULE.items())
JOBS = "SELECT job || ' ' || state FROM job_instances WHERE cluster = 'test' ORDER BY submitted_at"


def run(number):
    labels = {"run": f"r{number}", "line": "bottles", "stage": "fill"}
    start = 100 * number
    return life(f"a{number}", start, start + 9, 1, labels=labels) + life(
        f"b{number}", start + 10, start + 19, labels=labels
    )


def stated(at, *rules):
    return Statement("workflows", at, msgspec.json.encode(rules))


async def catch_up(history):
    return [cluster async for cluster in upgrade(history.connection, history.scrubber)]


async def test_the_newest_statement_holds_in_any_order_and_a_repeat_costs_nothing(history):
    pods, old, new = stamped("kubernetes", run(1)), stated(1, RULE | {"job": "other"}), stated(2, RULE)
    ahead = stated(times.now() + 60 * times.MINUTE, RULE | {"job": "wrong-clock"})
    await history.store("kubernetes", [new, *pods])
    assert await catch_up(history) == []
    for n, order in enumerate(([*pods, old, new], [new, *pods, old], [ahead, *pods, new, old])):
        await history.store("kubernetes", order, cluster=f"c{n}", sizes=lambda: 1)
        await catch_up(history)
        assert_same(await everything(history, f"c{n}"), await everything(history))
    assert await column(history, JOBS) == ["bottles succeeded"]
    await history.store("kubernetes", [stated(3, RULE)])
    assert await catch_up(history) == []


@pytest.mark.parametrize("steps", [1, 3, 6])
async def test_rules_can_change_again_while_history_follows_and_recording_goes_on(history, steps):
    await history.add("kubernetes", *run(1), *run(2)[:1])
    await history.store("kubernetes", [stated(1, RULE | {"run": "{name}"})])
    following = upgrade(history.connection, history.scrubber)
    for _ in range(steps):
        await anext(following)
    await history.add("kubernetes", *run(2)[1:3])
    await history.store("kubernetes", [stated(2, RULE)])
    assert not await prune(history, "kubernetes")
    await anext(following)
    await history.add("kubernetes", *run(2)[3:], *run(3))
    await following.aclose()
    await catch_up(history)
    assert await column(history, JOBS) == ["bottles succeeded"] * 3
    await assert_true_to_its_revisions(history, "kubernetes")
    assert (await prune(history, "kubernetes"))["instances"] == 3


async def test_workflows_cost_another_scheduler_no_upgrade(history):
    await history.add("nomad", {"ID": "n", "Name": "n", "Datacenter": "d", "Status": "ready", "ModifyIndex": 1})
    await history.store("nomad", [stated(1, RULE)])
    assert await catch_up(history) == []


async def test_commands_state_their_configs_rules_and_a_silent_config_changes_none(history, alloclog, tmp_path):
    (own := tmp_path / "own.toml").write_text(CONFIG)
    (cleared := tmp_path / "cleared.toml").write_text("workflows = []")
    lines = [msgspec.json.encode(run(number)) for number in range(3)]
    await history.add("kubernetes", *run(0))
    alloclog("import", "-", "--cluster", "test", "--config", own, stdin=lines[1])
    alloclog("import", "-", "--cluster", "test", stdin=lines[2])
    assert await column(history, JOBS) == ["bottles succeeded"] * 3
    alloclog("db", "upgrade", "--config", cleared)
    assert (await column(history, JOBS))[:2] == ["a0 failed", "b0 succeeded"]
    alloclog("db", "rebuild", "--config", own)
    assert await column(history, JOBS) == ["bottles succeeded"] * 3


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("[[workflows]]", "[workflows]", r"\[\[workflows\]\]"),
        ("{label:run}", "run", "run would be the same for every pod"),
        ("{label:line}", "{labels:line}", r"job is no template.*workflows\[0\]"),
        ("slot =", "driver = '('\nslot =", "driver is no regular expression"),
        ("Conveyor", "a/b", r"workflows\[0\].kind"),
    ],
)
def test_a_wrong_rule_names_the_cause(tmp_path, old, new, cause):
    (tmp_path / "c.toml").write_text(CONFIG.replace(old, new))
    with pytest.raises(UsageError, match=cause):
        settings.load(str(tmp_path / "c.toml"))


async def test_a_runs_own_name_is_no_change_and_a_label_leads_to_the_runs_first_failure(history, alloclog):
    labels = {"run": "r2", "line": "bottles"}
    failed = life("a2", 200, 209, 1, labels=labels | {"stage": "fill"})
    failed += life("b2", 210, 219, 7, labels=labels | {"stage": "clean"})
    await history.store("kubernetes", [stated(1, RULE), *stamped("kubernetes", run(1) + failed)])
    report = alloclog.json("why", "--label", "line=bottles")
    assert (report["exit_code"], report["changes"]["differences"]) == (1, [])
    assert await history.one("SELECT count(DISTINCT signature) FROM failures") == (2,)
