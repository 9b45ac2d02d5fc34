"""Tails and the reasons for missing ones: which stands, how they age, and what `why` makes of them."""

import itertools
from datetime import timedelta

import pytest

from listener.model import times
from listener.model.entries import LogTail, MissingLog
from listener.model.logs import NoLog
from listener.store.retention.removing import Removal
from listener.store.transactions import transaction
from listener.wording.why_facts import why_no_logs
from tests.analysis.asking import why
from tests.support import payloads as made
from tests.support.history import stamped
from tests.upkeep.support import copy_by_export, now

RUN, POD = "p-uid/main/c0", "p-uid"
FAILED = made.pod(2, 5, "Failed", made.container(made.terminated(1, 5, 1)))
LONG_AGO = times.now() - 100 * 86_400 * times.SECOND


def tail(at, text, running=False):
    return LogTail(RUN, "output", POD, "main", at, text, running)


def missing(at, reason):
    return MissingLog(RUN, POD, "main", at, NoLog(reason))


async def prune_logs(history, cutoff):
    async with transaction(history.connection):
        await Removal(history.connection, "test").logs(cutoff)


@pytest.mark.parametrize(
    ("entries", "stands"),
    [
        ([tail(1, "overdue", running=True), tail(2, "being stopped", running=True)], "being stopped"),
        ([tail(1, "running", running=True), tail(2, "ended"), tail(3, "rotated")], "ended"),
        ([missing(1, "unreachable"), tail(2, "running", running=True), missing(3, "gone")], "running"),
        ([missing(1, "refused"), missing(2, "gone")], "refused"),
        ([missing(1, "refused"), missing(2, "expired")], "expired"),
    ],
)
async def test_the_same_tail_or_reason_stands_in_any_order(history, entries, stands):
    query = "SELECT text FROM logs WHERE cluster = $1 UNION ALL SELECT reason FROM missing_logs WHERE cluster = $1"
    for number, (order, size) in enumerate(itertools.product(itertools.permutations(entries), (1, 9))):
        await history.store("kubernetes", order, cluster=str(number), sizes=lambda size=size: size)
        assert await history.tuples(query, str(number)) == [(stands,)]


@pytest.mark.parametrize("reason", NoLog)
async def test_why_gives_the_stored_reason_also_after_an_export(history, reason):
    await history.store("kubernetes", [*stamped("kubernetes", [FAILED]), missing(LONG_AGO, reason)])
    logs = (await why(history, "p")).logs
    assert (logs.status, logs.reason) == ("not_captured", reason)
    assert "fetched yet" not in why_no_logs(logs)
    await copy_by_export(history, "kubernetes", "copy")
    assert (await history.snapshot("copy"))["logs"] == []
    rows = await history.tuples("SELECT run_id, allocation_id, task, at, reason FROM missing_logs")
    assert rows == [(RUN, POD, "main", times.to_datetime(LONG_AGO), reason)] * 2


async def test_an_old_tail_ages_from_when_it_is_stored_and_leaves_a_reason(history):
    await history.store("kubernetes", [*stamped("kubernetes", [FAILED]), tail(LONG_AGO, "boom")])
    await prune_logs(history, await now(history) - timedelta(days=14))
    assert (await why(history, "p")).logs.last_line == "boom"
    await prune_logs(history, await now(history))
    assert (await why(history, "p")).logs.reason == "expired"


async def test_a_reason_goes_with_its_allocation_or_by_age_if_it_has_none(history):
    stray = MissingLog("q/main/c0", "q", "main", LONG_AGO, NoLog.GONE)
    await history.store("kubernetes", [*stamped("kubernetes", [FAILED]), missing(LONG_AGO, "gone"), stray])
    removal, cutoff = Removal(history.connection, "test"), await now(history)
    async with transaction(history.connection):
        await removal.orphans(cutoff)
    assert await history.tuples("SELECT run_id FROM missing_logs") == [(RUN,)]
    async with transaction(history.connection):
        await removal.allocations([POD])
    assert await history.tuples("SELECT run_id FROM missing_logs") == []
