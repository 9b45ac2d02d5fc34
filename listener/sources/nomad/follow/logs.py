"""The last lines that a task wrote."""

import asyncio
import re
from urllib.parse import quote

from listener.model.entries import Revision
from listener.sources.nomad.follow.api import Api, DeniedError, NomadError
from listener.sources.nomad.follow.tables import permission
from listener.streams.feed import LogHints, LogRequest

# A running task goes on writing while its tail is read.
_GROWTH = 16 * 2**20
# Nomad's log collector flushes every tenth of a second, so a task's exit can be announced before its last lines.
_FLUSH_SECONDS = 0.25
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


async def tails(api: Api, request: LogRequest) -> dict[str, str]:
    await asyncio.sleep(_FLUSH_SECONDS)
    try:
        found = {stream: await tail(api, request, stream) for stream in ("stdout", "stderr")}
    except DeniedError:  # Operators leave out read-logs on purpose.
        return {}
    return {stream: text for stream, text in found.items() if text is not None}


# A run that exited with 0 has failed only if it was told to stop, or had to keep running.
_TROUBLE = re.compile(rb'"(?:exit_code":"(?!0")|Type":"(?:Killing|Restarting|Not Restarting)")')


def _is_suspect(revision: Revision) -> bool:
    payload = revision.payload
    return revision.kind == "Allocation" and b'"Terminated"' in payload and _TROUBLE.search(payload) is not None


LOG_HINTS = LogHints(_is_suspect, for_each_run=False, outlives_stop=True)
