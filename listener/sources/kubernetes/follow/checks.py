"""Tries each thing that following needs, once."""

from collections.abc import Sequence

from listener.sources.kubernetes.follow.api import Api, current_version
from listener.sources.kubernetes.follow.api_resources import Stream
from listener.sources.kubernetes.follow.continuity import cluster_uid
from listener.sources.kubernetes.follow.errors import ClusterError, UnavailableError
from listener.sources.kubernetes.follow.logs import log_path
from listener.streams.feed import Finding
from listener.streams.tasks import together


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
            return Finding(stream.name, True, f"optional, and not recorded: {error}")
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
