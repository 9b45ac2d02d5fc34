"""Payloads that were packed with dictionaries read back whole, and `db redact` reaches into both."""

import collections
import hashlib
import json

import pytest
from msgspec.structs import replace

from listener.sources import SCHEDULERS
from listener.store import compression
from listener.store import compression as dictionaries
from listener.store.revisions import read_revisions
from listener.store.transactions import transaction
from listener.upkeep.rebuild import rebuild
from listener.upkeep.redact import Redactor
from tests.support import payloads as p
from tests.support.history import MASKER, assert_same, stamped
from tests.upkeep.support import column, prune

LEAK = "hunter2-Zq8xW4vK9mPb7RtY"


@pytest.fixture
def store(history, monkeypatch):
    """Stores 60 pods with a label in common, and has a dictionary trained on them."""

    async def store(name, common):
        def pod(n):
            labels = {"common": common, "filler": "".join(_noise(name, part) for part in range(12))}
            ended = p.container(p.terminated(1, 2, 0))
            return p.pod(n + 1, 2, "Succeeded", ended, name=f"{name}{n}", metadata={"labels": labels})

        monkeypatch.setattr(dictionaries, "_schedules", collections.defaultdict(lambda: dictionaries._Schedule(due=0)))
        revisions = stamped("kubernetes", map(pod, range(60)))
        await history.store("kubernetes", revisions)
        return revisions

    return store


def _noise(*seed):
    return hashlib.sha256(repr(seed).encode()).hexdigest()


async def used(history):
    return set(map(compression.dictionary_of, await column(history, "SELECT payload FROM alloclog_data.revisions")))


async def contents(history):
    return b"".join(await column(history, "SELECT content FROM alloclog_data.dictionaries"))


async def payloads(history):
    dictionaries._cache.clear()
    async with transaction(history.connection):
        return {r.id: r.payload async for page in read_revisions(history.connection, "test") for r in page}


async def redact(history, tmp_path, secret=LEAK, dry_run=False):
    return (await Redactor(history.connection, secret, history.scrubber, tmp_path, dry_run=dry_run).run()).get(
        "test", {}
    )


async def test_payloads_read_back_whole_across_a_change_of_dictionary_and_in_another_process(history, store, alloclog):
    plain = stamped("kubernetes", [p.node(1, 0, "True")])
    await history.store("kubernetes", plain)
    stored = {revision.id: revision.payload for revision in [*plain, *await store("a", "x"), *await store("b", "y")]}
    assert len(await used(history) - {None}) == 2
    assert await payloads(history) == stored

    lines = [json.loads(line) for line in alloclog("export").stdout.splitlines()]
    exported = {line["id"]: line["payload"] for line in lines if line["record"] == "revision"}
    assert exported == {own: json.loads(payload) for own, payload in stored.items()}
    assert _noise("a", 11) in alloclog("history", "a7-uid", "--format", "json").stdout

    before = await history.snapshot()
    dictionaries._cache.clear()
    await rebuild(history.connection, "test", SCHEDULERS["kubernetes"])
    assert_same(await history.snapshot(), before)


async def test_retention_removes_a_replaced_dictionary_once_no_payload_needs_it(history, store):
    await store("a", "x")
    [first] = await used(history)
    await store("b", "y")
    kept = stamped("kubernetes", [p.node(1, 0, "True")])
    await history.store("kubernetes", kept)
    await store("c", "z")
    trained = await used(history)
    await history.connection.execute("""
        UPDATE alloclog_data.dictionaries
        SET created_at = (created_at AT TIME ZONE 'UTC' - interval '2 days') AT TIME ZONE 'UTC'""")
    await prune(history, "kubernetes")
    assert len(trained) == 3
    assert set(await column(history, "SELECT digest FROM alloclog_data.dictionaries")) == trained - {first}
    assert await payloads(history) == {revision.id: revision.payload for revision in kept}


async def test_redact_reaches_payloads_and_dictionaries_and_renews_no_age(history, store, tmp_path):
    stored = [*await store("a", LEAK), *await store("b", "harmless")]
    assert LEAK.encode() in await contents(history)
    ages = await history.rows("SELECT id, stored_at FROM alloclog_data.revisions ORDER BY id")
    found = await redact(history, tmp_path, dry_run=True)
    assert (found["revisions"], found["dictionaries"] > 0) == (60, True)
    assert await redact(history, tmp_path) == found

    mask = MASKER.value(LEAK).encode()
    assert await payloads(history) == {r.id: r.payload.replace(LEAK.encode(), mask) for r in stored}
    assert b"hunter2" not in await contents(history)
    assert await used(history) == set(await column(history, "SELECT digest FROM alloclog_data.dictionaries"))
    assert await history.rows("SELECT id, stored_at FROM alloclog_data.revisions ORDER BY id") == ages
    assert not await redact(history, tmp_path)


@pytest.mark.parametrize("held", [LEAK, LEAK[:12]], ids=["whole", "piece"])
async def test_redact_reaches_a_dictionary_that_has_outlived_its_payloads(history, store, tmp_path, held):
    await store("a", held)
    await prune(history, "kubernetes")
    kept = stamped("kubernetes", [p.node(1, 0, "True")])
    await history.store("kubernetes", kept)
    assert held.encode() in await contents(history)
    await redact(history, tmp_path)
    assert b"hunter2" not in await contents(history)
    assert await payloads(history) == {revision.id: revision.payload for revision in kept}


async def test_redact_reaches_what_was_derived_from_a_revision_that_is_gone(history, tmp_path):
    await history.add("kubernetes", p.pod(1, 0, "Failed", message=LEAK))
    await history.connection.execute("DELETE FROM alloclog_data.revisions")
    assert await redact(history, tmp_path) == {"diagnoses": 1}
    assert LEAK not in str(await history.snapshot())


async def test_redact_reaches_ids_also_of_what_was_pruned_or_replayed(history, tmp_path):
    def job(name, status):
        return [replace(r, live=True) for r in stamped("nomad", [p.job(10, 0, ID=f"{name}-{LEAK}", Status=status)])]

    await history.store("nomad", job("old", "dead"))
    await prune(history, "nomad")
    for expected in ({"revisions": 1, "tombstones": 1}, {}):
        await history.store("nomad", job("new", "running"))
        assert await redact(history, tmp_path) == expected
    ids = "SELECT id FROM alloclog_data.revisions UNION ALL SELECT id FROM alloclog_data.tombstones"
    assert await column(history, ids) == [f"default/new-{MASKER.value(LEAK)}"]
