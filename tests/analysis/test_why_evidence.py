"""Post-mortems of what no recording shows."""

import copy
import re
from datetime import UTC, datetime, timedelta

import pytest
from markdown_it import MarkdownIt

from listener.analysis.postmortem.surroundings import once_joined
from listener.model import differences
from listener.model.entries import LogTail, Progress
from listener.sources import SCHEDULERS
from listener.sources.nomad.dialect import NomadDialect
from listener.streams import masks
from listener.wording import why_markdown, why_text
from tests.analysis.asking import first_five, why
from tests.support import payloads as made
from tests.support.history import MASKER

HOSTILE = "\x1b[2J\x1b]0;title\x07\x9b31m\r\u202e``` `x` <img src=x> [a](http://example.com) @team\n```\n# heading"


def micros(second):
    return (made.START + second) * 10**6


def cron_run(number, code, *, node="one", digest="aa", **container):
    """A CronJob's Job and its pod, with all that Kubernetes generates afresh each time."""
    name, second = f"nightly-{number}", number * 100
    labels = {"controller-uid": f"{name}-uid", "batch.kubernetes.io/job-name": name, "job-name": name}
    spec = {"containers": [{"name": "main", "image": "app:1", **container}], "restartPolicy": "Never"}
    owner = {"kind": "CronJob", "name": "nightly", "uid": "nightly-uid", "controller": True}
    metadata = {"creationTimestamp": made.rfc(second), "labels": labels}
    template = {"template": {"metadata": {"labels": labels}, "spec": spec}}
    job = made.kubernetes("Job", second, name, second, metadata=metadata | {"ownerReferences": [owner]}, spec=template)
    job["object"]["status"] = {"conditions": [made.condition("Failed" if code else "Complete", second + 6)]}
    status = made.container(made.terminated(second, second + 5, code)) | {"imageID": f"app@sha256:{digest}"}
    phase = "Failed" if code else "Succeeded"
    pod = made.pod(
        second + 1, second + 5, phase, status, owner=("Job", name), name=f"{name}-x", metadata=dict(metadata)
    )
    token = f"kube-api-access-{number:05}"
    pod["object"]["spec"] = copy.deepcopy(spec) | {
        "nodeName": node,
        "volumes": [{"name": token, "projected": {"a": 1}}],
    }
    pod["object"]["spec"]["containers"][0]["volumeMounts"] = [{"name": token, "mountPath": "/token"}]
    return [job, pod]


def env(value):
    return [{"name": "DATABASE_URL", "value": value}, {"name": "SAME", "value": "same"}]


def changed(report):
    return [(found.path, found.change) for found in report.changes.differences]


async def store_live(history, documents, masker=MASKER, also=()):
    intake = SCHEDULERS["kubernetes"].intake(masker, live=False)
    entries = [entry for document in documents for entry in intake.saved(document)]
    for entry in entries:
        entry.live = True
    await history.store("kubernetes", [*entries, *also])


async def test_changes_name_image_resources_and_masked_values_and_nothing_else(history):
    before = cron_run(1, 0, env=env("hunter2"), resources={"limits": {"memory": "1Gi"}})
    after = cron_run(2, 1, node="two", image="app:2", env=env("hunter3"), resources={"limits": {"memory": "64Mi"}})
    await history.add("kubernetes", *before, *after)
    report = await why(history, "nightly")
    assert [path for path, _ in changed(report)] == [
        "main.image",
        "main.resources.limits.memory",
        "main.env.DATABASE_URL",
    ]
    shown = why_text.render(report)
    assert "app:1 -> app:2" in shown
    assert "main.env.DATABASE_URL differs (masked)" in shown
    assert "hunter" not in shown
    assert "main.image" in report.next_step


async def test_pods_without_their_jobs_are_compared_without_what_is_generated(history):
    await history.add("kubernetes", *cron_run(1, 0), *cron_run(2, 1, node="two"))
    bare = [cron_run(number, code, node=node)[1] for number, code, node in ((3, 0, "one"), (4, 1, "two"))]
    for pod in bare:
        pod["object"]["metadata"] |= {"name": "solo", "ownerReferences": []}
    await history.add("kubernetes", *bare)
    assert changed(await why(history, "nightly")) == changed(await why(history, "solo")) == []


