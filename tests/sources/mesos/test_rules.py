"""What no capture shows."""

from decimal import Decimal

import pytest

from listener.model.dossier import Dossier, Extraction
from listener.model.entries import Reject
from listener.model.times import SECOND
from listener.sources.mesos.intake import MesosIntake
from listener.sources.mesos.rules.kinds import RULES
from tests.analysis.asking import text, why
from tests.sources.mesos.made_up import (
    T,
    added,
    agent,
    event,
    framework,
    life,
    running,
    scalar,
    status,
    subscribed,
    task,
    updated,
)
from tests.sources.mesos.support import OUTCOMES, assert_order_is_irrelevant, second
from tests.support.history import MASKER, stamped
from tests.upkeep.support import assert_true_to_its_revisions, prune

PULL = "Failed to launch container: Failed to run 'docker -H unix:///docker.sock pull no:such': exited with status 1"
ENDINGS = [
    ("FINISHED", None, "Command exited with status 0", "succeeded", None, 0, None),
    ("FAILED", None, "Command exited with status 3", "failed", "exit_code", 3, None),
    ("FAILED", None, "Container exited with status 137", "failed", "exit_code", 137, None),
    ("FAILED", None, "Command terminated with signal Segmentation fault (core dumped)", "failed", "signal", None, 11),
    ("FAILED", None, "Command terminated with signal Bad system call", "failed", "signal", None, 31),
    ("FAILED", "CONTAINER_LIMITATION_MEMORY", "Memory limit exceeded", "failed", "oom_killed", None, None),
    ("FAILED", "CONTAINER_LIMITATION_DISK", "Disk usage exceeds quota", "failed", "disk_limit", None, None),
    ("FAILED", "MAX_COMPLETION_TIME_REACHED", "Command terminated with signal Killed", "failed", "deadline", None, 9),
    ("FAILED", "CONTAINER_LAUNCH_FAILED", PULL, "failed", "image_pull", None, None),
    ("FAILED", "CONTAINER_LAUNCH_FAILED", "Failed to fetch all URIs", "failed", "setup_failed", None, None),
    ("FAILED", "CONTAINER_LAUNCH_FAILED", "Failed to perform 'curl': curl: (6)", "failed", "image_pull", None, None),
    ("FAILED", "CONTAINER_LAUNCH_FAILED", "Failed to fetch all URIs: /blob/a", "failed", "setup_failed", None, None),
    ("FAILED", "IO_SWITCHBOARD_EXITED", "'IOSwitchboard' exited with status 1", "failed", "node_fault", None, None),
    ("FAILED", "CONTAINER_LAUNCH_FAILED", "Failed to fork", "failed", "start_failed", None, None),
    ("FAILED", "EXECUTOR_REGISTRATION_TIMEOUT", None, "failed", "start_failed", None, None),
    ("FAILED", "EXECUTOR_TERMINATED", "Executor terminated", "failed", "node_fault", None, None),
    ("FAILED", "EXECUTOR_TERMINATED", "Container exited with status 2", "failed", "exit_code", 2, None),
    ("KILLED", "EXECUTOR_TERMINATED", "Executor terminated", "stopped", "requested", None, None),
    ("FAILED", "CONTAINER_LAUNCH_FAILED", f"{PULL}; no space left on device", "failed", "node_fault", None, None),
    ("FAILED", "CONTAINER_LAUNCH_FAILED", "The CNI plugin 'a' failed to attach", "failed", "node_fault", None, None),
    ("FAILED", "CONTAINER_LAUNCH_FAILED", "Unknown CNI network 'a'", "failed", "start_failed", None, None),
    ("FAILED", None, "No space left on device", "failed", "unknown", None, None),
    ("ERROR", "TASK_INVALID", "Task uses no resources", "failed", "setup_failed", None, None),
    ("DROPPED", "INVALID_OFFERS", None, "failed", "rejected", None, None),
    ("KILLED", None, "Container exited with status 137", "stopped", "requested", 137, None),
    ("KILLED", "AGENT_DRAINING", None, "stopped", "drained", None, None),
    ("GONE_BY_OPERATOR", "AGENT_DRAINING", None, "stopped", "drained", None, None),
    ("LOST", "CONTAINER_PREEMPTED", None, "stopped", "preempted", None, None),
    ("LOST", "SLAVE_REMOVED", None, "lost", "node_lost", None, None),
    ("GONE", "AGENT_RESTARTED", None, "lost", "node_lost", None, None),
]


