"""Which logs are fetched, and within what bounds, with a scripted follower."""

import asyncio
import contextlib
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from structlog.testing import capture_logs

from listener.model import times
from listener.model.checkpoint import StreamState
from listener.model.dossier import Dossier, Extraction
from listener.model.entries import LogTail, MissingLog, Revision
from listener.model.logs import NoLog, OwedLog
from listener.model.rows import Fault, Run
from listener.service import log_capture
from listener.service.log_capture import MARGIN, TOO_LONG, FailedRuns, FetchQueue, masked_tail
from listener.service.recorder import Cluster
from listener.settings import LogSettings
from listener.sources import SCHEDULERS
from listener.store.database import Database
from listener.streams.feed import FetchedLog, NoLogError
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


def found_in(scheduler, *documents):
    """The id of each run whose log is owed, and whether it was still running."""
    failed_runs = FailedRuns(SCHEDULERS[scheduler])
    suspects = filter(failed_runs.is_suspect, revisions(scheduler, *documents))
    return {(run.run_id, run.running) for revision in suspects for run in failed_runs.examine(revision)}


def failed_pod(name, version=1):
    return made.pod(version, 5, "Failed", made.container(made.terminated(1, 5, 1)), name=name)


class Scripted:
    """A listener with a real database, whose follower waits for `gate` and raises what is in `faults` first."""

    def __init__(self, history, url):
        self.history, self.url = history, url
        self.faults = []
        self.gate = asyncio.Event()
        self.gate.set()
        self.asked = []
        self.times = []
        self.streams = {"pods": StreamState(None, False)}
        self.answers = []
        self.storing = asyncio.Lock()

    async def fetch_logs(self, request):
        self.asked.append(request.name)
        self.times.append(asyncio.get_running_loop().time())
        await self.gate.wait()
        if self.faults:
            raise self.faults.pop(0)
        return FetchedLog({"output": "line\n" * 100 + "tok-canary\0\n"}, [])

    async def put(self, entries):
        async with self.storing:
            await asyncio.shield(self.history.store("kubernetes", entries))
        self.answers += entries

    @property
    def tails(self):
        return [answer for answer in self.answers if isinstance(answer, LogTail)]

    @property
    def reasons(self):
        return [answer.reason for answer in self.answers if isinstance(answer, MissingLog)]

    async def record(self, *documents):
        """As the writer does."""
        await self.put([replace(revision, live=True) for revision in revisions("kubernetes", *documents)])

    def show(self, *documents):
        """As the reader does."""
        for revision in revisions("kubernetes", *documents):
            self.capture.watch(revision)

    def warned(self, words):
        return any(words in entry["event"] for entry in self.log)

    @contextlib.asynccontextmanager
    async def capturing(self, **settings):
        with capture_logs() as self.log:
            cluster = Cluster("test", SCHEDULERS["kubernetes"], self)
            recorder = SimpleNamespace(cluster=cluster, feed=self, database=Database(self.url, None, writes=True))
            self.capture = log_capture.LogCapture(recorder, LogSettings(**{"rate": 1000} | settings), MASKER)
            task = asyncio.create_task(self.capture.run())
            try:
                yield
            finally:
                async with self.storing:
                    await end([task])
            assert task.cancelled(), task.exception()


@pytest.fixture
def listener(history, database_url, monkeypatch):
    monkeypatch.setattr(log_capture, "_POLL_SECONDS", 0.02)
    monkeypatch.setattr(log_capture, "_RETRY_SECONDS", (0, 0))
    return Scripted(history, database_url)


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
def test_every_recorded_run_that_exited_and_failed_is_found(name):
    scheduler = name.partition("/")[0]
    rules, dossiers = SCHEDULERS[scheduler].rules, {}
    for revision in revisions(scheduler, *records(name)):
        rules.extract(extraction := Extraction(revision))
        for fact in extraction.facts:
            dossiers.setdefault(fact.subject, Dossier(fact.subject)).merge(fact)
    runs, faulty = [], set()
    for dossier in dossiers.values():
        links = rules.links(dossier)
        rows = rules.diagnose(dossier, *(dossiers.get(other, Dossier("")) for other in (links.owner, links.node)))
        runs += [row for row in rows if isinstance(row, Run)]
        faulty |= {
            row.allocation_id for row in rows if isinstance(row, Run | Fault) and row.cause and row.cause.is_fault
        }
    failed = {run.id for run in runs if run.is_failure and run.started_at and run.exit_code is not None}
    failed -= {run.id for run in runs if run.cause == "node_lost"}
    found = {run_id for run_id, running in found_in(scheduler, *records(name)) if not running}
    # Nomad can report several attempts of a fast loop at once, and has one log for all of them.
    crowded = {run.id for run in runs if scheduler == "nomad" and "fast" in _name_of(dossiers, rules, run)}
    assert failed - found - crowded == set()
    assert found.isdisjoint(run.id for run in runs if run.cause is None or run.allocation_id not in faulty)


def _name_of(dossiers, rules, run):
    return rules.diagnose(dossiers[f"Allocation/{run.allocation_id}"], Dossier(""), Dossier(""))[0].name


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("reason", "restarts"), [("DeadlineExceeded", 0), ("BackoffLimitExceeded", 1)])
def test_a_pod_that_its_job_gives_up_is_found_while_it_still_runs(order, reason, restarts):
    main = made.container(made.running(7), made.terminated(1, 5, 1) if restarts else None, restarts)
    leaving = made.pod(2, 9, "Running", main, policy="OnFailure", deleted=9, owner=("Job", "j"))
    job = made.kubernetes("Job", 3, "j", 9, status={"conditions": [made.condition("FailureTarget", 9, reason=reason)]})
    last_run = (f"p-uid/main/c{restarts}", True)
    assert last_run not in found_in("kubernetes", leaving)
    assert last_run in found_in("kubernetes", *[leaving, job][::order])


