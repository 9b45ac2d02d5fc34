from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from listener.model.entries import Progress
from listener.sources.nomad.follow.continuity import Cursor, Place
from tests.analysis.reports.made_up import HOUR, at, moment
from tests.support import payloads as p

TIMES = "SELECT * FROM cron_times($1, $2, $3, $4, $5)"


def last_of(t):
    return ((t.replace(day=28) + timedelta(days=4)).replace(day=1) - timedelta(days=1)).day


def nearest_working_day(t, target):
    working = [day for day in range(1, last_of(t) + 1) if t.replace(day=day).weekday() < 5]
    return target <= last_of(t) and t.day == min(working, key=lambda day: abs(day - target))


DAYS = [
    ("kubernetes", "0 0 * * *", lambda t: True),
    ("kubernetes", "@weekly", lambda t: t.weekday() == 6),
    ("kubernetes", "@monthly", lambda t: t.day == 1),
    ("kubernetes", "0 0 13 * FRI", lambda t: t.day == 13 or t.weekday() == 4),
    ("kubernetes", "0 0 */2 * 1", lambda t: t.day % 2 or t.weekday() == 0),
    ("kubernetes", "0 0 */1 * 1", lambda t: t.weekday() == 0),
    ("kubernetes", "0 0 ? jan-mar,12 mon-fri/2", lambda t: t.month in (1, 2, 3, 12) and t.weekday() in (0, 2, 4)),
    ("kubernetes", "CRON_TZ=UTC 0 0 29 2 *", lambda t: (t.month, t.day) == (2, 29)),
    ("kubernetes", "0 0 20/5 * *", lambda t: t.day in (20, 25, 30)),
    ("nomad", "0 0 */1 * 1", lambda t: True),
    ("nomad", "0 0 * * 7", lambda t: t.weekday() == 6),
    ("nomad", "0 0 * * friday-sun", lambda t: t.weekday() >= 4),
    ("nomad", "0 0 1 * * 2025", lambda t: (t.year, t.day) == (2025, 1)),
    ("nomad", "0 0 0 L * * *", lambda t: t.day == last_of(t)),
    ("nomad", "0 0 LW * *", lambda t: nearest_working_day(t, last_of(t))),
    ("nomad", "0 0 1W,15W,31W * *", lambda t: any(nearest_working_day(t, day) for day in (1, 15, 31))),
    ("nomad", "0 0 * * 5L", lambda t: t.weekday() == 4 and t.day > last_of(t) - 7),
    ("nomad", "0 0 * * friL", lambda t: t.weekday() == 4 and t.day > last_of(t) - 7),
    ("nomad", "0 0 * * 7#2", lambda t: t.weekday() == 6 and 8 <= t.day <= 14),
]


async def test_cron_picks_the_days_that_each_scheduler_does(history):
    days = [datetime(2024, 1, 1, tzinfo=UTC) + timedelta(days=n) for n in range(731)]
    for scheduler, expression, matches in DAYS:
        found = await history.tuples(TIMES, expression, "UTC", scheduler, days[0], days[-1] + timedelta(days=1))
        assert [t for (t,) in found] == list(filter(matches, days)), expression


async def test_cron_follows_local_time_through_changes_of_the_clock(history):
    changes = [("America/New_York", 3, 9), ("America/New_York", 11, 2), ("CET", 3, 30), ("CET", 10, 26)]
    for zone, month, day in [
        *changes,
        ("Australia/Lord_Howe", 4, 6),
        ("America/Santiago", 4, 6),
        ("Asia/Kathmandu", 1, 1),
    ]:
        minutes = [datetime(2025, month, day, tzinfo=UTC) + timedelta(minutes=n) for n in range(-1440, 2880)]
        local = [(t, t.astimezone(ZoneInfo(zone))) for t in minutes[:-1]]
        wanted = [t for t, wall in local if wall.minute in (10, 40) and wall.hour in (0, 1, 2, 3, 23)]
        found = await history.tuples(TIMES, "10/30 0-3,23 * * *", zone, "nomad", minutes[0], minutes[-1])
        assert [t for (t,) in found] == wanted, zone