async def test_each_ending_gets_its_state_cause_and_code(history):
    lives = [
        life(f"t{n:02}", 1, 5, state, reason=reason, message=said)
        for n, (state, reason, said, *_) in enumerate(ENDINGS)
    ]
    await history.add("mesos", subscribed(), *(found for events in lives for found in events))
    sql = """SELECT a.state, a.cause, a.exit_code, r.signal
        FROM allocations a JOIN task_runs r ON r.allocation_id = a.id ORDER BY a.name"""
    assert await history.tuples(sql) == [ending[3:] for ending in ENDINGS]
    faults = [ending[4] for ending in ENDINGS if ending[4] not in (None, "requested")]
    assert await history.tuples("SELECT cause FROM failures ORDER BY job") == [(cause,) for cause in faults]
    assert await history.tuples("SELECT state, cause FROM job_instances ORDER BY job") == [e[3:5] for e in ENDINGS]
    assert "128 MiB" in (await why(history, "t05")).summary


async def test_a_kill_by_a_health_check_keeps_the_first_start(history):
    checks = [
        updated("t", "RUNNING", n, healthy=n < 50, reason="TASK_HEALTH_CHECK_STATUS_UPDATED") for n in range(9, 60)
    ]
    launch, start, end = life("t", 1, 60, "KILLED", healthy=False)
    await history.add("mesos", subscribed(), launch, start, *checks, end)
    assert await history.one(f"SELECT state, cause, {second('started_at')} FROM allocations") == (
        "failed",
        "unhealthy",
        1,
    )
    await assert_order_is_irrelevant(history)


async def test_a_state_that_runs_ahead_ends_the_task_until_its_status_explains_it(history):
    events = [subscribed(), added(task("t")), updated("t", "RUNNING", 1, latest="FAILED")]
    await history.add("mesos", *events)
    assert await history.tuples(OUTCOMES) == [("t", "failed", "unknown", True)]
    await history.add("mesos", *events, updated("t", "FAILED", 2, message="Command exited with status 1"))
    assert await history.tuples(OUTCOMES) == [("t", "failed", "exit_code", False)]
    await assert_order_is_irrelevant(history)


async def test_a_master_whose_clock_is_behind_still_has_the_last_word(history):
    await history.add("mesos", subscribed(), *life("t", 10, 4, "LOST", reason="AGENT_REMOVED"))
    assert await history.one(f"SELECT state, {second('finished_at')} FROM allocations") == ("lost", 10)


@pytest.mark.parametrize(("word", "meanwhile"), [("UNREACHABLE", "unknown"), ("LOST", "lost")])
async def test_a_task_returns_with_its_agent(history, word, meanwhile):
    away = [subscribed(running("t")), updated("t", word, 10, container=None, reason="AGENT_REMOVED")]
    await history.add("mesos", *away)
    assert await history.one("SELECT state FROM allocations") == (meanwhile,)
    back = agent(reregistered_time={"nanoseconds": 1_700_000_030 * 10**9})
    await history.add("mesos", *away, event("AGENT_ADDED", agent=back), added(running("t")))
    assert await history.tuples(OUTCOMES) == [("t", "running", None, False)]
    changes = await history.tuples(f"SELECT to_state, {second('at')} FROM transitions WHERE task IS NULL ORDER BY step")
    assert changes == [("pending", 0), ("running", 0), ("unknown", 10), ("running", 30)]
    spans = await history.tuples(f"SELECT ready, {second('valid_from')} FROM nodes ORDER BY 2")
    assert spans == [(True, -100), (False, 10), (True, 30)]
    assert await history.tuples("SELECT id FROM failures") == []
    await assert_order_is_irrelevant(history)


