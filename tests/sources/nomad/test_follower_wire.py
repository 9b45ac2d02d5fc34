"""What only an imitation can show: other versions' errors, a lagging server, heartbeats, damaged lines."""

import asyncio

import aiohttp
import pytest

from listener.model import times
from listener.model.entries import Reject
from listener.model.times import SECOND
from listener.sources.nomad.follow.api import Timing
from listener.sources.nomad.follow.continuity import Place, Probe, Replay, SubscriptionProof
from tests.sources.nomad.fake import FakeNomad, frame
from tests.sources.nomad.followers import attempting, recording
from tests.support.waiting import until

STREAM = "/v1/event/stream"


@pytest.fixture
async def fake():
    async with FakeNomad() as server:
        yield server


async def recorded_up_to_50(fake):
    fake.head, fake.opening = 50, b"{}\n" + frame("fifty", 50)
    async with recording(fake.url) as feed:
        await until(lambda: feed.cursor.places["*"].index == 50)
    return feed


@pytest.mark.parametrize("status", [200, 403, 500])
async def test_plain_text_that_denies_access_names_the_token(fake, status):
    fake.errors[STREAM] = status, "Permission denied for s3cret"
    async with attempting(fake.url, token="s3cret") as feed:
        assert "s3cret" not in await feed.problem("refuses the token")
    assert (None in feed.reports, feed.entries) == (False, [])


async def test_bare_text_in_the_stream_is_a_problem_and_no_record(fake):
    async with recording(fake.url) as feed:
        fake.send(b"event dropped from buffer", None)
        await feed.problem("ended the stream: event dropped from buffer")
        await feed.caught_up()
    assert (feed.of(Reject), len(feed.spans)) == ([], 1)


async def test_half_a_frame_is_neither_kept_nor_quoted(fake):
    async with recording(fake.url) as feed:
        fake.send(frame("s3cret", 2)[:-20], None)
        assert await feed.problem("ended the stream") == f"{fake.url} ended the stream"
    assert not feed.of(Reject)


async def test_a_huge_line_cut_inside_a_character_arrives_whole_and_a_bad_one_spares_its_neighbours(fake):
    line = frame("huge", 3, Name="é" * 1_500_000)
    cut = line.index("é".encode()) + 1_000_001
    async with recording(fake.url) as feed:
        fake.send(frame("before", 2), b'{"Index": oops\n', line[:cut], line[cut:])
        await until(lambda: feed.has_job("huge"))
    assert [len(job.get("Name", "")) for job in feed.objects("Job")] == [0, 1_500_000]
    assert len(feed.of(Reject)) == 1


async def test_a_server_that_is_catching_up_is_waited_for(fake):
    feed = await recorded_up_to_50(fake)
    fake.head, fake.opening = 60, b"{}\n" + frame("eight", 8)
    async with attempting(fake.url, feed, {"replay": 60}):
        await until(lambda: feed.has_job("eight"))
        assert feed.cursor.places["*"].index == 50
        fake.send(frame("fifty", 50), frame("sixty", 60))
        await feed.caught_up()
    assert fake.asked(STREAM)[-1].query["index"] == "50"
    assert (len(feed.spans), feed.resets) == (1, [])


async def test_a_server_that_stays_behind_is_left_for_the_next(fake):
    feed = await recorded_up_to_50(fake)
    fake.head, fake.opening = 60, b"{}\n" + frame("eight", 8)
    async with FakeNomad() as current:
        current.head, current.opening = 60, b"{}\n" + frame("fifty", 50) + frame("sixty", 60)
        async with recording((fake.url, current.url), feed, {"replay": 1}):
            await feed.problem(f"{fake.url} lags behind")
    assert (len(feed.spans), feed.resets) == (1, [])


async def test_an_empty_buffer_is_a_gap_if_the_tables_have_moved(fake):
    feed = await recorded_up_to_50(fake)
    fake.head, fake.opening = 60, b"{}\n"
    async with recording(fake.url, feed, {"replay": 0.1}):
        assert (len(feed.gap_reasons()), feed.resets) == (1, [])


async def test_a_second_frame_at_the_cursors_index_is_not_skipped(fake):
    feed = await recorded_up_to_50(fake)
    fake.opening += frame("twin", 50)
    async with recording(fake.url, feed):
        await until(lambda: feed.has_job("twin"))
    assert len(feed.spans) == 1


@pytest.mark.parametrize("keys", [["first"], ["second"]])
async def test_other_events_at_the_cursor_mean_a_restore_or_with_new_keys_a_wipe(fake, keys):
    fake.tables["nodes"] = [{"ID": "node", "CreateIndex": 2, "ModifyIndex": 2, "Meta": {}}]
    feed = await recorded_up_to_50(fake)
    fake.head, fake.keys, fake.opening = 60, keys, b"{}\n" + frame("eight", 8) + frame("other", 50) + frame("next", 60)
    async with recording(fake.url, feed, {"key_overlap": 0}):
        assert [wiped for _, wiped in feed.resets] == [keys == ["second"]]