async def test_a_schedule_that_is_not_understood_gives_one_null(history):
    wrong = ["@every 1h", "* * * *", "* * * * * *", "61 * * * *", "*/0 * * * *", "0 0 L * *", "9" * 30 + " * * * *"]
    for expression, zone in [*((text, "UTC") for text in wrong), ("* * * * *", "Mars/Olympus")]:
        assert await history.tuples(TIMES, expression, zone, "kubernetes", moment(0), moment(HOUR)) == [(None,)]


def cron_job(generation, second, change="MODIFIED", **spec):
    metadata = {"generation": generation, "creationTimestamp": p.rfc(at(-60))}
    spec = {"schedule": "0 * * * *"} | spec
    return p.kubernetes("CronJob", 100 + second, "cron", at(second), change, metadata, spec=spec)


def launch(hour, outcome="Complete", took=30):
    start = hour * HOUR
    metadata = {"creationTimestamp": p.rfc(at(start))}
    metadata["ownerReferences"] = [{"kind": "CronJob", "name": "cron", "uid": "cron-uid", "controller": True}]
    name, status = (
        f"cron-{int(moment(start).timestamp()) // 60}",
        {"conditions": [p.condition(outcome, at(start + took))]},
    )
    return p.kubernetes("Job", 100 + start, name, at(start + took), metadata=metadata, spec={}, status=status)


async def cover(history, scheduler, *spans, streams=("jobs", "cronjobs")):
    micros = [[int(moment(hour * HOUR).timestamp()) * 10**6 for hour in span] for span in spans]
    await history.store(scheduler, [Progress(stream, "", *span) for stream in streams for span in micros])


async def states(history, hours):
    sql = "SELECT scheduled_for, state FROM scheduled_runs($1, $2) ORDER BY 1"
    rows = await history.tuples(sql, moment(0), moment(hours * HOUR))
    return [((t - moment(0)).total_seconds() / HOUR, state) for t, state in rows]


async def test_a_run_is_missed_only_where_the_history_is_complete(history):
    await history.add("kubernetes", cron_job(1, -60), launch(1), launch(3, "Failed"), launch(5))
    await cover(history, "kubernetes", (0.5, 3.5), (5.5, 6.5))
    await cover(history, "kubernetes", (6.5, 7.5), streams=["jobs", "pods"])
    wanted = ["unknown", "succeeded", "missed", "failed", "unknown", "succeeded", "missed", "unknown", "unknown"]
    assert await states(history, 9) == list(enumerate(wanted))
    sql = """SELECT status, last_success_at, runs, succeeded, failed, missed, unknown, last_missed_at
        FROM scheduled_jobs($1, $2)"""
    last = (moment(5 * HOUR + 30), moment(6 * HOUR))
    assert await history.one(sql, moment(0), moment(9 * HOUR)) == ("active", last[0], 3, 2, 1, 2, 4, last[1])
    assert await history.one(sql, moment(6 * HOUR), moment(7 * HOUR)) == ("active", last[0], 0, 0, 0, 1, 0, last[1])


async def test_nothing_is_due_while_suspended_or_after_deletion_and_a_new_schedule_counts_from_its_change(history):
    changed = {"schedule": "45 10 * * *", "timeZone": "Asia/Kolkata"}
    await history.add(
        "kubernetes",
        *(cron_job(1, -60), cron_job(2, HOUR + 600, suspend=True), cron_job(3, 3 * HOUR + 600)),
        *(cron_job(4, 4 * HOUR + 600, **changed), cron_job(4, 6 * HOUR, "DELETED", **changed)),
    )
    await cover(history, "kubernetes", (-1, 48))
    assert await states(history, 48) == [(hour, "missed") for hour in (0, 1, 4, 5.25)]
    assert await history.one("SELECT status, schedule FROM scheduled_jobs()") == ("deleted", "45 10 * * *")
    assert await history.one("SELECT status FROM scheduled_jobs(NULL, $1)", moment(2 * HOUR)) == ("suspended",)


async def test_a_run_left_out_to_avoid_overlap_says_so(history):
    await history.add("kubernetes", cron_job(1, -60, concurrencyPolicy="Forbid"), launch(0, took=HOUR + 900))
    await cover(history, "kubernetes", (-1, 9))
    sql = "SELECT reason FROM scheduled_runs($1, $2) WHERE state = 'missed' ORDER BY scheduled_for"
    first, second = await history.tuples(sql, moment(0), moment(3 * HOUR))
    assert "overlap" in first[0]
    assert "overlap" not in second[0]


