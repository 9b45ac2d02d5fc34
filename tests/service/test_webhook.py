import asyncio
import contextlib
import json
import re
import time
from email.utils import formatdate

import pytest
from aiohttp import web
from msgspec.structs import replace

from listener.model.entries import LogTail
from listener.model.errors import UsageError
from listener.service import webhook
from listener.service.webhook import Timing, Webhook
from listener.settings import WebhookSettings
from listener.sources import SCHEDULERS
from listener.store import outbox
from listener.store.database import Database
from listener.streams.tasks import end, first
from listener.upkeep.rebuild import rebuild
from tests.service.support import Run, begun, command, config
from tests.support import payloads as p
from tests.support.history import open_history, stamped
from tests.support.waiting import until
from tools.lab.nomad import NomadLab

QUICK = Timing(poll=0.02, longest_pause=0.05)
SECRET = "T000/B000/s3cr3t%2Bpath"


class Receiver:
    def __init__(self):
        self.messages, self.requests = [], []
        self.answer = self.accept

    async def accept(self, _):
        return web.Response(text="ok")

    def refuse(self, status, **headers):
        async def answer(request):
            return web.Response(status=status, headers=headers, text=str(request.url))

        self.answer = answer

    async def handle(self, request):
        body = await request.read()
        self.requests.append((request.raw_path, body))
        response = await self.answer(request)
        if response.status == 200:
            self.messages.append(json.loads(body))
        return response

    @property
    def ids(self):
        return [failure for message in self.messages for failure in message["failure_ids"]]


