"""Overdue work, rollouts, reliability and measured usage on the pages."""

import re

import pytest

from tests.analysis.reports import test_overdue as late
from tests.analysis.test_measured_usage import HOUR, ran
from tests.support import payloads, samples
from tests.support.samples import MIB
from tests.web.site import BAD_NIGHT, serving


async def test_the_overview_leads_with_overdue_work(history, database_url):
    await late.add(history, late.usual(), late.running("hung", 20 * HOUR))
    async with serving(database_url) as site:
        found = (await site.api("overview", until=late.moment(21 * HOUR).isoformat()))["attention"]
        assert [(each["kind"], each["allocation_id"]) for each in found["overdue"]] == [("slow", "hung-uid")]
        assert "Overdue work: 1" in await site.page("/", until=late.moment(21 * HOUR).isoformat())
        assert "Overdue work" not in await site.page("/", until=late.moment(19 * HOUR).isoformat())


async def test_a_failed_rollout_is_on_the_overview_and_among_its_job_s(site, recorded):
    sql = "SELECT id, state FROM rollouts WHERE cluster = 'nomad' AND job = 'deployment-revert' ORDER BY version DESC"
    rollouts = await recorded.tuples(sql)
    job = await site.api("job", cluster="nomad", namespace="default", name="deployment-revert")
    assert [(each["id"], each["state"]) for each in job["rollouts"]] == rollouts
    [failed] = [own for own, state in rollouts if state == "failed"]
    assert failed in [each["id"] for each in (await site.api("overview"))["attention"]["failed_rollouts"]]


async def test_reliability_is_that_of_the_function(site, recorded):
    found = await site.pages("reliability", cluster="nomad", since="2000-01-01", limit=9)
    rows = await recorded.tuples("SELECT namespace, job, failed, failures FROM reliability() WHERE cluster = 'nomad'")
    assert sorted((each["namespace"], each["job"], each["failed"], each["failures"]) for each in found) == sorted(rows)


async def test_measured_runs_show_on_their_job_and_are_sized(history, database_url):
    for n in range(3):
        await ran(history, f"run-{n}", n * HOUR, [100 + 50 * n] * 3, limit=4096)
    period = {"since": payloads.rfc(0), "until": payloads.rfc(9 * HOUR)}
    async with serving(database_url) as site:
        job = {"cluster": "test", "namespace": "ns", "name": "etl", **period}
        assert [each["memory_peak"] / MIB for each in (await site.api("job", **job))["points"]] == [100, 150, 200]
        assert "<title>200 MiB: " in await site.page("/job", **job)
        [memory] = [each for each in await site.pages("right-sizing", **period) if each["name"] == "memory"]
        assert memory["suggested"] == pytest.approx(240 * MIB)
        assert "<b>240 MiB</b>" in await site.page("/right-sizing", **period)


async def test_right_sizing_says_why_it_has_no_figure_and_keeps_to_the_recording(history, database_url, monkeypatch):
    monkeypatch.setattr(payloads, "START", 1_700_000_000)
    monkeypatch.setattr(samples, "START", payloads.START)
    await ran(history, "sampled", 0, [100] * 3)
    running = payloads.pod(6, HOUR, "Running", payloads.container(payloads.running(0)), name="left-running")
    running["object"]["spec"]["containers"][0]["resources"] = {"limits": {"memory": "1Gi"}}
    await history.add("kubernetes", running)
    async with serving(database_url) as site:
        page = await site.page("/right-sizing", since=payloads.rfc(0))
        assert all(words in page for words in ("left-running", "not measured", "too few samples"))
        assert not re.search(r"<td[^>]*></td>", page)
        assert await site.pages("right-sizing", since=payloads.rfc(9 * HOUR)) == []


async def test_a_task_that_needs_more_would_save_nothing(history, database_url):
    for n in range(3):
        await ran(history, f"run-{n}", n * HOUR, [1000] * 3, limit=1024)
    async with serving(database_url) as site:
        page = await site.page("/right-sizing", since=payloads.rfc(0), until=payloads.rfc(9 * HOUR))
        assert re.search(r">nothing</span><small>needs 0\.5\d+ GiB-hours more<", page)


async def test_a_service_that_still_runs_has_no_success_rate_and_says_so(history, database_url):
    await history.import_file(BAD_NIGHT, None)
    async with serving(database_url) as site:
        assert ">no outcome<" in await site.page("/reliability", job="checkout")
        assert ">no outcome<" not in await site.page("/reliability", job="mailer")


async def test_a_job_s_chart_tells_its_dispatches_apart(history, database_url):
    await history.import_file(BAD_NIGHT, None)
    async with serving(database_url) as site:
        page = await site.page("/job", cluster="prod", namespace="default", name="thumbnails")
    labels = re.findall(r'<code class="label">(.*?)</code>', page)
    assert len(set(labels)) == 12
    assert "…fc7bfe1.main[2]" in labels
