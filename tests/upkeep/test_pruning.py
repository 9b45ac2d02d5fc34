"""What retention must keep, and what it must not let back in."""

import asyncio
from datetime import timedelta

import pytest
import structlog.testing
from msgspec.structs import replace

from listener.model.entries import Listing, LogTail, Progress, Reject, Revision
from listener.model.retention import Limits
from listener.model.times import SECOND
from listener.service import upkeep
from listener.service.upkeep import Upkeep
from listener.settings import RetentionSettings
from listener.sources import SCHEDULERS
from listener.store import tombstones
from listener.store.database import Database
from listener.store.retention import sizes
from listener.store.retention.limits import state_limits
from listener.store.transactions import transaction
from listener.streams.tasks import end
from listener.upkeep.retention.prune import Pruning
from listener.upkeep.retire import retire
from tests.sources.mesos import made_up as mesos
from tests.support import payloads as p
from tests.support.history import assert_same, open_history, recording, stamped
from tests.support.waiting import until
from tests.upkeep.support import assert_true_to_its_revisions, column, everything, now, prune

IDS = "SELECT id FROM allocations WHERE cluster = 'test' ORDER BY id"
OUTCOMES = "SELECT id, state, cause, submitted_at, finished_at, labels FROM job_instances WHERE cluster = 'test'"


def ended(index, own, code=0, slot=0, created=None, **fields):
    events = p.task_event(index, "Started"), p.task_event(index + 1, "Terminated", exit_code=code)
    tasks = {"main": p.task_state(*events, failed=bool(code))}
    place = {"Name": f"web.g[{slot}]", "CreateIndex": created or index, "CreateTime": p.nanos(index)}
    return p.allocation(index, index + 1, "failed" if code else "complete", tasks, ID=own, **place, **fields)


def done_pod(version, name="p", second=0, **more):
    metadata = {"creationTimestamp": p.rfc(second), "labels": {"name": name}}
    status = p.container(p.terminated(second + 1, second + 2, 0))
    return p.pod(version, second + 2, "Succeeded", status, name=name, metadata=metadata, **more)


def live(scheduler, *documents):
    return [replace(revision, live=True) for revision in stamped(scheduler, documents)]


async def age(history, days):
    await history.connection.execute(
        f"""UPDATE alloclog_data.revisions
        SET stored_at = (stored_at AT TIME ZONE 'UTC' - interval '{days} days') AT TIME ZONE 'UTC'"""
    )


@pytest.mark.parametrize(("scheduler", "life"), [("nomad", p.long_nomad_life), ("kubernetes", p.long_pod_life)])
async def test_work_that_is_older_than_the_limit_and_still_running_is_kept_whole(history, scheduler, life):
    await history.store(scheduler, stamped(scheduler, life()), sizes=lambda: 25)
    before, [own] = await everything(history), await column(history, IDS)
    revisions = await column(history, f"SELECT version FROM revisions WHERE id = '{own}' OR kind = 'Event' ORDER BY 1")
    await prune(history, scheduler, page=30)
    assert_same(await everything(history), {v: rows for v, rows in before.items() if v not in ("revisions", "nodes")})
    assert (
        await column(history, f"SELECT version FROM revisions WHERE id = '{own}' OR kind = 'Event' ORDER BY 1")
        == revisions
    )
    await assert_true_to_its_revisions(history, scheduler)


async def test_a_late_event_renews_its_allocation(history):
    await history.add("kubernetes", done_pod(1))
    cutoff = await now(history)
    await history.add("kubernetes", p.event(2, 3, "Killing", "Stopping container main"))
    assert not await prune(history, "kubernetes", cutoff)
    assert (await prune(history, "kubernetes"))["revisions"] == 2
    assert not any((await everything(history)).values())


async def test_a_saved_pod_without_a_uid_does_not_take_a_job_of_its_name_along(history):
    job = p.kubernetes("Job", 1, "p", metadata={"uid": None}, status={"active": 1})
    pod = done_pod(2)
    pod["object"]["metadata"]["uid"] = None
    await history.add("kubernetes", job, pod)
    assert (await prune(history, "kubernetes"))["allocations"] == 1
    assert await column(history, "SELECT kind FROM revisions") == ["Job"]
    await assert_true_to_its_revisions(history, "kubernetes")


