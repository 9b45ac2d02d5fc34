"""Errors, excerpts, signatures and the incidents that they make."""

import json
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from msgspec.structs import replace

from listener.analysis import incidents
from listener.analysis.snapshot import snapshot
from listener.settings import RetentionSettings
from listener.upkeep.retention.prune import Pruning
from listener.wording import why_text
from tests.analysis import asking
from tests.analysis.stories import Story
from tests.support import payloads
from tests.support.history import assert_same, recording, stamped
from tests.upkeep.support import assert_true_to_its_revisions, column, everything, everything_stored, now

HOUR = 3600
BUG = "KeyError: 'tax_region'"


def at(second):
    return datetime.fromtimestamp(payloads.START + second, UTC)


async def spans(history, since=None, until=None):
    rows = await history.tuples(
        "SELECT first_at, last_at, failures, is_new FROM incidents($1, $2) ORDER BY 1", since, until
    )
    return [((first - at(0)).total_seconds(), (last - at(0)).total_seconds(), *rest) for first, last, *rest in rows]


async def named(history, text):
    async with snapshot(history.connection) as views:
        return [(found.id, found.failures) for found in await incidents.named(views, text, None)]


async def test_an_incident_lasts_until_an_hour_passes_and_is_listed_whole(history):
    story = Story()
    for second in (0, 3000, 6000, 6000 + HOUR, 6001 + 2 * HOUR, 800 * HOUR):
        story.run("etl", "one", second, BUG, lasts=0)
    await story.store(history)
    first, second, third = (0, 6000 + HOUR, 4, True), (6001 + 2 * HOUR,) * 2 + (1, False), (800 * HOUR,) * 2 + (1, True)
    assert await spans(history) == [first, second, third]
    for since, until in ((0, 1), (100, 200), (9000, 9100), (6000 + HOUR, 6001 + 2 * HOUR)):
        assert await spans(history, at(since), at(until)) == [first]
    assert await spans(history, at(-100), at(0)) == await spans(history, at(6001 + HOUR), at(6002 + HOUR)) == []


async def test_the_same_fault_has_one_signature_and_a_last_line_is_the_jobs_own(history):
    story = Story()
    for n, job in enumerate(("a", "b")):
        story.run(
            job, "one", n, f"2027-01-15T08:00:0{n}Z ERROR could not connect to 10.0.0.{n}:5432 after {n + 3} tries"
        )
        story.run(job, "one", n, "processed all rows")
        story.run(job, "one", n, "")
    await story.store(history)
    await story.store(history, "other")
    sql = "SELECT count(DISTINCT job), count(*), count(error) FROM failures GROUP BY signature ORDER BY 1"
    assert await history.tuples(sql) == [(1, 4, 2), (1, 4, 2), (2, 4, 4)]
    # A failure that an upgrade has yet to sign has the same signature.
    signatures = "SELECT signature FROM failures ORDER BY cluster, id"
    before = await column(history, signatures)
    await history.connection.execute("DELETE FROM alloclog_data.signed_failures WHERE signature = own_signature")
    assert await column(history, signatures) == before


@pytest.mark.parametrize("name", ["nomad/failures-1.11", "kubernetes/kubelet-1.34-shop", "kubernetes/failures-1.34"])
async def test_every_failure_is_in_one_incident(history, name):
    await history.store(name.partition("/")[0], recording(name), sizes=lambda: 40)
    shared = "id, at, signature, cause, namespace, job, node, allocation_id, error"
    failures = await history.tuples(f"SELECT {shared} FROM failures ORDER BY id")
    assert failures == await history.tuples(f"SELECT {shared} FROM failure_signatures ORDER BY id")
    assert await history.one("SELECT sum(failures) FROM incidents()") == (len(failures),)


async def test_logs_and_revisions_give_the_same_in_any_order(history):
    story = Story()
    for n in range(12):
        story.run(f"job{n % 3}", f"node{n % 2}", n, "WARNING: this flag is deprecated" if n % 4 else None)
    stdout = [replace(tail, stream="stdout", text=f"loading\n{BUG}\nclosing the pool\n") for tail in story.tails]
    entries = story.entries + stdout
    await history.store("nomad", entries)
    assert set(await column(history, "SELECT error FROM failures")) == {BUG}
    for seed in range(2):
        random.Random(seed).shuffle(entries)
        await history.store("nomad", entries, cluster=f"shuffled-{seed}", sizes=lambda: 3)
        assert_same(await everything(history, f"shuffled-{seed}"), await everything(history))
    assert len(await history.tuples("SELECT DISTINCT to_jsonb(i) - 'cluster' FROM incidents() i")) == 1


