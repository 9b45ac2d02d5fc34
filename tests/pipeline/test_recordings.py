"""Each recording against what was really done, translated from the expected files' looser words."""

import contextlib
from collections import defaultdict

import pytest

from tests.support.history import open_history, recording
from tests.support.recordings import NAMES, RECORDINGS, expected, path_of

NOMAD = {
    "success": ("succeeded", None),
    "running": ("running", None),
    "exit_code": ("failed", "exit_code"),
    "restarts_exhausted": ("failed", "exit_code"),
    "prestart_failed": ("failed", "exit_code"),
    "signal": ("failed", "signal"),
    "oom": ("failed", "oom_killed"),
    "healthcheck_failed": ("failed", "unhealthy"),
    "image_pull": ("failed", "image_pull"),
    "template_failed": ("failed", "setup_failed"),
    "artifact_failed": ("failed", "setup_failed"),
    "driver_failure": ("failed", "start_failed"),
    "job_stopped": ("stopped", "requested"),
    "job_updated": ("stopped", "requested"),
    "job_purged": ("stopped", "requested"),
    "alloc_stopped": ("stopped", "requested"),
    "preempted": ("stopped", "preempted"),
    "node_drained": ("stopped", "drained"),
    "node_lost": ("lost", "node_lost"),
}
NOMAD_LACKS_EVIDENCE = {
    # Docker reports 137 and signal 0, exactly as for `exit 137`.
    "docker-kill": ("failed", "exit_code"),
    "docker-rm": ("failed", "exit_code"),
    # The exec driver reports signal 9, and oom_killed false.
    "exec-oom": ("failed", "signal"),
}
KUBERNETES = {
    "success": None,
    "none": None,
    "error": "exit_code",
    "crashloop": "exit_code",
    "init": "exit_code",
    "oom": "oom_killed",
    "storage": "disk_limit",
    "deadline": "deadline",
    "image": "image_pull",
    "config": "setup_failed",
    "start": "start_failed",
    "unschedulable": "unschedulable",
    "admission": "rejected",
    "topology": "rejected",
    "pressure": "evicted",
    "preempted": "preempted",
    "drain": "drained",
    "taint": "node_taint",
    "devicetaint": "device_taint",
    "nodelost": "node_lost",
    "user": "requested",
    "rollout": "requested",
}
DELETED_AS = {"exit_code": "failed", "deadline": "failed", "node_lost": "lost"}
KUBERNETES_CAUSES = {
    # By the contract, what is doing well again has no cause, and a healthy pod that is deleted was stopped on request.
    "skipped-runs": None,
    "liveness-kill": "requested",
}
KUBERNETES_RUNS = {
    # The kubelet never published the first two exits: the first run was seen only running, and the second not at all.
    "skipped-runs": {"main": [None, 33, None]},
    # The status holds only terminations that the kubelet made up.
    "ephemeral-eviction": {"main": [None]},
    # By the contract, a failed start is a run too.
    "bad-command": {"main": [128]},
}


def with_expectations(scheduler):
    return [n for n in NAMES if n.startswith(scheduler) and (RECORDINGS / f"{n}.expected.json").exists()]


@pytest.fixture(scope="module")
def urls(postgres):
    by_name = {}
    yield by_name
    for url in by_name.values():
        postgres.drop_database(url)


@pytest.fixture
async def recorded(postgres, urls):
    """Opens the history of one recording, which is stored once and which no test may add to."""
    async with contextlib.AsyncExitStack() as stack:

        async def opened(name):
            url = urls.get(name) or postgres.create_database(migrated=True)
            history = await stack.enter_async_context(open_history(url))
            if name not in urls:
                # A recording of pressure goes on from another.
                for part in dict.fromkeys([name.removesuffix("-pressure"), name]):
                    await history.store(name.partition("/")[0], recording(part))
                urls[name] = url
            return history

        yield opened


async def test_every_recording_imports_without_a_reject(history):
    for name in NAMES:
        await history.import_file(path_of(name), name)
    assert await history.one("SELECT count(DISTINCT cluster) FROM revisions") == (len(NAMES),)
    assert await history.rows("SELECT cluster, error FROM rejects") == []


async def exit_codes(history, where="true"):
    codes = defaultdict(lambda: defaultdict(list))
    query = f"SELECT allocation_id, task, exit_code FROM task_runs WHERE {where} ORDER BY attempt"
    for allocation, task, code in await history.tuples(query):
        codes[allocation][task].append(code)
    return codes


