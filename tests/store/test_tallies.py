"""Sums kept for long periods give what the views give, whatever is written after they were made."""

import asyncio
import random
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from msgspec.structs import replace

from listener.model import resources, rows
from listener.model.resources import Resource
from listener.model.times import from_datetime, to_datetime
from listener.model.usage.readings import Reading, RunSpan
from listener.model.usage.summaries import of_reading
from listener.model.words import MemoryKind
from listener.service.upkeep import Upkeep
from listener.settings import RetentionSettings
from listener.sources import SCHEDULERS
from listener.store import clusters, derived
from listener.store.database import Database
from listener.store.schema import citus
from listener.store.transactions import transaction
from listener.store.upkeep import tallies
from listener.store.usage import summaries
from listener.upkeep.rebuild import rebuild
from tests.support.history import open_history, recording
from tests.support.waiting import until
from tests.upkeep.support import prune

pytestmark = pytest.mark.slow_after_first

DAY = datetime(2026, 3, 2, tzinfo=UTC)
ROUNDS = 40
HOURS = ", ".join(
    f"sum({column}) FILTER (WHERE name = '{name}')"
    for name in ("cpu", "memory", "gpu")
    for column in ("unit_hours", "wasted_hours", "inferred_hours")
)
REPORTS = (
    *(
        f"{name}($1, $2)"
        for name in ("incidents", "reliability", "top_errors", "flaky_jobs", "right_sizing", "capacity")
    ),
    "used_hours($1, $2, '{namespace, job, step, state, node, role, labels}')",
    "signature_counts('test', 'x', coalesce($1, '2000-01-01'::timestamptz), $2, '1 hour')",
)


@pytest.fixture(autouse=True)
async def one_server(history):
    if await citus.is_distributed(history.connection):
        pytest.skip("Citus keeps no tallies")


@pytest.fixture(autouse=True)
def still_clock(monkeypatch):
    """Or a half hour could pass in the middle of a test."""
    now = datetime.now(UTC)
    monkeypatch.setattr(tallies, "_now", lambda _: asyncio.sleep(0, now))


async def tally(history):
    return len([step async for step in tallies.tally(history.connection)])


async def assert_totals_agree(history, since, until, split):
    pairs = {
        "usage": (
            f"SELECT * FROM usage_totals($1, $2, '{split}')",
            f"""SELECT cluster, namespace, {split}::text, count(DISTINCT allocation_id),
                count(DISTINCT allocation_id) FILTER (WHERE unit_hours IS NULL), {HOURS}
            FROM usage_spans($1, $2) WHERE name IN ('cpu', 'memory', 'gpu') GROUP BY 1, 2, 3""",
        ),
        "capacity": (
            "SELECT cluster, name, round(unit_hours, 3) FROM capacity_totals($1, $2)",
            """SELECT cluster, name, round(sum(unit_hours), 3) FROM capacity_spans($1, $2)
            WHERE name IN ('cpu', 'memory', 'gpu') GROUP BY 1, 2 HAVING sum(unit_hours) IS NOT NULL""",
        ),
        "held": (
            "SELECT cluster, name, round(held_hours, 6) FROM capacity($1, $2) WHERE held_hours > 0",
            """SELECT cluster, name, round(sum(unit_hours), 6) FROM usage_spans($1, $2)
            WHERE (name, unit) IN (SELECT name, unit FROM capacity_spans($1, $2) WHERE unit_hours > 0)
            GROUP BY 1, 2 HAVING sum(unit_hours) > 0""",
        ),
        "runs": (
            """SELECT namespace, job, step, task, runs, peak, round(saving_hours / (requested - suggested), 3)
            FROM right_sizing($1, $2) WHERE name = 'memory' AND peak IS NOT NULL""",
            """SELECT r.namespace, r.job, a.step, r.task, count(*), max(m.memory_peak)::numeric, (
                SELECT round(sum(greatest(extract(epoch FROM
                    least(coalesce(r.finished_at, recorded_until), $2) - greatest(r.started_at, $1)
                ), 0)) / 3600, 3) FROM right_sizing($1, $2) s WHERE s.name = 'memory' AND s.saving_hours IS NOT NULL
                    AND (s.namespace, s.job, s.step, s.task) IS NOT DISTINCT FROM (r.namespace, r.job, a.step, r.task))
            FROM recordings, task_runs r JOIN allocations a ON a.id = r.allocation_id
            LEFT JOIN measured_usage m ON m.run_id = r.id
            WHERE r.started_at < $2 AND (r.finished_at < $1) IS NOT TRUE AND ($1 < $2) IS NOT FALSE
            GROUP BY 1, 2, 3, 4 HAVING count(m.memory_peak) > 0""",
        ),
        "failures": (
            "SELECT * FROM failure_counts($1, $2, '1 hour', NULL, '{a, default, batch}')",
            """SELECT cluster, date_bin('1 hour', at, 'epoch'), cause, count(*) FROM failure_times
            WHERE at >= coalesce($1::timestamptz, '-infinity') AND at < $2 AND namespace IN ('a', 'default', 'batch')
            GROUP BY 1, 2, 3""",
        ),
    }
    if split in ("job", "node"):
        pairs["worst"] = (
            f"SELECT * FROM most_failing($1, $2, '{split}', NULL)",
            f"""SELECT cluster, CASE WHEN '{split}' = 'job' THEN namespace END, {split}, cause, count(*)
            FROM failure_times WHERE at >= coalesce($1::timestamptz, '-infinity') AND at < $2 AND {split} IS NOT NULL
            GROUP BY 1, 2, 3, 4""",
        )
    found = {}
    for name, (quick, plain) in pairs.items():
        found[name] = rounded(await history.tuples(quick, since, until))
        assert found[name] == rounded(await history.tuples(plain, since, until)), (name, since, until)
    return found


