"""Follows one Kubernetes cluster: all its streams, from one epoch to the next."""

import asyncio

from listener.sources.kubernetes.follow import checks, logs
from listener.sources.kubernetes.follow.api import Api
from listener.sources.kubernetes.follow.api_resources import streams_for
from listener.sources.kubernetes.follow.continuity import Continuity, DiscontinuityError, cluster_uid
from listener.sources.kubernetes.follow.credentials import Credentials
from listener.sources.kubernetes.follow.errors import ClusterError, UnavailableError
from listener.sources.kubernetes.follow.stream import Watcher
from listener.sources.kubernetes.follow.timing import Timing
from listener.sources.kubernetes.settings import KubernetesSettings
from listener.streams.backoff import Backoff
from listener.streams.feed import Feed, FetchedLog, Finding, LogRequest
from listener.streams.masks import Masker
from listener.streams.tasks import together


class KubernetesFollower:
    def __init__(self, settings: KubernetesSettings, masker: Masker, timing: Timing | None = None) -> None:
        timing = timing or Timing()
        self._streams = streams_for(settings.namespaces)
        self._api = Api(Credentials(settings, timing), timing)
        self._masker = masker

    async def follow(self, feed: Feed) -> None:
        backoff = Backoff()
        while True:
            uid = await self._uid(feed)
            await feed.identify([uid] if uid else [])
            continuity = Continuity(self._api, uid)
            watchers = [Watcher(stream, self._api, continuity, feed, self._masker) for stream in self._streams]
            try:
                await together(*(watcher.run() for watcher in watchers), usual=DiscontinuityError)
            except DiscontinuityError as discontinuity:
                self._report_all(feed, discontinuity.restored or "the cluster's identity changed; connecting again")
                if discontinuity.restored:
                    await feed.reset(discontinuity.restored, wiped=False)
            await asyncio.sleep(backoff.pause())

    async def check(self) -> list[Finding]:
        return await checks.check(self._api, self._streams)

    async def fetch_logs(self, request: LogRequest) -> FetchedLog:
        return await logs.fetch_logs(self._api, self._masker, request)

    async def close(self) -> None:
        await self._api.close()

    async def _uid(self, feed: Feed) -> str:
        backoff = Backoff()
        while True:
            try:
                return await cluster_uid(self._api)
            except UnavailableError:
                return ""  # If a restarting server only pretends, the first stream to connect finds out.
            except ClusterError as error:
                self._report_all(feed, str(error))
                await asyncio.sleep(max(backoff.pause(), min(error.retry_after, self._api.timing.retry_after)))

    def _report_all(self, feed: Feed, problem: str) -> None:
        for stream in self._streams:
            feed.report(stream.name, problem, optional=stream.optional)