async def test_an_id_still_leads_to_its_failures_after_late_evidence(history):
    story = Story()
    for n, job in enumerate(("a", "b", "c")):
        story.run(job, "one", n, BUG)
    await history.store("nomad", stamped("nomad", story.documents))
    shown = await column(history, "SELECT id FROM incidents() ORDER BY first_at")
    await history.store("nomad", story.tails)
    assert [await named(history, each) for each in (*shown, shown[1][:6].upper())] == [[(shown[0], 3)]] * 4


async def test_an_id_still_leads_on_when_its_own_failure_turns_out_to_be_none(history):
    def killed(name, version, second, **more):
        ended = payloads.container(payloads.terminated(0, second, 143))
        return payloads.pod(version, second, "Failed", ended, name=name, owner=("Job", "etl"), **more)

    await history.add("kubernetes", killed("p", 5, 10), killed("q", 6, 20))
    [shown] = await column(history, "SELECT id FROM incidents()")
    running = payloads.container(payloads.running(0))
    await history.add("kubernetes", payloads.pod(4, 9, "Running", running, owner=("Job", "etl"), deleted=9))
    await history.add("kubernetes", killed("p", 7, 10, deleted=9))
    [left] = await history.tuples("SELECT id, failures FROM incidents()")
    assert (left[0] != shown, left[1], await named(history, shown)) == (True, 1, [left])


async def expire(history, **settings):
    limits = RetentionSettings(**settings).limits
    await Pruning(history.connection).logs({"test": limits}, await now(history) + timedelta(days=20))


async def test_the_excerpt_outlasts_its_log_unless_an_age_for_logs_is_set(history, alloclog):
    story = Story()
    story.run("a", "one", 0, BUG)
    story.run("b", "one", 1, BUG)
    await story.store(history)
    sql = "SELECT error, excerpt, signature FROM failures WHERE cluster = 'test' ORDER BY id"
    before = await history.tuples(sql)
    await expire(history)
    assert (await history.tuples("TABLE logs"), await history.tuples(sql)) == ([], before)
    assert f"Excerpt of the log\n  starting\n  {BUG}" in alloclog("why", "a").stdout
    await assert_true_to_its_revisions(history, "nomad")
    await expire(history, logs="14d")
    assert await history.tuples(sql) == [(None, None, signature) for *_, signature in before]
    await assert_true_to_its_revisions(history, "nomad", "second")


async def test_redact_reaches_an_excerpt_whether_its_log_is_there_or_not(history, alloclog):
    story, secret = Story(), "hunter-of-the-night"
    story.run("a", "one", 0, f"ValueError: bad word {secret}")
    await story.store(history)
    await expire(history)
    story.tails.clear()
    story.run("b", "one", 1, f"ValueError: {'so ' * 158}{secret} and more")
    await story.store(history)
    alloclog("db", "redact", stdin=secret)
    assert b"hunter" not in await everything_stored(history, alloclog.url)
    await assert_true_to_its_revisions(history, "nomad")


async def test_an_operators_patterns_join_and_split_old_history_and_travel_with_an_export(history, alloclog, tmp_path):
    story = Story()
    for n, error in enumerate(("Error: no route to ledger", "Error: ledger timed out", "Error: shard 1 is corrupt")):
        story.run("a", "one", n, error)
    await story.store(history)
    await expire(history)
    story.tails.clear()
    story.run("a", "one", 5, "Error: shard 2 is corrupt")
    await story.store(history)
    sizes = "SELECT failures FROM incidents() WHERE cluster = 'test' ORDER BY first_at"
    assert await column(history, sizes) == [1, 1, 2]
    config = tmp_path / "alloclog.toml"
    config.write_text("[[errors]]\npattern = 'ledger'\n[[errors]]\npattern = 'shard (\\d+) is corrupt'\n")
    alloclog("db", "upgrade", "--config", str(config))
    assert await column(history, sizes) == [2, 1, 1]
    await assert_true_to_its_revisions(history, "nomad")
    config.write_text("[[errors]]\npattern = 'shard ('\n")
    assert "no regular expression" in alloclog("db", "upgrade", "--config", str(config), status=2).stderr