async def test_a_partly_pruned_instance_keeps_its_outcome(history):
    retried = ended(12, "retried", 1), ended(20, "retry", PreviousAllocation="retried")
    await history.add("nomad", p.job(10, 0), *retried, ended(14, "failed", 1, slot=1), ended(16, "fine", slot=2))
    cutoff = await now(history)
    await history.add("nomad", ended(30, "young", slot=3), p.job(40, 0, Status="dead", JobModifyIndex=10))
    before = await history.rows(OUTCOMES)
    await prune(history, "nomad", cutoff)
    assert await column(history, IDS) == ["failed", "young"]
    assert await history.rows(OUTCOMES) == before
    assert before[0]["state"] == "failed"
    await assert_true_to_its_revisions(history, "nomad")


async def test_a_replaced_failure_that_stays_does_not_become_the_outcome(history):
    await history.add("nomad", p.job(10, 0), ended(20, "retry"), ended(22, "other", slot=1))
    cutoff = await now(history)
    await history.add("nomad", ended(12, "retried", 1), p.job(40, 0, Status="dead", JobModifyIndex=10))
    await prune(history, "nomad", cutoff)
    assert await column(history, "SELECT state FROM job_instances") == ["succeeded"]


async def test_an_owner_known_only_by_its_pods_keeps_the_first(history):
    owner = ("DaemonSet", "agent")
    pods = [done_pod(n + 1, f"p{n}", 10 * n, owner=owner) for n in range(4)]
    await history.add(
        "kubernetes",
        *pods,
        p.pod(9, 50, "Running", p.container(p.running(50)), owner=owner, metadata={"creationTimestamp": p.rfc(49)}),
    )
    before = await history.rows(OUTCOMES)
    await prune(history, "kubernetes")
    assert await column(history, IDS) == ["p-uid", "p0-uid", "p3-uid"]
    assert await history.rows(OUTCOMES) == before
    await assert_true_to_its_revisions(history, "kubernetes")


async def test_a_name_that_is_used_again_and_again_loses_its_old_lives(history):
    def life(index):
        purge = p.job(
            index + 5, index, operation="JobDeregistered", CreateIndex=index, ModifyIndex=index, Status="dead"
        )
        return p.job(index, index, CreateIndex=index), ended(index + 1, f"a{index}"), purge

    for index in range(100, 250, 10):
        await history.add("nomad", *life(index))
    await history.add("nomad", p.job(900, 900, CreateIndex=900))
    before = await everything(history)
    await prune(history, "nomad", page=20)
    assert await column(history, "SELECT id FROM job_instances") == ["default/web@900"]
    assert await column(history, "SELECT version FROM revisions") == ["900"]
    await history.add("nomad", *(each for index in range(100, 250, 10) for each in life(index)))
    assert_same(await everything(history), before)


async def test_a_node_keeps_its_states_from_the_one_that_kept_work_began_in(history):
    running = p.pod(10, 35, "Running", p.container(p.running(35)), metadata={"creationTimestamp": p.rfc(35)})
    states = [p.node(n, 10 * n, "True" if n % 2 else "False") for n in range(1, 6)]
    await history.add("kubernetes", *states[:3], running, *states[3:])
    before = await history.rows("SELECT * FROM nodes ORDER BY valid_from")
    await prune(history, "kubernetes")
    assert await history.rows("SELECT * FROM nodes ORDER BY valid_from") == before[2:]
    await assert_true_to_its_revisions(history, "kubernetes")


async def test_a_claim_that_lives_on_gives_no_devices_to_its_pruned_pods(history):
    def claim(version, *pods):
        results = [{"request": "gpu", "driver": "gpu.example.com", "pool": "one", "device": "gpu-0"}]
        users = [{"resource": "pods", "name": name, "uid": f"{name}-uid"} for name in pods]
        status = {"allocation": {"devices": {"results": results}}, "reservedFor": users}
        made = p.kubernetes("ResourceClaim", version, "shared", version, status=status)
        made["object"]["apiVersion"] = "resource.k8s.io/v1"
        return made

    running = p.pod(6, 6, "Running", p.container(p.running(6)), name="q")
    await history.add("kubernetes", claim(1, "p"), done_pod(2))
    cutoff = await now(history)
    await history.add("kubernetes", claim(3, "p"), claim(4), claim(5, "q"), running)
    held = await history.rows("SELECT * FROM devices ORDER BY allocation_id")
    await prune(history, "kubernetes", cutoff)
    assert await history.rows("TABLE devices") == held[1:] != []
    await assert_true_to_its_revisions(history, "kubernetes")


