"""Listing, and telling a gap from none, on a server whose buffer is short."""

import pytest

from listener.model import times
from listener.model.entries import Form, Listing, Progress, Revision
from listener.sources.nomad.follow.session import Session
from tests.sources.nomad.followers import Feed, attempting, follower_of, overflow, recording, register
from tests.support.waiting import until
from tools.lab.nomad import NomadLab


async def test_the_first_listing_gives_old_work_in_full_and_survives_an_interruption(tmp_path):
    class Interrupted(Feed):
        async def put(self, entries):
            await super().put(entries)
            if self.cursor and self.cursor.owed is not None and not interruptions:
                interruptions.append(self.objects("Allocation"))
                raise InterruptedError

    interruptions = []
    async with NomadLab(tmp_path, event_buffer_size=1) as lab:
        await lab.run("old", count=3)
        await until(lambda: _all_complete(lab, "old", 3))
        await lab.run("empty", count=0)
        feed = Interrupted()
        with pytest.raises(InterruptedError):
            await follower_of(lab.url, {"page_size": 2}).follow(feed)
        async with recording(lab.url, feed):
            ids = sorted(stub["ID"] for stub in await lab.allocations("old"))
    assert interruptions == [[]]
    assert sorted(a["ID"] for a in feed.allocations("old") if a["Metrics"] and a["AllocatedResources"]) == ids
    assert feed.has_job("old")
    assert feed.objects("Node")
    assert [(listing.ids, listing.namespaces) for listing in feed.listings("Allocation")] == [(ids, None)] * 2
    assert [listing.kind for listing in feed.of(Listing)[:3]] == ["Job", "Node", "Allocation"]
    assert (len(feed.spans), feed.gap_reasons()) == (1, [])


async def _all_complete(lab, job, count):
    return [stub["ClientStatus"] for stub in await lab.allocations(job)] == ["complete"] * count


async def test_pages_of_jobs_miss_none_whatever_their_names(short_lab):
    # Nomad's page token sorts `a.x` after `a-b.x`, while its table has them the other way round.
    for namespace in ("a", "a-b"):
        await short_lab.create_namespace(namespace)
        for job in ("x", "x/summary", "x//y", "zé?#"):
            await short_lab.run(job, namespace=namespace, count=0)
    await overflow(short_lab, "paged")
    async with recording(short_lab.url, timing={"page_size": 3}) as feed:
        jobs = await short_lab.get("/v1/jobs", namespace="*")
    assert feed.listings("Job")[0].ids == sorted(f"{job['Namespace']}/{job['ID']}" for job in jobs)
    assert feed.has_job("zé?#")
    assert not any(feed.reports)


async def test_a_cursor_older_than_the_buffer_is_a_gap_that_a_listing_repairs(short_lab, name):
    await register(short_lab, f"{name}-kept")
    await register(short_lab, f"{name}-purged")
    async with recording(short_lab.url) as feed:
        pass
    missed_from = times.now()
    await register(short_lab, name)
    await short_lab.stop_job(f"{name}-purged", purge=True)
    missed_to = times.now()
    await overflow(short_lab, name)
    known = len(feed.entries)
    async with recording(short_lab.url, feed):
        pass
    (_, lost), (found, _) = feed.spans
    assert lost < missed_from < missed_to < found
    assert feed.gap_reasons() == ["Nomad's event buffer no longer reached back to the cursor"]
    assert feed.has_job(name)
    ids = feed.listings("Job")[-1].ids
    assert (f"default/{name}-kept" in ids, f"default/{name}-purged" in ids) == (True, False)
    later = feed.entries[known:]
    assert not [entry for entry in later if isinstance(entry, Revision) and entry.id.endswith("-kept")]
    assert [type(entry) for entry in later if not isinstance(entry, Revision)][:4] == [Listing] * 3 + [Progress]
    assert not feed.resets


async def test_a_quiet_cluster_has_no_gap_though_the_cursor_left_the_buffer(short_lab, name):
    await register(short_lab, name)
    async with recording(short_lab.url) as feed:
        pass
    for number in range(15):
        await short_lab.put(f"/v1/node/pool/{name}-{number}", {"Name": f"{name}-{number}"})
    async with recording(short_lab.url, feed):
        pass
    assert len(feed.spans) == 1


async def test_a_namespace_created_later_is_followed_without_a_gap(short_lab, name):
    await register(short_lab, f"{name}-before")
    async with recording(short_lab.url) as feed:
        await short_lab.create_namespace(name)
        await register(short_lab, name, namespace=name)
        await feed.caught_up()
    assert feed.has_job(name)
    assert (len(feed.spans), any(feed.reports)) == (1, False)


