"""Stored summaries, and what `why` and the reports make of them."""

import json
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from listener.analysis import reports
from listener.files import export
from listener.store.retention.removing import Removal
from listener.store.transactions import transaction
from listener.streams.decoding import UnreadableError
from tests.analysis.asking import first_five, text, why
from tests.sources.mesos import made_up as mesos
from tests.support import payloads as p
from tests.support.samples import MIB, singles, summary

HOUR = 3600
ROWS = "SELECT to_jsonb(m) - 'cluster' FROM measured_usage m WHERE cluster = $1 ORDER BY run_id"
SIZING = "SELECT peak, suggested, runs, runs_measured, oom_kills, warning FROM right_sizing($1) WHERE name = 'memory'"


def moment(second):
    return datetime.fromtimestamp(p.START + second, UTC)


async def ran(history, name, start, course, *, job="etl", limit=1024, killed=False, cpu=0.5):
    """A pod that ran for an hour, with its samples in MiB spread over that."""
    stage = p.terminated(start, start + HOUR, *((137, "OOMKilled") if killed else (0, "Completed")))
    phase, created = "Failed" if killed else "Succeeded", {"creationTimestamp": p.rfc(start)}
    pod = p.pod(5, start + HOUR, phase, p.container(stage), name=name, owner=("Job", job), metadata=created)
    pod["object"]["spec"]["containers"][0]["resources"] = {"limits": {"memory": f"{limit}Mi", "cpu": "2"}}
    await history.add("kubernetes", pod)
    samples = [(start + (HOUR - 12) * n / len(course), size, cpu) for n, size in enumerate(course, 1)]
    await history.store("kubernetes", [summary(samples, name)] if samples else [])


async def report(history, name, **options):
    period = reports.Period(moment(0), moment(100 * HOUR), False, {})
    return (await reports.run(history.connection, reports.named(name), period, **options)).dicts()


async def test_a_replay_and_an_export_change_nothing_and_a_summary_goes_with_its_allocation(history, tmp_path):
    await ran(history, "p", 0, [])
    parts = singles([(second, 100 + second % 7, second % 3) for second in range(5, HOUR, 20)])
    await history.store("kubernetes", parts, sizes=lambda: 50)
    [(wanted,)] = await history.tuples(ROWS, "test")
    assert (wanted["samples"], wanted["memory_peak"], wanted["cpu_peak"]) == (180, 106 * MIB, 2)
    await history.store("kubernetes", parts[::-1], sizes=lambda: 70)
    (tmp_path / "e").write_bytes(b"".join([lines async for lines in export.export_lines(history.connection, [])]))
    for _ in range(2):
        await history.import_file(tmp_path / "e", "copy")
    assert await history.tuples(ROWS, "test") == await history.tuples(ROWS, "copy") == [(wanted,)]

    line = json.loads((tmp_path / "e").read_text().splitlines()[-1])
    for damage in ({"peaks": [1]}, {"memory_peak": 0}, {"last_at": p.rfc(-1)}, {"memory_kind": "other"}):
        with pytest.raises(UnreadableError):
            export.read_line(line | damage)
    async with transaction(history.connection):
        await Removal(history.connection, "test").allocations(["p-uid"])
    assert await history.tuples("SELECT cluster FROM alloclog_data.measurements") == [("copy",)]


async def test_the_summary_of_a_year_takes_less_than_a_kilobyte(history):
    width = 5 * 2**17
    first = -p.START % width
    whole = summary([(first + width * number, 1000 + number, 1.0) for number in range(48)])
    whole.allocation_id, whole.run_id = "u" * 36, f"{'u' * 36}/{'c' * 63}/{'0' * 12}"
    await history.store("kubernetes", [whole], cluster="a-cluster-with-a-long-name")
    slices, size = await history.one("SELECT cardinality(peaks), pg_column_size(m) FROM alloclog_data.measurements m")
    assert (slices, size < 1000) == (48, True)


async def test_why_of_a_kill_tells_a_leak_from_a_spike_and_gives_a_limit_to_try(history):
    for number, peak in enumerate((600, 700, 800, 900)):
        await ran(history, f"before-{number}", number * HOUR, [peak] * 5)
    await ran(history, "leak", 5 * HOUR, range(100, 1001, 100), killed=True)
    await ran(history, "spike", 6 * HOUR, [200] * 8 + [900, 200], killed=True, job="other")
    leak = first_five(await why(history, "leak"))
    assert "1000 MiB of 1 GiB (working set), 12 s before the kill" in leak
    assert "it kept growing, from 100 MiB" in leak
    assert "the last 4 measured runs peaked at 600 MiB to 900 MiB, rising" in leak
    assert "try a limit of about 1.2 GiB, though a leak will reach any limit" in leak
    spike = first_five(await why(history, "spike"))
    assert "the highest of 10 samples was 900 MiB; a spike, from a usual 200 MiB" in spike
    assert "leak" not in spike