async def test_rotated_keys_alone_are_no_wipe(fake):
    fake.tables["nodes"] = [{"ID": "node", "CreateIndex": 2, "ModifyIndex": 2, "Meta": {}}]
    feed = await recorded_up_to_50(fake)
    fake.keys = ["second"]
    async with recording(fake.url, feed, {"key_overlap": 0}):
        assert (feed.resets, len(feed.spans)) == ([], 1)


async def test_the_stream_is_read_while_a_listing_fails_and_nothing_is_claimed(fake):
    fake.tables["nodes"] = [{"ID": "node", "CreateIndex": 1, "ModifyIndex": 1}]
    fake.errors["/v1/node/node"] = 500, "rpc error: busy"
    async with attempting(fake.url) as feed:
        await feed.problem("cannot list: ")
        fake.send(frame("meanwhile", 2))
        await until(lambda: feed.has_job("meanwhile"))
        assert feed.cursor is None
        fake.errors.clear()
        await feed.caught_up()
    assert (len(fake.asked(STREAM)), feed.reports[-1]) == (1, None)


async def test_heartbeats_prove_a_stream_whose_tables_change_without_events(fake):
    async with recording(fake.url, timing={"heartbeat": 3600, "probe": 0.05, "settle": 0}) as feed:
        fake.head, moved = 70, times.now()
        asked = len(fake.asked("/v1/jobs"))
        await until(lambda: len(fake.asked("/v1/jobs")) > asked + 3)
        assert feed.proven < moved
        fake.send(b"{}\n")
        await until(lambda: feed.proven > moved and feed.cursor.places["*"].settled == 70)


def test_a_heartbeat_counts_for_no_more_than_when_it_must_have_been_sent():
    proof, moving = SubscriptionProof(Place(5), 1000 * SECOND, Timing()), [Probe(2000 * SECOND, 2001 * SECOND, 9)]
    proof.heartbeat(now=2000 * SECOND)
    proof.probed(moving)
    proof.probed(moving)
    assert (proof.proven, proof.place.reach) == (1030 * SECOND, 5)


def test_a_heartbeat_in_the_middle_of_a_backlog_counts_for_nothing():
    proof, moving = SubscriptionProof(Place(5), 1000 * SECOND, Timing()), [Probe(2000 * SECOND, 2001 * SECOND, 9)]
    proof.heartbeat(now=2000 * SECOND)
    proof.probed(moving)
    proof.discard_heartbeats()
    proof.probed(moving)
    assert proof.proven == 0


async def test_a_login_goes_beside_the_token_and_a_proxys_page_is_not_quoted(fake):
    fake.errors["/v1/nodes"] = 502, "<html>bad gateway</html>"
    async with attempting(fake.url, token="s3cret", http_auth="user:pa:ss") as feed:
        assert await feed.problem("answered") == f"{fake.url} answered 502"
    headers = fake.requests[0].headers
    assert (headers["X-Nomad-Token"], headers["Authorization"]) == ("s3cret", "Basic dXNlcjpwYTpzcw==")


async def test_a_healthy_stream_outlasts_aiohttps_limit_on_a_whole_request(fake, monkeypatch):
    monkeypatch.setattr(aiohttp.client, "DEFAULT_TIMEOUT", aiohttp.ClientTimeout(total=0.5))  # Really five minutes.
    async with recording(fake.url) as feed:
        for index in range(2, 12):
            await asyncio.sleep(0.25)
            fake.send(frame(f"job-{index}", index))
        await until(lambda: feed.has_job("job-11"))
    assert (set(feed.reports), feed.gap_reasons(), len(feed.spans)) == ({None}, [], 1)


async def test_heartbeats_prove_nothing_of_a_stream_that_lacks_the_newest_evaluation(fake):
    async with recording(fake.url, timing={"heartbeat": 3600, "probe": 0.05, "settle": 0}) as feed:
        fake.tables["evaluations"] = [{"ID": "unseen", "CreateIndex": 70, "ModifyIndex": 70}]
        fake.head, moved = 70, times.now()
        fake.send(b"{}\n")
        asked = len(fake.asked("/v1/jobs"))
        await until(lambda: len(fake.asked("/v1/jobs")) > asked + 8)
        assert feed.proven < moved


def test_only_the_known_frame_joins_a_stream_since_a_restore_can_reuse_the_indexes_after_it():
    proof = SubscriptionProof(Place(5, ("known",), settled=9), 0, Timing())
    proof.frame(7, "of another history")
    assert proof.replay is Replay.SKIPPED
