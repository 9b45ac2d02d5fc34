"""Answers that a real apiserver gives only under load or by bad luck."""

import asyncio
import json

import aiohttp
import pytest
from aiohttp import web

from listener.model import times
from listener.model.entries import Listing, Progress, Reject
from tests.sources.kubernetes.follower_support import (
    ScriptedServer,
    connected,
    line,
    listed,
    pod,
    problem,
    recording,
    streamed,
    versions,
)
from tests.support.waiting import until

PATIENT = {"watch": (60, 60)}


@pytest.fixture
async def server(tmp_path):
    async with ScriptedServer(tmp_path, prefix="/k8s/clusters/c-1") as server:
        yield server


@pytest.mark.parametrize("inside", [True, False])
async def test_410_leads_to_a_gap_and_a_list_without_the_vanished_pod(server, inside):
    gone = {"kind": "Status", "code": 410, "reason": "Expired"}
    server.lists = [listed(8, [pod("a", 5), pod("b", 6)]), listed(10, [pod("b", 6)])]
    server.watches = [streamed(line("ERROR", gone)) if inside else web.json_response(gone, status=410)]
    async with recording(server.kubeconfig) as feed:
        await until(feed.gap_reasons)
    assert [list(listing.each_id()) for listing in feed.of(Listing)] == [["a", "b"], ["b"]]


async def test_an_expired_continue_token_starts_the_list_over(server):
    expired = web.json_response({"code": 410, "metadata": {"continue": "inconsistent"}}, status=410)
    server.lists = [listed(8, [pod("a", 5)], "next"), expired, listed(10, [pod("b", 9)])]
    async with recording(server.kubeconfig) as feed:
        await connected(feed, "pods")
    assert [(listing.position, listing.ids) for listing in feed.of(Listing)] == [(10, ["b"])]
    assert "inconsistent" not in [query.get("continue") for _, query in server.asked]


async def test_a_bookmark_moves_only_the_cursor_and_never_back(server):
    bookmarks = [{"kind": "Pod", "metadata": {"resourceVersion": v}, "spec": {"containers": None}} for v in ("12", "7")]
    server.version = 12
    server.watches = [streamed(*(line("BOOKMARK", bookmark) for bookmark in bookmarks))]
    async with recording(server.kubeconfig, timing=PATIENT) as feed:
        await until(lambda: server.cursors() == ["10", "12"])
    assert {type(entry) for entry in feed.entries} == {Listing, Progress}


async def test_a_huge_line_cut_inside_a_character_is_kept_whole_beside_a_bad_one(server):
    large = {**pod("large", 11), "status": {"message": "é" * (3 * 2**19)}}
    data = line("ADDED", large)
    cut = data.index("é".encode(), 2**20) + 1
    server.version = 11
    server.watches = [streamed(b"not json\n" + data[:cut], lambda: asyncio.sleep(0.05), data[cut:])]
    async with recording(server.kubeconfig, timing=PATIENT) as feed:
        [revision] = await until(lambda: versions(feed, "large"))
    assert json.loads(revision.payload)["status"] == large["status"]
    assert len(feed.of(Reject)) == 1


async def test_retry_after_is_obeyed(server):
    server.watches = [web.Response(status=429, text="Too many requests", headers={"Retry-After": "1"})]
    async with recording(server.kubeconfig, timing=PATIENT) as feed:
        await connected(feed, "pods")
    refused, accepted = (at for at, query in server.asked if "watch" in query)
    assert accepted - refused >= times.SECOND
    assert len(feed.of(Listing)) == 1


async def test_an_early_end_resumes_from_the_last_whole_line_and_claims_no_more(server):
    future = pod("a", 11, creationTimestamp="2199-01-01T00:00:00Z")
    server.version = 50
    server.watches = [streamed(line("ADDED", future), line("ADDED", pod("b", 12))[:30])]
    async with recording(server.kubeconfig, timing=PATIENT) as feed:
        await until(lambda: server.cursors() == ["10", "11"])
    assert feed.last("pods").until == feed.of(Listing)[0].at
    assert (feed.gap_reasons(), feed.of(Reject)) == ([], [])


async def test_a_backlog_that_lasts_until_the_timeout_is_not_skipped(server):
    server.version = 50
    server.watches = [streamed(lambda: asyncio.sleep(1), line("ADDED", pod("a", 11)))]
    async with recording(server.kubeconfig, timing={"watch": (1, 1)}):
        await until(lambda: len(server.cursors()) > 1)
    assert server.cursors()[:2] == ["10", "11"]


async def test_a_false_403_costs_no_gap_and_no_message_shows_the_token(server):
    denied = {"code": 403, "message": "canary-token is\nforbidden"}
    server.watches = [web.json_response(denied, status=403) for _ in range(3)]
    async with recording(server.kubeconfig) as feed:
        assert "(token) is forbidden" in await problem(feed, "pods", "403")
        await connected(feed, "pods")
    assert feed.gap_reasons() == []


@pytest.mark.parametrize("status", [400, 410, 500])
async def test_a_server_that_cannot_list_the_past_gets_a_gap_and_not_endless_retries(server, status):
    server.lists = [listed(8), web.json_response({"code": status}, status=status)]
    server.watches = [streamed(line("ERROR", {"code": 410, "message": "too old resource version: 8 (10)"}))]
    async with recording(server.kubeconfig) as feed:
        await until(feed.gap_reasons)
    assert server.asked[2][1]["resourceVersionMatch"] == "Exact"


@pytest.mark.parametrize("came_and_went", [False, True])
async def test_an_interrupted_proof_that_nothing_changed_goes_on_from_its_last_step(server, came_and_went):
    server.version = 70
    interrupted = [listed(70), *map(listed, range(8, 59)), web.json_response({"code": 503}, status=503)]
    rest = [listed(58), listed(59, [pod("brief", 59)])] if came_and_went else map(listed, range(58, 70))
    server.lists = [listed(8), *interrupted, listed(70), *rest, listed(70)]
    server.watches = [streamed(line("ERROR", {"code": 410, "message": "too old resource version: 8 (70)"}))] * 2
    async with recording(server.kubeconfig, timing=PATIENT) as feed:
        await until(lambda: len(server.cursors()) == 3)
    assert server.cursors() == ["8", "58", "70"]
    assert len(feed.gap_reasons()) == came_and_went


async def test_a_change_that_was_held_up_proves_only_the_time_that_it_carries(server):
    made = []

    async def held_up(request):
        made.append(times.now())
        late = pod("late", 11, creationTimestamp=times.to_datetime(made[0]).isoformat())
        return await streamed(lambda: asyncio.sleep(0.1), line("ADDED", late))(request)

    server.version = 50
    server.watches = [held_up]
    async with recording(server.kubeconfig, timing=PATIENT) as feed:
        await until(lambda: versions(feed, "late"))
    assert feed.last("pods").until == made[0]


async def test_a_healthy_watch_outlasts_aiohttps_limit_on_a_whole_request(server, monkeypatch):
    monkeypatch.setattr(aiohttp.client, "DEFAULT_TIMEOUT", aiohttp.ClientTimeout(total=0.5))  # Really five minutes.
    server.watches = [streamed(lambda: asyncio.sleep(2.5), line("ADDED", pod("late", 11)))]
    async with recording(server.kubeconfig, timing=PATIENT) as feed:
        await until(lambda: feed.revisions("Pod"))
    assert ([revision.id for revision in feed.revisions("Pod")], feed.gap_reasons()) == (["late"], [])
