"""What a Nomad allocation holds, as the scheduler counts it, and what a node offers."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from listener.model.resources import MEBIBYTE, Resource, Unit, checked, flagged, plain, ranges_of
from listener.sources.nomad.rules import payloads
from listener.sources.nomad.rules.devices import resource_of
from listener.streams.decoding import Document, mapping, mappings
from listener.streams.values import count, integer

_PRECISION = Decimal("1e-9")


def held(allocated: payloads.Allocated) -> list[Resource]:
    tasks = {name: task for name, task in sorted((allocated.Tasks or {}).items()) if task}
    phases: dict[str, list[Resource]] = {"prestart": [], "main": [], "poststop": [], "always": []}
    for name, task in tasks.items():
        phase = _phase((allocated.TaskLifecycles or {}).get(name))
        for resource in _of_task(name, task):
            # Cores and devices are set aside for one task, and no other can use them in its turn.
            phases["always" if resource.items or resource.problem else phase].append(resource)
    resources = phases["main"] + phases["always"]
    # Tasks that run only before or after the main ones use their room, and add only what they need beyond it.
    for name, unit in (("cpu", Unit.MHZ), ("memory", Unit.BYTES)):
        before, main, after = (
            sum(resource.amount or 0 for resource in phases[phase] if resource.name == name)
            for phase in ("prestart", "main", "poststop")
        )
        if (excess := max(before, after) - main) > 0:
            resources.append(Resource(name, unit, plain(excess)))
    shared = allocated.Shared or payloads.Allotment()
    resources += _scalar("disk", Unit.BYTES, shared.DiskMB)
    if ports := ranges_of(port for holder in (shared, *tasks.values()) for port in _ports(holder) if port):
        resources.append(checked(Resource("ports", Unit.COUNT, ranges=ports)))
    return resources


def offered(node: payloads.Node) -> tuple[list[Resource], Decimal | None]:
    """With the MHz of one core, on average."""
    has, kept = mapping(node.NodeResources), mapping(node.ReservedResources)
    attributes, cpu, kept_cpu = mapping(node.Attributes), mapping(has.get("Cpu")), mapping(kept.get("Cpu"))
    mhz = count(cpu.get("CpuShares")) or count(attributes.get("cpu.totalcompute"))
    topology = mapping(mapping(has.get("Processors")).get("Topology"))
    cores = len(mappings(topology.get("Cores"))) or count(attributes.get("cpu.numcores") or cpu.get("TotalCpuCores"))
    speed = (Decimal(mhz) / cores).quantize(_PRECISION) if mhz and cores else None
    kept_mhz = count(kept_cpu.get("CpuShares")) or len(_ids(kept_cpu.get("ReservedCpuCores"))) * (speed or 0)
    resources = [Resource("cpu", Unit.MHZ, plain(max(mhz - kept_mhz, 0)), capacity=mhz)]
    for name, part in (("memory", "Memory"), ("disk", "Disk")):
        total, reserved = (count(mapping(side.get(part)).get(f"{part}MB")) * MEBIBYTE for side in (has, kept))
        resources.append(Resource(name, Unit.BYTES, max(total - reserved, 0), capacity=total))
    for group in mappings(has.get("Devices")):
        instances = mappings(group.get("Instances"))
        healthy = sum(instance.get("Healthy") is not False for instance in instances)
        ids = _ids([instance.get("ID") for instance in instances])
        resources.append(_devices(group, amount=healthy, capacity=len(instances), items=ids))
    return [resource for resource in resources if resource.capacity], speed or None


def _phase(lifecycle: payloads.Lifecycle | None) -> str:
    if lifecycle is None or lifecycle.Hook not in ("prestart", "poststop"):
        return "main"
    return "always" if lifecycle.Sidecar else lifecycle.Hook


def _of_task(task: str, allotment: payloads.Allotment) -> Iterator[Resource]:
    cpu, memory = mapping(allotment.Cpu), mapping(allotment.Memory)
    cores = _ids(cpu.get("ReservedCores"))
    yield from _scalar("cpu", Unit.MHZ, cpu.get("CpuShares"), task=task, cores=len(cores) or None, items=cores or None)
    # Without memory_max the reservation is also the limit, and -1 lifts it.
    most = count(integer(memory.get("MemoryMaxMB")) or memory.get("MemoryMB")) * MEBIBYTE
    yield from _scalar("memory", Unit.BYTES, memory.get("MemoryMB"), task=task, limit=most or None)
    for group in mappings(allotment.Devices):
        if ids := _ids(group.get("DeviceIDs")):
            yield checked(_devices(group, task=task, items=ids))


def _scalar(name: str, unit: Unit, value: object, **fields: Any) -> Iterator[Resource]:
    amount = 0 if value is None else integer(value)
    if amount is None or amount < 0:
        yield flagged(Resource(name, unit, **fields), "its value is negative or no number")
    elif amount or fields.get("cores"):
        yield Resource(name, unit, plain(amount * (MEBIBYTE if unit is Unit.BYTES else 1)), **fields)


def _devices(group: Document, *, items: tuple[str, ...], **fields: Any) -> Resource:
    vendor, kind, model = (str(group.get(part) or "") for part in ("Vendor", "Type", "Name"))
    name = resource_of(kind, items[0] if items else "")
    return Resource(name, Unit.COUNT, items=items, provider_id=f"{vendor}/{kind}/{model}", **fields)


def _ids(values: object) -> tuple[str, ...]:
    return tuple(map(str, values)) if isinstance(values, list) else ()


def _ports(holder: payloads.Allotment) -> Iterator[int]:
    """A group's ports are listed twice, and a task's own only in its networks."""
    yield from (count(port.Value) for port in holder.Ports or [])
    for network in holder.Networks or []:
        yield from (
            count(port.get("Value")) for port in mappings(network.ReservedPorts) + mappings(network.DynamicPorts)
        )