async def test_mesos_needs_nothing_of_its_own(history, tmp_path):
    old, young = mesos.life("old", 10, 20, "FAILED"), mesos.life("young", 30, 40)
    entries = stamped("mesos", [mesos.subscribed(mesos.running("live")), *old, *young])
    border = next(n for n, entry in enumerate(entries) if "young" in getattr(entry, "id", ""))
    await history.store("mesos", entries[:border])
    cutoff = await now(history)
    await history.store("mesos", entries[border:])
    before = await history.rows("SELECT * FROM allocations WHERE id NOT LIKE '%old%' ORDER BY id")
    assert (await prune(history, "mesos", cutoff))["instances"] == 1
    assert await history.rows("SELECT * FROM allocations ORDER BY id") == before
    await assert_true_to_its_revisions(history, "mesos")
    await retire(history.connection, "test", tmp_path, history.scrubber, dry_run=False)
    await prune(history, "mesos")
    assert await history.rows("SELECT kind, id FROM revisions WHERE cluster = 'test'") == []


async def test_a_pruned_scheduled_run_does_not_read_as_missed(history):
    hour, start = 3600, -10 * 365 * 86_400
    periodic = p.job(5, start - 60, ID="cron", CreateIndex=5, Periodic={"Enabled": True, "Spec": "0 * * * *"})

    def launch(n):
        fields = {"ID": f"cron/periodic-{p.START + start + n * hour}", "ParentID": "cron", "CreateIndex": 10 + n}
        return p.job(10 + n, start + n * hour, Status="dead", **fields)

    await history.add("nomad", periodic, launch(0), launch(1))
    since = (p.START + start - 60) * SECOND
    await history.store("nomad", [Progress("events", "1", since, since + 4 * hour * SECOND)])
    cutoff = await now(history)
    await history.add("nomad", launch(3))
    missed = f"SELECT scheduled_for FROM scheduled_runs(NULL, '{p.rfc(start + 5 * hour)}') WHERE state = 'missed'"
    before = await column(history, missed)
    assert (await prune(history, "nomad", cutoff))["instances"] == 2
    assert await column(history, missed) == before != []
    await assert_true_to_its_revisions(history, "nomad")


async def test_a_list_does_not_bring_pruned_work_back(history):
    await history.store("kubernetes", live("kubernetes", p.pod(1, 0, "Pending"), done_pod(2), done_pod(3, "q")))
    await prune(history, "kubernetes")
    again = live("kubernetes", done_pod(2), done_pod(7), done_pod(8, change="DELETED"), done_pod(9, "new"))
    await history.store("kubernetes", [*again, Listing("Pod", 9, 0, ["p-uid\0new-uid"])])
    assert await column(history, IDS) == ["new-uid"]
    assert await column(history, "SELECT id FROM alloclog_data.tombstones") == ["p-uid"]


async def test_pruned_work_whose_end_was_only_inferred_may_turn_out_to_run(history):
    def running(version):
        return p.pod(version, 1, "Running", p.container(p.running(1)))

    await history.store("kubernetes", [*live("kubernetes", running(1)), Listing("Pod", 2, p.START * SECOND, [])])
    assert (await prune(history, "kubernetes"))["allocations"] == 1
    await history.store("kubernetes", live("kubernetes", running(3)))
    assert await column(history, "SELECT state FROM allocations") == ["running"]


async def test_a_name_whose_work_was_pruned_can_be_given_to_new_work(history):
    def stream(*documents):
        entries = stamped("mesos", [mesos.subscribed(), *documents])
        return [replace(entry, live=True) for entry in entries if isinstance(entry, Revision)]

    await history.store("mesos", stream(*mesos.life("again", 10, 20)))
    assert (await prune(history, "mesos"))["allocations"] == 1
    await history.store("mesos", stream(*mesos.life("again", 30, 40, "FAILED")))
    assert await column(history, "SELECT state FROM allocations") == ["failed"]


async def test_only_the_newest_tombstones_are_kept(history, monkeypatch):
    monkeypatch.setattr(tombstones, "_MOST", 2)
    for n in range(3):
        await history.store("kubernetes", live("kubernetes", done_pod(n + 1, f"p{n}")))
        await prune(history, "kubernetes")
    assert await column(history, "SELECT id FROM alloclog_data.tombstones ORDER BY 1") == ["p1-uid", "p2-uid"]


async def test_early_states_that_were_stored_lately_are_kept(history):
    states = [p.node(n, 10 * n, "True" if n % 2 else "False") for n in range(1, 5)]
    await history.add("kubernetes", *states[2:])
    cutoff = await now(history)
    await history.add("kubernetes", *states[:2])
    await prune(history, "kubernetes", cutoff)
    assert {"1", "2", "4"} <= set(await column(history, "SELECT version FROM revisions"))


