"""`db prune`, `db retire` and `db forget`, and the sizes in `status`."""

import asyncio
import contextlib
import functools
import json

import pytest

from listener.cli import app
from listener.model.checkpoint import Lease, StreamState
from listener.model.entries import Identity, Progress
from listener.model.errors import AlloclogError, UsageError
from listener.model.times import SECOND
from listener.pipeline.scrubber import Scrubber
from listener.pipeline.spool_file import SpoolFile, directory_for
from listener.settings import RetentionSettings
from listener.store import clusters
from listener.store.tables import OF_CLUSTERS
from listener.store.transactions import transaction
from listener.upkeep import retire
from listener.upkeep.retention import prune as pruning
from listener.upkeep.retention.step import Step
from tests.support import payloads as p
from tests.support.history import assert_same, open_history, recording, stamped
from tests.support.waiting import until
from tests.upkeep.support import assert_true_to_its_revisions, column, everything, prune

BEGAN = p.START * SECOND


@pytest.fixture
def command(alloclog, monkeypatch, capsys):
    """In this process, which saves a start each time."""
    for name, value in alloclog.environment.items():
        monkeypatch.setenv(name, value)

    async def run(*arguments, status=0):
        assert (await app.run_async(arguments) or 0) == status
        return capsys.readouterr()

    return run


def running(name="p", version=2):
    return p.pod(version, 1, "Running", p.container(p.running(1)), name=name)


async def follow(history, seconds, cluster="test"):
    entries = stamped("kubernetes", [p.node(1, 0, "True"), running()])
    await history.store("kubernetes", [*entries, Progress("pods", "2", BEGAN, BEGAN + 60 * SECOND)], cluster=cluster)
    async with transaction(history.connection):
        await clusters.renew(
            history.connection, cluster, Lease("one", {"pods": StreamState(None, False)}, (0, 0, None)), seconds
        )


def spool_in(data_dir, entries=None):
    directory = directory_for(data_dir, "test")
    directory.mkdir(parents=True)
    spool = SpoolFile.claim(directory / "1.sqlite")
    spool.append(entries or stamped("kubernetes", [running("spooled", 3)]), 1, None)
    return contextlib.closing(spool)


async def test_a_dry_run_says_what_prune_then_does(history, command):
    await history.store("kubernetes", recording("kubernetes/kubelet-1.34"))
    await history.connection.execute("UPDATE alloclog_data.revisions SET stored_at = now() - interval '31 days'")
    before = await everything(history)
    [status] = json.loads((await command("status", "--format", "json")).out)
    assert (status["size_bytes"] > 100_000, status["growth_bytes_a_day"]) == (True, 0)
    assert (await command("db", "prune")).out == "test: removed nothing\n"
    squeezed = await command("db", "prune", "--max-size", "2kB", "--dry-run")
    assert "the size limit reaches ended work that was last stored by" in squeezed.out
    assert "more than retention.max_size; all that is left is live" in squeezed.err
    dry = (await command("db", "prune", "--older-than", "30d", "--dry-run")).out
    assert_same(await everything(history), before)
    assert (await command("db", "prune", "--older-than", "30d")).out == dry.replace("would remove", "removed")
    assert (
        f"remove {len(before['allocations']) - len(await history.rows('SELECT id FROM allocations'))} allocations"
        in dry
    )


async def test_a_dry_run_gives_way_to_a_writer(history, database_url, command, monkeypatch):
    async def hold_up_a_writer(*arguments):
        await run(*arguments)
        if not writing:
            writing.append(asyncio.create_task(history.add("kubernetes", running("late", 9))))
            await until(lambda: watcher.rows(waiting))

    pods = [p.pod(n + 1, 2, "Succeeded", p.container(p.terminated(1, 2, 0)), name=f"p{n}") for n in range(3)]
    await history.store("kubernetes", stamped("kubernetes", pods), sizes=lambda: 1)
    await history.connection.execute("UPDATE alloclog_data.revisions SET stored_at = to_timestamp(position)")
    run, writing = Step.run, []
    waiting = "SELECT 1 FROM pg_locks, pg_database d WHERE d.oid = database AND datname = user AND waitstart < now()"
    monkeypatch.setattr(Step, "run", hold_up_a_writer)
    monkeypatch.setattr(pruning, "_HOLD_UP_SECONDS", 0)
    monkeypatch.setattr("listener.cli.db.Pruning", functools.partial(pruning.Pruning, page=1))
    async with open_history(database_url) as watcher:
        said = await command("db", "prune", "--older-than", "30d", "--dry-run")
    await writing[0]
    assert said.out == (
        "test: would remove 2 allocations, 2 job instances, 2 revisions so far; "
        "3 of its ended allocations are past the age limit\n"
    )
    assert "stopped early" in said.err
    assert await history.one("SELECT count(*) FROM allocations") == (4,)


@pytest.mark.parametrize("age", [400, "400", "0d", "6m", "-1d", "1y", "", "99999999w"])
def test_an_age_that_could_be_misread_is_refused(age):
    with pytest.raises(UsageError, match=r"retention\.history must be an age"):
        RetentionSettings(history=age)


