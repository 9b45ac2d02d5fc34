"""`overdue` reports each kind in time, and stays quiet for what only looks like it."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from listener.model.entries import Progress
from tests.analysis.reports.made_up import HOUR, at, moment
from tests.support import payloads as p
from tests.support.history import recording, stamped

MINUTE = 60


def pod(name, version, second, phase, state, *, created=0, job="etl", instance=None, policy="Never", **more):
    metadata = {"creationTimestamp": p.rfc(at(created))} | more.pop("metadata", {})
    owner = ("Job", instance or f"run-{name}") if job else None
    own = p.pod(
        version, at(second), phase, p.container(state), name=name, owner=owner, policy=policy, metadata=metadata, **more
    )
    return [own, *([cron_run(owner[1], created, job)] if owner else [])]


def cron_run(name, second, job, ended=None, took=10):
    metadata = {
        "creationTimestamp": p.rfc(at(second)),
        "ownerReferences": [{"kind": "CronJob", "name": job, "uid": f"{job}-uid", "controller": True}],
        "annotations": {"batch.kubernetes.io/cronjob-scheduled-timestamp": p.rfc(at(second))},
    }
    status = {"conditions": [p.condition(ended, at(second + took))]} if ended else {"active": 1}
    return p.kubernetes("Job", 10**4 + second, name, at(second + took * bool(ended)), metadata=metadata, status=status)


def succeeded(name, second, took, **more):
    ended = p.terminated(at(second), at(second + took), 0, "Completed")
    return pod(name, 9, second + took, "Succeeded", ended, created=second, **more)


def running(name, second, **more):
    return pod(name, 5, second, "Running", p.running(at(second)), created=second, **more)


async def add(history, *documents, until=100 * HOUR):
    """An import that ends at `until`."""
    flat = [each for some in documents for each in (some if isinstance(some, list) else [some])]
    clock = p.kubernetes("Node", 10**6, "clock", at(until))
    for document in (*flat, clock):
        metadata = document["object"]["metadata"]
        metadata["creationTimestamp"] = min(metadata["creationTimestamp"], metadata["managedFields"][0]["time"])
    await history.add("kubernetes", *flat, clock)


async def cover(history, *spans):
    proofs = [
        Progress(stream, "1", *(int(moment(second).timestamp()) * 10**6 for second in span))
        for span in spans
        for stream in ("pods", "jobs", "cronjobs")
    ]
    await history.store("kubernetes", proofs)


async def found(history, second=None):
    sql = "SELECT kind, coalesce(replace(allocation_id, '-uid', ''), job) FROM overdue($1) ORDER BY 1, 2"
    return await history.tuples(sql, None if second is None else moment(second))


def usual(took=MINUTE, runs=5, **more):
    return [each for n in range(runs) for each in succeeded(f"{more.get('job')}{n}", n * HOUR, took, **more)]


async def test_a_run_is_slow_at_three_times_the_usual_and_until_it_ends(history):
    await add(history, usual(), succeeded("late", 10 * HOUR, 5 * MINUTE), running("hung", 20 * HOUR))
    assert await found(history, 10 * HOUR + 179) == []
    assert await found(history, 10 * HOUR + 180) == [("slow", "late")]
    assert await found(history, 10 * HOUR + 300) == []
    assert await history.tuples("SELECT allocation_id, since, usual, detail, judged_at FROM overdue()") == [
        (
            "hung-uid",
            moment(20 * HOUR),
            timedelta(minutes=1),
            "running for 3 days; it usually takes 60 s",
            moment(100 * HOUR),
        )
    ]


async def test_no_run_is_slow_without_five_other_instances_or_if_its_job_often_takes_long(history):
    shards = [each for n in range(80) for each in succeeded(f"s{n}", 0, 10, job="first", instance="one")]
    await add(
        history,
        *(shards, running("shard", 0, job="first", instance="one")),
        *(usual(runs=4, job="young"), running("fifth", 10 * HOUR, job="young")),
        *(usual(50 * MINUTE, job="long"), running("long", 10 * HOUR, job="long")),
        *(
            succeeded("weekly", -HOUR, 50 * MINUTE, job="uneven"),
            usual(job="uneven"),
            running("u", 10 * HOUR, job="uneven"),
        ),
        until=11 * HOUR,
    )
    assert await found(history) == []


async def test_one_slow_success_excuses_only_the_runs_that_begin_after_it(history):
    await add(
        history, usual(), succeeded("late", 10 * HOUR, HOUR), running("beside", 10 * HOUR), running("after", 11 * HOUR)
    )
    assert await found(history, 11 * HOUR + 10 * MINUTE) == [("slow", "beside")]


async def test_the_many_shards_of_the_last_instance_do_not_hide_those_before(history):
    shards = [each for n in range(80) for each in succeeded(f"s{n}", 8 * HOUR, MINUTE, instance="wide")]
    await add(history, usual(), shards, running("hung", 10 * HOUR))
    assert await found(history) == [("slow", "hung")]


async def test_time_in_a_gap_or_behind_a_silent_node_does_not_count(history):
    await add(
        history, usual(), running("maybe", 10 * HOUR), p.node(1, at(0), "True"), p.node(2, at(14 * HOUR), "Unknown")
    )
    await cover(history, (0, 10 * HOUR + MINUTE))
    assert await found(history) == []
    await cover(history, (12 * HOUR, 15 * HOUR))
    assert [await found(history, hour * HOUR) for hour in (11, 13, 15)] == [[], [("slow", "maybe")], []]


async def test_work_that_does_not_start_is_overdue_unless_a_fault_says_why_or_that_is_usual(history):
    def waits(name, reason, job):
        return pod(name, 5, 10 * HOUR, "Pending", p.waiting(reason), created=10 * HOUR, job=job)

    ended = p.terminated(at(20 * MINUTE), at(21 * MINUTE), 0, "Completed")
    await add(
        history,
        waits("pulls", "ContainerCreating", "a"),
        p.event(7, at(10 * HOUR + 2), "Pulling", 'Pulling image "big"', about=("Pod", "pulls")),
        waits("broken", "ErrImagePull", "b"),
        *(pod("before", 9, 21 * MINUTE, "Succeeded", ended, job="c"), waits("huge", "ContainerCreating", "c")),
        until=10 * HOUR + 30 * MINUTE,
    )
    assert await found(history, 10 * HOUR + 9 * MINUTE) == []
    assert await history.tuples("SELECT kind, allocation_id, detail FROM overdue()") == [
        ("not_started", "pulls-uid", 'placed 30 min ago, and no task has started: Pulling image "big"')
    ]


def service(name, version, second, ready, since=None, **more):
    reason = None if ready else "ContainersNotReady"
    conditions = [p.condition("Ready", at(second if since is None else since), str(ready), reason, reason)]
    return pod(
        name, version, second, "Running", p.running(at(0)), job=None, policy="Always", conditions=conditions, **more
    )


@pytest.mark.parametrize("seed", [None, 1, 2])
async def test_readiness_is_kept_over_time_in_any_order(history, seed):
    flaps = [each for n in range(30) for each in service("web", 10 + n, n * 100, bool(n % 2))]
    entries = stamped("kubernetes", flaps + service("web", 99, 2900, False))
    if seed:
        random.Random(seed).shuffle(entries)
    await history.store("kubernetes", entries, sizes=lambda: 3)
    assert await history.tuples("SELECT valid_from, valid_to, is_ready FROM readiness ORDER BY 1") == [
        *((moment(n * 100), moment(n * 100 + 100), bool(n % 2)) for n in range(29)),
        (moment(2900), None, False),
    ]
    await add(history)
    assert [await found(history, second) for second in (2850, 3199, 3200)] == [[], [], [("not_ready", "web")]]


async def test_a_service_gets_the_time_that_its_probes_allow_and_a_silent_node_is_not_its_fault(history):
    [warms] = service("warms", 5, 0, False)
    warms["object"]["spec"]["containers"][0]["startupProbe"] = {"failureThreshold": 120}
    [marked] = service("cut-off", 6, 50, False)
    marked["object"]["status"]["conditions"] = [
        p.condition("Ready", at(50), "False"),
        p.condition("ContainersReady", at(1)),
    ]
    await add(history, warms, service("cut-off", 5, 1, True), marked, service("cut-off", 7, 90, True, since=1))
    assert [await found(history, minutes * MINUTE) for minutes in (24, 25)] == [[], [("not_ready", "warms")]]


async def test_the_recorded_pods_that_never_became_ready_and_never_went_are_overdue(history):
    await history.store("kubernetes", recording("kubernetes/kubelet-1.34-shop"))
    sql = "SELECT kind, namespace, job, since, detail FROM overdue($1) ORDER BY 1, 2, 3"
    unready, stuck = await history.tuples(sql, None)
    assert unready[:4] == ("not_ready", "shop", "neverready", datetime(2026, 12, 29, 22, 42, 54, tzinfo=UTC))
    assert unready[4].startswith("not ready for 6 min: Readiness probe failed: Get")
    assert stuck[:3] == ("not_stopping", "prod", "stuck")
    assert stuck[4] == "told to stop 19 min ago, and held by the finalizer example.com/backup"
    seen = {
        minute: [row[2] for row in await history.tuples(sql, datetime(2026, 12, 29, 22, minute, tzinfo=UTC))]
        for minute in range(28, 50)
    }
    assert {job for jobs in seen.values() for job in jobs} == {"neverready", "stuck"}
    assert (seen[34], seen[38], seen[47], seen[49]) == ([], ["stuck"], ["stuck"], ["neverready", "stuck"])


async def test_a_nomad_allocation_is_waited_for_until_it_is_healthy_and_for_its_kill_timeout(history):
    tasks = {"main": p.task_state(p.task_event(at(1), "Started"), state="running")}

    def allocation(index, second, **more):
        return p.allocation(index, at(second), "running", tasks, CreateTime=p.nanos(at(0)), DeploymentID="d", **more)

    healthy = {"DeploymentStatus": {"Healthy": True, "Timestamp": p.rfc(at(HOUR))}}
    await history.add(
        "nomad",
        p.job(10, at(0), Type="service", tasks=[{"Name": "main", "KillTimeout": HOUR * 10**9}]),
        allocation(12, 1),
        allocation(13, HOUR, **healthy),
        allocation(14, 2 * HOUR, DesiredStatus="stop", AllocModifyIndex=14, **healthy),
        p.job(15, at(9 * HOUR), ID="clock"),
    )
    assert await history.tuples("SELECT valid_from, valid_to, is_ready FROM readiness ORDER BY 1") == [
        (moment(1), moment(HOUR), False),
        (moment(HOUR), None, True),
    ]
    assert [await found(history, minutes * MINUTE) for minutes in (4, 6, 61, 184, 185)] == [
        *([], [("not_ready", "a1")], [], [], [("not_stopping", "a1")])
    ]


def cron(name="cron", generation=1, second=-60, **spec):
    metadata = {"generation": generation, "creationTimestamp": p.rfc(at(-60))}
    spec = {"schedule": "0 * * * *"} | spec
    return p.kubernetes("CronJob", 100 + second, name, at(second), metadata=metadata, spec=spec)


def launches(job, *ends, every=HOUR, first=0, **more):
    words = {"+": "Complete", "-": "Failed", "~": None}
    return [
        cron_run(f"{job}-{n}", first + n * every, job, words[end], **more) for n, end in enumerate(ends) if end != " "
    ]


@pytest.mark.parametrize("live", [False, True])
async def test_a_scheduled_job_is_overdue_after_two_due_times_without_a_success(history, live):
    stories = {"broke": "++--+", "once": "+-+-+", "ceased": "++", "hangs": "++~", "first": "~"}
    await add(
        history,
        *(cron(job) for job in (*stories, "paused", "long")),
        cron("broke", 2, 2 * HOUR + 600, startingDeadlineSeconds=5),
        *(cron("paused", 2, 600, suspend=True), launches("paused", "+")),
        launches("long", *"+  ~", took=150 * MINUTE)[:1] + launches("long", *"   ~"),
        *(launches(job, *ends) for job, ends in stories.items()),
        until=5 * HOUR + 30 * MINUTE,
    )
    if live:
        await cover(history, (-HOUR, 5 * HOUR + 30 * MINUTE))
    late = [[job for _, job in await found(history, second)] for second in (3 * HOUR - 1, 3 * HOUR + 5, 3 * HOUR + 61)]
    assert late == [[], [], ["broke", "ceased", "hangs"]]
    assert await history.tuples("SELECT job, since, detail FROM overdue() ORDER BY 1") == [
        (job, moment(2 * HOUR), f"no success for 4 h, though it has been due at least twice; {rest}")
        for job, rest in (("ceased", "nothing was launched"), ("hangs", "a run has not ended"))
    ]


async def test_due_times_in_a_gap_or_in_another_time_zone_are_not_held_against_a_job(history):
    office = launches("office", *"+++", first=3 * HOUR)
    await add(history, cron(), launches("cron", "+"), cron("office", schedule="0 5-7 * * *"), office)
    await cover(history, (-HOUR, HOUR + 300), (2 * HOUR + 300, 9 * HOUR))
    assert await found(history, 3 * HOUR + 600) == []
    assert await found(history) == [("no_success", "cron")]


async def test_the_report_tells_up_to_when_it_judged(history, alloclog):
    await add(history, usual(), running("hung", 20 * HOUR))
    done = alloclog("report", "overdue")
    assert "running for 3 days; it usually takes 60 s" in done.stdout
    assert "test is judged up to 2025-03-07 04:00:00Z" in done.stderr
    assert alloclog.json("report", "overdue", "--until", "2025-03-03T20:02:00Z") == []
    assert "one moment" in alloclog("report", "overdue", "--since", "1d", status=2).stderr