@pytest.mark.parametrize("name", with_expectations("nomad"))
async def test_nomad_allocations_are_as_they_really_went(recorded, name):
    history = await recorded(name)
    query = "SELECT a.*, v.version FROM allocations a JOIN job_versions v ON v.id = a.job_version_id"
    found = {row["id"]: row for row in await history.rows(query)}
    codes = await exit_codes(history, "exit_code IS NOT NULL")
    for truth in expected(name)["allocations"]:
        row = found[truth["id"]]
        assert (row["state"], row["cause"]) == NOMAD_LACKS_EVIDENCE.get(truth["job"], NOMAD[truth["cause"]]), row[
            "name"
        ]
        assert codes[row["id"]] == {t: c for t, task in truth["tasks"].items() if (c := task["exit_codes_in_stream"])}
        assert row["restarts"] == sum(task["restarts"] for task in truth["tasks"].values())
        assert (row["job"], row["version"]) == (truth["parent_job"] or truth["job"], str(truth["job_version"]))
        assert (row["previous_id"], row["preempted_by"]) == (truth["previous_allocation"], truth["preempted_by"])
        assert (row["finished_at"] is None) == (row["state"] == "running")
        assert row["end_inferred"] == truth.get("deleted_by_purge", False)
    for truth in expected(name).get("never_placed", []):
        query = "SELECT f.kind, f.cause, i.allocations FROM failures f JOIN job_instances i ON i.id = job_instance_id"
        assert await history.one(f"{query} WHERE f.job = $1", truth["job"]) == ("placement", "unschedulable", 0)


async def assert_pods(history, name):
    found = {row["id"]: row for row in await history.rows("SELECT * FROM allocations")}
    codes = await exit_codes(history)
    for truth in expected(name)["pods"]:
        row, scenario = found[truth["uid"]], truth["scenario"]
        cause = KUBERNETES_CAUSES[scenario] if scenario in KUBERNETES_CAUSES else KUBERNETES[truth["cause"]]
        state = DELETED_AS.get(cause, "stopped") if truth["outcome"] == "deleted" else truth["outcome"]
        assert (row["state"], row["cause"]) == (state, cause), scenario
        assert codes[row["id"]] == KUBERNETES_RUNS.get(scenario, {t: c for t, c in truth["runs"].items() if c}), (
            scenario
        )
        top = truth["top_owner"] or {"kind": "Pod", "name": truth["name"]}
        assert (row["job_kind"], row["job"], row["node"]) == (top["kind"], top["name"], truth["node"])
        assert row["job_instance_id"] == (truth["owner"] or truth)["uid"]
        assert (row["finished_at"] is None) == (state in ("pending", "running"))


@pytest.mark.parametrize("name", with_expectations("kubernetes"))
async def test_pods_are_as_they_really_went(recorded, name):
    history = await recorded(name)
    await assert_pods(history, name)


async def test_kubernetes_jobs_end_as_their_controller_says_with_the_root_cause(recorded):
    history = await recorded("kubernetes/failures-1.34")
    found = {row["id"]: row for row in await history.rows("SELECT * FROM job_instances")}
    for truth in expected("kubernetes/failures-1.34")["jobs_as_recorded"]:
        row = found[truth["uid"]]
        assert (row["state"] == "succeeded", row["allocations"]) == (truth["ended"][0] == "Complete", truth["pods"])
    causes = {row["name"]: row["cause"] for row in found.values()}
    assert (causes["job-no-pods"], causes["job-deadline"], causes["oom-killed"]) == (
        "setup_failed",
        "deadline",
        "oom_killed",
    )
    [(scheduled,)] = await history.tuples("SELECT scheduled_for FROM job_instances WHERE name LIKE 'cronjob-%82'")
    assert scheduled.isoformat() == "2026-12-25T11:42:00+00:00"


async def test_thirty_restarts_through_the_event_window_are_runs_once_or_holes(recorded):
    history = await recorded("nomad/failures-1.11")
    query = """SELECT attempt, r.exit_code FROM task_runs r WHERE job = $1 ORDER BY 1"""
    assert await history.tuples(query, "event-cap") == [(n, 21 + n) for n in range(14)]
    assert await history.tuples(query, "fast-crash-loop") == [(n, 41 + n) for n in range(4, 12)]


