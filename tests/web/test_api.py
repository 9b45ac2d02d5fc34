"""The API says what the views and the commands say, in the shapes that it describes."""

import csv
import json
from collections import Counter
from datetime import UTC, datetime

import msgspec
import pytest
from jsonschema import Draft202012Validator

from listener.analysis.pages import allocations
from listener.web.questions import QUESTIONS
from tests.analysis.asking import why
from tests.support import payloads
from tests.web.site import ALWAYS, MARKUP, serving


async def id_of(recorded, cluster, job):
    return (
        await recorded.tuples("SELECT id FROM allocations WHERE cluster = $1 AND job = $2 ORDER BY 1", cluster, job)
    )[0][0]


async def test_every_answer_fits_the_description(site, recorded):
    described = await site.api("openapi.json")
    for schema in described["components"]["schemas"].values():
        Draft202012Validator.check_schema(schema)
        if "properties" in schema:
            schema["additionalProperties"] = False
    [(holder,), *_] = await recorded.tuples("SELECT allocation_id FROM devices WHERE cluster = 'kubernetes'")
    [(unplaced,), *_] = await recorded.tuples(
        "SELECT id FROM job_instances WHERE cluster = 'nomad' AND allocations = 0 AND cause IS NOT NULL"
    )
    looping = {"cluster": "nomad", "id": await id_of(recorded, "nomad", "crash-loop")}
    asked = [
        *((name, {}) for name in ("overview", "clusters", "incidents", "failures", "allocations", "usage")),
        *((name, {}) for name in ("reliability", "right-sizing", "health", "gaps", "rejects")),
        ("incident", {"cluster": "nomad", "id": (await site.api("incidents", cluster="nomad"))["items"][0]["id"]}),
        ("search", {"q": "d"}),
        ("job", {"cluster": "nomad", "namespace": "default", "name": "deployment-revert"}),
        *(("node", {"cluster": "kubernetes", "name": name}) for name in ("node-gpu", "node-numa", "node-pressure")),
        ("allocation", looping),
        ("allocation", {"cluster": "kubernetes", "id": holder}),
        ("instance", {"cluster": "nomad", "id": unplaced}),
        ("why", {"cluster": "nomad", "namespace": "default", "job": "deployment-revert"}),
        ("revisions", looping | {"before": 1, "after": 3}),
        ("allocation", {"cluster": "nomad", "id": "nobody", "status": 404}),
        ("failures", {"limit": 0, "status": 400}),
    ]
    assert {f"/{name}" for name, _ in asked} == set(described["paths"]) == {f"/{each.name}" for each in QUESTIONS}
    for name, query in asked:
        operation = described["paths"][f"/{name}"]["get"]
        assert set(query) - {"status"} <= {parameter["name"] for parameter in operation["parameters"]}
        schema = operation["responses"][str(query.get("status", 200))]["content"]["application/json"]["schema"]
        Draft202012Validator(schema | {"components": described["components"]}).validate(await site.api(name, **query))


@pytest.mark.parametrize("scope", [{}, {"cluster": "nomad"}, {"namespace": "default"}, {"cause": "exit_code"}])
async def test_the_overview_counts_what_the_view_failures_holds(site, recorded, scope):
    rows = [row for row in await recorded.rows("TABLE failures") if scope.items() <= row.items()]
    found = await site.api("overview", **scope)
    causes = Counter(row["cause"] for row in rows)
    assert {each["cause"]: each["failures"] for each in found["causes"]} == causes != {}
    assert sum((Counter(bucket["causes"]) for bucket in found["buckets"]), Counter()) == causes
    for kind in ("job", "node"):
        counts = Counter(
            (row["cluster"], row["namespace"] if kind == "job" else None, row[kind]) for row in rows if row[kind]
        )
        worst = {(each["cluster"], each["namespace"], each["name"]): each["failures"] for each in found[f"{kind}s"]}
        assert worst.items() <= counts.items()
        assert list(worst.values()) == sorted(counts.values(), reverse=True)[:8]


@pytest.mark.parametrize(("view", "time"), [("failures", "at"), ("allocations", "queued_at")])
async def test_pages_give_each_row_once_and_in_order(site, recorded, view, time):
    rows = await recorded.tuples(f"SELECT id, cluster FROM {view} ORDER BY {time} DESC, id DESC, cluster DESC")
    assert [(item["id"], item["cluster"]) for item in await site.pages(view, limit=17, **ALWAYS)] == rows


