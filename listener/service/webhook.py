"""Delivers a cluster's outbox and its overdue work to the webhook, beside the recording and never in its way."""

import asyncio
import contextlib
import email.utils
import hashlib
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from http import HTTPStatus
from pathlib import Path

import aiohttp
import structlog
from yarl import URL

from listener import __version__
from listener.analysis import incidents
from listener.analysis.overdue import Overdue
from listener.analysis.snapshot import snapshot
from listener.model.errors import UsageError
from listener.service.attention import Attention
from listener.service.reconnect import ReconnectingConnection
from listener.service.recorder import Recorder
from listener.settings import WebhookSettings
from listener.store import clusters, outbox
from listener.store.database import Database
from listener.store.transactions import Connection, transaction
from listener.streams.decoding import text_of
from listener.web.links import link
from listener.wording.webhook import MOST_SHOWN, News, by_signature, compose, compose_overdue

MAX_BYTES = 100_000
_MAX_FAILURES = 1000
_MAX_URL_BYTES = 8192
# So many messages may follow each other at once; after that, one for each tenth of the fold.
_BURST = 10
_RENEW_SECONDS = 60


@dataclass(frozen=True)
class Timing:
    """In seconds."""

    poll: float = 1
    """Also the least pause between messages: Slack takes one a second."""
    answer: float = 10
    turn: float = 20
    """After this, a listener that began to send is taken to have died."""
    longest_pause: float = 60
    longest_retry_after: float = 3600


def address(settings: WebhookSettings) -> URL | None:
    """None if the webhook is off. No error quotes the URL."""
    text = os.environ.get("ALLOCLOG_WEBHOOK_URL") or settings.url
    if settings.url and settings.url_file:
        raise UsageError("set webhook.url or webhook.url_file, not both")
    if not text and settings.url_file:
        try:
            with Path(settings.url_file).expanduser().open("rb") as file:
                text = text_of(file.read(_MAX_URL_BYTES), "webhook.url_file")
        except (OSError, ValueError, RuntimeError) as error:
            raise UsageError(f"cannot read webhook.url_file: {getattr(error, 'strerror', 'no such file')}") from None
    elif not text:
        return None
    with contextlib.suppress(ValueError):
        # A signed URL works only as it was given, so it is not quoted again.
        url = URL(text.strip(), encoded=text.isascii())
        if url.scheme in ("http", "https") and url.host and url.port and len(text.split()) == 1:
            return url
    raise UsageError("the webhook's URL must be one http:// or https:// address")


def attach(
    recorders: Sequence[Recorder],
    database: Database,
    settings: WebhookSettings,
    public_url: str | None,
    attention: Mapping[str, Attention],
) -> "dict[str, Webhook]":
    """Returns each cluster's webhook, or none if there is no URL."""
    webhooks = {}
    for recorder in recorders if address(settings) is not None else ():
        cluster = recorder.cluster
        webhooks[cluster.name] = Webhook(
            cluster.name, cluster.scheduler.name, database, settings, None, public_url, attention[cluster.name]
        )
        recorder.helpers.append(webhooks[cluster.name].run)
    return webhooks


@dataclass
class _Message:
    failures: list[outbox.Due]
    dropped: int
    body: bytes
    more: bool
    """Others are due, and had no room."""
    refusals: int
    overdue: list[Overdue] = field(default_factory=list)


@dataclass
class _Refusal:
    problem: str
    retry_after: float = 0
    too_large: bool = False


