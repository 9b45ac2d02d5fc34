"""The protocol, against a master on loopback."""

import ssl

import pytest

from listener.model.entries import Listing, Progress, Reject
from listener.model.errors import UsageError
from listener.sources.mesos.follow.session import RecordSplitter
from listener.streams.feed import LogRequest
from tests.sources.mesos.fake import record
from tests.sources.mesos.made_up import added, agent, event, framework, life, running, status, subscribed, task, updated
from tests.sources.mesos.support import OUTCOMES, assert_order_is_irrelevant, deliver, follower, listening, reconnect
from tests.support.feed import MemoryFeed, following
from tests.support.logs import log_of
from tests.support.waiting import until
from tools.lab.certificates import Authority
from tools.lab.processes import free_port

HEARTBEAT = {"type": "HEARTBEAT"}
SANDBOX = "/frameworks/f-0000/executors/{}/runs/latest"


async def problem(*masters, **settings):
    async with following(follower(*masters, **settings), MemoryFeed()) as feed:
        return await until(lambda: feed.problems.get("events"), 20)


@pytest.mark.parametrize("size", [1, 2, 7, 1000])
def test_records_are_counted_in_bytes_wherever_the_chunks_end(size):
    records = ['{"é":\n"☃"}'.encode(), b"1", b"{}" * 60]
    stream, splitter = b"".join(map(record, records)), RecordSplitter()
    assert [found for n in range(0, len(stream), size) for found in splitter.feed(stream[n : n + size])] == records


async def test_a_snapshot_of_megabytes_and_a_bad_record_cost_nothing(master):
    master.snapshot = subscribed(*(running(f"t{n}", user="é" * 1000) for n in range(1200)))
    async with listening(master) as feed:
        await deliver(master, [feed], b"{not json", event("OF_THE_FUTURE"), updated("t7", "FINISHED", 5))
    assert (len(feed.revisions("Task")), len(feed.of(Reject)), master.subscriptions) == (1201, 1, 1)


@pytest.mark.parametrize(
    ("junk", "said"), [(b"<html>", "other than RecordIO"), (b"999999999999\n", "limit of 128 MiB")]
)
async def test_broken_framing_keeps_what_came_before_and_leaves_a_gap(master, junk, said):
    async with listening(master) as feed:
        master.write(record(added(task("t"))) + junk)
        [reason] = await until(feed.gap_reasons, 20)
    assert said in reason
    assert len(feed.revisions("Task")) == 1


async def test_a_silent_connection_is_given_up(master):
    master.snapshot["subscribed"]["heartbeat_interval_seconds"] = 0.05
    async with listening(master) as feed:
        assert "gave no answer in time" in (await until(feed.gap_reasons, 20))[0]


async def test_heartbeats_extend_the_coverage(master):
    async with listening(master) as feed:
        await until(lambda: master.send(HEARTBEAT) or len(feed.of(Progress)) > 2, 20)
    first, second, third = feed.of(Progress)[:3]
    assert first.until == second.since < second.until == third.since < third.until
    assert feed.gap_reasons() == []


async def test_the_leader_is_found_past_masters_that_are_down_recovering_or_following(start):
    recovering, other, leader = [await start(login="u:p w") for _ in range(3)]
    recovering.recovering = True
    other.follow(leader)
    async with listening(f"http://127.0.0.1:{free_port()}", recovering, other, http_auth="u:p w"):
        assert leader.subscriptions == 1
    assert "has no leader" in await problem(recovering, http_auth="u:p w")
    leader.follow(other)
    assert "do not agree" in await problem(other, http_auth="u:p w")


async def test_the_login_follows_a_redirect_only_to_a_trusted_host(start):
    other, leader = await start(login="u:hunter2"), await start(login="u:hunter2")
    other.follow(leader, "localhost")
    said = await problem(other.url.replace("//", "//u:hunter2@"))
    assert "trusted_hosts" in said
    assert "hunter2" not in said
    assert set(leader.logins) == {None}
    async with listening(other, http_auth="u:hunter2", trusted_hosts=("local*",)):
        assert leader.subscriptions == 1


async def test_a_missing_or_wrong_login_is_named_and_its_file_can_rotate(start, tmp_path):
    master, file = await start(login="u:new"), tmp_path / "login"
    assert "asks for a login" in await problem(master)
    file.write_text("u:old\n")
    async with following(follower(master, http_auth_file=str(file)), MemoryFeed()) as feed:
        assert "refuses the login" in await until(lambda: feed.problems.get("events"), 20)
        file.write_text("u:new\n")
        await until(lambda: feed.problems["events"] is None, 20)


