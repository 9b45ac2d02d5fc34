"""Follows one Nomad cluster through its faults."""

import asyncio
import time

from listener.model.times import SECOND
from listener.sources.nomad.follow import checks, logs
from listener.sources.nomad.follow.api import Api, NomadError
from listener.sources.nomad.follow.continuity import Cursor
from listener.sources.nomad.follow.credentials import Credentials
from listener.sources.nomad.follow.identity import ClusterState, read_state, rolled_back
from listener.sources.nomad.follow.listing import Fetched
from listener.sources.nomad.follow.session import STREAM, ResubscribeError, RewrittenError, Session
from listener.sources.nomad.follow.tables import ALL
from listener.sources.nomad.follow.timing import Timing
from listener.sources.nomad.settings import NomadSettings
from listener.streams.backoff import Backoff
from listener.streams.feed import Feed, FetchedLog, Finding, LogRequest
from listener.streams.masks import Masker


class NomadFollower:
    def __init__(self, settings: NomadSettings, masker: Masker, timing: Timing | None = None) -> None:
        self._credentials = Credentials(settings)
        self._masker = masker
        self._timing = timing or Timing()
        # Nomad streams one namespace or all, and refuses all to a token that lacks any.
        self._scopes = [ALL] if ALL in settings.namespaces else sorted(set(settings.namespaces)) or [ALL]
        self._current = 0
        self._marks: set[str] = set()

    async def follow(self, feed: Feed) -> None:
        backoff = Backoff(self._timing.backoff / 30, self._timing.backoff)
        fetched: Fetched = set()
        untried = count = len(self._credentials.addresses)
        while True:
            began = time.monotonic()
            try:
                await self._attempt(feed, fetched)
            except ResubscribeError:
                untried = 0
            except NomadError as error:
                feed.report(STREAM, str(error))
                self._current = (self._current + 1) % count
                untried -= 1
            if time.monotonic() - began > self._timing.backoff:
                backoff.reset()
            if not untried:
                untried = count
                await asyncio.sleep(backoff.pause())

    async def check(self) -> list[Finding]:
        findings: list[Finding] = []
        try:
            for number in range(len(self._credentials.addresses)):
                async with self._api(number) as api:
                    findings.append(await checks.check_address(api))
            if working := [number for number, finding in enumerate(findings) if finding.ok]:
                async with self._api(working[0]) as api:
                    findings += await checks.check_access(api, self._scopes)
        except NomadError as error:
            findings.append(Finding("credentials", False, str(error)))
        return findings

    async def fetch_logs(self, request: LogRequest) -> FetchedLog:
        async with self._api(self._current) as api:
            return await logs.fetch_logs(api, self._masker, request)

    async def close(self) -> None:
        """Every call releases its own connections."""

    def _api(self, number: int) -> Api:
        return Api(self._credentials, self._credentials.addresses[number], self._timing)

    async def _attempt(self, feed: Feed, fetched: Fetched) -> None:
        async with self._api(self._current) as api:
            start = await self._recognize(api, feed, fetched)
            try:
                await Session(api, feed, self._masker, self._scopes, start, fetched).run()
            except RewrittenError as error:
                await _reset(feed, fetched, str(error), wiped=error.wiped)
                raise ResubscribeError("a new epoch began") from None

    async def _recognize(self, api: Api, feed: Feed, fetched: Fetched) -> ClusterState:
        """Open a new epoch if the cluster was wiped or restored, before any of its frames can land in the old one."""
        suspected = False
        while True:
            now = await read_state(api, self._scopes[0])
            known = feed.last(STREAM)
            await feed.identify(now.marks)
            last = feed.last(STREAM)
            if (known and not last) or self._marks.isdisjoint(now.marks):
                fetched.clear()
            self._marks = set(now.marks)
            if not last or not (cursor := Cursor.parse(last.cursor)):
                return now
            recent = api.clock.now() - last.until < self._timing.key_overlap * SECOND
            if not (evidence := await rolled_back(api, cursor, now, recent=recent)):
                return now
            if suspected:
                await _reset(feed, fetched, evidence, wiped=now.rekeyed(cursor))
            else:
                # A follower can publish a write before its leader has applied it, and a new cluster has no keys yet.
                await asyncio.sleep(self._timing.settle)
            suspected = not suspected


async def _reset(feed: Feed, fetched: Fetched, evidence: str, *, wiped: bool) -> None:
    fetched.clear()
    await feed.reset(f"Nomad was {'wiped' if wiped else 'restored from a snapshot'}: {evidence}", wiped=wiped)