def rounded(found):
    """A sum of quotients and the quotient of a sum differ in their last digits."""

    def cell(value):
        return f"{float(value):.8g}" if isinstance(value, float | Decimal) else repr(value)

    return sorted(tuple(map(cell, row)) for row in found)


async def assert_reports_need_no_tallies(history, since, until):
    tallied = {
        sql: rounded(await history.connection.fetch(f"SELECT * FROM alloclog.{sql}", since, until)) for sql in REPORTS
    }
    undone = history.connection.transaction()
    await undone.start()
    await history.connection.execute("DELETE FROM alloclog_data.tallied; DELETE FROM alloclog_data.node_tallies")
    for sql, found in tallied.items():
        assert found == rounded(await history.connection.fetch(f"SELECT * FROM alloclog.{sql}", since, until)), (
            sql,
            since,
            until,
        )
    await undone.rollback()
    return {sql for sql, found in tallied.items() if found}


class Writer:
    """Writes any rows over any others: more disorder than a scheduler makes, in a few hours of a few things."""

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.rank = 0
        self.written = {}

    def pick(self, *values):
        return self.chance.choice(values)

    def moment(self):
        return DAY + timedelta(minutes=self.pick(10, 30) * self.chance.randrange(16))

    def at(self, never=0.0):
        return None if self.chance.random() < never else from_datetime(self.moment())

    def allocation(self, own):
        placed = self.at(0.05)
        return rows.Allocation(
            **dict.fromkeys(("name", "job_kind", "job_version_id", "cause", "message", "exit_code", "started_at")),
            id=own,
            namespace=self.pick("a", "b"),
            job="job",
            step=self.pick("x", "x", "y"),
            job_instance_id=self.pick("i", "j", "k"),
            node=self.pick("one", "two"),
            node_id=self.pick("n", "m"),
            addresses=[],
            state=self.pick("succeeded", "failed"),
            restarts=self.pick(0, 1),
            queued_at=self.at(),
            placed_at=placed,
            running_at=None,
            preempted_by=None,
            finished_at=self.pick(self.at(0.3), (placed or 0) + self.pick(10, 50, 60, 90, 200) * 60_000_000),
            end_inferred=self.chance.random() < 0.1,
            labels={"team": self.pick("red", "blue")},
        )

    def holdings(self, own):
        held = [Resource(name="cpu", unit="mhz", amount=self.pick(100, 300), task="main")]
        resized = self.pick(None, None, self.at())
        for part in [{"until": resized}, {"since": resized}] if resized else [{}]:
            held.append(Resource(name="memory", unit="bytes", amount=self.pick(2**28, 2**29), task="main", **part))
        return resources.Holdings(own, [*held, Resource(name="gpu", unit="count", amount=self.pick(1, 2))])

    def run(self, own):
        failed = self.pick(True, True, False)
        return rows.Run(
            id=f"{own}/{self.pick(0, 0, 1)}",
            allocation_id=own,
            task="main",
            attempt=0,
            role="main",
            image=None,
            started_at=self.at(),
            finished_at=self.at(0.3),
            state=self.pick("failed", "succeeded"),
            cause=self.pick("exit_code", "oom_killed"),
            is_failure=failed,
        )

    def fault(self, own):
        at = self.at(0.05)
        return rows.Fault(id=f"{own}/fault", at=at, allocation_id=own, cause="image_pull", message=None)

    def signed(self, own):
        return rows.SignedFailure(
            id=self.pick(f"{own}/0", f"try-{own}"),
            at=self.at(0.05),
            is_failure=self.pick(True, True, False),
            allocation_id=self.pick(own, own, None),
            run_id=None,
            namespace=self.pick("a", "b"),
            job=self.pick("job", "other"),
            node=self.pick("one", "two"),
            cause=self.pick("exit_code", "node_lost"),
            error=own,
            is_final=True,
            own_signature="x",
            signature=self.pick("x", "x", "y"),
        )

    async def sample(self, history):
        """Few runs get them, so that most are not the first."""
        own = f"a{self.chance.randrange(6)}"
        at = self.at()
        reading = Reading("", "", "", at, self.pick(2**24, 2**25), MemoryKind.RSS, self.pick(0.5, None), at, at)
        async with transaction(history.connection):
            await clusters.lock(history.connection, "test", "nomad")
            summary = of_reading(RunSpan(0, None, own, f"{own}/0"), reading, self.pick(1, 3, 20))
            await summaries.add(history.connection, "test", [summary])

    def placement(self, own):
        at = self.at()
        return rows.Fault(
            id=f"try-{own}",
            at=at,
            resolved_at=self.pick(None, None, at + 600_000_000),
            retried_at=self.pick(None, at),
            namespace="a",
            job="job",
            job_instance_id=self.pick("i", "j", None),
            task_group=self.pick("g", "g", "h"),
            cause="unschedulable",
            message=None,
        )

    def instance(self, _):
        nothing = dict.fromkeys(("job_kind", "name")) | {"namespace": "a", "job": "job", "submitted_at": self.at(0.05)}
        ending = {"active": self.pick(True, False), "finished_at": self.at(0.2)}
        return rows.Instance(id=self.pick("i", "j", "k"), labels={}, **nothing, **ending)

    def node(self):
        self.rank += 1
        own, at, gone = self.pick("n", "m"), self.at(), self.chance.random() < 0.2
        key = {"node_id": own, "order": bytes([self.chance.randrange(5)]), "rank": self.rank.to_bytes(2)}
        key["order"] += bytes([gone])
        state = rows.NodeState(**key, node=own, observed_at=at, gone=gone, ready=self.pick(True, False))
        offered = [Resource(name="cpu", unit="mhz", amount=self.pick(4000, 8000))]
        speed = self.pick(1000, 1000, 2000)
        return (
            [state] if gone else [state, resources.Offer(**key, observed_at=at, mhz_per_core=speed, resources=offered)]
        )

    async def begin(self, history):
        for own in range(12):
            self.next(self.allocation(f"a{own}"))
        for _ in range(120):
            self.next()
        await write(history, [*self.written.values(), *self.node(), *self.node(), *self.node()])
        for _ in range(10):
            await self.sample(history)

    def next(self, row=None):
        """Of a row that is there, one column changes: a write that changed all would hide a forgotten one."""
        kinds = [self.allocation] * 3 + [self.holdings, self.run, self.fault, self.placement, self.instance]
        kinds += [self.run, self.signed]
        row = row or self.pick(*kinds)(f"a{self.chance.randrange(12)}")
        key = (type(row), *(getattr(row, name) for name in row.table.key))
        if old := self.written.get(key):
            differing = [name for name in row.__struct_fields__ if getattr(row, name) != getattr(old, name)]
            row = replace(old, **{name: getattr(row, name) for name in self.chance.sample(differing, bool(differing))})
        if getattr(row, "retried_at", None):
            row = replace(row, retried_at=row.at)
        self.written[key] = row
        return row


