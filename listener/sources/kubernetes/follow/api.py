"""Requests to the apiserver, and the resources that are followed there. Every failure becomes a ClusterError."""

import asyncio
import contextlib
import io
import re
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import aiohttp
import msgspec

from listener.model.errors import UsageError
from listener.sources.kubernetes.follow.credentials import Access, Credentials
from listener.sources.kubernetes.follow.errors import (
    ClusterError,
    ExpiredError,
    UnavailableError,
    UnreadableAnswerError,
)
from listener.sources.kubernetes.follow.timing import Timing
from listener.streams.coverage import ClusterClock, monotonic
from listener.streams.decoding import MAX_RECORD_BYTES, Document, UnreadableError, decode, mapping, mappings, storable
from listener.streams.network import USER_AGENT, describe_failure

Query = Mapping[str, str | int]

JSON = "application/json"
METADATA_ONLY = f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,{JSON}"

_TOO_OLD = re.compile(r"too old resource version: \d+ \((\d{1,18})\)")
_MAX_ERROR_BYTES = 2**16
_MAX_MESSAGE = 300
_TRIES = 3


class Reply:
    """The body of an answer that is still arriving."""

    def __init__(self, response: aiohttp.ClientResponse, access: Access) -> None:
        self._response = response
        self._access = access

    async def chunk(self, patience: float) -> bytes:
        """Whatever has arrived; nothing after a clean end."""
        try:
            async with asyncio.timeout(patience):
                return await self._response.content.readany()
        except (aiohttp.ClientError, OSError) as error:
            raise _network_error(error, self._access) from None

    async def body(self, patience: float, limit: int) -> bytes:
        body = io.BytesIO()  # Unlike a bytearray, it gives its bytes without a copy.
        while chunk := await self.chunk(patience):
            body.write(chunk)
            if body.tell() > limit:
                raise UnreadableAnswerError(f"an answer is longer than the limit of {limit >> 10} KiB")
        return body.getvalue()

    def error(self, code: int, status: Document, retry_after: object = None) -> ClusterError:
        """For a Status, whether it came as the answer or inside a watch."""
        said = str(status.get("message") or "")
        if secret := self._access.authorization.partition(" ")[2]:
            said = said.replace(secret, "(token)")
        said = storable(" ".join(said.split())[:_MAX_MESSAGE])
        text = f"the server answered {code}" + (f": {said}" if said else "")
        if code == 401:
            return ClusterError("the server refused the token or client certificate (401)", status=code)
        if code == 403:
            return UnavailableError(f"{text}; config/kubernetes-rbac.yaml has the rights needed", status=code)
        if code == 404:
            return UnavailableError(text, status=code)
        if code == 410:
            expired = ExpiredError(text, status=code)
            expired.oldest = int(match[1]) if (match := _TOO_OLD.search(said)) else 0
            return expired
        wait = str(retry_after or mapping(status.get("details")).get("retryAfterSeconds"))
        return ClusterError(text, status=code, retry_after=float(wait) if wait.isdecimal() else 0)


class Api:
    def __init__(self, credentials: Credentials, timing: Timing) -> None:
        self.credentials = credentials
        self.timing = timing
        self.clock = ClusterClock()
        self._session: aiohttp.ClientSession | None = None

    async def close(self) -> None:
        if session := self._session:
            self._session = None
            await session.close()

    async def get(self, path: str, query: Query | None = None, *, accept: str = JSON, slow: bool = False) -> Document:
        return _document_of(await self.read(path, query, accept=accept, slow=slow), path)

    async def read(self, path: str, query: Query | None = None, *, accept: str = JSON, slow: bool = False) -> bytes:
        patience = self.timing.page if slow else self.timing.answer
        async with self.open(path, query, accept=accept, patience=patience) as reply:
            return await reply.body(patience, MAX_RECORD_BYTES)

    @contextlib.asynccontextmanager
    async def open(
        self, path: str, query: Query | None = None, *, accept: str = JSON, patience: float | None = None
    ) -> AsyncIterator[Reply]:
        patience = patience or self.timing.answer
        access = await self.credentials.access()
        response = await self._send(access, path, query, accept, patience)
        try:
            if response.status == 401:
                self.credentials.refused(access)
                if (renewed := await self.credentials.access()) != access:
                    response.close()
                    access, response = renewed, await self._send(renewed, path, query, accept, patience)
            reply = Reply(response, access)
            if response.status != 200:
                status: Document = {}
                with contextlib.suppress(ClusterError, UnreadableError):
                    status = mapping(decode(await reply.body(patience, _MAX_ERROR_BYTES)))
                raise reply.error(response.status, status, response.headers.get("Retry-After"))
            yield reply
        finally:
            response.close()  # A connection whose answer was read to the end is already back in the pool.

    async def _send(
        self, access: Access, path: str, query: Query | None, accept: str, patience: float
    ) -> aiohttp.ClientResponse:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                # Each watch holds a connection. Idle ones go soon, so that a retry never draws another dead socket.
                connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2),
                timeout=aiohttp.ClientTimeout(total=None, connect=self.timing.answer),
                cookie_jar=aiohttp.DummyCookieJar(),
                headers={"User-Agent": USER_AGENT},
                read_bufsize=2**17,
            )
        headers = [("Accept", accept), *access.impersonation]
        if access.authorization:
            headers.append(("Authorization", access.authorization))
        requested = monotonic()
        try:
            async with asyncio.timeout(patience):
                response = await self._session.get(
                    access.server.with_path(access.server.raw_path.rstrip("/") + path, encoded=True),
                    params=query,
                    headers=headers,
                    ssl=access.tls,
                    server_hostname=access.server_name if access.server.scheme == "https" else None,
                    proxy=access.proxy,
                    allow_redirects=False,
                )
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise _network_error(error, access) from None
        if response.status == 200:  # An error may come from a proxy, with another clock.
            self.clock.observe(response.headers.get("Date"), requested)
        return response