def test_a_container_that_runs_beside_a_crash_loop_is_left_alone():
    crashing = made.container(made.waiting("CrashLoopBackOff"), made.terminated(1, 5, 1))
    pod = made.pod(2, 9, "Running", crashing, made.container(made.running(1), name="other"), policy="Always")
    assert found_in("kubernetes", pod) == {("p-uid/main/c0", False)}


async def test_a_run_is_fetched_once_masked_and_cut_to_size(listener):
    async with listener.capturing(max_bytes=256):
        listener.show(failed_pod("a"), failed_pod("a", 2))
        await listener.record(failed_pod("a"))
        (tail,) = await until(lambda: listener.tails)
        listener.show(failed_pod("a", 3), failed_pod("b"))
        await until(lambda: len(listener.tails) == 2)
    assert listener.asked == ["a", "b"]
    assert (tail.run_id, tail.stream, tail.allocation_id, tail.task) == ("a-uid/main/c0", "output", "a-uid", "main")
    assert 200 < len(tail.text.encode()) <= 256
    assert tail.text.startswith("line\n")
    assert tail.text.endswith(MASKER.text("tok-canary") + "\ufffd\n")


@pytest.mark.parametrize("suspect_bytes", [2**20, 1000], ids=["queue full", "too many to examine"])
async def test_a_mass_failure_keeps_to_the_bounds_and_loses_no_log(listener, monkeypatch, suspect_bytes):
    monkeypatch.setattr(log_capture, "_MAX_SUSPECT_BYTES", suspect_bytes)
    pods = [failed_pod(f"p{n}") for n in range(50)]
    async with listener.capturing(concurrency=3, queue_length=10):
        listener.gate.clear()
        listener.show(*pods)
        await until(lambda: listener.asked)
        await listener.record(*pods)
        assert len(listener.asked) <= 3
        listener.gate.set()
        await until(lambda: len(listener.tails) == 50)
    assert sorted(listener.asked) == sorted(f"p{n}" for n in range(50))
    assert await listener.history.rows("SELECT * FROM alloclog_data.owed_logs") == []


async def test_fetches_keep_to_the_rate(listener):
    async with listener.capturing(rate=20):
        listener.show(*(failed_pod(f"p{n}") for n in range(10)))
        began = asyncio.get_running_loop().time()
        await until(lambda: len(listener.tails) == 10)
    assert all(at - began >= n / 20 - 0.002 for n, at in enumerate(listener.times))


@pytest.mark.parametrize(
    ("faults", "tries", "reasons", "warning"),
    [
        ([OSError("no route")] * 2, 3, [], "no route"),
        ([OSError("no route")] * 3, 3, ["unreachable"], "no route"),
        ([ValueError("canary")] * 3, 3, ["unreachable"], "ValueError"),
        ([NoLogError(NoLog.GONE)], 1, ["gone"], None),
    ],
)
async def test_a_fetch_that_fails_leaves_its_reason_and_stops_nothing(listener, faults, tries, reasons, warning):
    listener.faults = list(faults)
    async with listener.capturing(concurrency=1):
        listener.show(failed_pod("a"))
        await until(lambda: listener.answers)
        listener.show(failed_pod("b"))
        await until(lambda: len(listener.answers) == 2)
    assert (listener.asked, listener.reasons) == (["a"] * tries + ["b"], reasons)
    assert not listener.warned("canary")
    assert warning is None or listener.warned(warning)


@pytest.mark.parametrize("occasion", ["later", "restart"])
async def test_a_log_that_was_refused_is_asked_for_again_and_replaces_the_reason(listener, history, occasion):
    listener.faults = [NoLogError(NoLog.REFUSED)]
    await listener.record(failed_pod("a"))
    async with listener.capturing():
        await until(lambda: listener.reasons)
        assert await history.tuples("SELECT run_id, reason FROM missing_logs") == [("a-uid/main/c0", "refused")]
        if occasion == "later":
            async with listener.storing:
                await history.connection.execute("UPDATE alloclog_data.owed_logs SET due_at = now()")
            await until(lambda: listener.tails)
    async with listener.capturing():
        await until(lambda: listener.tails)
    assert (listener.asked, await history.rows("SELECT * FROM missing_logs")) == (["a", "a"], [])


async def test_a_fetch_that_hangs_is_given_up(listener, monkeypatch):
    monkeypatch.setattr(log_capture, "_FETCH_SECONDS", 0.01)
    async with listener.capturing():
        listener.gate.clear()
        listener.show(failed_pod("a"))
        await until(lambda: listener.reasons == ["unreachable"])
    assert listener.warned("timed out")


async def test_a_payload_of_the_wrong_shape_stops_nothing(listener):
    wrong = failed_pod("wrong")
    wrong["object"]["status"]["conditions"] = 5
    async with listener.capturing():
        listener.show(failed_pod("a"), wrong)
        await until(lambda: listener.tails)


def test_new_failures_come_first_and_jobs_take_turns_and_the_largest_gives_way():
    now, queue = times.now(), FetchQueue(5)

    def add(*names):
        for name in names:
            job, _, age = name.partition("-")
            queue.add(OwedLog("", name, False, "", "", job, "", now - int(age) * times.SECOND, False))

    add("old-9000", "old-8000", "storm-4", "storm-3", "storm-2", "storm-1", "lone-9", "x-1", "old-7000")
    assert [queue.take().run_id for _ in range(5)] == ["storm-1", "lone-9", "x-1", "storm-2", "storm-3"]
    add("old-9000", "new-1", "storm-1")
    assert [queue.take().run_id for _ in range(2)] == ["new-1", "old-9000"]
    assert not queue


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
