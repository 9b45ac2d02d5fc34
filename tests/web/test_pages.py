"""What the pages hold, and where their charts put it."""

import html
import re
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from listener.analysis.pages.job import Job
from listener.analysis.pages.paging import Bucket, Period
from listener.model.causes import Cause
from listener.web import charts
from tests.analysis.stories import Story
from tests.support import payloads
from tests.web.site import serving

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
HOUR = timedelta(hours=1)


async def test_a_job_s_chart_marks_versions_and_shades_gaps(site):
    job = {"cluster": "nomad", "namespace": "default"}
    assert re.findall(r">(v\d+)</text>", await site.page("/job", name="deployment-revert", **job)) == ["v1", "v2"]
    page = await site.page("/job", name="crash-loop", **job)
    assert "<title>Gap in events: the event buffer had moved on</title>" in page
    assert "new version" not in page


async def test_a_search_for_a_label_lists_its_allocations(site, recorded):
    sql = "SELECT id, key, value FROM allocations, jsonb_each_text(labels) WHERE value <> '' ORDER BY 2, 3 LIMIT 1"
    own, key, value = await recorded.one(sql)
    answer = await site.get("/search", q=f"{key}={value}")
    assert (answer.url.path, answer.url.query["label"]) == ("/allocations", f"{key}={value}")
    assert own in answer.body


def address_of(words, page):
    return html.unescape(re.search(rf'href="([^"]+)"[^>]*>{words}<', page)[1]).removeprefix("./")


async def test_the_menu_keeps_the_scope_of_a_list(site):
    page = await site.page("/failures", cluster="nomad", since="7d", job="exit-3", cause="exit_code")
    assert address_of("Incidents", page) == "incidents?cluster=nomad&cause=exit_code&since=7d"
    assert address_of("Usage", page) == "usage?cluster=nomad&since=7d"
    assert address_of("Usage", await site.page("/node", cluster="nomad", name="lab-1")) == "usage"


async def test_a_burst_in_a_long_period_fills_the_chart_and_keeps_its_failures(site):
    wide = {"cluster": "nomad", "since": "2020-01-01", "until": "2040-01-01"}
    found = await site.api("overview", **wide)
    assert found["burst"]["step_seconds"] < 60
    counts = [[sum(bucket["causes"].values()) for bucket in each["buckets"]] for each in (found, found["burst"])]
    assert sum(counts[0]) == sum(counts[1]) > 0
    assert "All of them lie within" in await site.page("/", **wide)
    assert "All of them lie within" not in await site.page("/", cluster="nomad")


async def test_a_short_id_in_an_address_leads_to_a_search(site, recorded):
    [own] = await recorded.one("SELECT min(id) FROM allocations WHERE cluster = 'nomad'")
    page = await site.page("/allocation", cluster="nomad", id=own[:8], status=404)
    assert own in await site.page("/" + address_of("Search for it", page))


async def test_a_node_s_devices_are_in_order_and_its_zones_have_units(site):
    page = await site.page("/node", cluster="kubernetes", name="node-gpu")
    assert re.findall(r'title="taint on gpu-(\d+)"', page) == list(map(str, range(11)))
    page = await site.page("/node", cluster="kubernetes", name="node-numa")
    assert 'class="figure">32 GiB</td>' in page


async def test_usage_is_set_against_capacity_and_leads_to_its_jobs(site):
    assert "% of capacity" in await site.page("/usage")
    page = await site.page("/usage", by="job", cluster="nomad")
    assert address_of("crash-loop", page).startswith("job?cluster=nomad&namespace=default&name=crash-loop&since=")


async def test_each_fault_has_a_texture_of_its_own(site):
    patterns = dict(re.findall(r'<pattern id="(\w+)"[^>]*>(.*?)</pattern>', await site.page("/"), re.DOTALL))
    faults = [cause for cause in Cause if cause.is_fault]
    assert len({patterns[cause] for cause in faults}) == len(faults)
    styles = await site.page("/static/causes.css")
    assert all(f"url(#{cause})" in styles for cause in faults)


@pytest.mark.usefixtures("empty_database")
async def test_without_history_the_pages_say_what_to_do_and_create_nothing(database_url, tmp_path):
    for url in (database_url, None):
        async with serving(url, data_dir=tmp_path / "data") as site:
            assert "alloclog run --nomad" in await site.page("/")
            assert "alloclog run" in (await site.api("overview", status=503))["error"]
            await site.get("/readyz")
    assert not (tmp_path / "data").exists()


async def test_objects_without_times_or_a_namespace_are_shown(history, database_url):
    async with serving(database_url) as site:
        assert "alloclog run --nomad" in await site.page("/")
        assert (await site.api("overview"))["causes"] == []
        bare = {"creationTimestamp": None, "namespace": None, "managedFields": None}
        await history.add("kubernetes", payloads.pod(1, 0, "Failed", metadata=bare))
        [own] = (await site.api("allocations"))["items"]
        job = f"cluster=test&namespace={own['namespace'] or ''}"
        for path in ("", "allocations", "usage", f"job?{job}&name=p", f"why?{job}&job=p", "node?cluster=test&name=one"):
            await site.get(f"/{path}")
        for path in ("/allocation", "/revisions"):
            await site.get(path, cluster="test", id=own["id"])


def test_a_span_is_cut_to_the_chart_and_never_vanishes():
    axis = charts.Axis(Period(NOON, NOON + 4 * HOUR))
    assert axis.span(NOON + HOUR, NOON + 2 * HOUR) == (25, 25)
    assert axis.span(NOON - HOUR, None) == (0, 100)
    assert axis.span(NOON + 4 * HOUR, NOON + 4 * HOUR) == (99.5, 0.5)
    assert axis.span(NOON - 2 * HOUR, NOON - HOUR) is None
    assert axis.ticks() == [(25, "13:00"), (50, "14:00"), (75, "15:00")]


def test_stacks_reach_to_a_round_number():
    buckets = [Bucket(NOON, {}), Bucket(NOON + HOUR, {"signal": 5, "evicted": 12})]
    chart = charts.stacks(buckets, 3600, ["evicted", "signal"])
    assert chart.levels == [(100, 0), (75, 5), (50, 10), (25, 15), (0, 20)]
    [column] = chart.columns
    assert (column.x, column.width, column.pieces) == (55, 40, [("evicted", 12, 40, 60), ("signal", 5, 15, 25)])


async def test_a_version_is_marked_although_the_allocation_before_it_has_moved_on(history, database_url):
    """A rollback updates the old allocation in place, so the failed version is the oldest that any still names."""
    story = Story()
    story.deploy("shop", 0, "service")
    story.run("shop", "node", 1, lasts=None)
    story.deploy("shop", 100, "service")
    story.run("shop", "node", 101, "ValueError: no number")
    await story.store(history)
    async with serving(database_url) as site:
        job = msgspec.convert(await site.api("job", cluster="test", namespace="default", name="shop"), Job)
    job.versions = job.versions[1:]
    assert [text for _, text in charts.version_changes(job, charts.Axis(job.allocations.period))] == ["1"]