async def test_a_tag_that_moved_shows_as_another_digest(history):
    await history.add("kubernetes", *cron_run(1, 0), *cron_run(2, 1, digest="bb"))
    assert changed(await why(history, "nightly")) == [("main.image_digest", "changed")]


async def test_masks_of_different_keys_are_not_compared(history):
    await store_live(history, cron_run(1, 0, env=env("same")))
    await store_live(history, cron_run(2, 1, env=env("same")), masks.Masker(b"another key"))
    report = await why(history, "nightly")
    assert {change for _, change in changed(report)} == {"incomparable"}
    assert "nothing that can be compared" in why_text.render(report)
    assert "review the change" not in report.next_step


def test_the_analysis_recognises_the_masks_that_are_written():
    assert differences.MASK.fullmatch(MASKER.value("secret"))[1] == MASKER.key_id


async def test_a_job_that_fails_on_one_node_only_points_to_that_node(history):
    runs = [cron_run(n, n % 2, node="bad" if n % 2 else f"good-{n}") for n in range(2, 6)]
    await history.add("kubernetes", *(document for run in runs for document in run))
    report = await why(history, "nightly")
    assert (report.record.on_this_node.failed, report.record.on_other_nodes.succeeded) == (2, 2)
    assert report.next_step.startswith("check bad, the only node where this job fails")


async def test_missing_logs_are_put_down_to_an_import_only_if_it_was_one(history):
    await history.add("kubernetes", *cron_run(1, 1))
    await store_live(history, cron_run(2, 1))
    assert (await why(history, "nightly-1")).logs.status == "imported"
    assert (await why(history, "nightly-2")).logs.status == "not_captured"


async def test_only_a_gap_that_touches_it_is_told(history):
    spans = [(0, 202, None), (204, 900, "resource version expired")]
    progress = [Progress(stream, "", micros(a), micros(b), why) for stream in ("pods", "events") for a, b, why in spans]
    await store_live(history, [*cron_run(1, 1), *cron_run(2, 1)], also=progress)
    clear, touched = await why(history, "nightly-1"), await why(history, "nightly-2")
    assert (clear.gaps, clear.caveats) == ([], [])
    assert "the recording has a gap" in touched.summary
    [caveat] = touched.caveats
    assert "events, pods" in caveat.text
    assert "resource version expired" in caveat.text


async def test_a_crash_loop_that_runs_just_now_is_not_called_harmless(history):
    state = made.container(made.running(20), made.terminated(1, 5, 1), restarts=1)
    await history.add("kubernetes", made.pod(1, 20, "Running", state, policy="Always"))
    report = await why(history, "p")
    assert report.next_step.startswith("it runs again for now")


async def test_the_task_that_failed_first_is_named(history):
    late, early = (made.container(made.terminated(0, end, 1), name=name) for name, end in (("a", 9), ("z", 3)))
    await history.add("kubernetes", made.pod(1, 9, "Failed", late, early))
    assert (await why(history, "p")).summary.startswith("z exited 1")


async def test_a_job_known_only_from_a_failed_placement_is_explained(history):
    evaluation = {"ID": "e1", "Namespace": "default", "JobID": "big", "CreateIndex": 5, "ModifyIndex": 5}
    evaluation |= {"ModifyTime": made.nanos(1), "FailedTGAllocs": {"g": {"DimensionExhausted": {"cpu": 2}}}}
    await history.add("nomad", made.frame(5, "Evaluation", evaluation))
    report = await why(history, "big")
    assert (report.allocation_id, report.instance, report.cause) == (None, None, "unschedulable")
    assert "cpu exhausted on 2 nodes" in first_five(report)


async def test_a_crash_loop_between_runs_says_that_the_task_is_down(history):
    state = made.container(made.waiting("CrashLoopBackOff"), made.terminated(1, 5, 1))
    await history.add("kubernetes", made.pod(1, 20, "Running", state, policy="Always"))
    report = await why(history, "p")
    assert (report.state, report.retry) == ("running", "main has not started again")
    assert report.summary.endswith("; main is down")