async def test_a_run_that_claims_a_later_time_takes_no_recent_coverage(history):
    today = int((await now(history)).timestamp())
    await history.add("nomad", p.job(10, 0, Status="dead", ID=f"cron/periodic-{today + 86_400}", ParentID="cron"))
    await history.store("nomad", [Progress("events", "1", (today - 3600) * SECOND, today * SECOND)])
    await age(history, 2)
    before = await history.rows("TABLE coverage")
    assert (await prune(history, "nomad", await now(history) - timedelta(days=1)))["instances"] == 1
    assert await history.rows("TABLE coverage") == before


async def test_a_step_reads_no_more_of_an_object_that_has_a_long_history(history):
    await history.add("kubernetes", *(p.node(n, n, "True" if n % 2 else "False") for n in range(1, 5)))
    cutoff = await now(history)
    await history.repeat_revision(4)
    pruning = Pruning(history.connection)
    async with pruning.rehearsal():
        before = await history.revisions_read()
        await pruning.history_until("test", cutoff)
        assert await history.revisions_read() - before < 100
    assert pruning.dropped["test"]["revisions"] == 3


async def test_a_failure_of_retention_does_not_end_the_recording(history, database_url, monkeypatch):
    await history.add("kubernetes", p.node(1, 0, "True"))
    await age(history, 401)
    await history.connection.execute(r"UPDATE alloclog_data.revisions SET payload = '\x09'")
    monkeypatch.setattr(upkeep, "_FIRST_SECONDS", 0)
    with structlog.testing.capture_logs() as lines:
        running = asyncio.create_task(
            Upkeep(Database(database_url, None, writes=True), history.scrubber, RetentionSettings().limits).run()
        )
        await until(lambda: running.done() or any("needs a newer alloclog" in line["event"] for line in lines))
    await end([running])
    assert running.cancelled()


async def test_two_at_once_leave_what_one_does(history, database_url):
    entries = recording("kubernetes/kubelet-1.34")
    for cluster in ("test", "alone"):
        await history.store("kubernetes", entries, cluster=cluster, sizes=lambda: 50)
    await Pruning(history.connection, page=40).history_until("alone", await now(history))
    async with open_history(database_url) as other:
        await asyncio.gather(prune(history, "kubernetes", page=40), prune(other, "kubernetes", page=40))
    assert_same(await everything(history), await everything(history, "alone"))


async def test_a_huge_batch_goes_in_parts_and_leaves_what_it_would_at_once(history):
    async def note():
        left.append(len(await column(history, "SELECT id FROM revisions WHERE cluster = 'test'")))

    left = []
    entries = [*recording("kubernetes/dra-v1"), *stamped("kubernetes", [done_pod(n + 1, f"p{n}") for n in range(60)])]
    for cluster in ("test", "whole"):
        await history.store("kubernetes", entries, cluster=cluster)
    await Pruning(history.connection).history_until("whole", await now(history))
    await Pruning(history.connection, note, page=4).history_until("test", await now(history))
    assert len(set(left)) > 2
    assert_same(await everything(history), await everything(history, "whole"))


async def test_a_size_limit_takes_the_oldest_and_stops_though_the_files_do_not_shrink(history):
    for day in range(20):
        await history.add("kubernetes", *(done_pod(10 * day + n + 1, f"p{day:02}-{n}") for n in range(5)))
        await age(history, 1)
    everyone = await column(history, IDS)
    async with transaction(history.connection):
        limit = (await sizes.measure(history.connection, 1000))["test"].bytes // 2
    for expected in (True, False):
        cutoff, size = await Pruning(history.connection).fit({"test": Limits(max_size=limit)}, limit)
        assert (cutoff is not None, 0.7 * limit < size <= limit) == (expected, True)
    kept = await column(history, IDS)
    assert kept == everyone[-len(kept) :]

    await history.add("kubernetes", done_pod(999, "recent"))
    assert (await Pruning(history.connection).fit({"test": Limits(max_size=1)}, 1))[1] > 1
    assert await column(history, IDS) == ["recent-uid"]


async def ask(history, cluster, listener, /, **settings):
    async with transaction(history.connection):
        await state_limits(history.connection, cluster, listener, RetentionSettings(**settings).limits)


async def do_round(history, /, **settings):
    await Upkeep(
        Database("postgresql://", None, writes=True), history.scrubber, RetentionSettings(**settings).limits
    ).do_round(history.connection)
    return await column(history, "SELECT cluster FROM allocations WHERE name = 'p' ORDER BY 1")