async def test_the_commands_list_and_explain_an_incident(history, alloclog):
    story = Story()
    for n in range(8):
        story.run("payroll", "one", n * 10)
    story.deploy("payroll", 100, Meta={"team": "finance"})
    newest = [story.run("payroll", "one", 100 + n, f"{BUG}\x1b[2J\u202e") for n in range(3)][-1]
    story.run("mailer", "two", 200, "")
    await story.store(history)
    period = ("--since", at(0).isoformat(), "--until", at(300).isoformat())
    found = alloclog.json("incidents", *period)
    assert [(each["jobs"], each["nodes"], each["failures"], each["suspect_kind"]) for each in found] == [
        (["payroll"], ["one"], 3, "change"),
        (["mailer"], ["two"], 1, None),
    ]
    assert alloclog.json("incidents", *period, "--job", "mailer") == found[1:]
    assert alloclog.json("incidents", *period, "--namespace", "other") == []
    table, told = alloclog("incidents", *period).stdout, alloclog("why", found[0]["id"]).stdout
    for text in (table, told, alloclog("why", "payroll").stdout):
        assert all(words in text for words in (found[0]["id"], BUG, "version 0 ran 8 times without it"))
        assert not {"\x1b", "\u202e"} & set(text)
    assert f"alloclog why {newest[:8]} --cluster test" in told
    assert alloclog.json("why", found[0]["id"])["incident"] == found[0]
    assert alloclog.json("why", "--label", "team=finance")["allocation_id"] == newest
    assert "no recorded failure has the label" in alloclog("why", "--label", "team=sales", status=1).stderr
    assert "or else give --label" in alloclog("why", status=2).stderr
    assert json.dumps(found[0]["suspect"]) in alloclog("why", "payroll", "--format", "json").stdout


@pytest.mark.parametrize(("failures", "words"), [(1, "known; the scheduler"), (2, "known; of one of these failures,")])
async def test_one_failures_message_is_not_given_as_that_of_all(history, alloclog, failures, words):
    story = Story()
    for n in range(failures):
        story.run("export", "worker-1", n * 60, "")
    await story.store(history)
    [incident] = await history.one("SELECT id FROM incidents()")
    assert words in alloclog("why", incident).stdout


async def told(history, job):
    async with snapshot(history.connection) as views:
        [incident] = await incidents.listed(views, datetime(2000, 1, 1, tzinfo=UTC), at(10**8), {"job": [job]})
        return why_text.render(await incidents.explain(views, incident))


async def test_an_incident_shows_other_wordings_and_only_the_incidents_that_have_a_clue_in_common(history):
    story = Story()
    story.run("prices", "one", 0, "Error: connect ECONNREFUSED 10.0.0.3:8080")
    story.run("quotes", "one", 10, "ConnectionRefusedError: [Errno 111] Connection refused")
    story.run("rates", "one", 20, "error: the feed at 10.0.0.3:8080 is gone")
    story.run("payroll", "one", 30, BUG)
    story.run("later", "one", 900, "error: no answer from 10.0.0.3:8080")
    for second in (-2 * HOUR, 40):
        story.run("chronic", "one", second, "error: a slow answer from 10.0.0.3:8080")
    await story.store(history)
    [other] = await history.one("SELECT id FROM incidents() WHERE jobs ? 'rates'")
    lines = (await told(history, "quotes")).splitlines()
    assert "Also     prices: Error: connect ECONNREFUSED 10.0.0.3:8080" in lines
    assert f"Related  {other} began at about the same time, also with 10.0.0.3:8080" in lines
    assert "Related" not in await told(history, "payroll")


async def test_why_of_a_job_without_a_suspect_names_a_related_incident(history):
    story = Story()
    story.run("enrich", "one", 0, "FileNotFoundError: [Errno 2] No such file or directory: 'refdata/geo.csv'")
    story.run("report", "one", 90, "sort: cannot read: refdata/geo.csv: No such file or directory")
    await story.store(history)
    [other] = await history.one("SELECT id FROM incidents() WHERE jobs ? 'enrich'")
    assert f"; {other} began at about the same time, also with refdata/geo.csv" in await asking.text(history, "report")


@pytest.mark.parametrize(("is_over", "words"), [(True, "Next     its last wait ended at "), (False, "Next     relax")])
async def test_an_incident_says_when_its_wait_is_over(history, is_over, words):
    waiting = payloads.condition("PodScheduled", 0, "False", "Unschedulable", "0/3 nodes are available")
    documents = [payloads.pod(1, 0, "Pending", conditions=[waiting])]
    documents[0]["object"]["spec"]["nodeName"] = None
    if is_over:
        documents.append(payloads.pod(2, 60, "Pending", conditions=[payloads.condition("PodScheduled", 60)]))
    await history.add("kubernetes", *documents)
    assert words in await told(history, "p")


async def test_an_incident_says_when_its_suspect_was_rolled_back(history):
    await history.import_file(Path(__file__).parents[1] / "recordings/bad-night.ndjson.zst", None)
    assert "Next     it was rolled back at 2026-12-25 03:11:51 UTC; review" in await told(history, "checkout")
