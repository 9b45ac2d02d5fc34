import re
import secrets
from collections import Counter
from decimal import Decimal

import asyncpg
import pytest

from listener.analysis import reports
from listener.analysis.allocations import Filter
from listener.analysis.changes import Tail
from listener.analysis.reports import REPORTS
from listener.store.connection import connect
from listener.store.schema.grants import let_read
from tests.analysis.reports.made_up import HOUR, at, moment, ran
from tests.support import payloads as p
from tests.support.history import open_history
from tools.lab.citus import CitusDatabases


@pytest.mark.parametrize("column", ["cause", "job", "node"])
async def test_failures_are_counted_once_each_within_the_period_and_namespace(recorded, column):
    failures = await recorded.rows("SELECT * FROM failures ORDER BY at")
    since, until = failures[5]["at"], failures[-5]["at"]
    chosen = [f for f in failures if since <= f["at"] < until and f["namespace"] != "team-a"]
    rows = await recorded.rows(f"SELECT * FROM failures_by_{column}($1, $2, '{{default, batch}}')", since, until)
    assert sum(row["failures"] for row in rows) == len(chosen)
    for row in rows:
        own = [f for f in chosen if (f["cluster"], f[column]) == (row["cluster"], row[column])]
        assert (row["failures"], row["last_at"]) == (len(own), own[-1]["at"])
        assert row["allocations"] == len({f["allocation_id"] for f in own} - {None})
        assert column == "cause" or row["causes"] == Counter(f["cause"] for f in own)


async def test_a_job_that_broke_or_was_mended_is_not_flaky(history):
    series = {"broke": [0, 0, 1, 1], "mended": [1, 1, 0, 0], "flaky": [0, 1, 0, 0, 1], "good": [0, 0], "bad": [1, 1]}
    pods = [
        ran(job, 60 * n, code, metadata={"uid": f"{job}{n}"})
        for job, codes in series.items()
        for n, code in enumerate(codes)
    ]
    evicted = ran("good", 30, 137, metadata={"uid": "evicted"})
    evicted["object"]["status"] |= {"reason": "Evicted", "message": "The node was low on resource: memory."}
    await history.add("kubernetes", *pods, evicted)
    assert await history.tuples(
        "SELECT job, instances, failed, recovered, flips, troubled_share FROM flaky_jobs()"
    ) == [("flaky", 5, 2, 0, 3, Decimal("0.4"))]
    assert await history.tuples("SELECT job FROM flaky_jobs($1)", moment(100)) == []


async def test_the_recordings_flaky_jobs_are_those_that_both_failed_and_succeeded(recorded):
    rows = await recorded.rows("SELECT job, recovered FROM flaky_jobs()")
    wanted = {"cronjob-children": 0, "dispatch": 0, "job-retry-then-success": 1, "restart-then-success": 1}
    assert {row["job"]: row["recovered"] for row in rows} == wanted


async def test_a_node_is_suspect_only_for_work_that_does_better_elsewhere(history):
    codes = {
        ("steady", "bad"): [1, 1, 1, 0],
        ("steady", "busy"): [0] * 9 + [1],
        ("flaky", "busy"): [0, 1] * 5,
        ("flaky", "quiet"): [0, 1],
        ("broken", "quiet"): [1] * 6,
        ("broken", "busy"): [1],
        ("alone", "own"): [1, 1, 0],
    }
    pods = [
        ran(f"{job}-{node}-{n}", n, code, job=job, node=node)
        for (job, node), each in codes.items()
        for n, code in enumerate(each)
    ]
    await history.add("kubernetes", *pods)
    sql = "SELECT node, allocations, failed, expected, jobs, commonest_cause FROM suspect_nodes($1)"
    assert await history.tuples(sql, moment(0)) == [("bad", 4, 3, Decimal("0.4"), 1, "exit_code")]
    assert await history.tuples(sql, moment(HOUR)) == []


async def test_an_open_wait_counts_from_before_the_period_to_the_end_of_the_history(history):
    unplaced = [p.condition("PodScheduled", at(0), "False", "Unschedulable", "Insufficient cpu")]
    stuck = p.pod(1, at(0), "Pending", name="stuck", conditions=unplaced, metadata={"creationTimestamp": p.rfc(at(0))})
    stuck["object"]["spec"]["nodeName"] = None
    pods = [ran(f"p{waited}", HOUR, job="etl", waited=waited) for waited in (1, 2, 30)]
    await history.add("kubernetes", stuck, ran("earlier", 0, job="etl", waited=500), *pods)
    sql = (
        "SELECT job, waits, still_waiting, median_seconds, max_seconds, waited_for, message FROM waiting_times($1, $2)"
    )
    assert sorted(await history.tuples(sql, moment(HOUR), moment(2 * HOUR))) == [
        ("etl", 3, 0, 2, 30, None, None),
        ("stuck", 1, 1, HOUR + 40, HOUR + 40, "unschedulable", "Insufficient cpu"),
    ]


