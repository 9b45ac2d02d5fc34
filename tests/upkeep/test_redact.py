"""`db redact` removes a string, and keeps it out."""

import json

from msgspec.structs import replace

from listener.model.entries import Listing, LogTail, Reject
from listener.pipeline.scrubber import Scrubber
from listener.pipeline.spool_file import SpoolFile, directory_for
from tests.service.replay import ReplayNomad
from tests.service.support import Run, begun, command, stalled, unpacked
from tests.support import payloads
from tests.support.history import KEY, stamped
from tests.support.waiting import until
from tests.upkeep.support import column, everything_stored
from tools.lab.processes import free_port

LEAK = 'hunter"2\\é'
WITH_KEY = {"ALLOCLOG_MASK_KEY": KEY.decode()}


def leaky(index, **fields):
    failed = payloads.task_state(payloads.task_event(1, "Driver Failure", f"bad word {LEAK}!"), failed=True)
    return payloads.allocation(index, 2, "failed", {"main": failed}, **fields)


async def test_redact_removes_a_string_from_everywhere_and_keeps_the_history(alloclog, history):
    documents = [payloads.job(10, 0, Meta={"note": json.dumps({"x": LEAK}, ensure_ascii=False)}), leaky(12)]
    others = [
        LogTail("a1/main/0", "stderr", "a1", "main", 1, f"using {LEAK}\n"),
        Reject(1, "odd", json.dumps([LEAK], ensure_ascii=False)),
    ]
    await history.store("nomad", stamped("nomad", documents) + others)
    await history.connection.execute("ANALYZE alloclog_data.events, alloclog_data.allocations")
    directory = directory_for(alloclog.data_dir, "test")
    directory.mkdir(parents=True)
    spool = SpoolFile.claim(directory / "1.sqlite")
    spool.append(stamped("nomad", [leaky(13, ID="a2")]), 1, None)
    spool.close()

    dry = alloclog("db", "redact", "--dry-run", stdin=LEAK + "\n")
    assert dry.stdout == "test: found 2 in revisions, 1 in rejects, 1 in logs, 1 in excerpts\n"
    assert b"hunter" in await everything_stored(history, alloclog.url)
    done = alloclog("db", "redact", stdin=(LEAK + "\r\n").encode("utf-16"))
    assert "redacted 2 in revisions" in done.stdout
    assert "hunter" not in done.stdout + done.stderr + alloclog("export").stdout
    assert b"hunter" not in await everything_stored(history, alloclog.url)
    assert b"hunter" not in b"".join(path.read_bytes() for path in directory.iterdir())
    rows = await alloclog.rows("SELECT state, cause, left(message, 17) AS message FROM allocations")
    assert rows == [{"state": "failed", "cause": "start_failed", "message": "bad word [masked:"}] * 2

    await history.store("nomad", stamped("nomad", documents))
    assert alloclog("db", "redact", stdin=LEAK).stdout == "it is stored nowhere\n"


def test_redact_refuses_a_string_that_would_match_by_chance(alloclog):
    assert "at least 6 characters" in alloclog("db", "redact", stdin="a\n", status=2).stderr


async def test_neither_an_earlier_sighting_nor_a_later_revision_brings_it_back(alloclog, history):
    [first] = stamped("nomad", [leaky(12)])
    await history.store("nomad", [first])
    alloclog("db", "redact", stdin=LEAK, env=WITH_KEY)
    later = [
        LogTail("a1/main/0", "stderr", "a1", "main", 1, LEAK),
        Reject(1, "odd", LEAK),
        *stamped("nomad", [leaky(13)]),
    ]
    await history.store("nomad", later)
    await history.store("nomad", [first, *later], cluster="recorded-later")
    history.scrubber = Scrubber(b"a listener with another key")
    await history.store("nomad", [replace(first, observed_at=first.observed_at - 1)])
    assert b"hunter" not in await everything_stored(history, alloclog.url)
    assert await column(history, "SELECT count(*) FROM revisions GROUP BY cluster") == [2, 2]


async def test_an_object_whose_id_was_redacted_is_still_found_in_a_list(alloclog, history):
    await history.store("nomad", stamped("nomad", [payloads.allocation(12, 2, "running", ID="a-leaked-id")]))
    alloclog("db", "redact", stdin="leaked-id", env=WITH_KEY)
    await history.store("nomad", [Listing("Allocation", 20, 1, ["a-leaked-id"])])
    assert await history.tuples("SELECT left(id, 10), state FROM allocations") == [("a-[masked:", "running")]


async def test_an_export_carries_it_sealed(alloclog, history):
    await history.store("nomad", stamped("nomad", [leaky(12)]))
    alloclog("db", "redact", stdin=LEAK, env=WITH_KEY)
    export = alloclog("export").stdout
    await history.connection.execute("DELETE FROM alloclog_data.redactions")
    alloclog("import", "-", "--cluster", "restored", stdin=export, env=WITH_KEY)
    await history.store("nomad", stamped("nomad", [leaky(13)]), cluster="restored")
    assert b"hunter" not in await everything_stored(history, alloclog.url)


async def test_a_running_listener_keeps_it_out_of_its_spool_and_remembers_that_without_the_database(alloclog):
    def publish(index):
        nomad.publish([leaky(index, ID=f"a{index}")])
        return until(lambda: f'"a{index}"'.encode() in unpacked(alloclog))

    async with ReplayNomad() as nomad:
        async with Run(alloclog, "--nomad", nomad.url) as run:
            await begun(alloclog, run)
            await command(alloclog, "db", "redact", stdin=LEAK)
            renewals = "SELECT alive_until FROM alloclog_data.leases"
            for _ in range(2):
                last = await alloclog.rows(renewals)
                await until(
                    lambda last=last: alloclog.rows(f"{renewals} WHERE alive_until > $1", last[0]["alive_until"])
                )
            async with stalled(alloclog):
                await publish(1000)
                await run.stop()
        away = {"ALLOCLOG_DATABASE_URL": f"postgresql://nobody@127.0.0.1:{free_port()}/none"}
        async with Run(alloclog, "--nomad", nomad.url, env=away):
            await publish(1001)
            assert b"hunter" not in unpacked(alloclog)


async def test_another_key_is_told_that_it_cannot_keep_the_string_out(alloclog, history):
    await history.store("nomad", stamped("nomad", [leaky(12)]))
    await history.connection.execute("UPDATE alloclog_data.clusters SET mask_keys = '{theirs}'")
    assert "The listeners of test have another mask key" in alloclog("db", "redact", stdin=LEAK).stderr
