"""Fetches the logs that are owed, within the configured bounds, and spools a tail or a reason for each.

The table `owed_logs` is the lasting list of what is owed: a row commits with its failure, and goes when the answer is
stored. Failures are also picked out of the stream as it is read, because a log can vanish within seconds and the
database can be down. That shortcut may miss or drop any run, since the table brings it back. The log of work that has
become overdue is fetched too, when no failure waits.
"""

import asyncio
import contextlib
import math
import re
import time
from bisect import insort
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import structlog

from listener.model import times
from listener.model.dossier import Dossier, Extraction
from listener.model.entries import Entry, LogTail, MissingLog, Revision
from listener.model.logs import NoLog, OwedLog, owed_logs
from listener.model.times import MINUTE, Micros
from listener.pipeline.tracebacks import whereabouts
from listener.service.attention import Attention
from listener.service.reconnect import ReconnectingConnection
from listener.service.recorder import Recorder
from listener.settings import LogSettings
from listener.sources import Scheduler
from listener.store import logs
from listener.store.transactions import Connection, OutageError, transaction
from listener.streams.decoding import Document, storable
from listener.streams.feed import LogRequest, NoLogError
from listener.streams.masks import Masker

MARGIN = 8 * 2**10
"""Fetched beyond the limit and dropped after masking, so that a secret of several lines is masked or dropped whole."""
TOO_LONG = "[alloclog: the last line is longer than logs.max_bytes, and was left out]\n"

# Progress bars write for hours without a line feed.
_LINE_END = re.compile(rb"\r\n?|\n")


def masked_tail(log: str, limit: int, masker: Masker, specs: Iterable[Document] = ()) -> str:
    """At most `limit` bytes, from the start of a line: no pattern would recognise the second half of a secret."""
    log, specs = storable(log), list(specs)
    masked = masker.log(log, specs).encode()
    # Masks change the length, so the part beyond the limit is measured after masking too.
    margin = log.encode()[:-limit].decode(errors="ignore")
    excess = max(len(masker.log(margin, specs).encode()), len(masked) - limit)
    if excess <= 0:
        return masked.decode()
    line_end = _LINE_END.search(masked, excess - 1)
    return (masked[line_end.end() :].decode() if line_end else "") or TOO_LONG


# A failure older than this was found by a listing or is being tried again, and its log has lasted so far.
_NEW = 5 * times.MINUTE
_MAX_REMEMBERED = 20_000
# An answer has normally passed the spool long before this. If the database still owes the log, the answer was lost.
_REPEAT_SECONDS = 600

_Jobs = dict[tuple[str, str], list[OwedLog]]


