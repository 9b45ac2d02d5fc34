"""The pages of incidents."""

import hashlib

from tests.analysis.stories import Story
from tests.support import payloads
from tests.web.site import serving


async def test_the_list_is_that_of_the_function_and_each_leads_to_its_failures(site, recorded):
    listed = await site.pages("incidents", cluster="nomad", limit=7)
    rows = await recorded.tuples("SELECT id, failures FROM incidents() WHERE cluster = 'nomad'")
    assert sorted((each["id"], each["failures"]) for each in listed) == sorted(rows)
    largest = max(listed, key=lambda each: each["failures"])
    found = await site.api("incident", cluster="nomad", id=largest["id"])
    assert sum(sum(bucket["causes"].values()) for bucket in found["buckets"]) == largest["failures"] > 1
    failures = await site.pages("failures", cluster="nomad", signature=largest["signature"], limit=2, **found["period"])
    sql = "SELECT id FROM failures WHERE cluster = 'nomad' AND signature = $1 ORDER BY at DESC, id DESC"
    assert [(each["id"],) for each in failures] == await recorded.tuples(sql, largest["signature"])


async def test_an_old_id_leads_to_the_incident_that_holds_its_failures(site):
    largest = max(await site.pages("incidents", cluster="nomad", job="crash-loop"), key=lambda each: each["failures"])
    [last, *_] = (await site.api("incident", cluster="nomad", id=largest["id"]))["newest"]
    old = hashlib.md5(last["id"].encode(), usedforsecurity=False).hexdigest()[:12]
    page = await site.page("/incident", cluster="nomad", id=old)
    assert f"<code>{old}</code> now belong to this incident" in page
    assert f"Incident <code>{largest['id']}</code>" in page
    assert "<mark>fatal: shard 7 is locked</mark>" in page
    await site.get("/incident", cluster="kubernetes", id=old, status=404)


async def test_the_pages_of_a_long_period_list_each_incident_once(history, database_url):
    def failure(n, second):
        state = payloads.container(payloads.terminated(second - 1, second, 1))
        return payloads.pod(n + 1, second, "Failed", state, name=f"p{n}", owner=("Job", "flaky"))

    # Two of them are one incident.
    hours = [0, 30, 31.5, 100, 150, 174.5, 175.2, 199]
    await history.add("kubernetes", *(failure(n, int(hour * 3600)) for n, hour in enumerate(hours)))
    period = {"since": payloads.rfc(-1), "until": payloads.rfc(200 * 3600)}
    wanted = await history.tuples("SELECT id FROM incidents() ORDER BY last_at DESC")
    async with serving(database_url) as site:
        assert (await site.api("incidents", limit=1, **period))["total"] == 7
        for limit in (1, 50):
            assert [(each["id"],) for each in await site.pages("incidents", limit=limit, **period)] == wanted


async def test_an_incidents_page_leads_to_a_related_one(history, database_url):
    story = Story()
    story.run("enrich", "one", 0, "error: <b>refdata/geo.csv</b> is missing")
    story.run("report", "one", 90, "sort: cannot read: refdata/geo.csv: No such file or directory")
    await story.store(history)
    [(other,), (own,)] = await history.tuples("SELECT id FROM incidents() ORDER BY first_at")
    async with serving(database_url) as site:
        page = await site.page("/incident", cluster="test", id=own)
    assert f'id={other}">error: &lt;b&gt;refdata/geo.csv&lt;/b&gt; is missing</a>' in page