async def test_a_restart_that_is_only_decided_is_not_counted(history):
    exited = made.task_event(2, "Terminated", "Exit Code: 1", exit_code=1)
    events = made.task_event(1, "Started"), exited, made.task_event(2, "Restarting", "Task restarting in 15s")
    await history.add("nomad", made.allocation(5, 2, "pending", {"main": made.task_state(*events, state="pending")}))
    assert (await why(history, "a1")).retry == "main waits to restart"


async def test_nobody_is_sent_to_read_an_empty_log(history):
    await history.add("kubernetes", made.pod(1, 5, "Failed", made.container(made.terminated(0, 5, 42))))
    (run_id,) = await history.one("SELECT id FROM task_runs")
    await history.store("kubernetes", [LogTail(run_id, "output", "p-uid", "main", micros(6), "")])
    assert (await why(history, "p")).next_step.endswith("its captured log is empty")


async def test_a_clean_exit_of_a_service_is_explained_once(history):
    state = made.container(made.waiting("CrashLoopBackOff"), made.terminated(1, 5, 0, "Completed"))
    await history.add("kubernetes", made.pod(1, 20, "Running", state, policy="Always"))
    assert "\nMessage  exited with code 0, but had to keep running\n" in first_five(await why(history, "p"))


async def test_pending_work_without_a_fault_shows_what_the_scheduler_last_said(history):
    events = made.task_event(1, "Received", "Task received"), made.task_event(2, "Pausing", "Task paused")
    await history.add("nomad", made.allocation(5, 2, "pending", {"main": made.task_state(*events, state="pending")}))
    assert "\nLatest   main: Pausing: Task paused\n" in first_five(await why(history, "a1"))


async def test_an_unplaced_job_shows_what_it_asked_for(history):
    task = {"Name": "main", "Driver": "exec", "Resources": {"CPU": 50, "MemoryMB": 9000}}
    job = made.job(40, 0, tasks=[task], Constraints=[{"LTarget": "${meta.rack}", "Operand": "=", "RTarget": "r9"}])
    job_id = job["Events"][0]["Payload"]["Job"]["ID"]
    evaluation = {"ID": "e1", "Namespace": "default", "JobID": job_id, "CreateIndex": 50, "ModifyIndex": 50}
    metrics = {"ConstraintFiltered": {"computed class ineligible": 1}}
    evaluation |= {"ModifyTime": made.nanos(1), "FailedTGAllocs": {"g": metrics}}
    await history.add("nomad", job, made.frame(50, "Evaluation", evaluation))
    opening = first_five(await why(history, job_id))
    assert "\nAsked    main: cpu 50 MHz, memory 9000 MiB, driver exec; ${meta.rack} = r9\n" in opening
    assert "a constraint or a missing driver" in opening
    assert "taints" not in opening


async def test_an_unplaced_pod_shows_what_it_asked_for(history):
    pod = made.pod(1, 1, "Pending", conditions=[made.condition("PodScheduled", 1, "False", "Unschedulable", "full")])
    resources = {"requests": {"cpu": "2"}, "limits": {"cpu": "4", "memory": "1Gi"}}
    pod["object"]["spec"] = {"containers": [{"name": "main", "resources": resources}], "nodeSelector": {"disk": "ssd"}}
    await history.add("kubernetes", pod)
    assert (await why(history, "p")).demands == ["main: cpu 2, memory 1Gi", "node label disk=ssd"]


async def test_a_missing_artifact_is_not_put_down_to_the_network(history):
    message = "failed to download artifact: bad response code: 404"
    state = made.task_state(made.task_event(1, "Failed Artifact Download", message, fails=True), failed=True)
    await history.add("nomad", made.allocation(5, 2, "failed", {"main": state}))
    assert "that it was published" in (await why(history, "a1")).next_step


async def test_a_change_to_the_retries_is_shown_but_not_suspected(history):
    after = cron_run(2, 1)
    after[0]["object"]["spec"]["backoffLimit"] = 9
    await history.add("kubernetes", *cron_run(1, 0), *after)
    report = await why(history, "nightly")
    assert changed(report) == [("job.backoffLimit", "added")]
    assert "review the change" not in report.next_step


