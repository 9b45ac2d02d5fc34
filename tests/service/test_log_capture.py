"""Which logs are fetched, and within what bounds, with a scripted follower."""

import asyncio
import contextlib
import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st
from structlog.testing import capture_logs

from listener.model import times
from listener.model.dossier import Dossier, Extraction
from listener.model.entries import Revision
from listener.model.rows import Run
from listener.service.log_capture import Capturer, capturer
from listener.service.log_capture.failed_runs import Spotter, Wanted
from listener.service.log_capture.queue import WaitingList
from listener.service.log_capture.tails import MARGIN, TOO_LONG, masked_tail
from listener.service.recorder import Cluster
from listener.settings import LogSettings
from listener.sources import SCHEDULERS
from listener.streams.masks import Masker, MaskSettings
from listener.streams.tasks import end
from tests.streams.strategies import seeded
from tests.support import payloads as made
from tests.support.recordings import records
from tests.support.waiting import until

MASKER = Masker(b"key", MaskSettings(patterns=(r"tok-\w+", r"(?s)-----BEGIN.*?END-----")))


def revisions(scheduler, *documents):
    intake = SCHEDULERS[scheduler].intake(MASKER, live=False)
    entries = [entry for document in documents for entry in intake.saved(document) or ()]
    return [entry for entry in entries if isinstance(entry, Revision)]


def spotted(scheduler, *documents):
    spotter = Spotter(SCHEDULERS[scheduler])
    suspects = filter(spotter.is_suspect, revisions(scheduler, *documents))
    return [run.run_id for revision in suspects for run in spotter.examine(revision)]


def failed_pod(name, version=1):
    return made.pod(version, 5, "Failed", made.container(made.terminated(1, 5, 1)), name=name)


class Scripted:
    """A follower whose answers wait for `gate`, and raise what is in `faults` first."""

    def __init__(self, *faults):
        self.faults = list(faults)
        self.gate = asyncio.Event()
        self.gate.set()
        self.asked = []
        self.times = []
        self.tails = []

    async def fetch_logs(self, request):
        self.asked.append(request.name)
        self.times.append(asyncio.get_running_loop().time())
        await self.gate.wait()
        if self.faults:
            raise self.faults.pop(0)
        return {"output": "line\n" * 100 + "tok-canary\0\n"}

    async def put(self, tails):
        self.tails += tails

    def show(self, *documents):
        for revision in revisions("kubernetes", *documents):
            self.capturer.watch(revision)

    def warned(self, words):
        return any(words in entry["event"] for entry in self.log)

    @contextlib.asynccontextmanager
    async def capturing(self, **settings):
        with capture_logs() as self.log:
            cluster = Cluster("test", SCHEDULERS["kubernetes"], self)
            self.capturer = Capturer(cluster, LogSettings(**{"rate": 1000} | settings), MASKER, self.put)
            task = asyncio.create_task(self.capturer.run())
            try:
                yield self
            finally:
                await end([task])
            assert task.cancelled(), task.exception()


@pytest.mark.parametrize(
    "name",
    [
        "nomad/failures-1.11",
        "nomad/failures-1.3",
        "nomad/docker-1.11",
        "kubernetes/kubelet-1.34",
        "kubernetes/failures-1.34",
    ],
)
def test_every_recorded_run_that_exited_and_failed_is_spotted_once(name):
    scheduler = name.partition("/")[0]
    rules, dossiers = SCHEDULERS[scheduler].rules, {}
    for revision in revisions(scheduler, *records(name)):
        rules.extract(extraction := Extraction(revision))
        for fact in extraction.facts:
            dossiers.setdefault(fact.subject, Dossier(fact.subject)).merge(fact)
    runs = []
    for dossier in dossiers.values():
        links = rules.links(dossier)
        rows = rules.diagnose(dossier, *(dossiers.get(other, Dossier("")) for other in (links.owner, links.node)))
        runs += [row for row in rows if isinstance(row, Run)]
    failed = {run.id for run in runs if run.is_failure and run.started_at and run.exit_code is not None}
    failed -= {run.id for run in runs if run.cause == "node_lost"}
    found = spotted(scheduler, *records(name))
    assert len(found) == len(set(found))
    # Nomad can report several attempts of a fast loop at once, and has one log for all of them.
    crowded = {run.id for run in runs if scheduler == "nomad" and "fast" in _name_of(dossiers, rules, run)}
    assert failed - set(found) - crowded == set()
    assert {run.id for run in runs if run.cause in (None, "requested", "sibling") and run.finished_at} & set(
        found
    ) == set()


