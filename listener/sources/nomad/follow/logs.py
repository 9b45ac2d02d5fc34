"""The last lines that a task wrote."""

import asyncio
import re
from urllib.parse import quote

from listener.model import times
from listener.model.entries import Revision
from listener.model.logs import NoLog
from listener.sources.nomad.follow.api import ALLOCATIONS, Api, DeniedError, NomadError, permission
from listener.sources.nomad.intake import NomadIntake
from listener.streams.decoding import Document, mapping
from listener.streams.feed import FetchedLog, LogRequest, NoLogError
from listener.streams.masks import Masker

# A running task goes on writing while its tail is read.
_GROWTH = 16 * 2**20
# Nomad's log collector flushes every tenth of a second, so a task's exit can be announced before its last lines.
_FLUSH_SECONDS = 0.25
_SHARED_LOG_LASTS = 30 * times.SECOND
_GONE = ("not found on client", "unknown allocation", "no such file", "not started yet", "unknown task")


async def tail(api: Api, request: LogRequest, stream: str) -> str | None:
    """None if there is no such log, nor ever will be."""
    query = {
        "namespace": request.namespace,
        "task": request.task,
        "type": stream,
        "origin": "end",
        "offset": str(request.max_bytes),
        "plain": "true",
    }
    path = f"/v1/client/fs/logs/{quote(request.allocation_id, safe='')}"
    needs = permission("read-logs", request.namespace)
    try:
        async with api.open(path, list(query.items()), needs=needs, patience=api.timing.request) as response:
            content = await api.read(response, request.max_bytes + _GROWTH)
    except NomadError as error:
        text = str(error).lower()
        # A node that is out of reach may come back.
        if "no path to node" not in text and (error.status in (400, 404) or any(sign in text for sign in _GONE)):
            return None
        raise
    # A replacement character takes three bytes, and the cut may fall inside any character.
    valid = content.decode(errors="replace").lstrip("\ufffd").encode()
    return valid[max(0, len(valid) - request.max_bytes) :].decode(errors="ignore")


async def fetch_logs(api: Api, masker: Masker, request: LogRequest) -> FetchedLog:
    await asyncio.sleep(_FLUSH_SECONDS)
    try:
        found = {stream: await tail(api, request, stream) for stream in ("stdout", "stderr")}
        streams = {stream: text for stream, text in found.items() if text is not None}
        # It comes with the version of the job that it ran, whose secrets the log may hold.
        allocation = await ALLOCATIONS.fetch(api, request.namespace, request.allocation_id) if streams else None
    except DeniedError:  # Operators leave out read-logs on purpose.
        raise NoLogError(NoLog.REFUSED) from None
    if allocation is None:
        raise NoLogError(NoLog.GONE)
    if _is_superseded(allocation, request):
        raise NoLogError(NoLog.SUPERSEDED)
    return FetchedLog.of(streams, NomadIntake(masker, live=True).listed(ALLOCATIONS.kind, allocation))


def _is_superseded(allocation: Document, request: LogRequest) -> bool:
    """A task's runs share one log, so once the next run has been writing for a while, the tail is that run's."""
    last_start = times.from_text(mapping(mapping(allocation.get("TaskStates")).get(request.task)).get("StartedAt"))
    ended_at = request.finished_at
    return bool(ended_at and last_start and last_start > ended_at and times.now() - ended_at > _SHARED_LOG_LASTS)


# A run that exited with 0 has failed only if it was told to stop, or had to keep running.
_TROUBLE = {b"Killing", b"Restarting", b"Not Restarting"}
_FAILED_EXIT = re.compile(rb'exit_code":"(?!0")')
_EVENT_TYPE = re.compile(rb'Type":"([^"]*+)')


def may_show_failure(revision: Revision) -> bool:
    if revision.kind != "Allocation":
        return False
    types = set(_EVENT_TYPE.findall(revision.payload))
    if b"Alloc Unhealthy" in types or b"Failed Restoring Task" in types:
        return True
    return b"Terminated" in types and bool(types & _TROUBLE or _FAILED_EXIT.search(revision.payload))
