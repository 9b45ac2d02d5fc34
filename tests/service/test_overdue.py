"""The webhook announces overdue work once."""

import asyncio
import contextlib
from datetime import UTC, datetime, timedelta

from listener.analysis.overdue import Overdue
from listener.service.attention import Attention
from listener.service.webhook import Webhook
from listener.settings import WebhookSettings
from listener.store.database import Database
from listener.streams.tasks import end, first
from tests.service.test_webhook import QUICK, receiver  # noqa: F401
from tests.support.waiting import until

RELEASED = {"version": 1, "cluster": "test", "count": 0, "failure_ids": [], "failures": [], "dropped": 0}


def slow(allocation, job="etl", *, namespace="prod", age=0):
    now, minute = datetime.now(UTC) - timedelta(hours=age), timedelta(minutes=1)
    return Overdue("slow", namespace, job, allocation, now - 9 * minute, 60, "hangs", None, None, now - minute, now)


@contextlib.asynccontextmanager
async def two_listeners(database_url, **options):
    database = Database(database_url, None, writes=True)
    attention = Attention("test", database, for_metrics=False)
    senders = [Webhook("test", "nomad", database, WebhookSettings(**options), QUICK, None, attention) for _ in "ab"]
    tasks = [asyncio.create_task(sender.run()) for sender in senders]
    try:
        yield attention
    finally:
        await end(tasks)
    assert all(task.cancelled() for task in tasks)


async def test_overdue_work_is_announced_once_by_one_listener_and_with_the_released_fields(database_url, receiver):  # noqa: F811
    async with two_listeners(database_url, url=receiver.url, namespaces=["prod"], fold_seconds=600) as attention:
        receiver.refuse(500)
        attention.overdue = [slow("a"), slow("b"), slow("c", namespace="test"), slow("d", "long ago", age=1)]
        await until(lambda: receiver.requests)
        receiver.answer = receiver.accept
        await until(lambda: receiver.messages)
        attention.overdue = [*attention.overdue, slow("folded"), slow("e", "<!channel>")]
        await until(lambda: len(receiver.messages) > 1)
    one, second = receiver.messages
    assert one["text"] == "test/prod/etl has 2 overdue allocations, the first (slow): hangs"
    assert one.items() >= RELEASED.items()
    assert [(each["allocation_id"], each["usual"], each["count"]) for each in one["overdue"]] == [("a", 60, 2)]
    assert (second["overdue_count"], second["text"]) == (1, "test/prod/&lt;!channel&gt; is overdue (slow): hangs")


async def test_a_backlog_puts_off_the_next_look_but_not_for_ever(database_url, monkeypatch):
    monkeypatch.setattr("listener.service.attention._LEAST_PAUSE", 0)
    monkeypatch.setattr("listener.service.attention._PATIENCE", 1)
    attention = Attention("test", Database(database_url, None, writes=True), for_metrics=True)
    waited_with = []
    attention.is_behind = lambda: not waited_with.append(attention.overdue)
    await first(attention.run(), until(lambda: waited_with and attention.overdue is not waited_with[0]))
    assert attention.overdue == []


def test_a_webhook_for_some_causes_gets_no_overdue_work_unless_it_asks(tmp_path):
    def is_wanted(**options):
        database = Database(None, tmp_path, writes=True)
        attention = Attention("test", database, for_metrics=False)
        Webhook("test", "nomad", database, WebhookSettings(**options), attention=attention)
        return attention.is_wanted

    causes = ["oom_killed"]
    wanted = [is_wanted(), is_wanted(overdue=False), is_wanted(causes=causes), is_wanted(causes=causes, overdue=True)]
    assert wanted == [True, False, False, True]
