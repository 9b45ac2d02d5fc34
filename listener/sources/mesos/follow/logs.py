"""The tails of a task's stdout and stderr, from its sandbox on its agent."""

import base64
import contextlib
import re

from yarl import URL

from listener.model.entries import Revision
from listener.model.logs import NoLog
from listener.sources.mesos.follow.api import Api, MesosError, shown
from listener.sources.mesos.follow.credentials import API
from listener.sources.mesos.intake import MesosIntake
from listener.sources.mesos.rules import fields
from listener.sources.mesos.rules.fields import TASK
from listener.streams.decoding import Document, decode, mapping, mappings, storable
from listener.streams.feed import FetchedLog, LogRequest, NoLogError
from listener.streams.values import count

_PID = re.compile(r".*@\[?(.+?)\]?:(\d{1,5})")
_DEFAULT_PORT = 5051


async def fetch_logs(api: Api, intake: MesosIntake, scheme: str, request: LogRequest) -> FetchedLog:
    if not intake.agents:
        raise MesosError("the master has named no agent yet")
    known = intake.known_tasks.get(request.allocation_id)
    try:
        streams = await tails(api, intake, scheme, request.allocation_id, request.max_bytes)
    except MesosError as error:
        if error.status in (401, 403):
            raise NoLogError(NoLog.REFUSED) from None
        raise
    if known is None or not streams:
        raise NoLogError(NoLog.GONE)
    return FetchedLog(streams, [decode(known.payload)])


async def tails(api: Api, intake: MesosIntake, scheme: str, allocation_id: str, size: int) -> dict[str, str]:
    """Empty if they are gone. Once its id is reused, the path of a task's sandbox leads to the next task's."""
    known = intake.known_tasks.get(allocation_id)
    if known is None or (agent := intake.agents.get(storable(known.key.agent))) is None:
        return {}
    key, task = known.key, decode(known.payload)
    executor = fields.value_of(task, "executor_id") or key.task
    sandbox = f"/frameworks/{key.framework}/executors/{executor}/runs/latest"
    if any(map(fields.parent_container, mappings(task.get("statuses")))):
        sandbox += f"/tasks/{key.task}"
    failure = MesosError(f"the agent {key.agent} has no usable address")
    for url in _addresses(agent, scheme):
        try:
            found = {name: await _tail(api, url, f"{sandbox}/{name}", size) for name in ("stdout", "stderr")}
        except MesosError as error:
            failure = error
            if error.status:
                break
        else:
            newest = intake.known_tasks.newest(key) or known
            reused = newest.id != known.id and newest.state != "TASK_STAGING"
            return {} if reused else {name: tail for name, tail in found.items() if tail is not None}
    raise failure


def _addresses(agent: Document, scheme: str) -> list[URL]:
    """By its name, which its certificate bears, and then by the address at which the master reaches it."""
    info, pid = mapping(agent.get("agent_info")), _PID.fullmatch(fields.text(agent.get("pid")) or "")
    port = int(pid[2]) if pid else count(info.get("port")) or _DEFAULT_PORT
    urls = []
    for host in filter(None, (fields.text(info.get("hostname")), pid and pid[1])):
        with contextlib.suppress(ValueError):
            urls.append(URL.build(scheme=scheme, host=str(host), port=port, path=API))
    return list(dict.fromkeys(urls))


async def _tail(api: Api, url: URL, path: str, size: int) -> str | None:
    try:
        end = count((await api.call(url, "READ_FILE", path=path, offset=0, length=0)).get("size"))
        start, content = max(end - size, 0), b""
        # An agent sends at most 16 pages at a time.
        while (offset := start + len(content)) < end:
            answer = await api.call(url, "READ_FILE", path=path, offset=offset, length=end - offset)
            if not (part := base64.b64decode(fields.text(answer.get("data")) or "")):
                break
            content += part
    except MesosError as error:
        if error.status == 404:
            return None
        raise
    except ValueError:
        raise MesosError(f"{shown(url)} does not answer like a Mesos agent") from None
    return content[:size].decode(errors="replace")


_TROUBLE = re.compile(rb'"state":"TASK_(?:FAILED|KILLED|LOST|GONE)')


def may_show_failure(revision: Revision) -> bool:
    return revision.kind == TASK and _TROUBLE.search(revision.payload) is not None
