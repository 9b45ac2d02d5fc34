"""Who is sampled when, what is spooled when, and what is made of the clusters' answers."""

import json
from collections import Counter

import pytest

from listener.model.times import SECOND
from listener.model.usage.readings import RunSpan, Target
from listener.service.sampling.ledger import Ledger
from listener.service.sampling.rota import Rota
from listener.sources.kubernetes.follow import usage as kubernetes
from listener.sources.nomad.follow import usage as nomad
from listener.store.usage.running import Running
from tests.support import payloads as p
from tests.support.samples import MIB, micros, reading

RATE = 20


def work(name, started, failed=None, *, alive=True):
    return Running(name, "ns", name, alive, micros(started), failed and micros(failed))


def rota_of(old, *, lists=False):
    rota = Rota(RATE, (15 if lists else 1) * SECOND, lists=lists)
    for number in range(old):
        rota.note(work(f"old-{number}", -86_400), micros(0))
    return rota


def asked(rota, start, end):
    turns = (rota.take(micros(start + turn / RATE)) for turn in range((end - start) * RATE))
    return [target.name for target in turns if target]


def test_young_work_and_failures_do_not_wait_behind_a_large_cluster():
    rota = rota_of(100_000)
    rota.note(work("young", 0), micros(0))
    counts = Counter(asked(rota, 0, 45))
    assert (counts.pop("young"), set(counts.values())) == (9, {1})
    rota.note(work("young", 0, 45, alive=False), micros(45))
    later = asked(rota, 45, 90)
    assert ("young" in later[:2], later.count("young")) == (True, 1)


def test_a_flood_of_young_work_leaves_the_old_its_share():
    rota = rota_of(1000)
    for number in range(5000):
        rota.note(work(f"young-{number}", -5), micros(0))
    assert Counter(name.partition("-")[0] for name in asked(rota, 0, 10)) == {"old": 100, "young": 100}


def test_work_that_is_gone_or_unmeasured_costs_no_requests():
    rota = rota_of(3)
    rota.doubt_all()
    for name in ("old-0", "old-1"):
        rota.note(work(name, -86_400), micros(0))
    rota.drop_doubted()
    rota.rest(Target("ns", "old-1", "old-1"), micros(0))
    assert set(asked(rota, 0, 600)) == {"old-0"}


@pytest.mark.parametrize(("old", "wanted"), [(100, {"": 8}), (100_000, {"": 1, "young": 8})])
def test_lists_are_spaced_by_their_size_and_young_pods_are_asked_for_between_them(old, wanted):
    rota = rota_of(old, lists=True)
    rota.note(work("young", 0), micros(0))
    assert Counter(asked(rota, 0, 119)) == wanted


def test_an_old_pod_is_listed_while_it_runs_and_asked_for_once_it_has_restarted():
    rota = rota_of(2, lists=True)
    assert ("old-0" in rota, set(asked(rota, 0, 60))) == (True, {""})
    rota.doubt_all()
    rota.note(work("old-0", 60, 59), micros(60))
    rota.drop_doubted()
    assert ("old-1" in rota, set(asked(rota, 60, 120))) == (False, {"", "old-0"})
    rota.note(work("old-0", 60, 59, alive=False), micros(120))
    assert ("old-0" in rota, asked(rota, 120, 180)) == (False, [])


def test_an_old_run_is_spooled_seldom_but_at_once_when_it_fails():
    ledger, run = Ledger(), RunSpan(micros(-86_400), None, "a", "a/main/0", taken=7)
    spooled = []
    for second in (0, 0, 60, 120):
        ledger.credit(run, reading(second), micros(second))
        spooled += ledger.take(micros(second))
    assert [part.taken for part in spooled] == [8]
    ledger.hasten("a")
    assert [(part.taken, part.first_at) for part in ledger.take(micros(121))] == [(10, micros(60))]
    assert ledger.take() == []


def test_a_drivers_first_look_is_no_measurement():
    ledger, run = Ledger(), RunSpan(micros(0), None, "a", "a/main/0")
    ledger.credit(run, reading(3, 1, cpu=0.0), micros(3))
    ledger.credit(run, reading(8, 150, cpu=0.0), micros(8))
    assert [(part.taken, part.first_at) for part in ledger.take()] == [(1, micros(8))]


@pytest.mark.parametrize(
    ("memory", "wanted"),
    [
        ({"RSS": 5, "Usage": 9, "Measured": ["RSS", "Cache", "Usage"]}, [(5, "rss", 2.5)]),
        ({"RSS": 0, "Usage": 9, "Measured": ["Cache", "Swap", "Usage"]}, [(9, "usage", 2.5)]),
        ({"RSS": 0, "Usage": 0, "Measured": None}, []),
        ({"RSS": 2**64 - 1, "Measured": ["RSS"]}, []),
        (None, []),
    ],
)
def test_nomad_gives_the_memory_that_the_driver_measures(memory, wanted):
    used = {"MemoryStats": memory, "CpuStats": {"Percent": 250, "Measured": ["Percent"]}}
    stats = {"Tasks": {"main": {"ResourceUsage": used, "Timestamp": p.nanos(1)}, "other": None}}
    found = nomad.readings(Target("ns", "a"), json.dumps(stats).encode())
    assert [(each.memory, each.kind, each.cpu) for each in found] == wanted


def test_a_pods_time_is_certain_only_for_a_single_container():
    def read(*usages, **fields):
        containers = [{"name": f"c{number}", "usage": usage} for number, usage in enumerate(usages)]
        pod = {"metadata": {"name": "p", "namespace": "ns"}, "timestamp": p.rfc(100), "window": "1m0.5s"}
        item = json.dumps(pod | {"containers": containers} | fields).encode()
        return [(r.memory, r.cpu, r.since, r.until) for r in kubernetes.readings(item, micros(110))]

    usage = {"cpu": "250000000n", "memory": "2048Ki"}
    assert read(usage) == [(2 * MIB, 0.25, micros(41.5), micros(100))]
    assert read(usage, {"cpu": "0", "memory": "0"}) == [(2 * MIB, 0.25, micros(41.5), micros(110))]
    assert read(usage, timestamp=None) == read({"memory": "much"}) == []
