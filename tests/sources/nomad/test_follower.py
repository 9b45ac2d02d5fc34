"""Following a healthy Nomad, through a network that may not be."""

import pytest

from listener.model import times
from listener.model.entries import Form, Listing, Progress, Reject, Revision
from listener.sources.nomad.intake import KINDS
from listener.streams.feed import LogRequest
from tests.sources.nomad.followers import Feed, attempting, follower_of, recording
from tests.support.logs import log_of
from tests.support.waiting import until
from tools.lab.processes import free_port
from tools.lab.proxy import Proxy


async def test_all_five_topics_arrive_masked(lab, name):
    async with recording(lab.url) as feed:
        await lab.run(name, "sleep 600", type="service", env={"PASSWORD": "hunter2-canary"})
        await until(lambda: feed.allocations(name, "running") and feed.revisions("Deployment"))
        await lab.stop_job(name)
        await until(lambda: feed.allocations(name, "complete"))
    assert {revision.kind for revision in feed.of(Revision)} == set(KINDS)
    assert not any(b"hunter2-canary" in revision.payload for revision in feed.of(Revision))
    assert (feed.reports, feed.of(Reject), len(feed.spans), feed.gap_reasons()) == ([None], [], 1, [])


async def test_an_allocation_that_only_a_plan_shows_is_put(lab, name):
    async with recording(lab.url) as feed:
        await lab.run(name)
        first = (await until(lambda: feed.allocations(name)))[0]
        await until(lambda: feed.allocations(name, "complete"))
    assert (first["ClientStatus"], first["ModifyIndex"]) == ("pending", first["CreateIndex"])


async def test_a_purge_of_a_running_job_arrives_as_its_deletion(lab, name):
    async with recording(lab.url, timing={"reconcile": 0.3}) as feed:
        await lab.run(name, "sleep 600")
        running = await lab.wait_for(name, "running")
        await lab.stop_job(name, purge=True)
        await until(lambda: any(job["ID"] == name for job in feed.objects("Job", Form.DELETED)))
        await until(
            lambda: (
                (last := feed.listings("Allocation")[-1]).position > running["ModifyIndex"]
                and running["ID"] not in last.ids
            )
        )


async def test_every_put_of_frames_ends_with_progress(lab, name):
    class Batches(Feed):
        async def put(self, entries):
            puts.append(entries)
            await super().put(entries)

    puts = []
    async with recording(lab.url, Batches()) as feed:
        puts.clear()
        await lab.run(name)
        await until(lambda: feed.allocations(name, "complete"))
    assert all(isinstance(entries[-1], Progress) for entries in puts)


async def test_reconciling_names_all_ids_and_repeats_no_object(lab, name):
    await lab.run(name)
    done = await lab.wait_for(name, "complete")
    async with recording(lab.url, timing={"reconcile": 0.1}) as feed:
        feed.entries.clear()
        await until(lambda: len(feed.listings("Allocation")) >= 2)
    assert done["ID"] in feed.listings("Allocation")[-1].ids
    assert not [stub for stub in feed.objects("Allocation", Form.STUB) if stub["ModifyIndex"] <= done["ModifyIndex"]]


async def test_a_quick_restart_of_the_follower_needs_no_listing_and_leaves_no_gap(lab, name):
    async with recording(lab.url) as feed:
        pass
    await lab.run(name, "exit 3")
    await lab.wait_for(name, "failed")
    async with recording(lab.url, feed):
        assert feed.allocations(name, "pending")
        assert feed.allocations(name, "failed")
    assert (len(feed.spans), len(feed.of(Listing))) == (1, 3)


async def test_the_frame_at_the_cursor_comes_again_as_the_same_revisions(lab):
    def keys():
        return {(r.kind, r.id, r.position, r.form, r.digest) for r in feed.of(Revision) if r.position <= index}

    async with Proxy(lab.agents[0].port) as proxy, recording(proxy.url) as feed:
        index = feed.cursor.places["*"].index
        before, count = keys(), len(feed.of(Revision))
        await proxy.cut()
        await until(lambda: len(feed.of(Revision)) > count)
        await feed.caught_up()
    assert (keys(), len(feed.spans)) == (before, 1)