@pytest.mark.parametrize("covered", [True, False])
async def test_a_namespace_noticed_late_is_replayed_or_else_a_gap(short_lab, name, covered, monkeypatch):
    await register(short_lab, f"{name}-before")
    async with recording(short_lab.url) as feed:
        monkeypatch.setattr(Session, "_compare_namespaces", lambda *_: None)
        created = times.now()
        await short_lab.create_namespace(name)
        await register(short_lab, name, namespace=name)
        await (register if covered else overflow)(short_lab, f"{name}-after")
        await until(lambda: feed.has_job(f"{name}-after" if covered else f"{name}-after-4"))
        assert not feed.has_job(name)
    monkeypatch.undo()
    async with recording(short_lab.url, feed):
        assert feed.has_job(name)
    assert [("namespace" in reason) for reason in feed.gap_reasons()] == ([] if covered else [True])
    assert covered or feed.spans[0][1] <= created


async def test_named_namespaces_narrow_what_is_recorded_and_claimed(short_lab, name):
    chosen = (f"{name}-1", f"{name}-2")
    for namespace in chosen:
        await short_lab.create_namespace(namespace)
        await register(short_lab, "old", namespace=namespace)
    async with recording(short_lab.url, namespaces=chosen) as feed:
        await register(short_lab, "new", namespace=chosen[0])
        await until(lambda: feed.has_job("new"))
    await short_lab.run(name, count=0)
    async with attempting(short_lab.url, feed, namespaces=chosen):
        await short_lab.run("newer", namespace=chosen[1], count=0)
        await until(lambda: feed.has_job("newer"))
    assert {job["Namespace"] for job in feed.objects("Job") + feed.objects("Job", Form.STUB)} == set(chosen)
    assert feed.listings("Job")[0].namespaces == list(chosen)


async def test_following_more_namespaces_than_before_lists_them_after_a_gap(short_lab, name):
    await short_lab.create_namespace(name)
    await register(short_lab, name)
    await overflow(short_lab, name)
    async with recording(short_lab.url, namespaces=(name,)) as feed:
        assert not feed.has_job(name)
    async with recording(short_lab.url, feed):
        assert feed.has_job(name)
    assert feed.gap_reasons() == ["the recorded namespaces changed"]


async def test_an_unreadable_cursor_is_a_gap_and_no_reset(short_lab):
    feed = Feed()
    await feed.put([Progress("events", '{"version":99}', 1, 2)])
    async with attempting(short_lab.url, feed):
        await until(feed.gap_reasons)
    assert (feed.gap_reasons(), feed.resets) == (["the cursor was unreadable"], [])


@pytest.mark.parametrize("case", ["came and went", "came and went before another came", "was known"])
async def test_work_in_a_namespace_that_was_deleted_unobserved_is_a_gap(quiet_lab, name, case):
    await register(quiet_lab, f"{name}-before")
    if case == "was known":
        await quiet_lab.create_namespace(name)
    async with recording(quiet_lab.url) as feed:
        pass
    missed = times.now()
    if case != "was known":
        await quiet_lab.create_namespace(name)
    await quiet_lab.run("hidden", namespace=name, count=0)
    await quiet_lab.stop_job("hidden", namespace=name, purge=True)
    await quiet_lab.delete(f"/v1/namespace/{name}")
    if case == "came and went before another came":
        await quiet_lab.create_namespace(f"{name}-other")
    await register(quiet_lab, f"{name}-after")
    async with recording(quiet_lab.url, feed):
        assert not feed.has_job("hidden")
    assert ["namespace" in reason for reason in feed.gap_reasons()] == [True]
    assert feed.spans[0][1] <= missed


@pytest.mark.parametrize("running", [False, True])
async def test_namespaces_that_change_and_hide_nothing_leave_no_gap(quiet_lab, name, running):
    await quiet_lab.create_namespace(f"{name}-idle")
    await register(quiet_lab, f"{name}-before")

    async def change():
        await register(quiet_lab, f"{name}-first")
        await quiet_lab.create_namespace(name)
        await register(quiet_lab, name, namespace=name)
        await quiet_lab.delete(f"/v1/namespace/{name}-idle")
        await register(quiet_lab, f"{name}-last")

    async with recording(quiet_lab.url) as feed:
        if running:
            await change()
            await feed.caught_up()
    if not running:
        await change()
    async with recording(quiet_lab.url, feed):
        assert feed.has_job(name)
    assert (feed.gap_reasons(), len(feed.spans)) == ([], 1)