def _network_error(error: Exception, access: Access) -> ClusterError:
    if isinstance(error, ValueError) and not isinstance(error, OSError):
        return ClusterError("the kubeconfig has a value that HTTP can't carry")
    server = f"{access.server.origin()}" + (f" through the proxy {access.proxy.origin()}" if access.proxy else "")
    advice = "check the kubeconfig's certificates"
    # An apiserver refuses a client's certificate with a status, so a dropped connection says nothing of TLS.
    return ClusterError(describe_failure(error, server, tls=False, advice=advice))


def _document_of(content: bytes, path: str) -> Document:
    try:
        document = decode(content)
    except UnreadableError:
        document = None
    if not isinstance(document, dict):
        raise UnreadableAnswerError(f"the answer for {path} is not JSON: is this a Kubernetes apiserver?")
    return document


def version_of(item: object) -> str:
    version = mapping(mapping(item).get("metadata")).get("resourceVersion")
    return version if isinstance(version, str) else ""


def named(name: object) -> Query:
    """The name of an Event may hold characters that mean something in a selector."""
    return {"fieldSelector": "metadata.name=" + re.sub(r"[\\,=]", r"\\\g<0>", str(name))}


def exactly(version: str | int) -> Query:
    return {"resourceVersion": version, "resourceVersionMatch": "Exact"}


@dataclass(frozen=True)
class Page:
    version: str
    items: list[Any]
    token: str
    """Asks for the next page of the same snapshot; empty on the last."""
    remaining: int | None

    @classmethod
    def of(cls, document: Document) -> "Page":
        metadata, items = mapping(document.get("metadata")), document.get("items") or []
        if not version_of(document) or not isinstance(items, list):
            raise ClusterError("the server's answer is not a Kubernetes list")
        token, remaining = str(metadata.get("continue") or ""), metadata.get("remainingItemCount")
        return cls(
            version_of(document), items, token, (remaining if isinstance(remaining, int) else None) if token else 0
        )

    def take_items(self) -> Iterator[Any]:
        """One at a time, since a decoded item takes seven times the memory of its JSON. It empties the page."""
        self.items.reverse()
        while self.items:
            item = self.items.pop()
            try:
                yield decode(bytes(item)) if isinstance(item, msgspec.Raw) else item
            except UnreadableError as error:
                raise UnreadableAnswerError(f"an item of a list is {error}") from None


class _Undecoded(msgspec.Struct):
    metadata: Document
    items: list[msgspec.Raw]


_decode_around_items = msgspec.json.Decoder(_Undecoded).decode


async def fetch(api: Api, path: str, query: Query, *, whole: bool = True) -> Page:
    return Page.of(await api.get(path, query, accept=JSON if whole else METADATA_ONLY, slow=True))


async def fetch_undecoded(api: Api, path: str, query: Query) -> Page:
    """For `Page.take_items`."""
    content = await api.read(path, query, slow=True)
    try:
        return Page.of(msgspec.structs.asdict(_decode_around_items(content)))
    except (ValueError, RecursionError):
        return Page.of(_document_of(content, path))


async def fetch_past(api: Api, path: str, query: Query) -> Page:
    """Metadata at a past version. A server that can't serve the past answers 500, so one 500 alone is not believed."""
    for _ in range(_TRIES - 1):
        try:
            return await fetch(api, path, query, whole=False)
        except ClusterError as error:
            if error.status not in (500, 502, 504):
                raise
    return await fetch(api, path, query, whole=False)


async def current_version(api: Api, path: str) -> str:
    """A list that names no version is as fresh as etcd, however far the answering server's cache lags."""
    return Page.of(await api.get(path, {"limit": 1}, accept=METADATA_ONLY)).version


