"""Limits and holes show, and a page never says "none" of what it can't know."""

import html
import re
from datetime import UTC, datetime

import pytest

from listener.model.entries import Progress
from listener.model.times import SECOND, from_datetime
from listener.store.upkeep.retire import end_streams
from listener.web import forms
from listener.wording.phrases import contrasted
from tests.analysis.stories import Story
from tests.support import payloads
from tests.support.history import recording
from tests.web.site import ALWAYS, BAD_NIGHT, serving


def text_of(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", page.partition("<main")[2])).split())


async def test_every_gap_is_counted_drawn_and_kept_by_a_retired_cluster(history, database_url):
    await history.add("kubernetes", payloads.pod(1, 0, "Failed"))
    start = from_datetime(datetime.fromisoformat(payloads.rfc(0)))
    spans = [Progress("pods", "1", start + n * 20 * SECOND, start + (n * 20 + 10) * SECOND, "lost") for n in range(301)]
    await history.store("kubernetes", spans)
    async with serving(database_url) as site:
        assert len((await site.api("overview", **ALWAYS))["gaps"]) == 301
        inside = {"since": payloads.rfc(32), "until": payloads.rfc(38)}
        for path in ("/", "/failures", "/incidents", "/usage", "/reliability"):
            page = text_of(await site.page(path, **inside))
            assert "The recording has 1 gap in this period" in page, path
            assert "does not cover all of this period" in page, path
        async with history.connection.transaction():
            await history.connection.execute("SET LOCAL search_path = alloclog_data")
            await end_streams(history.connection, "test", 0)
        assert await history.tuples("SELECT stream, gaps FROM streams") == [(None, 300)]
        [own] = (await site.api("health"))["items"]
        assert (own["status"], own["gaps"]) == ("retired", 300)
        assert len(await site.pages("gaps", limit=200)) == 300


async def test_a_period_after_the_recording_draws_nothing(site):
    later = {"cluster": "kubernetes", "since": "2100-01-01"}
    for path, query in (
        ("/node", {"name": "node-gpu"}),
        ("/job", {"namespace": "batch", "name": "dra-tolerate-equal"}),
    ):
        page = await site.page(path, **later, **query)
        assert 'class="gantt"' not in page
        assert "That of kubernetes ends at" in text_of(page)


async def test_runs_that_are_not_drawn_are_counted(history, database_url, monkeypatch):
    monkeypatch.setattr("listener.analysis.pages.gantt._RUNS_OF_A_PAGE", 1)
    crashes = (payloads.container(payloads.terminated(10 * n, 10 * n + 5, 1, run=n), restarts=n) for n in range(60))
    await history.add(
        "kubernetes", *(payloads.pod(n + 1, 10 * n + 5, "Running", c, policy="Always") for n, c in enumerate(crashes))
    )
    async with serving(database_url) as site:
        page = await site.page("/job", cluster="test", namespace="ns", name="p")
    assert len(re.findall(r"<title>main #\d+", page)) == 40
    assert "20 earlier runs, not drawn one by one" in page


async def test_a_node_that_is_gone_or_has_only_devices_is_shown_as_such(history, database_url):
    gone = payloads.node(2, 60, "True") | {"type": "DELETED"}
    await history.add("kubernetes", payloads.node(1, 0, "True"), gone, payloads.pod(3, 600, "Pending"))
    slices = [entry for entry in recording("kubernetes/dra-v1") if getattr(entry, "kind", None) == "ResourceSlice"]
    await history.store("kubernetes", slices, cluster="slices")
    [name] = await history.one("SELECT min(node) FROM node_resources WHERE cluster = 'slices'")
    async with serving(database_url) as site:
        assert "This node was removed" in await site.page("/node", cluster="test", name="one")
        assert (await site.api("node", cluster="slices", name=name))["resources"]
        assert [hit["name"] for hit in (await site.api("search", q=name))["nodes"]] == [name]
        await site.get("/node", cluster="slices", name=name)


async def test_a_node_with_tainted_devices_is_not_free_of_trouble(site):
    assert "<td>devices tainted</td>" in await site.page("/node", cluster="kubernetes", name="node-gpu")


async def test_each_failure_s_link_shows_its_own_message(history, database_url):
    first, second = (payloads.terminated(10 * n, 10 * n + 5, 1, run=n) for n in range(2))
    first["terminated"]["message"], second["terminated"]["message"] = "the first shard is locked", "out of quota"
    await history.add(
        "kubernetes", payloads.pod(1, 15, "Running", payloads.container(second, first, 1), policy="Always")
    )
    async with serving(database_url) as site:
        links = re.findall(r'href="([^"]+)" aria-label="Why', await site.page("/failures", **ALWAYS))
        newer, older = [text_of(await site.page(f"/{html.unescape(link)}")) for link in links]
    assert "The failure that you chose" not in newer
    assert "the first shard is locked" in newer
    assert "the first shard is locked" in older.partition("The verdict below")[0]


async def test_a_winner_is_a_link_and_a_start_is_told_once(site, recorded):
    sql = "SELECT id, preempted_by FROM allocations WHERE cluster = 'nomad' AND preempted_by IS NOT NULL LIMIT 1"
    victim, winner = await recorded.one(sql)
    page = await site.page("/allocation", cluster="nomad", id=victim)
    assert f'<dt>Winner</dt><dd><a href="allocation?cluster=nomad&amp;id={winner}">' in page
    assert page.count("<b>Started</b>") == 1


@pytest.mark.parametrize("changed", [0, 1500, 2999])
def test_long_values_keep_their_difference_in_sight(changed):
    before, after = contrasted("a" * 3000, "a" * changed + "X" + "a" * (2999 - changed), 600)
    assert ("X" in before, "X" in after) == (False, True)
    assert max(len(before), len(after)) < 600


async def test_a_misspelt_name_is_said_to_be_unknown_and_spaces_are_trimmed(site):
    for path in ("/failures", "/allocations", "/incidents", "/reliability"):
        page = text_of(await site.page(path, job="crash-lop", namespace="defualt"))
        assert "No job named crash-lop is recorded. Did you mean crash-loop" in page
        assert "No namespace named defualt is recorded. Did you mean default?" in page
    assert (await site.api("failures", job=" exit-3 "))["total"] == 1
    assert (await site.api("failures", job="exit-3", cause="evicted"))["caveats"]["unknown_names"] == []


@pytest.mark.parametrize(
    ("since", "until", "meant"),
    [
        ("2026-03-01", "2026-03-01", "2026-03-02T00:00:00Z"),
        ("2026-03-01 03:00", "12:00", "2026-03-01T12:00:00Z"),
        ("2026-03-01 23:00", "01:00", "2026-03-02T01:00:00Z"),
        ("2h", "12:00", "12:00"),
        ("", forms.shown_until("2026-03-01"), "2026-03-01+00:00"),
    ],
)
def test_the_form_s_until_is_read_as_people_mean_it(since, until, meant):
    assert forms.address("failures", [("since", since), ("until", until)]).endswith(f"until={meant}")


async def test_an_address_s_until_stays_exclusive(site):
    period = (await site.api("failures", since="2026-03-01", until="2026-03-02"))["period"]
    assert datetime.fromisoformat(period["until"]) == datetime(2026, 3, 2, tzinfo=UTC)


async def test_an_ongoing_incident_says_how_long_it_has_been_quiet(history, database_url, monkeypatch):
    now = int(datetime.now(UTC).timestamp())
    monkeypatch.setattr(payloads, "START", now - 2 * 3600)
    story = Story()
    story.run("over", "node", 0, "KeyError: 'region'")
    story.run("quiet", "node", 100 * 60, "ValueError: no number")
    await story.store(history)
    async with serving(database_url) as site:
        [minutes] = re.findall(r"ongoing, last seen (\d+) min ago", await site.page("/incidents"))
        assert 19 <= int(minutes) < 30


async def test_a_cluster_without_a_listener_is_complete_only_as_far_as_all_its_streams(history, database_url):
    start = from_datetime(datetime.fromisoformat(payloads.rfc(0)))
    ends = {"pods": 10, "events": 50}
    await history.store("kubernetes", [Progress(name, "", start, start + n * SECOND) for name, n in ends.items()])
    async with serving(database_url) as site:
        [own] = (await site.api("health"))["items"]
        assert (own["status"], own["complete_until"]) == ("interrupted", payloads.rfc(10))


async def test_the_health_of_an_imported_export_says_that_it_was_imported(history, database_url):
    await history.import_file(BAD_NIGHT, None)
    async with serving(database_url) as site:
        [gap], [own] = (await site.api("gaps"))["items"], (await site.api("health"))["items"]
    assert gap["to_at"] is None
    assert own["problem"] == "it was imported from an export, and no listener has continued it"


async def test_an_incident_s_blame_gives_way_to_its_suspect_node(history, database_url):
    await history.import_file(BAD_NIGHT, None)
    async with serving(database_url) as site:
        disk, version = [await site.page("/incident", cluster="prod", id=own) for own in ("4bfe802f", "524590d7")]
    assert ">blame: workload; but suspect node lab-2<" in disk
    assert ">blame: workload<" in version