async def write(history, batch):
    async with transaction(history.connection):
        known = await clusters.lock(history.connection, "test", "nomad")
        await derived.write_rows(history.connection, "test", batch, known.rules)


@pytest.mark.parametrize("seed", range(3))
async def test_no_write_leaves_a_stale_sum(history, seed, monkeypatch):
    # Steps of single half hours, or a write would take away its neighbours' sums with its own.
    monkeypatch.setattr(tallies, "_STEP_ROWS", 4 if seed == 2 else 0)
    writer = Writer(seed)
    await writer.begin(history)
    if seed == 1:
        statement = "INSERT INTO alloclog_data.spans VALUES ('test', 'events', $1, $2)"
        await history.connection.execute(statement, DAY, DAY + timedelta(minutes=160))
    answered = set()
    for _ in range(ROUNDS):
        await tally(history)
        await write(history, writer.node() if writer.chance.random() < 0.15 else [writer.next(), writer.next()])
        await writer.sample(history)
        period = writer.pick((None, DAY + timedelta(days=1)), (writer.moment(), writer.moment() + timedelta(hours=2)))
        await assert_totals_agree(history, *period, writer.pick("state", "job", "node", "node", "role", "labels"))
        answered |= await assert_reports_need_no_tallies(history, *period)
    assert answered >= set(REPORTS) - {"flaky_jobs($1, $2)"}