async def test_a_reused_id_is_another_allocation_in_a_stream_and_in_a_snapshot(history):
    failed = {"message": "Command exited with status 1"}
    events = [*life("t", 1, 2, "FAILED", **failed), *life("t", 3, 4, container="c2")]
    await history.add("mesos", subscribed(), *events, added(task("t")), updated("t", "RUNNING", 5, container="c3"))
    wanted = [("t", "failed", "exit_code", False), ("t", "succeeded", None, False), ("t", "running", None, False)]
    assert await history.tuples(OUTCOMES) == wanted
    [revisions] = await history.one("SELECT count(*) FROM revisions WHERE kind = 'Task'")
    completed = [
        task("t", status("t", "RUNNING", 3, container="c2"), status("t", "FINISHED", 4, container="c2")),
        task("t", status("t", "RUNNING", 1), status("t", "FAILED", 2, **failed)),
    ]
    await history.add(
        "mesos", subscribed(task("t", status("t", "RUNNING", 5, container="c3")), completed_tasks=completed)
    )
    assert await history.tuples(OUTCOMES) == wanted
    assert await history.one("SELECT count(*) FROM revisions WHERE kind = 'Task'") == (revisions,)


async def test_one_id_in_two_frameworks_or_on_two_agents_is_two_tasks(history):
    others = [running("0", framework_id="f-1"), running("0", agent_id="a-S1", framework_id="f-2")]
    await history.add("mesos", subscribed(running("0"), *others, frameworks=[framework(), framework("f-1", "spark")]))
    assert await history.tuples("SELECT namespace FROM allocations ORDER BY 1") == [("f-2",), ("marathon",), ("spark",)]


async def test_an_update_finds_its_task_while_the_id_is_in_use_on_two_agents(history):
    first, other = {"agent_id": {"value": "a-S0"}}, {"agent_id": {"value": "a-S1"}, "container": "c2"}
    events = []
    for name in ("gone", "returns"):
        events += [*life(name, 1, 5, "UNREACHABLE", **first), added(task(name, agent_id="a-S1"))]
        events.append(updated(name, "RUNNING", 6, **other))
    events += [updated("gone", "GONE_BY_OPERATOR", 7, **first), updated("gone", "FINISHED", 9, container="c2")]
    events += [added(running("returns", 1)), updated("returns", "FINISHED", 19, **other)]
    await history.add("mesos", subscribed(), *events, updated("returns", "KILLED", 20, **first))
    assert await history.tuples(
        f"SELECT name, node_id, state, {second('finished_at')} FROM allocations ORDER BY 1, 2"
    ) == [
        ("gone", "a-S0", "lost", 7),
        ("gone", "a-S1", "succeeded", 9),
        ("returns", "a-S0", "stopped", 20),
        ("returns", "a-S1", "succeeded", 19),
    ]


async def test_an_operators_own_resource_is_never_summed_with_cores_or_bytes(history):
    disks = {"name": "disk", "type": "SET", "set": {"item": ["sda", "sdb"]}}
    held = [scalar("cpus", 1), scalar("cpu", 3), scalar("mem", 0.5), scalar("memory", 5), scalar("disk", 1), disks]
    await history.add("mesos", subscribed(running("t", resources=held)))
    assert dict(await history.tuples("SELECT name, sum(amount)::text FROM resources GROUP BY name")) == {
        "cpu": "1",
        "memory": "524288",
        "disk": "1048576",
        "custom/cpu": "3",
        "custom/memory": "5",
        "custom/disk": "2",
    }


async def test_a_number_may_be_text_or_have_a_point(history):
    ports = {"name": "ports", "type": "RANGES", "ranges": {"range": [{"begin": 80.0, "end": str(2**64 - 1)}]}}
    started = status("t", "RUNNING", 0) | {"timestamp": f"{T + 7}.0"}
    await history.add("mesos", subscribed(task("t", started, resources=[scalar("cpus", "0.25"), ports])))
    assert await history.tuples(f"SELECT amount, {second('valid_from')} FROM resources ORDER BY name") == [
        (Decimal("0.25"), 7),
        (2**64 - 80, 7),
    ]


def test_a_snapshot_that_leaves_out_its_empty_parts_lists_nothing():
    intake = MesosIntake(MASKER, live=True)
    intake.event(subscribed(running("t")))
    intake.event(event("SUBSCRIBED", get_state={}))
    assert (intake.known_tasks.unended(), intake.agents, intake.frameworks) == ([], {}, {})