async def test_why_suggests_nothing_without_a_measurement_and_never_less_than_a_limit_that_was_hit(history):
    await ran(history, "first", 0, [], limit=2048, killed=True)
    assert "try a limit" not in await text(history, "first")
    await ran(history, "second", HOUR, [100], limit=512, killed=True)
    assert (await why(history, "second")).memory.suggested == 2464 * MIB


async def test_right_sizing_waits_for_three_runs_and_remembers_a_kill_from_before_the_period(history):
    await ran(history, "none", 0, [])
    assert await history.tuples(SIZING, None) == [(None, None, 1, 0, 0, None)]
    for number in (1, 2):
        await ran(history, f"r{number}", number * HOUR, [100, 200, 150])
    assert await history.tuples(SIZING, None) == [(200 * MIB, None, 3, 2, 0, None)]
    await ran(history, "r3", 3 * HOUR, [100, 100, 100])
    assert await history.tuples(SIZING, None) == [(200 * MIB, 240 * MIB, 4, 3, 0, None)]
    await ran(history, "killed", -72 * HOUR, [], limit=800, killed=True)
    assert await history.tuples(SIZING, moment(0)) == [(200 * MIB, 960 * MIB, 4, 3, 0, None)]
    assert await history.tuples(SIZING, None) == [(200 * MIB, 960 * MIB, 5, 3, 1, "oom_killed")]


async def test_the_report_ranks_by_saving_and_warns_of_what_is_close_to_its_limit(history, alloclog):
    for number in range(3):
        await ran(history, f"idle-{number}", number * HOUR, [200] * 3, job="idle", limit=32_768, cpu=1.0)
        await ran(history, f"tight-{number}", number * HOUR, [1000] * 3, job="tight", cpu=0.2)
    found = [(r["job"], r["name"], r["suggested"], r["saving_hours"]) for r in await report(history, "right-sizing")]
    assert found == [
        ("idle", "memory", 240 * MIB, 3 * 32_528 * MIB),
        ("tight", "cpu", Decimal("0.23"), Decimal("5.31")),
        ("idle", "cpu", Decimal("1.15"), Decimal("2.55")),
        ("tight", "memory", 1200 * MIB, -3 * 176 * MIB),
    ]
    done = alloclog("report", "right-sizing", "--since", p.rfc(0), "--until", p.rfc(9 * HOUR))
    assert "close to a limit: tight;" in done.stderr
    assert "32 GiB" in done.stdout


async def test_usage_shows_what_was_used_of_the_part_that_was_measured(history):
    await ran(history, "seen", 0, [512] * 60)
    await ran(history, "unseen", 0, [])
    await ran(history, "dark", 0, [], job="dark")
    wanted = ("core_hours", "core_hours_used", "cpu_measured", "memory_gib_hours_used", "memory_measured")
    found = {row["job"]: [row[name] for name in wanted] for row in await report(history, "usage", by=["job"])}
    assert found == {"etl": [4, 0.5, 0.5, 0.5, 0.5], "dark": [2, None, 0, None, 0]}
    for by in (["step"], ["label:team", "node"], ["role"], ["state"]):
        assert sum(row["core_hours_used"] or 0 for row in await report(history, "usage", by=by)) == 0.5


async def test_mesos_has_only_the_peak_that_its_message_states(history):
    said = {"a": "Requested: 160MB Maximum Used: 163836KB\n\nMEMORY STATISTICS: \ncache 0", "b": "Maximum Used: 0B"}
    ends = {"reason": "CONTAINER_LIMITATION_MEMORY"}
    lives = [mesos.life(n, 1, 5, "FAILED", message=f"Memory limit exceeded: {said[n]}", **ends) for n in said]
    await history.add("mesos", mesos.subscribed(), *lives[0], *lives[1])
    query = "SELECT job, memory_peak, memory_last, memory_kind, cpu_mean FROM measured_usage"
    assert await history.tuples(query) == [("a", 163_836 * 1024, None, "max_usage", None)]
    assert "peaked at 160 MiB" in await text(history, "a")