@pytest.mark.parametrize("name", ["nomad/failures-1.11", "kubernetes/failures-1.34"])
async def test_a_recording_s_sums_hold_in_any_order_and_after_a_rebuild(history, name):
    scheduler, entries = name.partition("/")[0], recording(name)
    random.Random(0).shuffle(entries)
    end = datetime.now(UTC) - timedelta(hours=1)
    for part in range(5):
        await history.store(scheduler, entries[part::5])
        await assert_totals_agree(history, None, end, "job")
        await assert_reports_need_no_tallies(history, None, end)
        await tally(history)
        found = await assert_totals_agree(history, None, end, "state")
    assert {name for name, own in found.items() if not own} == {"runs"}
    assert await tally(history) == 0
    await rebuild(history.connection, "test", SCHEDULERS[scheduler])
    assert await history.one("SELECT count(*) FROM alloclog_data.usage_tallies") == (0,)


async def test_a_late_allocation_can_join_two_tries_that_an_instance_s_end_had_parted(history, monkeypatch):
    def at(hour):
        return from_datetime(DAY + timedelta(hours=hour))

    monkeypatch.setattr(tallies, "_STEP_ROWS", 0)
    writer, same = Writer(0), {"job_instance_id": "i", "task_group": "g", "resolved_at": None}
    tries = [replace(writer.placement(hour), at=at(hour), retried_at=at(hour), **same) for hour in (1, 5)]
    await write(history, [*tries, replace(writer.instance(""), id="i", active=False, finished_at=at(2))])
    await tally(history)
    assert await history.one("SELECT sum(failures) FROM failure_counts()") == (2,)
    await write(history, [replace(writer.allocation("a"), job_instance_id="i", queued_at=at(8), finished_at=None)])
    assert await history.one("SELECT sum(failures) FROM failure_counts()") == (1,)


async def test_time_in_which_nothing_happened_takes_no_room(history, monkeypatch):
    run = replace(Writer(0).run("a"), is_failure=True, finished_at=1)
    await write(history, [run, replace(run, id="a/1", finished_at=from_datetime(DAY))])
    for hours in range(12, 0, -1):
        monkeypatch.setattr(tallies, "_SETTLING", timedelta(hours=hours))
        assert await tally(history) == len(tallies._TOPICS)
    sql = "SELECT count(*), min(start) FROM alloclog_data.tallied GROUP BY topic"
    assert set(await history.tuples(sql)) == {(2, to_datetime(0))}
    late = datetime.now(UTC) - timedelta(hours=6)
    await write(history, [replace(run, id="a/2", finished_at=from_datetime(late))])
    assert await history.one("SELECT sum(failures) FROM failure_counts()") == (3,)