def test_a_list_of_agents_undoes_no_event_that_overtook_it():
    intake = MesosIntake(MASKER, live=True)
    intake.event(subscribed(agents=[agent("removed")], recovered=[agent("back")["agent_info"]]))
    asked = intake.tick()
    intake.event(event("AGENT_ADDED", agent=agent("new")))
    intake.event(event("AGENT_ADDED", agent=agent("back")))
    intake.event(event("AGENT_REMOVED", agent_id={"value": "removed"}))
    intake.listed_agents({"agents": [agent("removed")], "recovered_agents": [agent("back")["agent_info"]]}, asked)
    assert (intake.agents, intake.recovering) == ({"new": agent("new"), "back": agent("back")}, set())
    intake.listed_agents({"agents": [agent("new")]}, intake.tick())
    assert list(intake.agents) == ["new"]


def test_a_killed_task_is_out_of_reach_of_later_failures_on_its_agent():
    [*_, revision] = stamped("mesos", [subscribed(), *life("t", 1, 2, "KILLED", group="g")])
    RULES.extract(out := Extraction(revision))
    killed = Dossier(out.subject)
    for fact in out.facts:
        killed.merge(fact)
    assert (T + 2) * SECOND <= RULES.links(killed).node_until < (T + 60) * SECOND


async def test_a_reuse_that_the_master_has_forgotten_is_a_second_run(history):
    await history.add("mesos", subscribed(), *life("t", 0, 3600, "FAILED", message="Command exited with status 1"))
    await history.add("mesos", subscribed(), *life("t", 7200, 14400, container="c2"))
    assert await history.one("SELECT state, restarts FROM allocations") == ("succeeded", 1)
    assert await history.tuples("SELECT attempt, cause FROM task_runs ORDER BY 1") == [(0, "exit_code"), (1, None)]
    assert await history.one("SELECT sum(unit_hours) FROM usage('2023-01-01', '2024-01-01') WHERE name = 'cpu'") == (
        1.5,
    )
    await assert_order_is_irrelevant(history)


async def test_a_member_that_fails_explains_the_kill_of_its_group_only(history):
    events = []
    for name, group in (("app", "g1"), ("proxy", "g1"), ("other", "g2")):
        events += [added(task(name, executor_id={"value": group}, discovery={"name": f"pod-{group}"}))]
        events += [updated(name, "RUNNING", 1, container=name, group=group)]
    events += [
        updated("app", "FAILED", 5, container="app", group="g1", message="Command exited with status 2"),
        updated("proxy", "KILLED", 6, container="proxy", group="g1"),
        updated("other", "KILLED", 6, container="other", group="g2"),
    ]
    await history.add("mesos", subscribed(), *events)
    sql = "SELECT job, task, cause FROM task_runs ORDER BY 1, 2"
    assert await history.tuples(sql) == [
        ("pod-g1", "app", "exit_code"),
        ("pod-g1", "proxy", "sibling"),
        ("pod-g2", "other", "requested"),
    ]
    assert "app, of the same task group" in await text(history, "proxy")
    await assert_order_is_irrelevant(history, range(4))


async def test_a_removal_ends_the_tasks_that_it_leaves_unreported(history):
    tasks = (
        running("a"),
        running("b", agent_id="a-S1", framework_id="f-1"),
        task("c", agent_id="a-S2", framework_id="f-1"),
    )
    removals = event("FRAMEWORK_REMOVED", **framework()), event("AGENT_REMOVED", agent_id={"value": "a-S1"})
    await history.add("mesos", subscribed(*tasks, agents=[agent(), agent("a-S1")]), *removals)
    wanted = [("a", "stopped", "requested", True), ("b", "lost", "node_lost", True), ("c", "pending", None, False)]
    assert await history.tuples(OUTCOMES) == wanted
    assert await history.tuples("SELECT node_id FROM nodes WHERE valid_to IS NULL") == [("a-S0",)]
    assert (await text(history, "c")).startswith("PENDING")
    await assert_order_is_irrelevant(history)


