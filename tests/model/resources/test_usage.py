"""`usage` against sums that are worked out here, from what was asked for and when."""

import re
from collections import Counter
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from fractions import Fraction

import pytest
from msgspec.structs import replace

from listener.analysis import usage
from listener.model.entries import Form, Progress
from listener.model.times import from_datetime
from listener.pipeline.batches import store_batch
from listener.sources import SCHEDULERS
from listener.store.upkeep.tallies import tally
from tests.model.resources import made_up as m
from tests.model.resources.made_up import GIB, asks, moment
from tests.sources.mesos import made_up as mesos
from tests.support import payloads as p
from tests.support.history import recording, stamped
from tests.support.recordings import records


async def hours(history, since, until, name="cpu", column="unit_hours"):
    sql = f"SELECT allocation_id, {column} FROM usage($1, $2) WHERE name = $3"
    rows = await history.tuples(sql, moment(since), moment(until), name)
    assert len(rows) == len(dict(rows))
    return {allocation.removesuffix("-uid"): amount for allocation, amount in rows}


async def recorded_until(history, hour):
    await history.store("kubernetes", [Progress("pods", "", from_datetime(moment(0)), from_datetime(moment(hour)))])


async def test_work_counts_only_while_it_is_placed_and_within_the_period(history):
    two = asks(cpu="2", memory="1Gi")
    waited = {"conditions": [p.condition("PodScheduled", m.at(13))]}
    await history.add(
        "kubernetes",
        m.pod(1, 10, two, name="before", born=2, code=0),
        m.pod(2, 11, two, name="into", born=8, code=0),
        m.pod(3, 12.5, two, two | {"name": "other"}, name="inside", born=12, code=0),
        m.pod(4, 15, two, name="waited", born=11, code=0, status=waited),
        m.pod(5, 16, two, name="unplaced", born=11, spec={"nodeName": None}, status={"phase": "Pending"}),
        m.pod(6, 17, two, name="running", born=17),
        m.pod(7, 23, two, name="out-of", born=16, code=0),
        m.pod(8, 24, two, name="across", born=0, code=0),
        m.pod(9, 25, two, name="after", born=20, code=0),
    )
    wanted = {"into": 2, "inside": 2, "waited": 4, "running": 6, "out-of": 8, "across": 20}
    assert await hours(history, 10, 20) == wanted
    assert await hours(history, 10, 20, "memory") == {name: cores * GIB // 2 for name, cores in wanted.items()}
    assert Counter(await hours(history, 10, 14)) + Counter(await hours(history, 14, 20)) == wanted
    assert await hours(history, 20, 10) == {}


async def test_a_cluster_that_has_stored_nothing_reads_no_revisions_of_others(history):
    await history.add("kubernetes", m.pod(1, 2, asks(cpu="1"), code=0))
    await history.repeat_revision(1)
    await history.connection.execute("ANALYZE alloclog_data.revisions")
    await store_batch(history.connection, "unreached", SCHEDULERS["kubernetes"], [], history.scrubber)
    end = "SELECT recorded_until FROM alloclog.recordings WHERE cluster = 'unreached'"
    async with history.connection.transaction():
        before = await history.revisions_read()
        assert await history.connection.fetchval(end)
        assert await history.revisions_read() - before < 100


async def test_a_resized_pod_counts_at_each_size(history):
    steps = [(0, "500m"), (2, "3"), (5, "500m")]
    await history.add("kubernetes", *(m.resizing(n, hour, n, *[cpu] * 3) for n, (hour, cpu) in enumerate(steps, 1)))
    await recorded_until(history, 8)
    assert await hours(history, 1, 8) == {"p": 1 * 0.5 + 3 * 3 + 3 * 0.5}


async def test_work_that_shares_a_name_with_earlier_work_counts_on_its_own(history):
    first, second = m.pod(1, 2, asks(cpu="1"), code=1, uid="old"), m.pod(2, 9, asks(cpu="4"), born=6, code=0, uid="new")
    await history.add("kubernetes", first, second)
    assert await hours(history, 0, 24) == {"old": 2, "new": 12}
    assert await hours(history, 0, 24, column="wasted_hours") == {"old": 2, "new": 0}


async def test_a_lost_allocation_counts_until_it_was_given_up(history):
    tasks = {"main": m.task(1000, 512)}
    await history.add(
        "nomad",
        m.client(5, 0, 8000, 4),
        m.allocation(11, 0, "running", tasks),
        m.allocation(12, 3, "lost", tasks, DesiredStatus="stop"),
        m.allocation(13, 7, "complete", tasks, DesiredStatus="stop", DesiredDescription="lost since its node is down"),
    )
    assert await history.tuples("SELECT state, unit, unit_hours, wasted_hours FROM usage() WHERE name = 'cpu'") == [
        ("lost", "cores", 1.5, 1.5)
    ]


async def test_only_the_hours_since_vanished_work_was_last_known_are_inferred(history):
    def micros(hour):
        return from_datetime(moment(hour))

    first, seen = stamped("kubernetes", [m.pod(1, 0, asks(cpu="2")), m.pod(2, 1, asks(cpu="2"))])
    absent = replace(seen, position=3, form=Form.ABSENT, observed_at=micros(6), payload=b"{}")
    await history.store("kubernetes", [first, seen, absent])
    assert await hours(history, 0, 24) == {"p": 12}
    assert await hours(history, 0, 24, column="inferred_hours") == {"p": 10}
    followed = [Progress("pods", "2", micros(0), micros(4)), Progress("pods", "3", micros(6), micros(7), "expired")]
    await history.store("kubernetes", followed)
    assert await hours(history, 0, 24, column="inferred_hours") == {"p": 4}
    assert await hours(history, 0, 5, column="inferred_hours") == {"p": 2}
    assert await hours(history, 0, 3, column="inferred_hours") == {"p": 0}


async def test_failed_runs_are_wasted_even_if_a_restart_succeeds(history):
    failed = p.terminated(m.at(0), m.at(2), 1)
    statuses = [p.container(p.terminated(m.at(3), m.at(5), 0, run=1), failed, 1)]
    statuses.append(p.container(p.terminated(m.at(0), m.at(5), 0), name="helper"))
    containers = asks(cpu="2"), asks("helper", cpu="1")
    spec, status = {"restartPolicy": "OnFailure"}, {"containerStatuses": statuses}
    await history.add("kubernetes", m.pod(1, 5, *containers, code=0, spec=spec, status=status))
    assert await hours(history, 1, 24) == {"p": 12}
    assert await hours(history, 1, 24, column="wasted_hours") == {"p": 2}


async def test_a_shared_device_is_split_among_its_holders_over_time(history):
    await history.add(
        "kubernetes",
        m.device_slice(1, 0, "gpu-0", "gpu-1"),
        m.claim(2, 0, "shared", "gpu-0", "a"),
        m.claim(3, 2, "shared", "gpu-0", "a", "b"),
        m.claim(4, 3, "shared", "gpu-0", "a", "b", "c"),
        m.claim(5, 3, "own", "gpu-1", "c"),
        m.pod(6, 6, asks(), name="a", born=0, code=0),
        m.pod(7, 6, asks(), name="c", born=3),
        m.pod(8, 8, asks(limits={"nvidia.com/gpu": 1}), name="b", born=2, code=0),
    )
    await recorded_until(history, 10)
    # gpu-0: a alone to 2, a and b to 3, all three to 6, b and c to 8, then c alone.
    assert await hours(history, 0, 10, "gpu") == {"a": 2 + 0.5 + 1, "b": 0.5 + 1 + 1 + 6, "c": 1 + 1 + 2 + 7}
    held = """SELECT round(sum(amount), 9) FROM resources
        WHERE name = 'gpu' AND tstzrange(valid_from, valid_to) @> $1::timestamptz"""
    assert [await history.one(held, moment(hour)) for hour in (1, 2, 4, 7, 9)] == [(1,), (2,), (3,), (3,), (2,)]
    assert await history.one("SELECT capacity_hours FROM capacity($1, $2)", moment(0), moment(10)) == (20,)


async def test_claims_with_a_share_each_split_a_device_however_many_came_between(history):
    def sharing(version, hour, name):
        claim = m.claim(version, hour, name, "gpu-0", name)
        claim["object"]["status"]["allocation"]["devices"]["results"][0]["shareID"] = name
        return claim

    documents = [sharing(1, 0, "long"), m.pod(2, 0, asks(), name="long")]
    for n in range(1, 9):
        documents += [sharing(2 * n + 1, n, f"p{n}"), m.pod(2 * n + 2, n + 0.5, asks(), name=f"p{n}", born=n, code=0)]
    await history.add("kubernetes", *documents)
    await recorded_until(history, 10)
    assert await hours(history, 0, 10, "gpu") == {"long": 8} | {f"p{n}": 0.25 for n in range(1, 9)}


@pytest.mark.parametrize("agents", [None, []], ids=["agent seen", "agent never seen"])
async def test_a_shared_volume_is_split_too_and_mesos_work_is_charged_to_its_role(history, agents):
    def holding(volume):
        disk = {"persistence": {"id": volume}, "volume": {"container_path": "data", "mode": "RW"}}
        cpus = mesos.scalar("cpus", 0.5, allocation_info={"role": f"etl/{volume}"})
        return [cpus, mesos.scalar("disk", 1024, role="etl", disk=disk, shared={})]

    def ran(name, volume, start, end):
        statuses = mesos.status(name, "RUNNING", start * 3600), mesos.status(name, "FINISHED", end * 3600)
        return mesos.task(name, *statuses, resources=holding(volume))

    tasks = [ran("a", "v", 0, 4), ran("b", "v", 2, 8), ran("c", "w", 0, 1)]
    await history.add("mesos", mesos.subscribed(completed_tasks=tasks, agents=agents))
    held = await history.tuples("SELECT job, unit_hours FROM usage() WHERE name = 'disk'")
    assert dict(held) == {"a": 3 * GIB, "b": 5 * GIB, "c": GIB}
    table = await usage.UsageQuery(datetime.fromtimestamp(mesos.T, UTC), moment(0), by=["role"]).report(
        history.connection
    )
    assert [row[1:4] for row in table.rows] == [("etl/v", 2, 5), ("etl/w", 1, 0.5)]


def plain_quantity(text):
    number, suffix = re.fullmatch(r"(\d+)(\D*)", text).groups()
    return int(number) * {"": 1, "m": Fraction(1, 1000), "Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}[suffix]


def requests_in(name):
    """Cores and bytes for each allocation, straight from a recording."""
    asked, speeds = {}, {}
    if name.startswith("kubernetes"):
        for pod in (line["object"] for line in records(name) if line["object"]["kind"] == "Pod"):
            if "uid" in pod["metadata"]:
                asked[pod["metadata"]["uid"]] = [pod_request(pod["spec"], each) for each in ("cpu", "memory")]
        return asked
    payloads = [event["Payload"] for frame in records(name) for event in frame.get("Events", [])]
    for node in (payload["Node"] for payload in payloads if "Node" in payload):
        speeds[node["ID"]] = Fraction(node["Attributes"]["cpu.totalcompute"]) / int(node["Attributes"]["cpu.numcores"])
    for item in (payload["Allocation"] for payload in payloads if "Allocation" in payload):
        phases = {"prestart": Counter(), "poststop": Counter(), "main": Counter(), "sidecar": Counter()}
        for task, has in item["AllocatedResources"]["Tasks"].items():
            hook = item["AllocatedResources"]["TaskLifecycles"][task] or {}
            cores = len(has["Cpu"]["ReservedCores"] or []) or has["Cpu"]["CpuShares"] / speeds[item["NodeID"]]
            phase = phases.get("sidecar" if hook.get("Sidecar") else hook.get("Hook"), phases["main"])
            phase.update(cpu=cores, memory=has["Memory"]["MemoryMB"] * 2**20)
        total = phases["sidecar"] + (phases["prestart"] | phases["main"] | phases["poststop"])
        asked[item["ID"]] = [total["cpu"], total["memory"]]
    return asked


def pod_request(spec, name):
    def own(container):
        return plain_quantity(container.get("resources", {}).get("requests", {}).get(name, "0"))

    inits = spec.get("initContainers", [])
    sidecars = [own(each) * (each.get("restartPolicy") == "Always") for each in inits]
    return max(
        [sum(map(own, spec["containers"])) + sum(sidecars), *(own(c) + sum(sidecars[:n]) for n, c in enumerate(inits))]
    )


@pytest.mark.parametrize("name", ["nomad/docker-1.11", "nomad/failures-1.3", "kubernetes/failures-1.34"])
async def test_a_recordings_usage_is_what_was_asked_for_times_how_long_it_was_placed(history, name):
    await history.store(name.partition("/")[0], recording(name))
    placed = await history.tuples("SELECT id, placed_at, finished_at FROM allocations WHERE placed_at IS NOT NULL")
    ends = sorted(end for _, _, end in placed if end)
    since, until, asked, wanted = ends[1], ends[-2], requests_in(name), {}
    for allocation, start, end in placed:
        held = (min(end or min(until, datetime.now(UTC)), until) - max(start, since)) / timedelta(hours=1)
        amounts = zip(("cpu", "memory"), asked[allocation], strict=True)
        wanted |= {(allocation, each): float(amount) * held for each, amount in amounts if amount and held > 0}
    sql = "SELECT allocation_id, name, unit_hours FROM usage($1, $2) WHERE name IN ('cpu', 'memory') AND unit_hours > 0"
    assert wanted
    found = {(allocation, each): float(amount) for allocation, each, amount in await history.tuples(sql, since, until)}
    assert found == pytest.approx(wanted, rel=1e-9, abs=1e-11)


@pytest.fixture
async def teams(history):
    """A node of 8 cores that is down for 2 of 10 hours, and the work of two teams."""
    await history.add(
        "kubernetes",
        m.node(1, 0, cpu="8", memory="16Gi"),
        m.pod(2, 2, asks(cpu="3", memory="1Gi"), name="a1", code=1, labels={"team": "a"}),
        m.pod(3, 5, asks(cpu="2", memory="2Gi"), name="a2", born=2, code=0, labels={"team": "a"}),
        m.pod(4, 6, asks(limits={"amd.com/gpu": 2}, cpu="1"), name="b", born=2, code=0, namespace="other"),
        m.node(5, 8, "Unknown", since=8, cpu="8", memory="16Gi"),
    )
    await recorded_until(history, 10)
    return history


async def test_the_report_splits_hours_waste_and_the_share_of_capacity(teams):
    table = await usage.UsageQuery(moment(0), moment(10), by=["label:team"]).report(teams.connection)
    assert table.columns[:6] == ["cluster", "label:team", "allocations", "core_hours", "memory_gib_hours", "gpu_hours"]
    assert [row[:6] for row in table.rows] == [("test", "a", 2, 12, 8, 0), ("test", None, 1, 4, 0, 8)]
    shares = [table.dicts()[0][name] for name in ("cpu_wasted", "memory_wasted", "cpu_of_capacity", "gpu_of_capacity")]
    assert shares == [Decimal("0.5"), Decimal("0.25"), Decimal("0.15"), None]
    table = await usage.UsageQuery(moment(0), moment(10), by=["job"], namespaces=["ns"], jobs=["a2", "b"]).report(
        teams.connection
    )
    assert [row[:5] for row in table.rows] == [("test", "ns", "a2", 1, 6)]
    table = await usage.capacity(teams.connection, moment(0), moment(10))
    assert [row[1:7] for row in table.rows] == [("cpu", "cores", 80, 16, 48, 16), ("memory", "GiB", 160, 8, 120, 32)]


async def test_steps_cut_each_span_at_their_edges(teams):
    sql = "SELECT at, sum(unit_hours) FROM {}_spans($1, $2, '2 hours') WHERE name = 'cpu' GROUP BY 1 ORDER BY 1"
    held, offered = [await teams.tuples(sql.format(each), moment(1), moment(5.5)) for each in ("usage", "capacity")]
    assert held == [(moment(1), 3 + 2 + 1), (moment(3), 4 + 2), (moment(5), 0.5)]
    assert offered == [(moment(1), 16), (moment(3), 16), (moment(5), 4)]


async def test_the_command_names_the_cpu_that_it_can_not_count(history, alloclog):
    await history.add("nomad", m.allocation(11, 2, "complete", {"main": m.task(1000, 512)}))
    done = alloclog("report", "usage", "--by", "role", "--by", "label:it's", "--format", "csv")
    assert done.stdout.splitlines()[1].startswith("test,,,1,0,1,0,")
    assert "leaves out 1 of the allocations" in done.stderr
    assert "label:KEY" in alloclog("report", "usage", "--by", "team", status=2).stderr


CPU_SUMS = """SELECT (SELECT sum(unit_hours) FROM usage() WHERE name = 'cpu'),
    (SELECT sum(cpu_hours) FROM usage_totals()),
    (SELECT capacity_hours FROM capacity() WHERE name = 'cpu'),
    (SELECT unit_hours FROM capacity_totals() WHERE name = 'cpu')"""


async def tallied(history):
    async for _ in tally(history.connection):
        pass


async def test_hours_stop_at_the_end_of_the_recording_and_states_stay(history):
    await history.add("kubernetes", m.node(1, 0, cpu="8"), m.pod(2, 3, asks(cpu="2")))
    assert await history.one(CPU_SUMS) == (6, 6, 24, 24)
    assert await history.one("SELECT state, finished_at FROM allocations") == ("running", None)
    assert await hours(history, 4, 9) == {}
    await tallied(history)
    await recorded_until(history, 5)
    assert await history.one(CPU_SUMS) == (10, 10, 40, 40)


async def test_hours_count_up_to_now_while_a_listener_is_connected(history):
    await history.add("kubernetes", m.pod(2, 3, asks(cpu="1")))
    await history.connection.execute("""
        INSERT INTO alloclog_data.leases (cluster, stream, listener, alive_until, optional, spool_records, spool_bytes)
        VALUES ('test', 'pods', 'one', now() + interval '1 hour', false, 0, 0)""")
    held, now = await history.one("SELECT unit_hours, now() FROM usage()")
    assert float(held) == pytest.approx((now - moment(0)) / timedelta(hours=1))


@pytest.mark.parametrize(("kind", "wasted"), [("service", 0), ("system", 0), ("batch", 1.5)])
async def test_a_lost_node_wastes_the_hours_of_batch_work_but_not_of_a_service(history, kind, wasted):
    tasks = {"main": m.task(1000, 512)}
    states = {"main": p.task_state(p.task_event(m.at(0), "Started"), state="running")}
    await history.add(
        "nomad",
        m.client(5, 0, 8000, 4),
        p.job(10, m.at(0), Type=kind),
        m.allocation(11, 0, "running", tasks, TaskStates=states),
        m.allocation(12, 3, "lost", tasks, TaskStates=states, DesiredStatus="stop"),
    )
    await tallied(history)
    assert await history.one("SELECT name, cpu_hours, cpu_wasted_hours FROM usage_totals()") == ("lost", 1.5, wasted)


async def test_an_eviction_wastes_no_hours_of_a_pod_that_always_restarts(history):
    evicted = {"reason": "Evicted", "message": "The node was low on resource: memory."}
    for n, policy in enumerate(("Always", "Never"), 1):
        spec = {"restartPolicy": policy}
        await history.add("kubernetes", m.pod(n, 4, asks(cpu="1"), name=policy, code=137, spec=spec, status=evicted))
    assert await hours(history, 0, 9, column="wasted_hours") == {"Always": 0, "Never": 4}


async def test_a_node_is_capacity_since_its_first_work_even_if_it_was_seen_later(history):
    await history.add("kubernetes", m.node(1, 9, since=9, cpu="8"))
    await recorded_until(history, 10)
    await tallied(history)
    await history.add("kubernetes", m.pod(2, 10, asks(cpu="2"), born=1))
    assert await history.one(CPU_SUMS) == (18, 18, 72, 72)
    await tallied(history)
    table = await usage.UsageQuery(moment(0), moment(10)).report(history.connection)
    assert table.dicts()[0]["cpu_of_capacity"] == Decimal("0.25")
