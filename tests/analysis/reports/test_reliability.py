from datetime import timedelta

from listener.analysis import reliability
from tests.analysis.reports.made_up import HOUR, at, moment
from tests.analysis.reports.test_overdue import cron_run, pod
from tests.support import payloads as p

DAY = 24 * HOUR


def runs(job, day, ends, *, took=60, team="data"):
    """`+` succeeds, `-` fails by itself, and `e` is evicted."""
    for n, end in enumerate(ends):
        name, second = f"{job}-{day}-{n}", day * DAY + n * HOUR
        code = {"+": 0, "-": 1, "e": 137}[end]
        state = p.terminated(at(second), at(second + took), code, "Error" if code else "Completed")
        state["terminated"]["message"] = f"KeyError: 'region' in row {n}" if end == "-" else None
        more = {"reason": "Evicted", "message": "The node was low on resource: memory."} if end == "e" else {}
        own = {"created": second, "job": job, "metadata": {"labels": {"team": team}}}
        yield pod(name, 9, second + took, "Failed" if code else "Succeeded", state, **own, **more)[0]
        yield cron_run(f"run-{name}", second, job, "Failed" if code else "Complete", took)


async def two_days(history):
    await history.add(
        "kubernetes",
        *(*runs("etl", 0, "++++"), *runs("etl", 1, "+--e")),
        *(*runs("slows", 0, "++"), *runs("slows", 1, "++", took=180)),
        *(*runs("mended", 0, "---+", team="web"), *runs("mended", 1, "++++", team="web")),
        *runs("gone", 0, "++", team="web"),
    )


async def test_the_platform_s_faults_are_kept_apart_from_the_job_s_own(history):
    await two_days(history)
    [etl] = await history.rows(
        "SELECT * FROM reliability($1, $2, '{ns}') WHERE job = 'etl'", moment(DAY), moment(2 * DAY)
    )
    assert [etl[name] for name in ("instances", "succeeded", "failed", "failed_by_platform")] == [4, 1, 3, 1]
    assert (float(etl["success_rate"]), float(etl["own_success_rate"])) == (0.25, 0.3333)
    assert (etl["median_duration"], etl["last_success_at"]) == (timedelta(minutes=1), moment(DAY + 60))
    assert await history.tuples("SELECT sum(instances), sum(failures) FROM reliability()") == [(22, 6)]
    assert await history.tuples("SELECT * FROM reliability(namespaces => '{other}')") == []


async def test_what_got_worse_comes_first_with_its_top_errors(history):
    await two_days(history)
    rows = (await reliability.report(history.connection, moment(DAY), moment(2 * DAY), compare=True)).dicts()
    assert {row["job"]: row["worse"] for row in rows} == {
        "etl": "own success 100% to 33%; platform failures 0 to 1",
        "slows": "3.0 times as slow",
        "gone": "no longer runs",
        "mended": None,
    }
    assert [rows[0]["job"], rows[-1]["job"]] == ["etl", "mended"]
    assert rows[0]["top_error"] == "KeyError: 'region' in row 2 (x2)"
    assert "low on resource: memory" in rows[0]["top_platform_error"]


async def test_the_report_splits_by_a_label_or_a_node(history, alloclog):
    await two_days(history)
    period = ("report", "reliability", "--since", "2025-03-04T00:00:00Z", "--until", "2025-03-05T00:00:00Z")
    teams = alloclog.json(*period, "--by", "label:team", "--compare")
    assert [(t["label:team"], t["instances"], t["failed"], t["failures"], t["previous_failures"]) for t in teams] == [
        ("data", 6, 3, 3, 0),
        ("web", 4, 0, 0, 3),
    ]
    odd = ["node", "label:it's %s"]
    [node] = (await reliability.report(history.connection, moment(0), moment(DAY), by=odd)).dicts()
    assert (node["node"], node[odd[1]], node["instances"], node["failed"]) == ("one", None, 12, 3)
    assert "can't be split by 'role'" in alloclog(*period, "--by", "role", status=2).stderr