async def test_why_tells_what_changed_since_the_last_success(history):
    def launch(task_id, memory, start, *end):
        statuses = status(task_id, "RUNNING", start), status(task_id, end[0], start + 5, reason=end[1])
        return task(task_id, *statuses, name="etl", resources=[scalar("mem", memory)])

    done = [launch("etl.1", 512, 0, "FINISHED", None), launch("etl.2", 64, 9, "FAILED", "CONTAINER_LIMITATION_MEMORY")]
    await history.add("mesos", subscribed(completed_tasks=done))
    assert "etl.resources.mem 512 -> 64" in await text(history, "etl")
    assert "127.0.0.1 reported no trouble" in await text(history, "etl")
    assert (await why(history, "etl.1")).state == "succeeded"


async def test_resources_read_alike_in_both_formats_and_a_bad_one_costs_nothing(history):
    dynamic = {"type": "DYNAMIC", "role": "a", "principal": "p"}
    volume = {"persistence": {"id": "v"}, "volume": {"container_path": "d", "mode": "RW"}}
    held = [
        scalar("cpus", 0.1, role="a", reservation={"principal": "p"}),
        scalar("cpus", 0.2004, reservations=[dynamic], revocable={}, allocation_info={"role": "a/b"}),
        scalar("disk", 1.5, reservations=[dynamic], disk=volume, shared={}, provider_id={"value": "csi"}),
        scalar("gpus", -1),
        scalar("mem", 32, role="b", reservations=[dynamic]),
        {"name": "odd", "type": "SET", "scalar": {"value": 1}},
        {"name": "ports", "type": "RANGES", "ranges": {"range": [{"begin": 1, "end": 2}, {"begin": "5", "end": "5"}]}},
        {"name": "slots", "type": "SET", "set": {"item": ["x", "y"]}},
    ]
    limits = {"cpus": {"value": 2}, "mem": {"value": "Infinity"}}
    await history.add("mesos", subscribed(running("t", resources=held, limits=limits)))
    sql = "SELECT name, amount, limit_amount, role, revocable, shared, problem IS NOT NULL FROM resources ORDER BY 1, 2"
    assert await history.tuples(sql) == [
        ("cpu", Decimal("0.1"), 2, "a", False, False, False),
        ("cpu", Decimal("0.2"), None, "a", True, False, False),
        ("disk", 3 * 2**19, None, "a", False, True, False),
        ("gpu", None, None, None, False, False, True),
        ("memory", None, None, None, False, False, True),
        ("odd", None, None, None, False, False, True),
        ("ports", 3, None, None, False, False, False),
        ("slots", 2, None, None, False, False, False),
    ]
    assert await history.one("SELECT count(DISTINCT reservations) FROM resources WHERE name = 'cpu'") == (1,)
    assert await history.tuples(OUTCOMES) == [("t", "running", None, False)]


async def test_an_update_without_its_task_and_a_task_without_an_id(history):
    entries = stamped(
        "mesos", [subscribed({"name": "nameless"}, running("t")), updated("u", "FINISHED", 2), event("NEW")]
    )
    await history.store("mesos", entries)
    assert [e.error for e in entries if isinstance(e, Reject)] == [
        "Mesos task: it lacks the id of its task or its framework"
    ]
    assert await history.tuples(OUTCOMES) == [("t", "running", None, False), ("u", "succeeded", None, False)]


async def test_retention_takes_ended_tasks_and_leaves_what_the_others_need(history):
    idle, failed = framework("f-1", "idle"), life("old", 1, 2, "FAILED", group="g")
    await history.add("mesos", subscribed(running("t"), frameworks=[framework(), idle]), *failed)
    await prune(history, "mesos")
    await history.add("mesos", added(running("new", 9, framework_id="f-1")))
    sql = "SELECT name, namespace, node FROM allocations ORDER BY 1"
    assert await history.tuples(sql) == [("new", "idle", "127.0.0.1"), ("t", "marathon", "127.0.0.1")]
    assert await history.tuples("SELECT name FROM job_instances ORDER BY 1") == [("new",), ("t",)]
    await assert_true_to_its_revisions(history, "mesos")