async def versions_at(api: Api, path: str, version: int) -> AsyncIterator[str]:
    """The version that each object had at a past moment."""
    query = exactly(version)
    while query:
        page = await fetch_past(api, path, {"limit": api.timing.page_size, **query})
        for item in page.items:
            yield version_of(item)
        query = {"continue": page.token} if page.token else {}


_NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


@dataclass(frozen=True)
class ApiResource:
    plural: str
    kind: str
    group: str = ""
    version: str | None = "v1"
    """None for one that not every cluster has, whose version discovery tells."""
    namespaced: bool = True
    adds: str | None = None
    """For one that an operator may leave out of the role: what is not recorded without it."""
    manifest: str = "config/kubernetes-rbac.yaml"


CONFIG_MAPS = ApiResource(
    "configmaps", "ConfigMap", adds="which keys of ConfigMaps change", manifest="config/kubernetes-rbac-configmaps.yaml"
)
RESOURCES = (
    ApiResource("pods", "Pod"),
    ApiResource("events", "Event"),
    ApiResource("nodes", "Node", namespaced=False),
    ApiResource("jobs", "Job", "batch"),
    ApiResource("cronjobs", "CronJob", "batch"),
    ApiResource("replicasets", "ReplicaSet", "apps"),
    ApiResource("deployments", "Deployment", "apps", adds="which rollouts of Deployments failed"),
    ApiResource("statefulsets", "StatefulSet", "apps", adds="how the rollouts of StatefulSets went"),
    ApiResource("daemonsets", "DaemonSet", "apps", adds="how the rollouts of DaemonSets went"),
    ApiResource("controllerrevisions", "ControllerRevision", "apps", adds="rollouts of StatefulSets and DaemonSets"),
    CONFIG_MAPS,
    ApiResource("resourceclaims", "ResourceClaim", "resource.k8s.io", None),
    ApiResource("resourceslices", "ResourceSlice", "resource.k8s.io", None, namespaced=False),
    ApiResource("devicetaintrules", "DeviceTaintRule", "resource.k8s.io", None, namespaced=False),
    ApiResource("noderesourcetopologies", "NodeResourceTopology", "topology.node.k8s.io", None, namespaced=False),
)


@dataclass(frozen=True)
class Location:
    api_version: str
    path: str


@dataclass(frozen=True)
class Stream:
    resource: ApiResource
    namespace: str | None
    optional: bool

    @property
    def name(self) -> str:
        return f"{self.resource.plural}/{self.namespace}" if self.namespace else self.resource.plural

    def explain(self, error: ClusterError) -> str:
        resource = self.resource
        if not resource.adds or error.status != 403:
            return str(error)
        name = ".".join(filter(None, (resource.plural, resource.group)))
        return f"to record {resource.adds}, grant list and watch on {name}, as {resource.manifest} does"

    async def locate(self, api: Api) -> Location:
        group = self.resource.group
        version = self.resource.version or await self._discover(api)
        api_version = f"{group}/{version}" if group else version
        scope = f"/namespaces/{self.namespace}" if self.namespace else ""
        return Location(api_version, f"/{'apis' if group else 'api'}/{api_version}{scope}/{self.resource.plural}")

    def within(self, path: str, namespace: str) -> str:
        """The stream's path, narrowed to the namespace of one of its objects."""
        if self.namespace or not namespace:
            return path
        root, _, plural = path.rpartition("/")
        return f"{root}/namespaces/{quote(namespace, safe='')}/{plural}"

    async def _discover(self, api: Api) -> str:
        """A group lists its versions best first, but a resource may exist only in a lesser one."""
        group, plural = self.resource.group, self.resource.plural
        try:
            for entry in mappings((await api.get(f"/apis/{group}")).get("versions")):
                served = await api.get(f"/apis/{group}/{entry.get('version')}")
                if any(resource.get("name") == plural for resource in mappings(served.get("resources"))):
                    return str(entry.get("version"))
        except UnavailableError as error:
            if error.status != 404:
                raise
        raise UnavailableError(f"the cluster has no {plural}.{group}", status=404)


def streams_for(namespaces: Sequence[str], *, config_maps: bool = True) -> list[Stream]:
    for namespace in namespaces:
        if not _NAMESPACE.fullmatch(namespace):
            raise UsageError(f"{namespace!r} is not the name of a namespace; to record all of them, name none")
    streams = []
    for resource in RESOURCES:
        if resource is CONFIG_MAPS and not config_maps:
            continue
        optional = resource.version is None or resource.adds is not None
        if namespaces and resource.namespaced:
            streams += [Stream(resource, namespace, optional) for namespace in dict.fromkeys(namespaces)]
        else:
            # Whoever is confined to some namespaces seldom has rights outside them.
            streams.append(Stream(resource, None, optional or bool(namespaces)))
    return streams