async def test_tls_is_verified_and_no_redirect_leaves_it(start, tmp_path):
    authority = Authority(tmp_path)
    own, client = authority.server("master"), authority.client("listener")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=authority.certificate)
    context.load_cert_chain(own.certificate, own.key)
    context.verify_mode = ssl.CERT_REQUIRED
    other, leader, plain = await start(tls=context), await start(tls=context), await start()
    other.follow(leader)
    assert "check `ca_cert`" in await problem(other)
    files = {"ca_cert": authority.certificate, "client_cert": client.certificate, "client_key": client.key}
    settings = {name: str(path) for name, path in files.items()} | {"http_auth": "u:p"}
    async with listening(other, **settings):
        assert leader.subscriptions == 1
    other.location = f"{plain.url}/api/v1"
    assert "is not followed" in await problem(other, **settings)
    assert plain.logins == []


@pytest.mark.parametrize(
    ("address", "settings", "said"),
    [
        ("zk://a:2181/mesos", {}, "ZooKeeper"),
        ("a:5050", {}, "is not a URL"),
        ("http://u:hunter2/x@a", {}, "^the Mesos address is not a URL"),
        ("http://a", {"http_auth": "hunter2"}, "user:password$"),
        ("https://a", {"ca_cert": "absent"}, "not a readable CA"),
        ("", {}, "no Mesos address"),
    ],
)
def test_a_wrong_setting_is_refused_at_once(address, settings, said):
    with pytest.raises(UsageError, match=said):
        follower(address, **settings)


async def test_a_gap_is_repaired_from_the_next_snapshot(master, history):
    master.snapshot = subscribed(running("ends"), running("goes"), running("stays"))
    ended = task("ends", status("ends", "RUNNING", 0), status("ends", "FAILED", 9, message="exited with status 1"))
    async with listening(master) as feed:
        await reconnect(master, feed, subscribed(running("stays"), running("new", 5), completed_tasks=[ended]))
    await history.store("mesos", feed.entries)
    assert await history.tuples(OUTCOMES) == [
        ("ends", "failed", "exit_code", False),
        ("goes", "unknown", "unknown", True),
        ("new", "running", None, False),
        ("stays", "running", None, False),
    ]
    [(reason,)] = await history.tuples("SELECT reason FROM gaps WHERE to_at IS NOT NULL")
    assert reason.endswith("ended the stream, and Mesos does not replay events")
    assert await history.one(
        "SELECT count(*) FROM revisions WHERE id LIKE 'stays/%' OR kind <> 'Task' AND id !~ 'marker'"
    ) == (3,)
    await assert_order_is_irrelevant(history)


async def test_after_a_failover_nothing_is_gone_until_the_agents_are_back(master, history):
    master.snapshot = subscribed(running("goes"), running("stays"))
    async with listening(master) as feed:
        await reconnect(master, feed, subscribed(agents=[], frameworks=[], recovered=[agent()["agent_info"]]))
        await deliver(master, [feed], HEARTBEAT)
        await history.store("mesos", feed.entries)
        assert {row[1] for row in await history.tuples(OUTCOMES)} == {"running"}
        back = event("AGENT_ADDED", agent=agent()), event("FRAMEWORK_ADDED", framework=framework())
        await deliver(master, [feed], *back, added(running("stays")), HEARTBEAT)
    await history.store("mesos", feed.entries)
    assert await history.tuples(OUTCOMES) == [("goes", "unknown", "unknown", True), ("stays", "running", None, False)]
    assert feed.resets == []


async def test_a_task_taken_for_gone_is_alive_again_once_a_restarted_listener_sees_it(master, history):
    master.snapshot = subscribed(running("t"))
    async with listening(master) as feed:
        await reconnect(master, feed, subscribed())
    await history.store("mesos", feed.entries)
    assert await history.tuples(OUTCOMES) == [("t", "unknown", "unknown", True)]
    master.snapshot, feed.entries = subscribed(running("t")), []
    async with listening(master, feed=feed):
        await history.store("mesos", feed.entries)
    assert await history.tuples(OUTCOMES) == [("t", "running", None, False)]
    assert await history.tuples("SELECT id FROM failures") == []
    await assert_order_is_irrelevant(history)


