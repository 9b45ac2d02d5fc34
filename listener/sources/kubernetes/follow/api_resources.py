"""What is followed, and where a server keeps it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import quote

from listener.model.errors import UsageError
from listener.sources.kubernetes.follow.api import Api
from listener.sources.kubernetes.follow.errors import UnavailableError
from listener.streams.decoding import mappings

_NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


@dataclass(frozen=True)
class ApiResource:
    plural: str
    kind: str
    group: str = ""
    version: str | None = "v1"
    """None for one that not every cluster has, whose version discovery tells."""
    namespaced: bool = True


RESOURCES = (
    ApiResource("pods", "Pod"),
    ApiResource("events", "Event"),
    ApiResource("nodes", "Node", namespaced=False),
    ApiResource("jobs", "Job", "batch"),
    ApiResource("cronjobs", "CronJob", "batch"),
    ApiResource("replicasets", "ReplicaSet", "apps"),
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


def streams_for(namespaces: Sequence[str]) -> list[Stream]:
    for namespace in namespaces:
        if not _NAMESPACE.fullmatch(namespace):
            raise UsageError(f"{namespace!r} is not the name of a namespace; to record all of them, name none")
    streams = []
    for resource in RESOURCES:
        optional = resource.version is None
        if namespaces and resource.namespaced:
            streams += [Stream(resource, namespace, optional) for namespace in dict.fromkeys(namespaces)]
        else:
            # Whoever is confined to some namespaces seldom has rights outside them.
            streams.append(Stream(resource, None, optional or bool(namespaces)))
    return streams
