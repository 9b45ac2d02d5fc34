"""Follows one Nomad cluster through its faults."""

import asyncio
import time
from collections.abc import Awaitable, Sequence

from listener.model.times import SECOND
from listener.sources.nomad.follow import logs
from listener.sources.nomad.follow.api import (
    ALL,
    ALLOCATIONS,
    NODES,
    Api,
    DeniedError,
    NomadError,
    Timing,
    indexes,
    names,
    namespaces,
)
from listener.sources.nomad.follow.continuity import Cursor
from listener.sources.nomad.follow.credentials import Credentials
from listener.sources.nomad.follow.identity import ClusterState, read_state, rolled_back
from listener.sources.nomad.follow.listing import Fetched
from listener.sources.nomad.follow.session import STREAM, ResubscribeError, RewrittenError, Session
from listener.sources.nomad.follow.subscription import subscribe
from listener.sources.nomad.follow.usage import NomadMeter
from listener.sources.nomad.settings import NomadSettings
from listener.streams.decoding import mapping, mappings
from listener.streams.feed import Feed, FetchedLog, Finding, LogRequest
from listener.streams.masks import Masker
from listener.streams.tasks import Backoff


async def check_address(api: Api) -> Finding:
    return await _finding("address", _leader(api))


async def check_access(api: Api, scopes: Sequence[str]) -> list[Finding]:
    token = await _finding("token", _token(api, scopes[0]))
    if not token.ok:
        return [token]
    return [
        token,
        await _finding("stream", _stream(api, scopes)),
        await _finding("listing", _listing(api, scopes)),
        await _finding("logs", _logs(api, scopes)),
    ]


async def _finding(subject: str, attempt: Awaitable[str]) -> Finding:
    try:
        return Finding(subject, True, await attempt)
    except NomadError as error:
        return Finding(subject, False, str(error))


async def _leader(api: Api) -> str:
    leader = (await api.get("/v1/status/leader", needs="nothing")).body
    if not isinstance(leader, str):
        raise NomadError(f"{api.shown} does not answer like Nomad")
    if not leader:
        raise NomadError(f"{api.shown} has no cluster leader")
    return f"{api.shown} answers, and its cluster has a leader"


async def _token(api: Api, scope: str) -> str:
    await NODES.page(api, scope, [("per_page", 1)])
    return "accepted" if api.has_token else "none is set, and none is needed to read nodes"


async def _stream(api: Api, scopes: Sequence[str]) -> str:
    for scope in scopes:
        async with subscribe(api, scope, 0):
            pass
    return "events of " + ("all namespaces" if ALL in scopes else ", ".join(scopes))


async def _listing(api: Api, scopes: Sequence[str]) -> str:
    existing = names(await namespaces(api))
    for namespace in (existing or scopes) if ALL in scopes else scopes:
        await indexes(api, namespace)
    if missing := [scope for scope in scopes if scope != ALL and scope not in existing]:
        raise NomadError(f"there is no namespace {missing[0]!r}: check `namespaces`")
    return "jobs, nodes, evaluations, deployments and allocations"


async def _logs(api: Api, scopes: Sequence[str]) -> str:
    """Nomad looks for the allocation before it looks at the token, so only a real one tells."""
    tried = None
    for scope in scopes:
        page = await ALLOCATIONS.page(api, scope, [("per_page", 1), ("reverse", "true")])
        for stub in mappings(page.body):
            tried, task = str(stub.get("ID")), next(iter(mapping(stub.get("TaskStates"))), "none")
            try:
                await logs.tail(api, LogRequest(tried, "", str(stub.get("Namespace")), task, "", 1), "stderr")
            except DeniedError:
                raise
            except NomadError as error:
                return f"not refused, but the node of allocation {tried} did not serve them: {error}"
    return f"allowed, tried on allocation {tried}" if tried else "not tried: there is no allocation yet"


class NomadFollower:
    def __init__(self, settings: NomadSettings, masker: Masker, timing: Timing | None = None) -> None:
        self._credentials = Credentials(settings)
        self._masker = masker
        self._timing = timing or Timing()
        # Nomad streams one namespace or all, and refuses all to a token that lacks any.
        self._scopes = [ALL] if ALL in settings.namespaces else sorted(set(settings.namespaces)) or [ALL]
        self._current = 0
        self._marks: set[str] = set()
        self.meter = NomadMeter(lambda: self._api(self._current), self._scopes)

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
                    findings.append(await check_address(api))
            if working := [number for number, finding in enumerate(findings) if finding.ok]:
                self._current = working[0]
                async with self._api(self._current) as api:
                    findings += await check_access(api, self._scopes)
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
