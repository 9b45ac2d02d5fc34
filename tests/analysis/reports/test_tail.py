import asyncio
import csv
import io
import json
import signal
import subprocess
import time

import pytest

from listener.analysis import changes as analysis
from listener.analysis.allocations import Filter
from listener.analysis.changes import Tail
from listener.store import changes, clusters
from tests.analysis.reports.made_up import ran
from tests.support import payloads as p
from tests.support.command import COMMAND
from tests.support.history import open_history, stamped
from tests.support.waiting import until
from tools.lab.proxy import Proxy


async def start(history, **columns):
    return Tail(Filter(columns), *await changes.latest(history.connection))


async def look(tail, history):
    found = await tail.look(history.connection)
    while tail.behind:
        found += await tail.look(history.connection)
    return [(change.name, change.state) for change in found]


def fresh(version, phase, state):
    second = int(time.time()) - p.START + 60
    stage = {"running": p.running(second), "ended": p.terminated(second, second + 1, 3)}[state]
    return p.pod(version, second, phase, p.container(stage), metadata={"creationTimestamp": p.rfc(second - 1)})


async def test_only_what_is_stored_after_the_start_is_shown_and_only_once(history):
    await history.add("kubernetes", ran("before", 0))
    tail = await start(history)
    await history.add("kubernetes", ran("after", 0, 3))
    assert await look(tail, history) == [("after", "failed")]
    await history.add("kubernetes", ran("after", 0, 3, version=6, metadata={"labels": {"not": "shown"}}))
    assert await look(tail, history) == []


async def test_states_passed_through_between_two_looks_are_shown_and_filtered(history):
    everything, running = await start(history), await start(history, state=["running"])
    await history.add("kubernetes", fresh(1, "Running", "running"), fresh(2, "Failed", "ended"))
    assert await look(everything, history) == [("p", "pending"), ("p", "running"), ("p", "failed")]
    assert await look(running, history) == [("p", "running")]


async def test_a_batch_larger_than_a_page_is_shown_whole(history, monkeypatch):
    monkeypatch.setattr(analysis, "PAGE", 5)
    tail = await start(history, job=[f"p{n}" for n in range(3, 20)])
    await history.add("kubernetes", *(ran(f"p{n}", 0) for n in range(20)))
    assert sorted(await look(tail, history)) == sorted((f"p{n}", "succeeded") for n in range(3, 20))


@pytest.mark.parametrize("other_cluster", ["test", "other"])
async def test_a_batch_that_began_first_and_commits_last_is_not_missed(
    history, database_url, monkeypatch, other_cluster
):
    reached, go = asyncio.Event(), asyncio.Event()
    # Within a cluster a batch can be overtaken until it has the lock; across clusters, until it commits.
    step = "lock" if other_cluster == "test" else "announce"
    original = getattr(clusters, step)

    async def delayed(*arguments):
        monkeypatch.setattr(clusters, step, original)
        reached.set()
        await go.wait()
        return await original(*arguments)

    tail = await start(history)
    monkeypatch.setattr(clusters, step, delayed)
    async with open_history(database_url) as slow:
        storing = asyncio.create_task(slow.store("kubernetes", stamped("kubernetes", [ran("slow", 0)])))
        await reached.wait()
        await history.store("kubernetes", stamped("kubernetes", [ran("quick", 0)]), cluster=other_cluster)
        assert await look(tail, history) == [("quick", "succeeded")]
        go.set()
        await storing
    assert await look(tail, history) == [("slow", "succeeded")]


async def test_a_commit_notifies_the_channel_with_the_clusters_name(history, database_url):
    heard = []
    async with open_history(database_url) as other:
        await other.connection.add_listener("alloclog", lambda *arguments: heard.append(arguments[-1]))
        await history.add("kubernetes", ran("p", 0))
        assert await until(lambda: heard) == ["test"]


async def test_the_command_outlasts_an_outage_needs_no_notification_and_ends_whole(
    history, database_url, postgres, alloclog, tmp_path, monkeypatch
):
    async def silent(*_):
        pass

    monkeypatch.setattr("listener.store.clusters.announce", silent)
    async with Proxy(postgres.port) as proxy:
        environment = alloclog._environment(
            {"ALLOCLOG_DATABASE_URL": database_url.replace(f":{postgres.port}/", f":{proxy.port}/")}
        )
        processes = {}

        def all_show(text, stream="out"):
            return all(text in (tmp_path / f"{style}.{stream}").read_text() for style in processes)

        try:
            for style in ("table", "json", "csv"):
                with (tmp_path / f"{style}.out").open("w") as out, (tmp_path / f"{style}.err").open("w") as err:
                    command = [*COMMAND, "tail", "--state", "failed", "--format", style]
                    processes[style] = subprocess.Popen(command, env=environment, stdout=out, stderr=err)  # noqa: ASYNC220
            await until(lambda: all_show("Waiting", "err"))
            await history.add("kubernetes", ran("fine", 0), ran("=first\x1b", 0, 3))
            await until(lambda: all_show("first"))
            await proxy.close()
            await history.add("kubernetes", ran("second", 0, 4))
            await until(lambda: all_show("trying again", "err"))
            await proxy.open()
            await until(lambda: all_show("second"))
            for process in processes.values():
                process.send_signal(signal.SIGINT)
            assert [await asyncio.to_thread(process.wait, 60) for process in processes.values()] == [0, 0, 0]
        finally:
            for process in processes.values():
                process.kill()
                process.wait()
    printed = {style: (tmp_path / f"{style}.out").read_text() for style in processes}
    assert [(row["job"], row["exit_code"]) for row in json.loads(printed["json"])] == [("=first\x1b", 3), ("second", 4)]
    assert [row["job"] for row in csv.DictReader(io.StringIO(printed["csv"]))] == ["'=first\\x1b", "second"]
    assert len(printed["table"].splitlines()) == 3
    assert "\x1b" not in "".join(printed.values())
