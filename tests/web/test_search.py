"""The search box forgives."""

from tests.sources.mesos import made_up
from tests.support import payloads
from tests.web.site import serving


async def test_pods_labels_and_names_that_look_like_labels(history, database_url):
    labels = {"labels": {"team": "analytics", "tier": "1"}}
    pods = [
        payloads.pod(1, 0, "Failed", name="report-7d9f-mx9wq", owner=("Job", "report"), metadata=labels),
        payloads.pod(2, 0, "Failed", name="date=2026-12-28", metadata={"labels": {"team": "analytics"}}),
    ]
    await history.add("kubernetes", *pods)
    async with serving(database_url) as site:
        for text in ("mx9wq", "MX9WQ", "Report-7D9F", "test/ns/report-7d9f"):
            assert [hit["name"] for hit in (await site.api("search", q=text))["allocations"]] == ["report-7d9f-mx9wq"]
        for text, total in (("team = analytics", 2), ("team=analytics tier=1", 1), ("tier = 1, team=analytics", 1)):
            assert f"<h1>{total} allocation" in await site.page("/search", q=text)
        assert "name=date%3D2026-12-28" in await site.page("/search", q="date=2026-12-28")


async def test_an_address_finds_only_the_job_in_that_place(site):
    async def jobs(text):
        return [(hit["cluster"], hit["name"]) for hit in (await site.api("search", q=text))["jobs"]]

    assert len({cluster for cluster, _ in await jobs("crash")}) > 1
    assert {cluster for cluster, _ in await jobs("nomad/default/crash")} == {"nomad"}
    assert await jobs("nomad/default/exit-3") == [("nomad", "exit-3")]
    assert ("nomad", "exit-3") in await jobs("default/exit-3")
    assert await jobs("nomad/other/crash-loop") == []


async def test_an_error_is_found_and_listed(site):
    found = (await site.api("search", q="SHARD 7 is"))["failures"]
    assert {each["error"] for each in found} == {"fatal: shard 7 is locked"}
    assert "fatal: shard 7 is locked" in await site.page("/allocations", cluster="nomad", job="crash-loop")
    [incident, *_] = (await site.api("incidents"))["items"]
    assert incident in (await site.api("search", q=incident["id"]))["incidents"]


async def test_a_mesos_task_is_found_by_its_id_and_the_start_of_it(history, database_url):
    await history.add("mesos", made_up.subscribed(made_up.running("web.7f3a91c2", name="frontend")))
    async with serving(database_url) as site:
        for text in ("web.7f3a91c2", "web.7f"):
            assert [hit["name"] for hit in (await site.api("search", q=text))["allocations"]] == ["frontend"]
