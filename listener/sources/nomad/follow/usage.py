"""What an allocation's tasks use, from the statistics that its client keeps and any server relays."""

import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from urllib.parse import quote

import msgspec
from msgspec import Struct

from listener.model import times
from listener.model.usage.readings import Reading, Target
from listener.model.words import MemoryKind
from listener.sources.nomad.follow.api import ALLOCATIONS, Api, DeniedError, NomadError, permission
from listener.streams.decoding import MAX_RECORD_BYTES, mappings
from listener.streams.meters import NotServedError, Read

SETTING = "telemetry { publish_allocation_metrics = true }"
# A client answers from memory, so one that takes longer is out of reach.
_PATIENCE_SECONDS = 5
_NODES_CHECKED = 5


class _Memory(Struct):
    RSS: int = 0
    Usage: int = 0
    Measured: list[str] | None = None


class _Cpu(Struct):
    Percent: float = 0
    Measured: list[str] | None = None


class _Resources(Struct):
    MemoryStats: _Memory | None = None
    CpuStats: _Cpu | None = None


class _Task(Struct):
    ResourceUsage: _Resources | None = None
    Timestamp: int = 0


class _Stats(Struct):
    Tasks: dict[str, _Task | None] | None = None


_decode = msgspec.json.Decoder(_Stats).decode


def readings(target: Target, content: bytes) -> list[Reading]:
    """A task that has ended keeps its last sample, with the time of that sample."""
    found = []
    for name, task in (_decode(content).Tasks or {}).items():
        used = task.ResourceUsage if task else None
        if task and used and (memory := used.MemoryStats) and (at := times.from_nanos(task.Timestamp)):
            # Usage counts the page cache too, which fills whatever limit there is. Some drivers give nothing else.
            has_rss = memory.RSS and "RSS" in (memory.Measured or ())
            size, kind = (memory.RSS, MemoryKind.RSS) if has_rss else (memory.Usage, MemoryKind.USAGE)
            cpu = used.CpuStats.Percent / 100 if used.CpuStats and "Percent" in (used.CpuStats.Measured or ()) else None
            found.append(Reading(target.namespace, target.allocation_id, name, at, size, kind, cpu, at, at))
    return [reading for reading in found if reading.is_plausible]


async def _read(api: Api, target: Target) -> list[Reading]:
    path = f"/v1/client/allocation/{quote(target.allocation_id, safe='')}/stats"
    query, needs = [("namespace", target.namespace)], permission("read-job", target.namespace)
    try:
        async with api.open(path, query, needs=needs, patience=_PATIENCE_SECONDS) as response:
            found = readings(target, await api.read(response, MAX_RECORD_BYTES))
    except DeniedError as error:
        raise NotServedError(str(error)) from None
    except (ValueError, RecursionError):
        raise NomadError(f"{api.shown} does not answer like Nomad: it gave no statistics") from None
    except NomadError as error:
        if error.status == 404 or "unknown allocation" in str(error).lower():
            return []
        raise
    if not found:
        raise NotServedError(f"a client reported no usage; it does so only with {SETTING}")
    return found


class NomadMeter:
    lists = False
    resolution = times.SECOND

    def __init__(self, api: Callable[[], Api], scopes: Sequence[str]) -> None:
        self._api = api
        self._scopes = scopes

    @contextlib.asynccontextmanager
    async def session(self) -> AsyncIterator[Read]:
        async with self._api() as api:
            yield partial(_read, api)

    async def check(self) -> str:
        """The setting is each client's own, so a few nodes are tried."""
        nodes: dict[str, Target] = {}
        silent = []
        async with self._api() as api:
            for scope in self._scopes:
                page = await ALLOCATIONS.page(api, scope, [("per_page", 50), ("filter", 'ClientStatus == "running"')])
                for stub in mappings(page.body):
                    if stub.get("ClientStatus") == "running" and len(nodes) < _NODES_CHECKED:
                        target = Target(str(stub.get("Namespace")), str(stub.get("ID")))
                        nodes.setdefault(str(stub.get("NodeName")), target)
            for node, target in nodes.items():
                try:
                    await _read(api, target)
                except NotServedError:
                    silent.append(node)
        if silent:
            raise NotServedError(f"no usage is reported by {', '.join(silent)}; a client needs {SETTING}")
        if not nodes:
            return f"not tried: no allocation is running; each client needs {SETTING}"
        return f"measured, tried on {', '.join(nodes)}"
