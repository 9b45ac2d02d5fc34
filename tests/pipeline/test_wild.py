"""Other people's files."""

import json

from tests.support.recordings import wild

STATES = {"restarting": "running", "terminating": "running"}
CAUSES = {
    "oom": "oom_killed",
    "start_error": "start_failed",
    "nonzero_exit": "exit_code",
    "init_failure": "exit_code",
    "config_error": "setup_failed",
}
EVIDENCE_SAYS_OTHERWISE = {
    "pods/failed-mount.list.json": None,  # Only an Event, which the file lacks, names the mount.
    "pods/liveness-kill-137.yaml": "exit_code",  # Only an Event, which the file lacks, names the probe.
    "pods/evicted-emptydir.json": "disk_limit",  # The contract's word for a pod's own storage limit.
}


async def load(history, scheduler):
    directory = wild() / scheduler
    files = json.loads((directory / "expected.json").read_text())["files"]
    for name in files:
        await history.import_file(directory / name, name)
    return files


async def test_saved_pods_get_the_cause_that_their_evidence_supports(history):
    for name, truth in (await load(history, "kubernetes")).items():
        view, order = ("job_instances", "submitted_at") if name.startswith("jobs/") else ("allocations", "queued_at")
        rows = await history.rows(f"SELECT * FROM {view} WHERE cluster = $1 ORDER BY {order}", name)
        cause = EVIDENCE_SAYS_OTHERWISE.get(name, CAUSES.get(truth["cause"], truth["cause"]))
        for row in rows[-1:] if "sequence" in name else rows:
            assert (row["state"], row["cause"]) == (STATES.get(truth["outcome"], truth["outcome"]), cause), name
            assert "exit_code" not in truth or row["exit_code"] == truth["exit_code"], name
        assert rows, name
    query = "SELECT state, cause FROM allocations WHERE cluster LIKE '%then-replaced%' ORDER BY queued_at LIMIT 1"
    assert await history.rows(query) == [{"state": "failed", "cause": "image_pull"}]


async def test_saved_nomad_replies_get_the_cause_that_their_evidence_supports(history):
    for name, truth in (await load(history, "nomad")).items():
        rows = await history.rows("SELECT * FROM allocations WHERE cluster = $1", name)
        if truth["outcome"] == "not_placed":
            [failure] = await history.rows("SELECT * FROM failures WHERE cluster = $1", name)
            assert (failure["kind"], failure["cause"]) == ("placement", "unschedulable")
            assert "missing compatible host volumes" in failure["message"]
            continue
        assert rows, name
        for row in rows:
            state = truth["outcome"][row["id"][:8]] if isinstance(truth["outcome"], dict) else truth["outcome"]
            assert (row["state"], row["cause"]) == (state, truth["cause"]), name


def test_objects_with_every_field_set_and_topologies_import(alloclog):
    files = sorted([*(wild() / "kubernetes/api").iterdir(), *(wild() / "kubernetes/topology").iterdir()])
    alloclog("import", *files)
    kinds = {row["kind"] for row in alloclog.json("sql", "SELECT kind FROM revisions")}
    assert kinds == {
        "Pod",
        "Job",
        "Event",
        "Node",
        "ResourceClaim",
        "ResourceSlice",
        "DeviceTaintRule",
        "NodeResourceTopology",
    }