async def test_a_search_that_stops_short_says_so_and_goes_on(history, database_url, monkeypatch):
    def pod(n):
        created = payloads.rfc(n // 2) if n else None
        return payloads.pod(
            n + 1, n, "Pending", name=f"p{n}", metadata={"creationTimestamp": created, "labels": {"third": str(n % 3)}}
        )

    await history.add("kubernetes", *map(pod, range(20)))
    monkeypatch.setattr(allocations, "SEARCHED", 4)
    wanted = sorted(f"p{n}" for n in range(0, 20, 3))
    async with serving(database_url) as site:
        assert (await site.api("allocations", label="third=0"))["searched_to"]
        assert "Search the whole history" in await site.page("/allocations", label="third=0")
        for limit in (1, 50):
            assert (
                sorted(item["name"] for item in await site.pages("allocations", label="third=0", limit=limit)) == wanted
            )
        whole = await site.api("allocations", label="third=0", thorough="true")
        assert (sorted(item["name"] for item in whole["items"]), whole["next"]) == (wanted, None)


async def test_the_post_mortem_is_that_of_why(site, recorded):
    own = await id_of(recorded, "nomad", "crash-loop")
    found = await site.api("allocation", cluster="nomad", id=own)
    assert found["postmortem"] == json.loads(msgspec.json.encode(await why(recorded, own, "nomad")))
    assert {"cpu", "memory"} <= {each["name"] for each in found["resources"]}


async def test_a_job_has_its_runs_versions_and_gaps(site, recorded):
    job = {"cluster": "nomad", "namespace": "default"}
    found = await site.api("job", name="crash-loop", **job)
    sql = "SELECT attempt FROM task_runs WHERE cluster = 'nomad' AND allocation_id = $1 ORDER BY 1"
    runs = await recorded.tuples(sql, await id_of(recorded, "nomad", "crash-loop"))
    assert [(run["attempt"],) for run in found["allocations"]["runs"]] == runs
    assert [gap["reason"] for gap in found["allocations"]["gaps"]] == ["the event buffer had moved on"]
    assert [each["version"] for each in (await site.api("job", name="deployment-revert", **job))["versions"]] == [
        "0",
        "1",
        "2",
    ]
    assert len(await site.pages("job", name="deployment-revert", limit=1, **job)) == 3


async def test_a_node_has_its_work_conditions_taints_and_zones(site, recorded):
    async def node(name):
        return await site.api("node", cluster="kubernetes", name=name)

    gpu = await node("node-gpu")
    rows = await recorded.tuples("SELECT id FROM allocations WHERE node = 'node-gpu'")
    assert {(item["id"],) for item in gpu["allocations"]["items"]} == set(rows)
    assert [(len(gpu["device_taints"]),)] == await recorded.tuples("SELECT count(*) FROM device_taints") != [(0,)]
    assert {"node-0", "node-1"} <= {each["zone"] for each in (await node("node-numa"))["zones"]}
    assert any("not ready" in state["troubles"] for state in (await node("node-silent"))["states"])


async def test_any_two_revisions_can_be_compared(site, recorded):
    own = {"cluster": "nomad", "id": await id_of(recorded, "nomad", "crash-loop")}
    steps = await site.pages("revisions", limit=4, **own)
    assert [step["number"] for step in steps] == list(range(len(steps), 0, -1))

    async def status(before, after):
        found = (await site.api("revisions", before=before, after=after, **own))["comparison"]["differences"]
        return [(each["before"], each["after"]) for each in found if each["path"] == "ClientStatus"]

    assert await status(1, len(steps)) == [("pending", "failed")]
    assert await status(len(steps), 1) == [("failed", "pending")]
    assert await status(2, 2) == []
    await site.api("revisions", before=1, after=len(steps) + 1, status=404, **own)


async def test_search_finds_by_part_start_and_id(site, recorded):
    async def names(text, kind):
        return {(hit["cluster"], hit["name"]) for hit in (await site.api("search", q=text))[kind]}

    assert ("nomad", "crash-loop") in await names(" SH-LOO", "jobs")
    assert await names("numa", "nodes") == {("kubernetes", "node-numa")}
    assert await names(MARKUP, "nodes") == {(MARKUP, MARKUP)}
    assert await names("%", "jobs") == set()
    assert [cluster for cluster, _ in await names("dispatch/", "instances")].count("nomad") == 3
    own = await id_of(recorded, "nomad", "exit-3")
    assert {hit["id"] for hit in (await site.api("search", q=own[:8]))["allocations"]} == {own}


async def test_usage_is_the_sum_of_the_function_and_comes_as_csv(site, recorded):
    found = await site.api("usage", by="job", cluster="nomad", limit=1000)
    period = [datetime.fromisoformat(at) for at in found["period"].values()]
    sql = "SELECT sum(unit_hours) FROM usage($1, $2) WHERE cluster = 'nomad' AND job = 'crash-loop' AND name = 'memory'"
    [held] = await recorded.one(sql, *period)
    [own] = [group for group in found["items"] if group["name"] == "crash-loop"]
    assert own["memory_gib_hours"] == pytest.approx(float(held) / 2**30, abs=1e-6) != 0
    rows = csv.DictReader((await site.page("/usage.csv", by="job", cluster="nomad", limit=1)).splitlines())
    assert [(row["job"], float(row["core_hours"])) for row in rows] == [
        (g["name"], g["core_hours"]) for g in found["items"]
    ]


async def test_usage_is_paged_and_its_totals_are_of_all_pages(site):
    whole = await site.api("usage", by="job", limit=1000)
    first = await site.api("usage", by="job", limit=7)
    assert await site.pages("usage", by="job", limit=7) == whole["items"]
    assert (first["total"], first["largest"]) == (whole["total"], whole["largest"])
    assert first["total"]["groups"] == len(whole["items"]) > 14
    for name, column in (("cpu", "core_hours"), ("memory", "memory_gib_hours"), ("gpu", "gpu_hours")):
        hours = sorted((group[column] for group in whole["items"] if group[column]), reverse=True)
        assert [group[column] for group in first["largest"][name]] == hours[:8]
        assert first["total"][column] == pytest.approx(sum(hours), abs=1e-4)
    assert (await site.api("usage", since="2020-01-01", until="2020-01-02"))["total"]["groups"] == 0


async def test_a_time_without_a_zone_is_utc(site):
    period = (await site.api("overview", since="2026-03-01 03:12", until="2026-03-01T05:12+01:00"))["period"]
    assert [datetime.fromisoformat(at) for at in period.values()] == [
        datetime(2026, 3, 1, hour, 12, tzinfo=UTC) for hour in (3, 4)
    ]


async def test_a_zone_s_plus_needs_no_escaping(site):
    answer = await site.api("overview?since=2020-03-01T04:00:00+01:00&until=2020-03-01T09:30+0530")
    assert answer["period"] == {"since": "2020-03-01T03:00:00Z", "until": "2020-03-01T04:00:00Z"}


async def test_a_job_is_found_as_why_names_it(site):
    hits = (await site.api("search", q="nomad/default/deployment-revert"))["jobs"]
    assert ("nomad", "deployment-revert") in {(hit["cluster"], hit["name"]) for hit in hits}


async def test_bad_parameters_are_refused_by_name(site):
    for path, status, words in [
        ("failures?since=soon", 400, "not a time"),
        ("failures?since=1h&until=2h", 400, "period is empty"),
        ("overview?since=0001-01-02", 400, "between the years"),
        ("overview?until=9999-01-01", 400, "between the years"),
        ("failures?cursor=x", 400, "cursor is damaged"),
        ("failures?cursor=WzFd", 400, "cursor is damaged"),
        ("failures?limit=1001", 400, "`limit` must be a number from 1 to 1000"),
        ("failures?cause=gremlins", 400, "`cause` must be one of exit_code"),
        ("allocations?state=Failed", 400, "`state` must be one of pending"),
        ("allocations?thorough=maybe", 400, "`thorough` must be true or false"),
        ("revisions?cluster=nomad&id=x&before=1&after=0", 400, "`after` must be a revision's number"),
        ("job?cluster=nomad&name=dispatch", 400, "give `namespace`; a job of this name is in default"),
        ("failures?jbo=x", 400, "no parameter 'jbo'"),
        ("failures?job=a&job=b", 400, "only once"),
        ("failures?job=%00", 400, "must be text"),
        ("failures?cluster=nomda", 404, "no cluster named 'nomda'"),
        ("job?cluster=nomad", 400, "name"),
        ("job?cluster=nomad&name=x", 404, "no job"),
        ("why?cluster=nomad&job=dispatch", 400, "give `namespace`; a job of this name is in default"),
        ("why?cluster=nomad&job=x", 404, "no work"),
        ("node?cluster=nomad&name=x", 404, "no node"),
        ("usage?by=1;--", 400, "can't be split"),
        ("nothing", 404, "nothing at this address"),
    ]:
        assert words in (await site.api(path, status=status))["error"], path