def _name_of(dossiers, rules, run):
    return rules.diagnose(dossiers[f"Allocation/{run.allocation_id}"], Dossier(""), Dossier(""))[0].name


@pytest.mark.parametrize("order", [1, -1])
def test_a_pod_that_its_job_times_out_is_spotted_while_it_still_runs(order):
    leaving = made.pod(2, 9, "Running", made.container(made.running(1)), deleted=9, owner=("Job", "j"))
    conditions = [made.condition("FailureTarget", 9, reason="DeadlineExceeded")]
    job = made.kubernetes("Job", 3, "j", 9, status={"conditions": conditions})
    assert spotted("kubernetes", leaving) == []
    assert spotted("kubernetes", *[leaving, job][::order]) == ["p-uid/main/c0"]


@pytest.mark.parametrize(("seen_at", "runs"), [(5, ["a1/main/0"]), (3600, [])])
def test_a_log_that_runs_share_is_not_taken_for_that_of_a_run_long_past(seen_at, runs):
    events = [(1, "Started"), (2, "Terminated"), (3, "Restarting"), (4, "Started")]
    state = made.task_state(*(made.task_event(*event, exit_code=1) for event in events), state="running")
    assert spotted("nomad", made.allocation(12, seen_at, "running", {"main": state})) == runs


async def test_a_run_is_fetched_once_masked_and_cut_to_size():
    async with Scripted().capturing(max_bytes=256) as follower:
        follower.show(failed_pod("a"), failed_pod("a", 2))
        (tail,) = await until(lambda: follower.tails)
        follower.show(failed_pod("a", 3), failed_pod("b"))
        await until(lambda: len(follower.tails) == 2)
    assert follower.asked == ["a", "b"]
    assert (tail.run_id, tail.stream, tail.allocation_id, tail.task) == ("a-uid/main/c0", "output", "a-uid", "main")
    assert 200 < len(tail.text.encode()) <= 256
    assert tail.text.startswith("line\n")
    assert tail.text.endswith(MASKER.text("tok-canary") + "\ufffd\n")


async def test_a_mass_failure_keeps_to_the_concurrency_and_the_queue_and_says_what_it_dropped():
    async with Scripted().capturing(concurrency=3, queue_length=10) as follower:
        follower.gate.clear()
        follower.show(*(failed_pod(f"early-{n}") for n in range(3)))
        await until(lambda: len(follower.asked) == 3)
        follower.show(*(failed_pod(f"p{n}") for n in range(50)))
        await until(lambda: follower.warned("dropped the log tails"))
        assert len(follower.asked) == 3
        follower.gate.set()
        await until(lambda: len(follower.tails) >= 13)


async def test_fetches_keep_to_the_rate():
    async with Scripted().capturing(rate=20) as follower:
        follower.show(*(failed_pod(f"p{n}") for n in range(10)))
        began = asyncio.get_running_loop().time()
        await until(lambda: len(follower.tails) == 10)
    assert all(at - began >= n / 20 - 0.002 for n, at in enumerate(follower.times))


async def test_suspects_that_come_too_fast_are_bounded_and_the_newest_are_kept(monkeypatch):
    monkeypatch.setattr(capturer, "_MAX_SUSPECT_BYTES", 3 * len(revisions("kubernetes", failed_pod("p0"))[0].payload))
    async with Scripted().capturing() as follower:
        follower.show(*(failed_pod(f"p{n}") for n in range(10)))
        await until(lambda: len(follower.tails) == 3 and follower.warned("7 changes came too fast"))
    assert sorted(follower.asked) == ["p7", "p8", "p9"]