async def test_a_lone_listener_applies_its_ages_to_its_own_clusters_and_to_imports(history):
    today = int((await now(history)).timestamp()) * SECOND
    day = timedelta(days=1) // timedelta(microseconds=1)
    running = p.pod(2, 1, "Running", p.container(p.running(1)), name="q")
    tails = [LogTail(f"q/{days}", "stderr", "q-uid", "main", today - days * day, "text") for days in (13, 15)]
    rejects = [Reject(today - days * day, f"{days} days", "") for days in (399, 401)]
    for cluster in ("own", "imported"):
        await history.store(
            "kubernetes", [*stamped("kubernetes", [done_pod(1), running]), *tails, *rejects], cluster=cluster
        )
    await ask(history, "own", "me")
    await do_round(history)
    assert await column(history, "SELECT run_id FROM logs WHERE cluster = 'own' ORDER BY 1") == ["q/13", "q/15"]
    await history.connection.execute("UPDATE alloclog_data.logs SET stored_at = captured_at")
    for days, clusters in ((399, ["imported", "own"]), (2, [])):
        await age(history, days)
        assert await do_round(history) == clusters
    assert await column(history, "SELECT run_id FROM logs WHERE cluster = 'own'") == ["q/13"]
    assert await column(history, "SELECT error FROM rejects WHERE cluster = 'own'") == ["399 days"]


@pytest.mark.parametrize("limit", [{"history": "1d"}, {"max_size": "1KiB"}])
async def test_nobody_prunes_what_another_listener_of_a_cluster_keeps(history, alloclog, tmp_path, limit):
    """No lease is left of the other listener. `unstated` was recorded by an earlier release."""
    others = ["imported", "retired", "shared", "theirs", "unstated"]
    for cluster in ("own", *others):
        span = [] if cluster == "imported" else [Progress("pods", "1", 1, 2)]
        await history.store("kubernetes", [*stamped("kubernetes", [done_pod(1)]), *span], cluster=cluster)
    for cluster in ("retired", "shared", "theirs"):
        await ask(history, cluster, "other", history="forever")
    for cluster in ("own", "shared"):
        await ask(history, cluster, "me", **limit)
    await retire(history.connection, "retired", tmp_path, history.scrubber, dry_run=False)
    await age(history, 500)
    assert await do_round(history, **limit) == others
    assert "theirs keeps more than this config says" in alloclog("db", "prune").stderr
    alloclog("db", "prune", "--older-than", "1d", "--cluster", "theirs")
    assert await do_round(history, **limit) == ["imported", "retired", "shared", "unstated"]

    await history.connection.execute("UPDATE alloclog_data.retention SET stated_at = now() - interval '2 days'")
    await ask(history, "shared", "me", **limit)
    assert await do_round(history, **limit) == ["imported", "retired", "unstated"]


@pytest.mark.parametrize("rule", ["extract", "diagnose"])
async def test_what_a_rule_fails_on_is_kept_and_the_rest_is_pruned(history, monkeypatch, rule):
    def failing(subject, *others):
        if subject.subject == "Job/j-uid":
            raise KeyError("canary")
        return getattr(rules, rule)(subject, *others)

    alive = p.kubernetes("Job", 9, "j", spec={}, status={"active": 1})
    await history.add("kubernetes", *(done_pod(n + 1, f"p{n}") for n in range(5)), alive)
    scheduler = SCHEDULERS["kubernetes"]
    rules = scheduler.rules
    monkeypatch.setitem(vars(scheduler), "rules", rules._replace(**{rule: failing}))
    pruning = Pruning(history.connection)
    await pruning.history_until("test", await now(history))
    assert (
        await column(history, "SELECT id FROM revisions")
        == await column(history, "SELECT id FROM job_instances")
        == ["j-uid"]
    )
    [note] = pruning.notes["test"]
    assert "kept, since a rule failed on it (KeyError at" in note


async def test_a_retire_that_is_cut_off_changes_nothing(history, database_url, monkeypatch, tmp_path):
    async def killed(*_):
        raise ConnectionResetError

    await history.add("kubernetes", p.pod(2, 1, "Running", p.container(p.running(1))))
    before = await everything(history)
    monkeypatch.setattr("listener.store.upkeep.retire.end_streams", killed)
    async with open_history(database_url) as other:
        with pytest.raises(ConnectionResetError):
            await retire(other.connection, "test", tmp_path, other.scrubber, dry_run=False)
    assert_same(await everything(history), before)
    assert await column(history, "SELECT epoch FROM alloclog_data.clusters") == [0]