async def test_allocations_seen_only_in_plans_follow_their_job_through_updates_in_place(recorded):
    history = await recorded("nomad/bigframe-1.11")
    query = """SELECT state, cause, version, count(*) FROM allocations a JOIN job_versions v ON v.id = job_version_id
        GROUP BY 1, 2, 3"""
    assert await history.tuples(query) == [("stopped", "requested", "2", 1000)]


async def test_both_event_apis_give_the_same_events(history):
    await history.store("kubernetes", recording("kubernetes/failures-1.34"), cluster="core")
    await history.store("kubernetes", recording("kubernetes/events-k8s-io-v1"), cluster="new")
    query = "SELECT at, type, message, count, task, object_name FROM events WHERE cluster = $1 ORDER BY 1, 2, 3, 5, 6"
    assert await history.tuples(query, "core") == await history.tuples(query, "new") != []


@pytest.mark.parametrize(
    "name", ["nomad/failures-1.11", "nomad/failures-1.3", "kubernetes/failures-1.34", "kubernetes/kubelet-1.34"]
)
async def test_views_agree_with_each_other(recorded, name):
    history = await recorded(name)
    contradictions = {
        "the last transition is the state": """SELECT a.id FROM allocations a
            JOIN transitions t ON (t.cluster, t.allocation_id) = (a.cluster, a.id) WHERE t.task IS NULL
            GROUP BY a.cluster, a.id, a.state HAVING a.state <> (array_agg(to_state ORDER BY t.step DESC))[1]""",
        "ended work has no open run": """SELECT r.id FROM task_runs r
            JOIN allocations a ON (a.cluster, a.id) = (r.cluster, r.allocation_id)
            WHERE a.finished_at IS NOT NULL AND r.finished_at IS NULL""",
        "every fault is a failure": """SELECT a.id FROM allocations a
            LEFT JOIN failures f ON (f.cluster, f.allocation_id, f.cause) = (a.cluster, a.id, a.cause)
            WHERE a.cause <> 'requested' AND f.id IS NULL""",
        "only what is stuck is unresolved": """SELECT f.id FROM failures f
            JOIN allocations a ON (a.cluster, a.id) = (f.cluster, f.allocation_id)
            WHERE (resolved_at IS NULL AND a.finished_at IS NOT NULL) OR resolved_at < at OR at IS NULL""",
        "times run forward": "SELECT id FROM allocations WHERE finished_at < started_at OR finished_at < queued_at",
        "references hold": """SELECT a.id FROM allocations a
            LEFT JOIN job_instances i ON (i.cluster, i.id) = (a.cluster, a.job_instance_id)
            LEFT JOIN job_versions v ON (v.cluster, v.id) = (a.cluster, a.job_version_id)
            WHERE i.id IS NULL OR v.document IS NULL""",
        "keys are unique": "SELECT id FROM failures GROUP BY id HAVING count(*) > 1",
        "an instance whose work is done has ended": """SELECT i.id FROM job_instances i
            LEFT JOIN allocations a ON (a.cluster, a.job_instance_id) = (i.cluster, i.id) AND a.finished_at IS NULL
            WHERE i.finished_at IS NULL AND i.cause IS DISTINCT FROM 'unschedulable' AND a.id IS NULL""",
    }
    assert {claim: rows for claim, sql in contradictions.items() if (rows := await history.tuples(sql))} == {}


async def test_allocations_at_gives_the_state_of_the_time(recorded):
    history = await recorded("nomad/failures-1.11")
    queued, started, finished = await history.one(
        "SELECT queued_at, started_at, finished_at FROM allocations WHERE job = 'job-stop'"
    )
    query = "SELECT state FROM allocations_at($1) WHERE job = 'job-stop'"
    moments = (queued - (started - queued), queued, started, finished)
    assert [await history.tuples(query, t) for t in moments] == [[], [("pending",)], [("running",)], []]


async def test_nodes_show_spans_of_their_state(recorded):
    history = await recorded("nomad/failures-1.11")
    query = "SELECT ready, schedulable, valid_to IS NULL FROM nodes WHERE node = $1 ORDER BY valid_from"
    assert (await history.tuples(query, "lab-3"))[-2:] == [(True, True, False), (False, True, True)]
    assert (await history.tuples(query, "lab-2"))[-1] == (True, False, True)
    history = await recorded("kubernetes/failures-1.34")
    assert (await history.tuples(query, "node-doomed"))[-1] == (True, True, False)
    assert (await history.tuples(query, "node-silent"))[-1] == (False, True, True)
