"""Follows one Kubernetes cluster: all its streams, from one epoch to the next."""

import asyncio
from collections.abc import Sequence

from listener.sources.kubernetes.follow import logs
from listener.sources.kubernetes.follow.api import Api, Stream, current_version, streams_for
from listener.sources.kubernetes.follow.continuity import Continuity, DiscontinuityError, cluster_uid
from listener.sources.kubernetes.follow.credentials import Credentials
from listener.sources.kubernetes.follow.errors import ClusterError, UnavailableError
from listener.sources.kubernetes.follow.logs import log_path
from listener.sources.kubernetes.follow.stream import Watcher
from listener.sources.kubernetes.follow.timing import Timing
from listener.sources.kubernetes.follow.usage import KubernetesMeter
from listener.sources.kubernetes.settings import KubernetesSettings
from listener.streams.feed import Feed, FetchedLog, Finding, LogRequest
from listener.streams.masks import Masker
from listener.streams.tasks import Backoff, together


async def check(api: Api, streams: Sequence[Stream]) -> list[Finding]:
    try:
        await api.credentials.access()
    except ClusterError as error:
        return [Finding("credentials", False, str(error))]
    server = str(api.credentials.server)
    try:
        server = f"Kubernetes {(await api.get('/version')).get('gitVersion')} at {server}"
    except ClusterError as error:
        if error.status == 401:
            return [Finding("server", True, server), Finding("credentials", False, str(error))]
        if error.status != 403:
            return [Finding("server", False, str(error))]
    namespaces = [stream.namespace for stream in streams if stream.resource.kind == "Pod"]
    findings = await together(
        _credentials(api),
        _identity(api),
        *(_stream(api, stream) for stream in streams),
        *(_logs(api, namespace) for namespace in namespaces),
        usual=ClusterError,
    )
    return [Finding("server", True, server), *findings]


async def _credentials(api: Api) -> Finding:
    """Anyone may read the version, but discovery is for those who are signed in."""
    try:
        await api.get("/api")
    except ClusterError as error:
        return Finding("credentials", False, str(error))
    return Finding("credentials", True, "accepted")


async def _identity(api: Api) -> Finding:
    try:
        return Finding("identity", True, f"kube-system has the uid {await cluster_uid(api)}")
    except UnavailableError:
        return Finding("identity", True, "unknown without the right to get kube-system: a wipe may go unnoticed")
    except ClusterError as error:
        return Finding("identity", False, str(error))


async def _stream(api: Api, stream: Stream) -> Finding:
    try:
        location = await stream.locate(api)
        version = await current_version(api, location.path)
        async with api.open(location.path, {"watch": 1, "resourceVersion": version, "timeoutSeconds": 1}):
            return Finding(stream.name, True, f"can list and watch {location.api_version}")
    except ClusterError as error:
        if stream.optional and isinstance(error, UnavailableError):
            return Finding(stream.name, True, f"optional, and not recorded: {stream.explain(error)}")
        return Finding(stream.name, False, str(error))


async def _logs(api: Api, namespace: str | None) -> Finding:
    """Rights are checked before the pod is looked up, so a 404 means yes."""
    subject = f"logs/{namespace}" if namespace else "logs"
    try:
        await api.read(log_path(namespace or "default", "alloclog-check-no-such-pod"), {"tailLines": 1}, accept="*/*")
    except ClusterError as error:
        if error.status != 404:
            return Finding(subject, False, str(error))
    return Finding(subject, True, "can read pods' logs")


class KubernetesFollower:
    def __init__(self, settings: KubernetesSettings, masker: Masker, timing: Timing | None = None) -> None:
        timing = timing or Timing()
        self._streams = streams_for(settings.namespaces, config_maps=settings.configmaps)
        self._api = Api(Credentials(settings, timing), timing)
        self._masker = masker
        self.meter = KubernetesMeter(self._api, settings.namespaces)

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
        return await check(self._api, self._streams)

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
