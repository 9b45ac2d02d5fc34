"""Takes suspect revisions from the reader, and fetches logs within the configured bounds."""

import asyncio
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Sequence

import structlog

from listener.model import times
from listener.model.entries import LogTail, Revision
from listener.service.log_capture.failed_runs import Spotter, Wanted
from listener.service.log_capture.queue import WaitingList
from listener.service.log_capture.tails import MARGIN, masked_tail
from listener.service.recorder import Cluster
from listener.settings import LogSettings
from listener.streams.feed import LogRequest
from listener.streams.masks import Masker

_MAX_SUSPECT_BYTES = 8 * 2**20
# Examining shares the event loop with the reader and the writer: it works this long, then rests that long.
_WORK_SECONDS, _REST_SECONDS = 0.002, 0.01
_FETCH_SECONDS = 20
_RETRY_SECONDS = (1, 10)
_REPORT_SECONDS = 60


class Capturer:
    """`watch` is to see each of a cluster's revisions, while `run` runs."""

    def __init__(
        self,
        cluster: Cluster,
        settings: LogSettings,
        masker: Masker,
        put: Callable[[Sequence[LogTail]], Awaitable[None]],
    ) -> None:
        self._follower = cluster.follower
        self._settings = settings
        self._masker = masker
        self._put = put
        self._log = structlog.get_logger().bind(cluster=cluster.name)
        self._spotter = Spotter(cluster.scheduler)
        self._suspects: deque[Revision] = deque()
        self._suspect_bytes = 0
        self._waiting = WaitingList(settings.queue_length)
        self._fetching = 0
        self._losses: Counter[str] = Counter()
        self._last_error = ""
        self._suspected, self._wanted, self._lost = asyncio.Event(), asyncio.Event(), asyncio.Event()

    def watch(self, revision: Revision) -> None:
        """On the ingest path, so it only looks for a few words."""
        if not self._spotter.is_suspect(revision):
            return
        self._suspects.append(revision)
        self._suspect_bytes += len(revision.payload)
        while self._suspect_bytes > _MAX_SUSPECT_BYTES:
            self._suspect_bytes -= len(self._suspects.popleft().payload)
            self._lose("unexamined")
        self._suspected.set()

    async def run(self) -> None:
        """Until cancelled. Nothing that a cluster does can make it raise."""
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._keep_examining())
                group.create_task(self._keep_reporting())
                await self._keep_fetching(group)
        finally:
            self._report()
            if left := len(self._waiting) + self._fetching:
                self._log.warning(f"stopping before the logs of {left} failed runs were fetched")
            self._fetching = 0

    async def _keep_examining(self) -> None:
        clock = asyncio.get_running_loop().time
        while await self._suspected.wait():
            rest_at = clock() + _WORK_SECONDS
            while self._suspects and clock() < rest_at:
                # The newest first: the rules don't mind the order, and logs don't wait.
                self._examine(self._suspects.pop())
            if not self._suspects:
                self._suspected.clear()
            # More finds would only push others off a list that is full.
            await asyncio.sleep(_REST_SECONDS * (10 if len(self._waiting) >= self._settings.queue_length else 1))

    def _examine(self, revision: Revision) -> None:
        self._suspect_bytes -= len(revision.payload)
        try:
            wanted = self._spotter.examine(revision)
        except Exception:  # The writer meets the same fault, and keeps the revision as a reject.
            return
        for run in wanted:
            self._enqueue(run)

    def _enqueue(self, run: Wanted) -> None:
        if self._waiting.add(run, times.now()):
            self._lose("dropped")
        self._wanted.set()

    async def _keep_fetching(self, group: asyncio.TaskGroup) -> None:
        slots = asyncio.Semaphore(self._settings.concurrency)
        while await slots.acquire() and await self._wanted.wait():
            self._fetching += 1
            group.create_task(self._capture(self._waiting.take(), slots))
            if not self._waiting:
                self._wanted.clear()
            await asyncio.sleep(1 / self._settings.rate)

    async def _capture(self, run: Wanted, slots: asyncio.Semaphore) -> None:
        try:
            await self._put(await self._fetch(run))
        except Exception as error:
            failure = error
        else:
            self._fetching -= 1
            return
        finally:
            slots.release()
        if isinstance(failure, OSError) and run.tries < len(_RETRY_SECONDS):
            await asyncio.sleep(_RETRY_SECONDS[run.tries])
            run.tries += 1
            self._enqueue(run)
        else:
            # Only a follower's own errors are known to quote no secret.
            self._last_error = (str(failure) if isinstance(failure, OSError) else "") or type(failure).__name__
            self._lose("failed")
        self._fetching -= 1

    async def _fetch(self, run: Wanted) -> list[LogTail]:
        limit = self._settings.max_bytes
        request = LogRequest(run.allocation_id, run.name, run.namespace, run.task, run.run_id, limit + MARGIN)
        async with asyncio.timeout(_FETCH_SECONDS):
            logs = await self._follower.fetch_logs(request)
        now = times.now()
        return [
            LogTail(run.run_id, stream, run.allocation_id, run.task, now, masked_tail(log, limit, self._masker))
            for stream, log in logs.items()
        ]

    def _lose(self, how: str) -> None:
        self._losses[how] += 1
        self._lost.set()

    async def _keep_reporting(self) -> None:
        while await self._lost.wait():
            await asyncio.sleep(1)  # Losses come in bursts.
            self._report()
            await asyncio.sleep(_REPORT_SECONDS)

    def _report(self) -> None:
        self._lost.clear()
        if count := self._losses.pop("dropped", 0):
            self._log.warning(
                f"dropped the log tails of {count} failed runs, since {self._settings.queue_length} were waiting; "
                "logs.rate and logs.queue_length set the bounds"
            )
        if count := self._losses.pop("unexamined", 0):
            self._log.warning(f"log tails may be missing: {count} changes came too fast to be searched for failures")
        if count := self._losses.pop("failed", 0):
            self._log.warning(f"could not fetch the logs of {count} failed runs; the last error: {self._last_error}")