@pytest.fixture
async def receiver(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    own, application = Receiver(), web.Application()
    application.router.add_route("*", "/{path:.*}", own.handle)
    runner = web.AppRunner(application, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    own.url = f"http://127.0.0.1:{runner.addresses[0][1]}/{SECRET}"
    yield own
    await runner.cleanup()


class Bench:
    """A Kubernetes cluster's database, written to as by a listener that has no webhook of its own."""

    def __init__(self, history, url, receiver):
        self.history, self.url, self.receiver = history, url, receiver

    @contextlib.asynccontextmanager
    async def sending(self, **options):
        settings = WebhookSettings(
            **{"url": self.receiver.url, "settle_seconds": 0, "fold_seconds": 0, "log_wait_seconds": 0} | options
        )
        database = Database(self.url, None, writes=True)
        sender = Webhook("test", "kubernetes", database, settings, QUICK, "https://alloclog.example/at/")
        task = asyncio.create_task(sender.run())
        try:
            await until(lambda: self.history.rows("SELECT 1 FROM alloclog_data.webhooks"))
            yield sender
        finally:
            await end([task])
        assert task.cancelled(), task.exception()

    async def store(self, *documents):
        await self.history.store("kubernetes", [replace(e, live=True) for e in stamped("kubernetes", documents)])

    async def queued(self):
        return (await self.history.one("SELECT count(*) FROM alloclog_data.outbox WHERE failure_id <> ''"))[0]

    async def drained(self, but=0):
        async def empty():
            return await self.queued() == but

        await until(empty)

    async def failure_ids(self):
        return sorted(failure for (failure,) in await self.history.tuples("SELECT id FROM failures"))

    async def alter(self, statement):
        """Stands in for the passing of time."""
        await self.history.connection.execute(statement)


@pytest.fixture
async def bench(database_url, receiver):
    async with open_history(database_url) as history:
        yield Bench(history, database_url, receiver)


def now():
    return int(time.time()) - p.START


def crash(name, *, job=None, ago=0, reason="Error", code=3, **more):
    at = now() - ago
    ended = p.container(p.terminated(at - 30, at, code, reason))
    more["metadata"] = {"creationTimestamp": p.rfc(at - 31)} | more.get("metadata", {})
    return p.pod(5, at, "Failed", ended, name=name, owner=job and ("Job", job), **more)


async def test_a_failure_is_sent_with_its_verdict_and_a_sentence(bench, receiver):
    async with bench.sending():
        await bench.store(crash("p", job="etl"))
        await bench.drained()
    [message] = receiver.messages
    [verdict] = message["failures"]
    assert message["failure_ids"] == [verdict["id"]] == await bench.failure_ids()
    assert (verdict["job"], verdict["cause"], verdict["blame"], verdict["exit_code"]) == (
        *("etl", "exit_code", "workload", 3),
    )
    sentence = "test/ns/etl had a failure of task main on one (exit_code, blame: workload): exited with code 3"
    (incident_id,) = await bench.history.one("SELECT id FROM incidents()")
    assert message["text"].startswith(f"{sentence}\n    New incident {incident_id}: 1 failure of etl on one. https://")
    assert receiver.requests[0][0] == f"/{SECRET}"


async def test_a_clusters_text_can_neither_ping_nor_link(bench, receiver):
    text = "<!channel> <@U1> @here <https://a.example|b> https://c.example www.d.example [e](f) 10.0.0.1\n\x1b[2J &"
    async with bench.sending():
        await bench.store(crash("p", job="<!everyone>"))
        evicted = p.pod(5, now(), "Failed", p.container(p.waiting("x")), name="q", reason="Evicted", message=text)
        await bench.store(evicted)
        await bench.drained()
    shown = re.sub(r"https://alloclog\.example/\S+", "", " ".join(message["text"] for message in receiver.messages))
    assert "&lt;!channel&gt;" in shown
    assert "&lt;!everyone&gt;" in shown
    assert not re.search(r"[<>\x1b]|@\w|://|\.example|\]\(|10\.0\.0", shown)
    assert any("<!channel>" in (f["message"] or "") for message in receiver.messages for f in message["failures"])


async def test_nothing_is_queued_without_a_webhook_or_after_it_has_lapsed(bench):
    await bench.store(crash("before", ago=60))
    assert not await bench.queued()
    async with bench.sending():
        pass
    await bench.alter("UPDATE alloclog_data.webhooks SET alive_until = now()")
    await bench.store(crash("after"))
    assert not await bench.queued()


async def test_old_failures_imports_and_rebuilds_send_nothing(bench, receiver, alloclog):
    async with bench.sending():
        await bench.store(crash("listed", ago=3600))
        await bench.history.add("kubernetes", crash("imported"))
        live = [replace(entry, live=True) for entry in stamped("kubernetes", [crash("exported")])]
        await bench.history.store("kubernetes", live, cluster="other")
        export = await asyncio.to_thread(alloclog, "export", "--cluster", "other")
        await asyncio.to_thread(alloclog, "import", "-", "--cluster", "test", stdin=export.stdout)
        await rebuild(bench.history.connection, "test", SCHEDULERS["kubernetes"])
        await bench.store(crash("news"))
        await bench.drained()
    assert await bench.history.one("SELECT count(*) FROM failures WHERE cluster = 'test'") == (4,)
    assert [failure["job"] for message in receiver.messages for failure in message["failures"]] == ["news"]


async def test_a_failure_stored_before_the_first_subscription_is_not_lost(bench, receiver):
    settings = WebhookSettings(url=receiver.url, settle_seconds=0)
    sender = Webhook("test", "kubernetes", Database(bench.url, None, writes=True), settings, QUICK)
    await bench.store(crash("early"))
    await first(sender.run(), until(lambda: receiver.ids))
    assert receiver.ids == await bench.failure_ids()


async def test_two_senders_send_each_failure_once(bench, receiver):
    async def slow(request):
        await asyncio.sleep(0.1)
        return await receiver.accept(request)

    receiver.answer = slow
    async with bench.sending(), bench.sending():
        for number in range(8):
            document = crash(f"p{number}")
            await bench.store(document)
            await bench.store(document)
        await bench.drained()
    assert sorted(receiver.ids) == await bench.failure_ids()


async def test_late_evidence_decides_and_a_moments_wait_is_no_news(bench, receiver):
    at, made = now() + 1, {"creationTimestamp": p.rfc(now())}
    unplaced = [p.condition("PodScheduled", at, "False", "Unschedulable", "0/1 nodes are available")]
    waits = [p.pod(1, at, "Pending", name=name, conditions=unplaced, metadata=dict(made)) for name in ("brief", "long")]
    for wait in waits:
        wait["object"]["spec"]["nodeName"] = None
    placed = [p.condition("PodScheduled", at + 1)]
    async with bench.sending(settle_seconds=3600):
        await bench.store(*waits, crash("p", code=137))
        assert await bench.queued() == 3
        await bench.store(
            p.pod(6, at + 1, "Running", p.container(p.running(at + 1)), name="brief", conditions=placed, metadata=made),
            p.event(7, at - 5, "Killing", "Container main failed liveness probe"),
        )
        assert not receiver.requests
        await bench.alter("UPDATE alloclog_data.outbox SET queued_at = now() - interval '1 hour'")
        await bench.drained()
    sent = {failure["job"]: failure["cause"] for message in receiver.messages for failure in message["failures"]}
    assert sent == {"long": "unschedulable", "p": "unhealthy"}


async def test_a_jobs_repeats_are_folded_and_other_news_is_not_held_up(bench, receiver):
    async with bench.sending(fold_seconds=3600):
        await bench.store(crash("first", job="loop"))
        await bench.drained()
        for number in range(5):
            await bench.store(crash(f"again{number}", job="loop"))
        await bench.store(crash("other", job="loop", reason="OOMKilled", code=137))
        await until(lambda: len(receiver.messages) == 2)
        # The sender skips a row that is locked, and would send it again.
        await bench.drained(but=5)
        await bench.alter("UPDATE alloclog_data.outbox SET held_until = now()")
        await bench.drained()
    assert [(m["count"], m["failures"][0]["cause"]) for m in receiver.messages] == [
        *((1, "exit_code"), (1, "oom_killed"), (5, "exit_code")),
    ]
    assert sorted(receiver.ids) == await bench.failure_ids()


async def with_log(bench, name, text):
    run_id, allocation_id = await bench.history.one(
        "SELECT id, allocation_id FROM task_runs WHERE id LIKE $1", f"{name}-%"
    )
    await bench.history.store("kubernetes", [LogTail(run_id, "output", allocation_id, "main", 1, text)])


@pytest.mark.parametrize("send_logs", [False, True])
async def test_one_outage_is_one_incident_and_a_new_error_of_its_jobs_does_not_wait(bench, receiver, send_logs):
    down, bug = "ConnectionError: the ledger at db-2 timed out", "KeyError: 'tax_region'"
    jobs = [f"job{number}" for number in range(4)]
    async with bench.sending(fold_seconds=3600, log_wait_seconds=3600, send_logs=send_logs):
        await bench.alter("UPDATE alloclog_data.webhooks SET paused_until = 'infinity'")
        await bench.store(*(crash(f"{job}a", job=job, metadata={"labels": {"team": "pay"}}) for job in jobs))
        await bench.store(crash("job0b", job="job0"), crash("job1b", job="job1"))
        for job in jobs:
            await with_log(bench, f"{job}a", f"{down}\n")
        await bench.alter("UPDATE alloclog_data.webhooks SET paused_until = now()")
        # The other two wait for their logs.
        await bench.drained(but=2)
        await with_log(bench, "job1b", f"{down}\n")
        await with_log(bench, "job0b", f"{bug}\n")
        await bench.drained(but=1)
    [outage], [other] = (message["incidents"] for message in receiver.messages)
    assert (outage["count"], outage["jobs"], outage["labels"], outage["is_new"]) == (4, jobs, {"team": "pay"}, True)
    assert (other["count"], other["jobs"]) == (1, ["job0"])
    assert outage["url"] == f"https://alloclog.example/at/incident?cluster=test&id={outage['id']}"
    assert receiver.messages[0]["text"].startswith("4 jobs in test (job0, job1, job2 and 1 more) had 4 failures")
    assert receiver.messages[0]["text"].endswith(outage["url"].replace("&", "&amp;"))
    sent = b"".join(body for _, body in receiver.requests)
    assert (b"ledger" in sent, b"tax_region" in sent) == (send_logs, send_logs)
    assert (outage["error"], other["excerpt"]) == ((down, bug) if send_logs else (None, None))


async def test_a_steady_storm_is_slowed_to_a_message_now_and_then(bench, receiver):
    async with bench.sending(fold_seconds=3600):
        for number in range(10):
            await bench.store(crash(f"p{number}"))
            await bench.drained()
        for number in range(10, 30):
            await bench.store(crash(f"p{number}"))
        assert len(receiver.messages) == 10
        await bench.alter("UPDATE alloclog_data.webhooks SET spent_until = now()")
        await bench.drained()
    assert [message["count"] for message in receiver.messages] == [1] * 10 + [20]


@pytest.mark.slow
async def test_a_storm_fits_few_bounded_messages_that_name_every_failure(bench, receiver):
    async with bench.sending(fold_seconds=3600):
        await bench.store(*(crash(f"{'x' * 150}{number}", job=f"job{number % 50}") for number in range(1200)))
        await until(lambda: receiver.messages)
        await until(lambda: bench.history.rows("SELECT 1 FROM alloclog_data.outbox HAVING every(held_until > now())"))
        await bench.alter("UPDATE alloclog_data.outbox SET held_until = now()")
        await bench.drained()
    assert sorted(receiver.ids) == await bench.failure_ids()
    assert len(receiver.messages) <= 5
    assert all(len(body) <= webhook.MAX_BYTES for _, body in receiver.requests)


async def test_a_full_outbox_gives_up_the_oldest_and_says_how_many(bench, receiver, monkeypatch):
    monkeypatch.setattr(outbox, "LIMIT", 3)
    async with bench.sending():
        pass
    for number in range(8):
        await bench.store(crash(f"p{number}"))
    assert await bench.queued() == 3
    async with bench.sending():
        await bench.drained()
        await bench.store(crash("later"))
        await bench.drained()
    assert [(message["count"], message["dropped"]) for message in receiver.messages] == [(3, 5), (1, 0)]
    assert [failure["job"] for failure in receiver.messages[0]["failures"]] == ["p5", "p6", "p7"]


@pytest.mark.parametrize("status", [307, 404, 500])
async def test_a_refused_message_is_tried_again_at_the_same_address(bench, receiver, status, capsys):
    receiver.refuse(status, Location="/elsewhere")
    async with bench.sending():
        await bench.store(crash("p"))
        await until(lambda: len(receiver.requests) >= 2)
        receiver.answer = receiver.accept
        await bench.drained()
    assert {path for path, _ in receiver.requests} == {f"/{SECRET}"}
    assert receiver.ids == await bench.failure_ids()
    assert "s3cr3t" not in "".join(capsys.readouterr())


@pytest.mark.parametrize("form", [lambda: "1800", lambda: formatdate(time.time() + 1800, usegmt=True)])
async def test_retry_after_pauses_every_listener(bench, receiver, form):
    receiver.refuse(429, **{"Retry-After": form()})
    async with bench.sending(), bench.sending():
        await bench.store(crash("p"))
        paused = "SELECT 1 FROM alloclog_data.webhooks WHERE paused_until - now() BETWEEN '28 min' AND '30 min'"
        await until(lambda: bench.history.rows(paused))
        await asyncio.sleep(10 * QUICK.poll)
    assert len(receiver.requests) == 1


async def test_a_message_that_is_too_large_for_the_receiver_is_split(bench, receiver):
    async def picky(request):
        return web.Response(status=413 if request.content_length > 3000 else 200)

    receiver.answer = picky
    async with bench.sending():
        await bench.store(*(crash(f"p{number}") for number in range(12)))
        await bench.drained()
    assert sorted(receiver.ids) == await bench.failure_ids()


async def test_messages_regain_their_size_after_one_413(bench, receiver):
    async def once(_):
        receiver.answer = receiver.accept
        return web.Response(status=413)

    receiver.answer = once
    async with bench.sending():
        for round_ in "ab":
            await bench.store(*(crash(f"{round_}{number}") for number in range(12)))
            await bench.drained()
    assert receiver.messages[0]["count"] < 12
    assert receiver.messages[-1]["count"] == 12


@pytest.mark.slow
async def test_a_dead_webhook_shows_in_status_and_the_metrics_until_it_is_back(alloclog, receiver, nomad, tmp_path):
    async def status():
        (row,) = json.loads((await command(alloclog, "status", "--check", "--format", "json")).stdout)
        return row["webhook_waiting"], row["webhook_problem"]

    async def recovered():
        return await run.metric("webhook_failing") == await run.metric("webhook_waiting") == 0

    receiver.refuse(500)
    settings = config(tmp_path, f'[webhook]\nurl = "{receiver.url}"\nsettle_seconds = 0')
    async with Run(alloclog, "--nomad", nomad.url, "--config", settings) as run:
        await begun(alloclog, run)
        events = p.task_event(now(), "Started"), p.task_event(now() + 1, "Terminated", exit_code=3)
        nomad.publish([p.allocation(nomad.head + 1, now(), "failed", {"main": p.task_state(*events, failed=True)})])
        await run.reaches("webhook_failing", 1)
        assert (await run.metric("webhook_waiting"), await status()) == (1, (1, "the receiver answered 500"))
        shown = await command(alloclog, "status")
        assert "the receiver answered 500" in shown.stdout + shown.stderr
        assert "s3cr3t" not in shown.stdout + shown.stderr
        receiver.answer = receiver.accept
        await until(recovered)
        assert await status() == (0, None)


async def test_only_the_chosen_causes_and_namespaces_are_sent(bench, receiver):
    async with bench.sending(causes=["oom_killed"], namespaces=["ns"]):
        elsewhere = crash("c", reason="OOMKilled", metadata={"namespace": "dev"})
        await bench.store(crash("a"), crash("b", reason="OOMKilled"), elsewhere)
        await bench.drained()
    assert [failure["job"] for message in receiver.messages for failure in message["failures"]] == ["b"]


def test_the_url_comes_from_the_environment_the_config_or_a_file(tmp_path, monkeypatch):
    (tmp_path / "url").write_text("http://127.0.0.1/file\n")
    assert webhook.address(WebhookSettings()) is None
    assert webhook.address(WebhookSettings(url_file=str(tmp_path / "url"))).path == "/file"
    monkeypatch.setenv("ALLOCLOG_WEBHOOK_URL", "http://127.0.0.1/environment")
    assert webhook.address(WebhookSettings(url="http://127.0.0.1/config")).path == "/environment"


@pytest.mark.parametrize("url", ["s3cr3t", "ftp://127.0.0.1/s3cr3t", "http://[s3cr3t", "http://127.0.0.1:s3cr3t/"])
@pytest.mark.parametrize("key", ["url", "url_file"])
def test_a_bad_url_is_refused_without_being_quoted(url, key):
    with pytest.raises(UsageError) as refused:
        webhook.address(WebhookSettings(**{key: url}))
    assert "s3cr3t" not in str(refused.value)


async def test_a_live_failure_outlasts_a_silent_receiver_and_kill_9(alloclog, receiver, tmp_path):
    async def silent(_):
        await asyncio.Event().wait()

    (tmp_path / "config.toml").write_text("[webhook]\nsettle_seconds = 0.5\n")
    environment = {"ALLOCLOG_WEBHOOK_URL": receiver.url, "ALLOCLOG_CONFIG": tmp_path / "config.toml"}
    receiver.answer = silent
    async with NomadLab(tmp_path / "nomad") as lab:
        await lab.run("old", "exit 2")
        await lab.wait_for("old", "failed")
        await asyncio.sleep(1)  # News starts at a whole second.
        killed = alloclog.start("--nomad", lab.url, env=environment)
        await until(lambda: alloclog.rows("SELECT 1 FROM failures WHERE job = 'old'"))
        await lab.run("new", "exit 7")
        await until(lambda: receiver.requests)
        await lab.run("fine")
        await until(lambda: alloclog.rows("SELECT 1 FROM allocations WHERE job = 'fine' AND state = 'succeeded'"))
        killed.kill()
        receiver.answer = receiver.accept
        second = alloclog.start("--nomad", lab.url, env=environment)
        sooner = "timezone('UTC', timezone('UTC', paused_until) - interval '20 seconds')"  # As Citus needs it.
        await alloclog.rows(f"UPDATE alloclog_data.webhooks SET paused_until = {sooner}")
        await until(lambda: receiver.messages)
        assert second.stop() == 0
    assert receiver.ids == [row["id"] for row in await alloclog.rows("SELECT id FROM failures WHERE job = 'new'")]
    assert receiver.messages[0]["failures"][0]["exit_code"] == 7
    assert "s3cr3t" not in killed.log + second.log