async def test_a_sum_that_was_announced_and_never_made_is_taken_up(history):
    await Writer(0).begin(history)
    await tallies._announce(history.connection, "test", tallies._TOPICS[0], DAY, DAY + timedelta(hours=1))
    await assert_totals_agree(history, None, DAY + timedelta(days=1), "job")
    while await tally(history):
        await assert_totals_agree(history, None, DAY + timedelta(days=1), "job")
    assert await history.one(
        "SELECT count(*), bool_and(ready) FROM alloclog_data.tallied WHERE topic = 'failures'"
    ) == (3, True)


@pytest.mark.parametrize("behind", [False, True])
async def test_a_listener_sums_up_unless_it_is_behind(history, database_url, behind):
    await Writer(0).begin(history)
    tender = Upkeep(
        Database(database_url, None, writes=True), history.scrubber, RetentionSettings().limits, lambda: behind
    )
    await tender.do_round(history.connection)
    assert await history.one("SELECT count(*) = 0 FROM alloclog_data.failure_tallies") == (behind,)


async def test_what_retention_removes_leaves_the_sums(history):
    await history.store("nomad", recording("nomad/failures-1.11"))
    await tally(history)
    assert (await prune(history, "nomad"))["allocations"]
    await assert_totals_agree(history, None, datetime.now(UTC) - timedelta(hours=1), "job")


async def test_the_sums_are_what_is_read(history):
    await Writer(0).begin(history)
    await tally(history)
    sql = """SELECT (SELECT sum(failures) FROM failure_counts()), (SELECT sum(gpu_hours) FROM usage_totals()),
        (SELECT sum(unit_hours) FROM capacity_totals(NULL, current_date))"""
    before = await history.one(sql)
    for table, column in (("failure", "failures"), ("usage", "gpu_hours"), ("node", "amount")):
        await history.connection.execute(f"UPDATE alloclog_data.{table}_tallies SET {column} = 2 * {column}")
    assert [after > earlier for after, earlier in zip(await history.one(sql), before, strict=True)] == [True] * 3


async def test_a_write_while_a_sum_is_made_takes_that_sum_away(history, database_url, monkeypatch):
    writer = Writer(0)
    run = replace(writer.run("a"), is_failure=True, finished_at=from_datetime(DAY))
    await write(history, [replace(writer.allocation("a"), namespace="a"), run])
    # The sums are made, and then wait for a lock that the test holds.
    monkeypatch.setattr(tallies, "_READY", f"WITH done AS ({tallies._READY}) SELECT pg_advisory_xact_lock(1)")
    waiting = (
        "SELECT count(*) = $1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    )
    async with open_history(database_url) as summing, open_history(database_url) as writing:
        await history.connection.execute("SELECT pg_advisory_lock(1)")
        async with asyncio.TaskGroup() as group:
            group.create_task(tally(summing))
            await until(lambda: history.connection.fetchval(waiting, 1))
            group.create_task(write(writing, [replace(run, id="a/1")]))
            await until(lambda: history.connection.fetchval(waiting, 2))
            await history.connection.execute("SELECT pg_advisory_unlock(1)")
    assert await history.one("SELECT sum(failures) FROM failure_counts()") == (2,)


async def test_tables_that_an_import_has_filled_get_statistics_before_they_are_summed(history):
    await history.connection.execute("ALTER TABLE alloclog_data.allocations SET (autovacuum_enabled = false)")
    for copy in range(8):
        await history.store("nomad", recording("nomad/bulk-1.11"), cluster=f"copy-{copy}")
    await anext(tallies.tally(history.connection))
    sql = "SELECT reltuples::int FROM pg_class WHERE oid = 'alloclog_data.allocations'::regclass"
    assert await history.one(sql) == await history.one("SELECT count(*) FROM allocations")