async def test_a_frozen_connection_proves_nothing_until_it_thaws(lab, name):
    async with Proxy(lab.agents[0].port) as proxy, recording(proxy.url) as feed:
        proxy.freeze()
        await lab.run(name)
        submitted = times.now()
        await lab.wait_for(name, "complete")
        finished = times.now()
        proxy.thaw()
        await feed.caught_up()
    seen = Feed()
    for entry in feed.entries:
        await seen.put([entry])
        assert seen.proven < submitted or seen.has_job(name)
        assert seen.proven < finished or seen.allocations(name, "complete")
    assert len(feed.spans) == 1


async def test_a_dead_socket_is_given_up_by_a_deadline(lab, name):
    async with Proxy(lab.agents[0].port) as proxy, recording(proxy.url, timing={"silence": 1.5}) as feed:
        proxy.freeze(new_too=False)
        await lab.run(name)
        await feed.problem("was silent for")
        await until(lambda: feed.allocations(name, "complete"))
    assert len(feed.spans) == 1


async def test_a_closed_port_is_named_without_its_password_and_the_next_address_is_used(lab):
    closed = free_port()
    async with recording(f"http://user:hunter2@127.0.0.1:{closed}, {lab.url}") as feed:
        assert feed.reports == [f"cannot connect to http://127.0.0.1:{closed}: connection refused", None]


async def test_a_failing_feed_ends_following_with_its_own_exception(lab):
    class FullDisk(Feed):
        async def put(self, entries):
            raise OSError("no space left")

    feed = FullDisk()
    with pytest.raises(OSError, match="no space left"):
        await follower_of(lab.url).follow(feed)
    assert not any(feed.reports)


async def test_an_unknown_region_is_named(lab):
    async with attempting(lab.url, region="mars") as feed:
        await feed.problem("knows no region 'mars'")
    assert None not in feed.reports


async def test_tls_spoken_to_a_plain_port_is_named(lab):
    (finding,) = await follower_of(lab.url.replace("http:", "https:")).check()
    assert "use http://" in finding.detail


async def test_log_tails_are_cut_to_size_until_they_are_gone(lab, name):
    await lab.run(name, "printf 'é%.0s' $(seq 100); echo boom >&2; exit 1")
    failed = await lab.wait_for(name, "failed")
    follower = follower_of(lab.url)

    def fetch(task="main"):
        return log_of(follower, LogRequest(failed["ID"], failed["Name"], "default", task, "run", 11))

    async def gone():
        return await fetch() == "gone"

    async def written():
        return await fetch() == {"stdout": "é" * 5, "stderr": "boom\n"}

    await until(written)
    assert await fetch("other") == "gone"
    await lab.stop_job(name, purge=True)
    await until(gone)


async def test_a_log_that_runs_share_is_not_taken_for_that_of_a_run_long_past(lab, name):
    await lab.run(name, "echo boom >&2; exit 1")
    failed = await lab.wait_for(name, "failed")

    def fetch(ended_at):
        return log_of(follower_of(lab.url), LogRequest(failed["ID"], "", "default", "main", "run", 99, ended_at))

    started_at = times.from_text(failed["TaskStates"]["main"]["StartedAt"])
    assert await fetch(started_at - times.MINUTE) == "superseded"
    assert "stderr" in await fetch(started_at + 1)


async def test_log_tails_out_of_reach_are_worth_another_try():
    with pytest.raises(OSError, match="connection refused"):
        await follower_of(f"http://127.0.0.1:{free_port()}").fetch_logs(LogRequest("a", "a", "default", "t", "r", 9))


async def test_check_finds_a_healthy_cluster_in_order(lab):
    findings = await follower_of(lab.url).check()
    assert [(f.subject, f.ok) for f in findings] == [
        (s, True) for s in ("address", "token", "stream", "listing", "logs")
    ]


async def test_check_names_a_misspelt_namespace(lab):
    findings = await follower_of(lab.url, namespaces=("defualt",)).check()
    assert [f.detail for f in findings if not f.ok] == ["there is no namespace 'defualt': check `namespaces`"]