async def test_a_schedule_without_fixed_times_is_unknown_and_not_fine(history):
    await history.add("kubernetes", cron_job(1, -60, schedule="@every 90m"))
    assert await history.tuples("SELECT scheduled_for, state FROM scheduled_runs()") == [(None, "unknown")]


async def test_a_periodic_job_is_due_by_all_its_specs_except_while_stopped_or_purged(history):
    periodic = {"Periodic": {"Enabled": True, "Spec": "", "Specs": ["0 * * * *", "0,30 0 * * *"]}}
    await history.add(
        "nomad",
        p.job(10, at(-60), **periodic),
        p.job(11, at(HOUR + 600), 1, Stop=True, **periodic),
        p.job(12, at(2 * HOUR + 600), 2, **periodic),
        p.job(13, at(3 * HOUR + 600), ID="clock"),
        p.job(14, at(2 * HOUR + 600), 2, "JobDeregistered", ModifyIndex=12, JobModifyIndex=12, **periodic),
        p.job(15, at(5 * HOUR + 600), CreateIndex=15, **periodic),
        p.job(16, at(-60), ID="template", ParameterizedJob={"Payload": "optional"}, **periodic),
    )
    await cover(history, "nomad", (-1, 9), streams=["events"])
    assert await states(history, 7) == [(hour, "missed") for hour in (0, 0.5, 1, 3, 6)]


async def test_the_recordings_runs_are_all_accounted_for(recorded):
    rows = await recorded.rows("SELECT job, scheduled_for::time::text, state FROM scheduled_runs() ORDER BY 1, 2")
    assert [(row["job"], row["state"]) for row in rows] == [
        *(("cronjob-children", state) for state in ("succeeded", "failed", "succeeded")),
        *[("periodic", "succeeded")] * 2,
    ]


async def test_a_cron_job_in_its_controllers_time_zone_misses_nothing(history):
    await history.add("kubernetes", cron_job(1, -60, schedule="0 11 * * *"))
    await cover(history, "kubernetes", (3, 12))
    assert await states(history, 12) == [(11, "unknown")]
    await history.add("kubernetes", launch(2), launch(26))
    await cover(history, "kubernetes", (-24, 72))
    assert await states(history, 48) == [(2, "succeeded"), (11, "unknown"), (26, "succeeded"), (35, "unknown")]


async def test_a_cron_job_without_a_time_zone_misses_a_run_once_a_launch_shows_utc(history):
    await history.add("kubernetes", cron_job(1, -60, schedule="0 11 * * *"), launch(11))
    await cover(history, "kubernetes", (0, 36))
    assert await states(history, 48) == [(11, "succeeded"), (35, "missed")]


async def test_only_the_streams_of_its_own_namespace_prove_a_run_missed(history):
    await history.add("kubernetes", cron_job(1, -60))
    await cover(history, "kubernetes", (-1, 1.5), streams=["jobs/ns", "cronjobs/ns"])
    await cover(history, "kubernetes", (-1, 9), streams=["jobs/other", "cronjobs/other"])
    assert await states(history, 3) == [(0, "missed"), (1, "missed"), (2, "unknown")]


async def test_no_run_is_missed_in_a_nomad_namespace_while_it_is_not_recorded(history):
    async def follow(namespace, since, until, reason=None):
        span = (int(moment(hour * HOUR).timestamp()) * 10**6 for hour in (since, until))
        cursor = Cursor(places={namespace: Place()}).text()
        await history.store("nomad", [Progress("events", cursor, *span, reason)])

    periodic = {"Periodic": {"Enabled": True, "Spec": "0 * * * *"}}
    await history.add("nomad", p.job(10, at(-60), **periodic), p.job(11, at(600), 1, **periodic))
    await follow("default", -1, 0.5)
    await follow("other", 0.5, 2.5)
    assert await states(history, 3) == [(0, "missed"), (1, "unknown"), (2, "unknown")]
    await follow("default", 2.6, 9, "the recorded namespaces changed")
    assert await states(history, 4) == [(0, "missed"), (1, "unknown"), (2, "unknown"), (3, "missed")]