async def test_a_nomad_wait_starts_before_its_allocation_exists(history):
    def evaluation(index, second, name, **fields):
        item = {"ID": name, "JobID": "web", "Namespace": "default", "Status": "complete", "CreateIndex": 11}
        times = {"CreateTime": p.nanos(at(0)), "ModifyTime": p.nanos(at(second)), "ModifyIndex": index}
        return p.frame(index, "Evaluation", item | times | fields, "EvaluationUpdated")

    full = {"g": {"NodesEvaluated": 1, "DimensionExhausted": {"memory": 1}}}
    await history.add("nomad", p.job(10, at(0)), evaluation(12, 0, "first", FailedTGAllocs=full, BlockedEval="blocked"))
    await history.add("nomad", p.job(13, at(60), ID="later"))
    sql = "SELECT allocation_id, seconds, started, waited_for FROM waits(NULL, $1)"
    assert await history.tuples(sql, moment(50)) == [(None, 50, False, "unschedulable")]
    started = {"main": p.task_state(p.task_event(at(103), "Started"), state="running")}
    placed = {"CreateTime": p.nanos(at(100)), "CreateIndex": 20, "AllocModifyIndex": 20}
    await history.add(
        "nomad",
        evaluation(21, 101, "blocked", TriggeredBy="queued-allocs"),
        p.allocation(22, at(103), "running", started, **placed),
    )
    assert await history.tuples(sql, moment(HOUR)) == [("a1", 103, True, "unschedulable")]
    after_the_try = "SELECT seconds, waited_for FROM waits($1)"
    assert await history.tuples(after_the_try, moment(102)) == [(103, "unschedulable")]
    assert await history.tuples(after_the_try, moment(104)) == []


async def test_an_imports_end_is_exact_wherever_it_decides_something(history):
    await history.add("kubernetes", ran("long", 0, waited=HOUR), ran("newest", 100))

    async def period(since, now):
        return await reports.period(history.connection, [], since and moment(since), None, moment(now))

    for since in (50, 200):
        assert (await period(since, 2 * HOUR)).earlier == {}
    assert (await period(2 * HOUR, 3 * HOUR)).earlier == {"test": moment(HOUR + 10)}
    assert not (await period(None, 25 * HOUR)).moved
    assert (await period(None, 26 * HOUR)).until == moment(HOUR + 11)


async def test_a_reader_with_rights_on_the_views_alone_can_run_every_report_and_tail(recorded, postgres):
    role = f"reader_{secrets.token_hex(4)}"  # A server from outside keeps its roles from one run to the next.
    postgres.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'pw'")
    async with open_history(recorded.url) as history:
        await let_read(history.connection, role, logs=False)
    reader = await connect(re.sub("//.*@", f"//{role}:pw@", recorded.url))
    try:
        if isinstance(postgres, CitusDatabases):  # Its workers check the rights on the tables.
            with pytest.raises(asyncpg.InsufficientPrivilegeError, match="alloclog_data"):
                await reader.fetch("SELECT * FROM alloclog.failures_by_cause()")
            async with open_history(recorded.url) as history:
                for right in ("USAGE ON", "SELECT ON ALL TABLES IN"):
                    await history.connection.execute(f"GRANT {right} SCHEMA alloclog_data TO {role}")
        for report in REPORTS:
            rows = await reader.fetch(f"SELECT * FROM alloclog.{report.function}()")
            # All that goes wrong in these recordings is a failure.
            assert bool(rows) == (report.name != "overdue"), report.name
        assert await Tail(Filter(), moment(0), {}).look(reader)
    finally:
        await reader.close()


async def test_the_command_says_which_period_it_shows_and_finds_an_old_history(history, alloclog):
    await history.add("kubernetes", ran("p", 0, 3))
    done = alloclog("report", "failures_by_job", "--format", "csv")
    assert "test,ns,p,1," in done.stdout
    assert "2025-03-03 00:00:11Z, the last day that was recorded" in done.stderr
    done = alloclog("report", "failures-by-job", "--since", "2h", "--format", "json")
    assert done.stdout == "[]\n"
    assert "The history of test ends before that, at 2025-03-03" in done.stderr


async def test_every_report_runs_with_its_filters(recorded):
    async with open_history(recorded.url) as history:
        period = reports.Period(moment(0), moment(10**9), False, {})
        for report in REPORTS:
            table = await reports.run(history.connection, report, period, clusters=["nomad-import"])
            assert table.columns[0] == "cluster"
            assert {row[0] for row in table.rows} <= {"nomad-import"}
            if report is not reports.CAPACITY:
                assert not (await reports.run(history.connection, report, period, namespaces=["none"])).rows


def test_the_command_lists_the_reports_and_refuses_what_makes_no_sense(recorded):
    assert [row["name"] for row in recorded.json("report")] == [report.name for report in REPORTS]
    assert "namespace" in recorded("report", "capacity", "--namespace", "default", status=2).stderr
    assert "flaky-jobs" in recorded("report", "flaky", status=2).stderr
    assert "nomad-import" in recorded("report", "flaky-jobs", "--cluster", "typo", status=1).stderr
    assert "--since" in recorded("report", "flaky-jobs", "--since", "1h", "--until", "2h", status=2).stderr