class FetchQueue:
    """New failures come before old ones. Jobs take turns, each with its newest failure."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._new: _Jobs = {}
        self._old: _Jobs = {}
        self._length = 0
        self._added: OrderedDict[tuple[str, bool, int], float] = OrderedDict()
        self._filled = asyncio.Event()

    def __len__(self) -> int:
        return self._length

    def add(self, run: OwedLog, *, still_owed: bool = False) -> None:
        """Ignores a run that was added before. In a full queue, the oldest run of the job with the most gives way."""
        added = self._added.get(_key(run))
        if added is not None and not (still_owed and time.monotonic() > added + _REPEAT_SECONDS):
            return
        self._remember(_key(run))
        jobs = self._new if not (run.tries or run.is_overdue) and _ended_at(run) > times.now() - _NEW else self._old
        insort(jobs.setdefault((run.namespace, run.job), []), run, key=_ended_at)
        self._filled.set()
        if self._length < self._limit:
            self._length += 1
            return
        jobs = self._old or self._new
        job, runs = max(jobs.items(), key=lambda item: (len(item[1]), -_ended_at(item[1][0])))
        if len(runs) == 1:
            del jobs[job]
        self._added.pop(_key(runs.pop(0)), None)

    def note_captured(self, tail: LogTail) -> None:
        self._remember((tail.run_id, tail.running, 0))

    async def wait(self) -> None:
        """Until there is a run to take."""
        await self._filled.wait()

    def take(self) -> OwedLog:
        jobs = self._new or self._old
        job = next(iter(jobs))
        runs = jobs.pop(job)
        if len(runs) > 1:
            jobs[job] = runs
        self._length -= 1
        if not self._length:
            self._filled.clear()
        return runs.pop()

    def _remember(self, key: tuple[str, bool, int]) -> None:
        self._added[key] = time.monotonic()
        if len(self._added) > _MAX_REMEMBERED:
            self._added.popitem(last=False)


def _key(run: OwedLog) -> tuple[str, bool, int]:
    return run.run_id, run.running, -1 if run.is_overdue else run.tries


def _ended_at(run: OwedLog) -> times.Micros:
    return run.finished_at or times.now()


# The evidence for one failure arrives within seconds, but on streams that are not ordered among themselves.
_MEMORY = 10 * MINUTE
_MAX_SUBJECTS = 2000
# No scheduler serves the log of a run before a task's last two.
_DEPTH = 2
_NO_EVIDENCE = Dossier("")


@dataclass
class _Subject:
    dossier: Dossier
    since: Micros
    owner: str | None = None


class FailedRuns:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._subjects: OrderedDict[str, _Subject] = OrderedDict()

    def is_suspect(self, revision: Revision) -> bool:
        """Whether a revision is worth examining. This is cheap enough to ask of every one."""
        return self._scheduler.may_show_failure(revision) or f"{revision.kind}/{revision.id}" in self._subjects

    def examine(self, revision: Revision) -> list[OwedLog]:
        """The logs that are owed for the allocations of which this revision brings news."""
        now = revision.observed_at
        self._forget(now)
        known = self._subjects.get(f"{revision.kind}/{revision.id}")
        extraction = Extraction(revision, known.dossier if known else None)
        self._scheduler.rules.extract(extraction)
        changed, owners = set(), set()
        for fact in extraction.facts:
            if fact.subject not in self._subjects:
                self._subjects[fact.subject] = _Subject(Dossier(fact.subject), now)
            if self._subjects[fact.subject].dossier.merge(fact):
                changed.add(fact.subject)
                # What a pod says of its owner explains no other pod's failure, and a large job has many pods.
                if fact.reach is not None and fact.subject == extraction.subject:
                    owners.add(fact.subject)
        if owners:
            changed.update(name for name, subject in self._subjects.items() if subject.owner in owners)
        return [run for name in changed for run in self._diagnose(self._subjects[name])]

    def _forget(self, now: Micros) -> None:
        subjects = self._subjects
        while subjects and (len(subjects) > _MAX_SUBJECTS or next(iter(subjects.values())).since < now - _MEMORY):
            subjects.popitem(last=False)

    def _diagnose(self, subject: _Subject) -> Iterator[OwedLog]:
        rules = self._scheduler.rules
        subject.owner = rules.links(subject.dossier).owner
        owner = self._subjects.get(subject.owner or "")
        rows = rules.diagnose(subject.dossier, owner.dossier if owner else _NO_EVIDENCE, _NO_EVIDENCE)
        return owed_logs(rows, _DEPTH)


_MAX_SUSPECT_BYTES = 4 * 2**20
# Examining revisions shares the event loop with the reader and the writer: it works this long, then rests that long.
_WORK_SECONDS, _REST_SECONDS = 0.002, 0.01
_POLL_SECONDS = 1
_QUERY_SECONDS = 10
_FETCH_SECONDS = 20
_RETRY_SECONDS = (1, 10)
_WARN_SECONDS = 60
# Owed logs are not looked for until the queue is empty, so few overdue runs join it at a time.
_MAX_OVERDUE = 25


def attach(
    recorders: Sequence[Recorder], settings: LogSettings, masker: Masker, attention: Mapping[str, Attention]
) -> None:
    """Also where capture is turned off: each failed run then gets that as its reason."""
    for recorder in recorders:
        capture = LogCapture(recorder, settings, masker)
        recorder.feed.watchers.append(capture.watch)
        recorder.helpers.append(capture.run)
        if settings.enabled:
            attention[recorder.cluster.name].is_wanted = True
            recorder.helpers.append(partial(capture.follow, attention[recorder.cluster.name]))


class LogCapture:
    def __init__(self, recorder: Recorder, settings: LogSettings, masker: Masker) -> None:
        self._recorder = recorder
        self._cluster = recorder.cluster
        self._settings = settings
        self._masker = masker
        self._log = structlog.get_logger().bind(cluster=self._cluster.name)
        self._failed_runs = FailedRuns(self._cluster.scheduler)
        self._suspects: deque[Revision] = deque()
        self._suspect_bytes = 0
        self._suspected = asyncio.Event()
        self._queue = FetchQueue(settings.queue_length)
        self._warned_at = -math.inf

    def watch(self, revision: Revision) -> None:
        """Sees every revision on the ingest path, so it only sets aside those that may show a failure."""
        if not self._failed_runs.is_suspect(revision):
            return
        self._suspects.append(revision)
        self._suspect_bytes += len(revision.payload)
        while self._suspect_bytes > _MAX_SUSPECT_BYTES:
            self._suspect_bytes -= len(self._suspects.popleft().payload)
        self._suspected.set()

    async def run(self) -> None:
        """Until cancelled. Nothing that a cluster does can make it raise."""
        async with asyncio.TaskGroup() as group:
            group.create_task(self._keep_examining())
            group.create_task(self._keep_polling())
            await self._keep_fetching(group)

    async def follow(self, attention: Attention) -> None:
        """Until cancelled. A log that can't be had is asked for again while its work is overdue, but seldom."""
        reconnecting, handled = ReconnectingConnection(self._recorder.database), None
        try:
            while True:
                await asyncio.sleep(_POLL_SECONDS)
                if attention.overdue is handled or self._queue or not self._is_following():
                    continue
                handled = attention.overdue
                if ids := [each.allocation_id for each in attention.still_overdue() if each.allocation_id]:
                    with contextlib.suppress(OutageError):
                        for run in await reconnecting.attempt(partial(self._read_uncaptured, ids=ids), _QUERY_SECONDS):
                            self._queue.add(run, still_owed=True)
        finally:
            reconnecting.close()

    async def _read_uncaptured(self, connection: Connection, ids: list[str]) -> list[OwedLog]:
        async with transaction(connection, read_only=True):
            return await logs.read_uncaptured(connection, self._cluster.name, ids, _MAX_OVERDUE)

    async def _keep_examining(self) -> None:
        while await self._suspected.wait():
            rest_at = time.monotonic() + _WORK_SECONDS
            while self._suspects and time.monotonic() < rest_at:
                # The newest first: the rules don't mind the order, and new logs are the likeliest to still exist.
                revision = self._suspects.pop()
                self._suspect_bytes -= len(revision.payload)
                # If the rules fail on it, the writer meets the same error and stores the revision as a reject.
                with contextlib.suppress(Exception):
                    for run in self._failed_runs.examine(revision):
                        self._queue.add(run)
            if not self._suspects:
                self._suspected.clear()
            await self._rest()

    async def _rest(self) -> None:
        """Ten times as long if more runs could only displace others, or would have to wait while the reader is busy."""
        used = time.thread_time()
        await asyncio.sleep(_REST_SECONDS)
        is_busy = time.thread_time() - used > _REST_SECONDS / 2
        if len(self._queue) >= self._settings.queue_length or (is_busy and len(self._queue) > self._settings.rate):
            await asyncio.sleep(_REST_SECONDS * 9)

    async def _keep_polling(self) -> None:
        """The first poll also takes the fetches that were postponed: a restart often comes with a better token."""
        reconnecting, polled, searched = ReconnectingConnection(self._recorder.database), False, False
        try:
            while True:
                if not self._queue and self._is_following():
                    try:
                        owed = await reconnecting.attempt(
                            partial(self._read_owed, postponed=not polled), _QUERY_SECONDS
                        )
                    except OutageError:
                        if not polled and not searched:
                            await self._search_spool()
                            searched = True
                    else:
                        polled = True
                        for run in owed:
                            self._queue.add(run, still_owed=True)
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            reconnecting.close()

    async def _read_owed(self, connection: Connection, *, postponed: bool) -> list[OwedLog]:
        async with transaction(connection, read_only=True):
            return await logs.read_owed(
                connection, self._cluster.name, self._settings.queue_length, postponed=postponed
            )

    async def _search_spool(self) -> None:
        """After a start without the database, only the spool shows what the last process still owed."""
        async for entries in self._recorder.spool.unstored():
            for entry in entries:
                if isinstance(entry, Revision):
                    self.watch(entry)
                elif isinstance(entry, LogTail):
                    self._queue.note_captured(entry)

    def _is_following(self) -> bool:
        """Until then, the address may lead to another cluster, which would call every log gone."""
        return any(not state.problem and not state.optional for state in self._recorder.feed.streams.values())

    async def _keep_fetching(self, group: asyncio.TaskGroup) -> None:
        slots = asyncio.Semaphore(self._settings.concurrency)
        while await slots.acquire():
            await self._queue.wait()
            while not self._is_following():  # noqa: ASYNC110 - the feed announces its changes to the recorder alone
                await asyncio.sleep(_POLL_SECONDS / 10)
            run = self._queue.take()
            if not self._settings.enabled or run.node_lost:
                # A request to a lost node would hold its slot until it timed out.
                reason = NoLog.NODE_LOST if self._settings.enabled else NoLog.DISABLED
                await self._recorder.feed.put([_missing(run, reason)])
                slots.release()
            else:
                group.create_task(self._capture(run, slots))
                await asyncio.sleep(1 / self._settings.rate)

    async def _capture(self, run: OwedLog, slots: asyncio.Semaphore) -> None:
        """Takes over one of the slots. A passing error gets a few quick tries here, and slower ones from the table."""
        try:
            answer = await self._fetch(run)
        finally:
            slots.release()
        for seconds in () if run.tries or run.is_overdue else _RETRY_SECONDS:
            if answer is None:
                await asyncio.sleep(seconds)
                async with slots:
                    answer = await self._fetch(run)
        if not run.is_overdue or (answer and isinstance(answer[0], LogTail)):
            await self._recorder.feed.put(answer or [_missing(run, NoLog.UNREACHABLE)])

    async def _fetch(self, run: OwedLog) -> list[Entry] | None:
        """The tails, or the reason why there are none. None if another try may do better."""
        limit = self._settings.max_bytes
        names = (run.allocation_id, run.name, run.namespace, run.task, run.run_id)
        try:
            async with asyncio.timeout(_FETCH_SECONDS):
                log = await self._cluster.follower.fetch_logs(LogRequest(*names, limit + MARGIN, run.finished_at))
            texts = {name: masked_tail(text, limit, self._masker, log.specs) for name, text in log.streams.items()}
        except NoLogError as error:
            return [_missing(run, error.reason)]
        except Exception as error:
            # Only a follower's own errors are known to quote no secret.
            self._warn(str(error) or "it timed out" if isinstance(error, OSError) else whereabouts(error))
            return None
        return [
            LogTail(run.run_id, stream, run.allocation_id, run.task, times.now(), text, run.running)
            for stream, text in texts.items()
        ]

    def _warn(self, problem: str) -> None:
        if time.monotonic() >= self._warned_at + _WARN_SECONDS:
            self._warned_at = time.monotonic()
            self._log.warning(f"the log of a failed run could not be fetched, and is tried again: {problem}")


def _missing(run: OwedLog, reason: NoLog) -> MissingLog:
    return MissingLog(run.run_id, run.allocation_id, run.task, times.now(), reason, run.running)