@pytest.mark.parametrize(
    ("faults", "tries", "warning"),
    [
        ([OSError("no route")] * 2, 3, None),
        ([OSError("no route")] * 3, 3, "the last error: no route"),
        ([ValueError("canary")], 1, "the last error: ValueError"),
    ],
)
async def test_a_failed_fetch_is_tried_again_a_few_times_and_stops_nothing(monkeypatch, faults, tries, warning):
    monkeypatch.setattr(capturer, "_RETRY_SECONDS", (0, 0))
    async with Scripted(*faults).capturing(concurrency=1) as follower:
        follower.show(failed_pod("a"))
        await until(lambda: follower.warned(warning) if warning else follower.tails)
        follower.show(failed_pod("b"))
        await until(lambda: follower.tails and follower.tails[-1].allocation_id == "b-uid")
    assert (follower.asked, follower.warned("canary")) == (["a"] * tries + ["b"], False)


async def test_a_fetch_that_hangs_is_given_up(monkeypatch):
    monkeypatch.setattr(capturer, "_RETRY_SECONDS", ())
    monkeypatch.setattr(capturer, "_FETCH_SECONDS", 0.01)
    async with Scripted().capturing() as follower:
        follower.gate.clear()
        follower.show(failed_pod("a"))
        await until(lambda: follower.warned("TimeoutError"))


async def test_a_payload_of_the_wrong_shape_stops_nothing():
    wrong = failed_pod("wrong")
    wrong["object"]["status"]["conditions"] = 5
    async with Scripted().capturing() as follower:
        follower.show(failed_pod("a"), wrong)
        await until(lambda: follower.tails)


async def test_stopping_says_what_was_left():
    async with Scripted().capturing(concurrency=1) as follower:
        follower.gate.clear()
        follower.show(failed_pod("a"))
        await until(lambda: follower.asked)
    assert follower.warned("stopping before the logs of 1 failed")


def test_new_failures_come_first_and_jobs_take_turns_and_the_largest_gives_way():
    now, waiting = times.now(), WaitingList(5)

    def add(job, age):
        dropped = waiting.add(Wanted("", "", "", job, "", f"{job}-{age}", now - age * times.SECOND), now)
        return dropped and dropped.run_id

    added = [
        ("old", 9000),
        ("old", 8000),
        ("storm", 4),
        ("storm", 3),
        ("storm", 2),
        ("storm", 1),
        ("lone", 9),
        ("x", 1),
    ]
    assert list(itertools.starmap(add, added)) == [*[None] * 5, "old-9000", "old-8000", "storm-4"]
    assert add("old", 7000) == "old-7000"
    assert [waiting.take().run_id for _ in range(5)] == ["storm-1", "lone-9", "x-1", "storm-2", "storm-3"]
    add("old", 9000)
    add("new", 1)
    assert [waiting.take().run_id for _ in range(2)] == ["new-1", "old-9000"]
    assert not waiting


SECRETS = ["tok-" + "Z" * 300, "postgres://app:" + "Z" * 300 + "@db/x", "-----BEGIN\n" + "Z" * 60 + "\nZZZ\nEND-----"]


@seeded
@given(st.sampled_from(SECRETS), st.integers(0, 400), st.sampled_from([0, MARGIN]), st.sampled_from(["é", "a\n", "\r"]))
def test_no_half_of_a_secret_survives_the_cut(secret, shift, margin, filler):
    limit = 1024
    after = (filler * (limit + margin)).encode()[: limit + margin - shift].decode(errors="ignore")
    fetched = f"{'earlier line ' * 1000}{secret} {after}".encode()[-limit - MARGIN :].decode(errors="ignore")
    tail = masked_tail(fetched, limit, MASKER)
    assert "Z" not in tail
    assert len(tail.encode()) <= limit


def test_a_tail_that_fits_is_whole_and_one_endless_line_is_named():
    assert masked_tail("a" * 256, 256, MASKER) == "a" * 256
    assert masked_tail("a\n" + "b" * 256, 256, MASKER) == "b" * 256
    assert masked_tail("a" * 300 + "\n", 256, MASKER) == TOO_LONG
