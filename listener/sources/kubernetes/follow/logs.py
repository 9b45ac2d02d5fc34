"""The end of one run's log. The API names only a pod and a container, which may be another pod or run by now."""

import re
from dataclasses import dataclass, field
from urllib.parse import quote

from listener.model import times
from listener.model.entries import Form, Revision
from listener.model.logs import NoLog
from listener.model.times import Micros
from listener.sources.kubernetes.follow.api import Api, Query, fetch
from listener.sources.kubernetes.follow.errors import ClusterError
from listener.sources.kubernetes.intake import KubernetesIntake
from listener.sources.kubernetes.rules import tools
from listener.streams.decoding import Document, mapping, mappings, storable
from listener.streams.feed import FetchedLog, LogRequest, NoLogError
from listener.streams.masks import Masker

# The server's limitBytes keeps the start of what tailLines selects, so the end is cut here instead.
_MAX_LINES = 5000
_STAMP = re.compile(rb"^(\d{4}-\d\d-\d\dT[\d:.]{8,18}(?:Z|[+-]\d\d:\d\d)) ", re.MULTILINE)
_STAMP_BYTES = 36
# finishedAt is rounded down to a second, and the runtime stamps the last lines just after the exit.
_LATE_LINES = 2 * times.SECOND
# The kubelet sends these errors with status 200. Unlike a container's own lines, they have no time in front.
_KUBELET_ERRORS = (b"unable to retrieve container logs", b"failed to try resolving symlinks")
_ATTEMPTS = 3


@dataclass(frozen=True)
class _Place:
    previous: bool
    finished_at: Micros | None = field(compare=False)


async def fetch_logs(api: Api, masker: Masker, request: LogRequest) -> FetchedLog:
    try:
        pod, log = await _pod_and_log(api, request)
    except ClusterError as error:
        if error.status == 403:
            raise NoLogError(NoLog.REFUSED) from None
        raise
    streams = {"output": _tail(log, request.max_bytes)}
    return FetchedLog.of(streams, KubernetesIntake(masker, live=True).listed("Pod", "v1", pod))


async def _pod_and_log(api: Api, request: LogRequest) -> tuple[Document, bytes]:
    pod = await _pod(api, request)
    for _ in range(_ATTEMPTS):
        if pod is None or (place := _place(pod, request)) is None:
            raise NoLogError(NoLog.GONE)
        log = await _read(api, request, place)
        after = await _pod(api, request)
        # A Job deletes its pod right after the last failure. No other pod has the name, so the log was this one's.
        if after is None or _place(after, request) == place:
            if log is None:
                raise NoLogError(NoLog.GONE)
            return pod, log
        pod = after
    raise ClusterError("the container kept restarting while its log was read")


def log_path(namespace: str, name: str) -> str:
    return f"{_pods(namespace)}/{quote(name, safe='')}/log"


def _pods(namespace: str) -> str:
    return f"/api/v1/namespaces/{quote(namespace, safe='')}/pods"


async def _pod(api: Api, request: LogRequest) -> Document | None:
    """Reads the pod through a list, which needs no right beyond those of the watch."""
    page = await fetch(api, _pods(request.namespace), {"fieldSelector": f"metadata.name={request.name}"})
    return next(iter(mappings(page.items)), None)


def _place(pod: Document, request: LogRequest) -> _Place | None:
    if mapping(pod.get("metadata")).get("uid") != request.allocation_id:
        return None

    def is_the_run(holder: Document) -> bool:
        short = str(holder.get("containerID") or "").rpartition("://")[2][:12]
        return bool(short) and request.run_id == f"{request.allocation_id}/{request.task}/{short}"

    for listed in ("containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses"):
        for status in mappings(mapping(pod.get("status")).get(listed)):
            for previous, state in ((False, "state"), (True, "lastState")):
                if is_the_run(ended := mapping(mapping(status.get(state)).get("terminated"))):
                    return _Place(previous, times.from_text(ended.get("finishedAt")))
            if "running" in mapping(status.get("state")) and is_the_run(status):
                return _Place(False, None)
    return None


async def _read(api: Api, request: LogRequest, place: _Place) -> bytes | None:
    lines = max(1, min(request.max_bytes, _MAX_LINES))
    query: Query = {
        "container": request.task,
        "previous": str(place.previous).lower(),
        "tailLines": lines,
        "timestamps": "true",
    }
    room = request.max_bytes + (lines + 1) * _STAMP_BYTES
    start, log = b"", b""
    try:
        async with api.open(log_path(request.namespace, request.name), query, accept="*/*") as reply:
            while chunk := await reply.chunk(api.timing.answer):
                start, log = (start + chunk[:100])[:100], (log + chunk)[-room:]
    except ClusterError as error:
        if error.status in (400, 404):
            return None
        raise
    if start.startswith(_KUBELET_ERRORS):
        return None
    first = times.from_text(stamp[1].decode()) if (stamp := _STAMP.match(start)) else None
    if first and place.finished_at and first > place.finished_at + _LATE_LINES:
        raise ClusterError("the kubelet has started another run, and has not published it yet")
    return _STAMP.sub(b"", log)


def _tail(log: bytes, limit: int) -> str:
    """From the start of a line if there is one: no pattern would recognise the second half of a secret."""
    text = storable(log.decode(errors="replace")).encode()
    if len(text) > limit:
        end = text[len(text) - limit - 1 :]
        text = end.partition(b"\n")[2] or end[1:]
    return text.decode(errors="ignore")


# A search is several times as slow for a text that ends in a quote, of which JSON is full.
_FAILED_EXIT = re.compile(rb'exitCode":(?!0[,}])')
_TROUBLE = (b'"lastState":{"terminated', b'"phase":"Failed', b'"DisruptionTarget', b'"OOMKilled')
_REMOVALS = (b'"TerminationTarget', b'"reason":"Evict')
_KILLS = (b"failed liveness probe", b"failed startup probe", b"FailedPostStartHook")
_NOTICE = re.compile(rb'"reason":"(%b)"|/descheduler' % "|".join(tools.NOTICE_REASONS).encode())
_GIVING_UP = (b'"DeadlineExceeded"', b'"FailureTarget"', b'"BackoffLimitExceeded"')


def may_show_failure(revision: Revision) -> bool:
    payload = revision.payload
    if revision.form >= Form.DELETED:
        return False
    if revision.kind == "Pod":
        # A pod that its Job deletes as it gives up looks like any deleted pod.
        if b'"deletionTimestamp' in payload and b'"kind":"Job' in payload:
            return True
        # A payload's keys are sorted, so its status follows the metadata and the spec, which are most of it.
        status = payload.partition(b'"status":{')[2]
        return any(map(status.__contains__, _TROUBLE + _REMOVALS)) or _FAILED_EXIT.search(status) is not None
    if revision.kind == "Event":
        return any(sign in payload for sign in _KILLS) or _NOTICE.search(payload) is not None
    return revision.kind == "Job" and any(sign in payload for sign in _GIVING_UP)