async def test_listeners_that_start_at_different_times_name_reused_ids_alike(master, history):
    first = task("t", status("t", "RUNNING", 1), status("t", "FINISHED", 2))
    again = [added(task("t")), updated("t", "RUNNING", 3, container="c2")]
    async with listening(master) as early:
        await deliver(master, [early], *life("t", 1, 2))
        master.snapshot = subscribed(completed_tasks=[first])
        async with listening(master) as late:
            await deliver(master, [early, late], *again)
    versions = [{(r.id, r.position, r.digest) for r in feed.revisions("Task")} for feed in (early, late)]
    assert len(versions[1]) == 3
    assert versions[1] < versions[0]
    # The cursor remembers the first task when a new leader does not.
    master.snapshot = subscribed(task("t", status("t", "RUNNING", 3, container="c2")))
    async with listening(master, feed=late):
        await history.store("mesos", early.entries + late.entries)
    assert await history.tuples(OUTCOMES) == [("t", "succeeded", None, False), ("t", "running", None, False)]


async def test_another_cluster_at_the_address_opens_an_epoch(master):
    async with listening(master) as feed:
        master.snapshot = subscribed(agents=[agent("b-S0")], frameworks=[framework("b-0")])
        master.drop()
        assert await until(lambda: feed.resets, 20) == [("the cluster was wiped", True)]


async def test_what_no_event_tells_of_agents_is_asked_for(master, history):
    master.snapshot = subscribed(agents=[agent(), agent("a-S1"), agent("a-S2")])
    async with listening(master, timing={"agents": 0.05}) as feed:
        master.snapshot = subscribed(
            agents=[
                agent(active=False, deactivated=True, drain_info={"state": "DRAINING"}),
                agent("a-S1", offered_resources=[{}]),
            ]
        )
        await until(lambda: any(listing.ids == ["a-S0", "a-S1"] for listing in feed.of(Listing)), 20)
    await history.store("mesos", feed.entries)
    spans = await history.tuples("SELECT node_id, schedulable, valid_to IS NULL FROM nodes ORDER BY 1, valid_from")
    assert spans == [("a-S0", True, False), ("a-S0", False, True), ("a-S1", True, True), ("a-S2", True, False)]
    assert await history.tuples("SELECT DISTINCT ready FROM nodes") == [(True,)]
    assert len(feed.revisions("Agent")) == 4


async def test_named_frameworks_narrow_what_is_recorded_and_what_is_taken_for_gone(master, history):
    both = [framework(), framework("f-1", "spark")]
    master.snapshot = subscribed(running("a"), running("b", framework_id="f-1"), frameworks=both)
    async with listening(master) as feed:
        master.snapshot = subscribed(running("c"), running("d", framework_id="f-1"), frameworks=both)
    async with listening(master, feed=feed, namespaces=("spark",)):
        await history.store("mesos", feed.entries)
    assert [row[:2] for row in await history.tuples(OUTCOMES)] == [("a", "running"), ("b", "unknown"), ("d", "running")]


async def test_tails_come_from_the_right_sandbox_past_the_agents_page_limit(master, start):
    host = await start()
    long = b"".join(b"%07d\n" % n for n in range(40_000))
    host.files = {SANDBOX.format("t") + "/stderr": long, SANDBOX.format("pod") + "/tasks/m/stdout": b"member\n"}
    member = task("m", status("m", "RUNNING", 0, group="g"), executor_id={"value": "pod"})
    master.snapshot = subscribed(running("t"), member, running("cleaned"), agents=[agent(port=host.port)])
    async with listening(master) as feed:
        requests = [LogRequest(revision.id, "", "", "", "", 100_000) for revision in feed.revisions("Task")]
        tails = [await log_of(feed.follower, request) for request in requests]
        assert tails == [{"stderr": long[-100_000:].decode()}, {"stdout": "member\n"}, "gone"]
        await deliver(master, [feed], updated("t", "FAILED", 1), *life("t", 2, 3, container="c2"))
        assert await log_of(feed.follower, requests[0]) == "gone"


async def test_check_tries_each_master_the_stream_and_an_agent(master, start):
    other, host = await start(), await start(login="u:p")
    other.follow(master)
    master.snapshot = subscribed(running("t"), agents=[agent(port=host.port)])
    findings = await follower(other, f"http://127.0.0.1:{free_port()}").check()
    assert [(f.subject, f.ok) for f in findings] == [
        ("address", True),
        ("address", False),
        ("stream", True),
        ("logs", False),
    ]
    assert "asks for a login" in findings[-1].detail
    host.files = {SANDBOX.format("t") + "/stdout": b""}
    assert all(finding.ok for finding in await follower(master, http_auth="u:p").check())