def test_a_policy_that_tasks_inherit_is_one_change():
    def job(attempts):
        policy = {"RestartPolicy": {"Attempts": attempts}}
        return {"TaskGroups": [{"Name": "g", "Tasks": [{"Name": "main", **policy}], **policy}]}

    found = SCHEDULERS["nomad"].dialect.spec_differences(job(1), job(2), "g")
    assert [difference.path for difference in found] == ["group.restart_policy.Attempts"]


def test_a_node_that_was_still_joining_is_trouble_only_after_the_placement():
    placed_at = datetime.fromtimestamp(made.START, UTC)
    first, again = (
        {"valid_from": placed_at + timedelta(seconds=n), "conditions": {"status": "initializing"}} for n in (-5, 5)
    )
    down = first | {"conditions": {"status": "down"}}
    assert once_joined(NomadDialect(), [first, down, again], placed_at) == [down, again]


async def test_events_that_differ_in_a_generated_name_are_folded(history):
    events = [
        made.event(n, n, "FailedCreate", f'pods "p-{suffix}" is forbidden: exceeded quota', task=None)
        for n, suffix in enumerate(("f7rh2", "bskhz", "sz9vj"), 2)
    ]
    for n, event in enumerate(events):
        event["object"]["metadata"] |= {"name": f"e{n}", "uid": f"e{n}-uid"}
    await history.add("kubernetes", made.pod(1, 1, "Pending"), *events)
    assert "exceeded quota (x3)" in why_text.render(await why(history, "p"))


async def test_logs_as_text_have_no_colour_codes_and_no_needless_headings(history, alloclog):
    await history.add("kubernetes", made.pod(1, 5, "Failed", made.container(made.terminated(0, 5, 1))))
    (run_id,) = await history.one("SELECT id FROM task_runs")
    written = {"stdout": "", "stderr": "\x1b[1;31mERROR\x1b[0m no disk\nbye\n"}
    await history.store("kubernetes", [LogTail(run_id, s, "p-uid", "main", micros(6), t) for s, t in written.items()])
    assert alloclog("logs", "p").stdout.splitlines()[1:] == ["ERROR no disk", "bye"]
    assert {tail["stream"]: tail["text"] for tail in alloclog.json("logs", "p")} == written
    report = await why(history, "p")
    assert (report.logs.telling_line, report.logs.last_line) == ("ERROR no disk", "bye")


@pytest.fixture
async def hostile(history):
    """A failure with control characters and markup in every text that a cluster controls."""
    state = made.terminated(0, 5, 1)
    state["terminated"]["message"] = HOSTILE
    pod = made.pod(1, 5, "Failed", made.container(state, name=f"task{HOSTILE}"), name=f"pod{HOSTILE}")
    pod["object"]["spec"]["nodeName"] = f"node{HOSTILE}"
    pod["object"]["metadata"]["uid"] = "p-uid"
    await history.add("kubernetes", pod, made.event(2, 3, HOSTILE, HOSTILE))
    run_id, task = await history.one("SELECT id, task FROM task_runs")
    await history.store("kubernetes", [LogTail(run_id, "output", "p-uid", task, micros(6), f"=1+1{HOSTILE}")])
    return await why(history, "p-uid")


async def test_control_characters_reach_no_output(hostile, alloclog):
    outputs = [why_text.render(hostile, everything=True, width=80), why_markdown.render(hostile)]
    for arguments in (["why", "--format", "json"], ["logs"], ["history"]):
        outputs.append(alloclog(*arguments, "p-uid").stdout)
    for output in outputs:
        assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", output)
    assert "\\x1b[2J" in outputs[0]
    assert ",\"'=1+1" in alloclog("logs", "p-uid", "--format", "csv").stdout


@pytest.mark.parametrize("everything", [False, True])
async def test_cluster_text_is_never_markup(hostile, everything):
    blocks = MarkdownIt().parse(why_markdown.render(hostile, everything=everything))
    inline = [child for block in blocks for child in block.children or []]
    assert {token.type for token in inline} <= {"text", "code_inline", "strong_open", "strong_close"}
    assert not re.search("[<@#`]|http", " ".join(token.content for token in inline if token.type == "text"))
    assert {block.tag for block in blocks if block.type == "heading_open"} == {"h3", "h4"}
    assert "# heading" in [block for block in blocks if block.type == "fence"][-1].content