class Webhook:
    def __init__(
        self,
        cluster: str,
        scheduler: str,
        database: Database,
        settings: WebhookSettings,
        timing: Timing | None = None,
        public_url: str | None = None,
        attention: Attention | None = None,
    ) -> None:
        self._cluster = cluster
        self._scheduler = scheduler
        self._settings = settings
        self._public_url = public_url
        self._timing = timing or Timing()
        self._connection = ReconnectingConnection(database)
        self._log = structlog.get_logger().bind(cluster=cluster)
        self._started = time.monotonic()
        self._max_bytes = MAX_BYTES
        self._problem: str | None = None
        self.health = outbox.Health()
        self._attention = attention if (not settings.causes if settings.overdue is None else settings.overdue) else None
        self._handled: list[Overdue] | None = None
        """The last look at overdue work that left nothing to send."""
        if self._attention:
            self._attention.is_wanted = True

    async def run(self) -> None:
        try:
            while True:
                await self._connection.persist(self._subscribe)
                await self._connection.persist(self._read_health)
                renewed = time.monotonic()
                while time.monotonic() < renewed + _RENEW_SECONDS:
                    await self._deliver_once()
                    await asyncio.sleep(self._timing.poll)
        finally:
            self._connection.close()

    async def _subscribe(self, connection: Connection) -> None:
        async with transaction(connection):
            if await outbox.is_subscribed(connection, self._cluster):
                return
        async with transaction(connection):
            await clusters.lock(connection, self._cluster, self._scheduler)
            await outbox.subscribe(connection, self._cluster, time.monotonic() - self._started)

    async def _read_health(self, connection: Connection) -> None:
        async with transaction(connection, read_only=True):
            self.health = await outbox.health(connection, self._cluster)

    async def _deliver_once(self) -> None:
        """No transaction is open while the receiver is being waited for."""
        # Overdue work goes first: it has at most one message for each look, and failures may never let up.
        if message := await self._next_overdue() or await self._connection.persist(self._take):
            refusal = await self._post(message.body)
            await self._connection.persist(partial(self._settle, message=message, refusal=refusal))
            await self._connection.persist(self._read_health)
            self._adjust_size(message, refusal)
            problem = self.health.problem
            if problem != self._problem:
                self._problem = problem
                if problem:
                    self._log.warning(f"the webhook failed: {problem}; its messages are kept and tried again")
                else:
                    self._log.info("the webhook works again")

    def _adjust_size(self, message: _Message, refusal: _Refusal | None) -> None:
        """A 413 halves the messages. They grow again with each success, since the receiver's limit may not last."""
        if refusal is None:
            grown = max(self._max_bytes, len(message.body)) * 11 // 10
            self._max_bytes = min(grown, MAX_BYTES) if message.more else MAX_BYTES
        elif refusal.too_large:
            self._max_bytes = len(message.body) // 2

    async def _take(self, connection: Connection) -> _Message | None:
        store, settle = (connection, self._cluster), self._settings.settle_seconds
        async with transaction(connection):
            refusals = await outbox.take_turn(*store, settle, (_BURST - 1) * self._cost, self._timing.turn)
            if refusals is None:
                return None
            await outbox.limit_locks(connection)
            found = await outbox.due(*store, settle, self._settings.log_wait_seconds, _MAX_FAILURES)
            await outbox.remove(*store, [each for each in found if not self._wants(each.verdict)])
            wanted = [each for each in found if self._wants(each.verdict)]
            await outbox.hold(*store, [each for each in wanted if each.folding and not each.held])
            ready = [each for each in wanted if each.held or not each.folding]
            if not ready:
                await outbox.end_turn(*store, pause=0, refusals=refusals)
                return None
            dropped = await outbox.dropped(*store)
        sent, news = ready, await self._news(connection, ready)
        while True:
            body = compose(self._cluster, [each.verdict for each in sent if each.verdict], news, dropped)
            if len(body) <= self._max_bytes or len(sent) == 1:
                return _Message(sent, dropped, body, len(sent) < len(ready) or len(found) == _MAX_FAILURES, refusals)
            sent = sent[: len(sent) * 2 // 3]

    async def _next_overdue(self) -> _Message | None:
        if self._attention is None or (look := self._attention.overdue) is None or look is self._handled:
            return None
        take = partial(self._take_overdue, look=look, current=self._attention.still_overdue())
        return await self._connection.persist(take)

    async def _take_overdue(
        self, connection: Connection, look: list[Overdue], current: list[Overdue]
    ) -> _Message | None:
        store, settings = (connection, self._cluster), self._settings
        wanted = {
            _topic(each): each
            for each in current
            if each.judged_at - each.due_at >= timedelta(seconds=settings.settle_seconds)
            and (not settings.namespaces or each.namespace in settings.namespaces)
        }
        folds = {topic: _fold(each) for topic, each in wanted.items()}
        async with transaction(connection):
            await outbox.limit_locks(connection)
            await outbox.keep_announced(*store, [_topic(each) for each in look])
            if not folds or not await outbox.unannounced(*store, folds):
                self._handled = look
                return None
            refusals = await outbox.take_turn(*store, None, (_BURST - 1) * self._cost, self._timing.turn)
            if refusals is None:
                return None
            # Another listener may have sent them before this one got the turn.
            topics = await outbox.unannounced(*store, folds)
            if not (news := [each for topic, each in wanted.items() if topic in topics]):
                await outbox.end_turn(*store, pause=0, refusals=refusals)
                return None
        shown = MOST_SHOWN
        while len(body := compose_overdue(self._cluster, news, shown)) > self._max_bytes and shown > 1:
            shown //= 2
        return _Message([], 0, body, more=False, refusals=refusals, overdue=news)

    async def _news(self, connection: Connection, failures: Sequence[outbox.Due]) -> dict[str, News]:
        """By signature. Those that no message has told of lately are the first to be looked up."""
        fresh = {each.signature for each in failures if not each.held}
        groups = by_signature([each.verdict for each in failures if each.verdict])
        found = {}
        async with snapshot(connection) as views:
            for first, *_ in sorted(groups, key=lambda group: group[0].signature not in fresh)[:MOST_SHOWN]:
                incident = first.at and await incidents.holding(views, self._cluster, first.signature, first.at)
                example = first.at and await incidents.failure(views, self._cluster, first.id, first.at)
                if incident and example:
                    if self._settings.send_logs:
                        texts = incident.error, example.excerpt
                    else:
                        texts = await outbox.schedulers_error(connection, self._cluster, first.id), None
                    page = link("incident", cluster=self._cluster, id=incident.id)
                    url = f"{self._public_url.rstrip('/')}/{page}" if self._public_url else None
                    found[first.signature] = News(incident, *texts, example.labels, url)
        return found

    @property
    def _cost(self) -> float:
        return self._settings.fold_seconds / 10

    def _wants(self, verdict: outbox.Verdict | None) -> bool:
        causes, namespaces = self._settings.causes, self._settings.namespaces
        if verdict is None or (causes and verdict.cause not in causes):
            return False
        return not namespaces or verdict.namespace in namespaces

    async def _post(self, body: bytes) -> _Refusal | None:
        """An exception's text can hold the URL, and a receiver's answer can repeat it, so neither is passed on."""
        headers = {"Content-Type": "application/json", "User-Agent": f"alloclog/{__version__}"}
        timeout = aiohttp.ClientTimeout(total=self._timing.answer)
        try:
            async with (
                aiohttp.ClientSession(timeout=timeout, trust_env=True) as session,
                session.post(
                    address(self._settings) or "", data=body, headers=headers, allow_redirects=False
                ) as answer,
            ):
                status, retry_after = answer.status, answer.headers.get("Retry-After", "")
        except UsageError as error:
            return _Refusal(str(error))
        except TimeoutError:
            return _Refusal("the receiver did not answer in time")
        except aiohttp.ClientSSLError:
            return _Refusal("TLS failed; the receiver's certificate may not be trusted")
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return _Refusal(f"the receiver could not be reached ({type(error).__name__})")
        if 200 <= status < 300:
            return None
        too_large = status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE
        advice = ", and redirects are not followed" if 300 <= status < 400 else ""
        return _Refusal(f"the receiver answered {status}{advice}", _seconds_of(retry_after), too_large)

    async def _settle(self, connection: Connection, message: _Message, refusal: _Refusal | None) -> None:
        store, timing = (connection, self._cluster), self._timing
        async with transaction(connection):
            await outbox.limit_locks(connection)
            if refusal:
                backoff = min(timing.poll * 2 ** min(message.refusals, 20), timing.longest_pause)
                pause = max(backoff, min(refusal.retry_after, timing.longest_retry_after))
                await outbox.end_turn(*store, pause=pause, refusals=message.refusals + 1)
                if not refusal.too_large or len(message.failures) <= 1:  # A message that can be split is no failure.
                    await outbox.set_problem(*store, refusal.problem)
            else:
                await outbox.set_problem(*store, None)
                await outbox.remove(*store, message.failures, dropped=message.dropped)
                if message.overdue:
                    await outbox.announce(*store, {_topic(each) for each in message.overdue})
                folds = {each.signature for each in message.failures} | set(map(_fold, message.overdue))
                await outbox.fold(*store, folds, self._settings.fold_seconds)
                # A full message does not count against the rate, or a backlog would never be caught up with.
                await outbox.end_turn(*store, pause=timing.poll, spent=0 if message.more else self._cost)


def _fold(work: Overdue) -> str:
    return hashlib.sha256(repr((work.kind, work.namespace, work.job)).encode()).hexdigest()[:32]


def _topic(work: Overdue) -> str:
    return f"{_fold(work)}/{work.allocation_id or ''}"


def _seconds_of(retry_after: str) -> float:
    try:
        if retry_after.strip().isdigit():
            return float(retry_after)
        moment = email.utils.parsedate_to_datetime(retry_after)
        return (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
    except (ValueError, OverflowError):
        return 0