async def test_a_retired_cluster_has_nothing_open(history, alloclog, command):
    await follow(history, 0)
    await follow(history, 600, "other")
    with spool_in(alloclog.data_dir):
        pass
    before = await everything(history)
    assert (
        await command("db", "retire", "test", "--dry-run")
    ).out == "test: would close 1 allocation, 1 node, 1 stream\n"
    assert_same(await everything(history), before)
    assert "test: no listener is running" in (await command("status", "--check", status=1)).err

    assert (await command("db", "retire", "test")).out == "test: closed 2 allocations, 1 node, 1 stream\n"
    await command("status", "--check")
    retired = await everything(history)
    assert (retired["gaps"], retired["coverage"]) == ([], before["coverage"])
    ends = """
        SELECT finished_at FROM allocations WHERE cluster = 'test'
        UNION SELECT valid_to FROM nodes WHERE cluster = 'test'"""
    assert [end.timestamp() for end in await column(history, ends)] == [p.START + 60]
    await assert_true_to_its_revisions(history, "kubernetes")
    assert not +await retire.retire(history.connection, "test", alloclog.data_dir, history.scrubber, dry_run=False)
    assert_same(await everything(history), retired)


async def test_a_retired_cluster_can_be_followed_again(history, tmp_path):
    await follow(history, 0)
    [done] = stamped("kubernetes", [p.pod(3, 2, "Succeeded", p.container(p.terminated(1, 2, 0)), name="pruned")])
    done.live = True
    await history.store("kubernetes", [done])
    await prune(history, "kubernetes")
    await retire.retire(history.connection, "test", tmp_path, history.scrubber, dry_run=False)
    async with transaction(history.connection):
        epoch = (await clusters.checkpoint(history.connection, "test")).identity.epoch
    [listed] = stamped("kubernetes", [running()])
    listed.epoch = done.epoch = epoch
    await history.store("kubernetes", [listed, done, Progress("pods", "9", BEGAN + 90 * SECOND, BEGAN + 99 * SECOND)])
    assert await column(history, "SELECT state FROM allocations") == ["running"]
    assert [at.timestamp() - p.START for at in await column(history, "SELECT from_at FROM gaps ORDER BY 1")] == [60, 99]


async def test_the_spool_of_a_retired_cluster_brings_no_pruned_work_back(history, tmp_path):
    [done] = stamped("kubernetes", [p.pod(3, 2, "Succeeded", p.container(p.terminated(1, 2, 0)))])
    done.live = True
    await history.store("kubernetes", [done])
    assert (await prune(history, "kubernetes"))["allocations"] == 1
    with spool_in(tmp_path, [done]):
        pass
    await retire.retire(history.connection, "test", tmp_path, history.scrubber, dry_run=False)
    assert await column(history, "SELECT id FROM allocations") == []


async def test_retiring_does_not_renew_what_was_pruned_before_a_wipe(history, tmp_path):
    async def store(index, epoch, status):
        [job] = stamped("nomad", [p.job(index, 0, CreateIndex=index, Status=status)])
        job.live, job.epoch, job.lineage = True, epoch, min(epoch, 1)
        await history.store("nomad", [job])

    await store(900, 0, "dead")
    await prune(history, "nomad")
    await history.store("nomad", [Identity([], 1, 1)])
    await history.add("nomad", p.job(5, 0, ID="other"))
    await retire.retire(history.connection, "test", tmp_path, history.scrubber, dry_run=False)
    await store(10, 2, "running")
    assert "web" in await column(history, "SELECT job FROM job_instances")


async def test_forget_leaves_nothing_of_a_cluster_and_all_of_the_others(history, alloclog, command):
    for cluster in ("test", "other"):
        await follow(history, 0, cluster)
    await history.connection.execute("INSERT INTO alloclog_data.webhooks VALUES ('test', now(), now())")
    with spool_in(alloclog.data_dir):
        pass
    other = await everything(history, "other")
    dry = (await command("db", "forget", "test", "--dry-run")).out
    assert "would delete 1 allocation, 1 job instance, 2 revisions, 1 coverage span, and the spool in" in dry
    assert (await command("db", "forget", "test")).out == dry.replace("would delete", "deleted")
    # As a listener does that had begun its round before.
    await prune(history, "kubernetes")
    for table in OF_CLUSTERS:
        assert await history.rows(f"SELECT cluster FROM alloclog_data.{table} WHERE cluster = 'test'") == []
    assert not directory_for(alloclog.data_dir, "test").exists()
    assert_same(await everything(history, "other"), other)
    with pytest.raises(AlloclogError, match="no cluster named 'test'; recorded: other"):
        await command("db", "forget", "test")


@pytest.mark.parametrize("chore", [functools.partial(retire.retire, scrubber=Scrubber(b"key")), retire.forget])
@pytest.mark.parametrize("sign", ["lease", "spool"])
async def test_a_followed_cluster_is_refused(history, alloclog, chore, sign):
    await follow(history, 600 if sign == "lease" else 0)
    held = spool_in(alloclog.data_dir) if sign == "spool" else contextlib.nullcontext()
    with held, pytest.raises(AlloclogError, match="test is being followed by"):
        await chore(history.connection, "test", alloclog.data_dir, dry_run=False)
    assert await alloclog.rows("SELECT state FROM allocations") == [{"state": "running"}]
