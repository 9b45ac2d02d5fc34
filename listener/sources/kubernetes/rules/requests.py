"""What a pod holds, as the scheduler counts it, and what a node offers."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from listener.model.resources import Amount, Packed, Resource, Unit, checked, flagged, pack, plain, ranges_of
from listener.model.words import Role
from listener.sources.kubernetes.rules import payloads
from listener.sources.kubernetes.rules.quantities import quantity
from listener.streams.decoding import mapping, mappings
from listener.streams.values import count

Amounts = dict[str, Amount]
_INTEL_GPUS = ("gpu.intel.com/i915", "gpu.intel.com/xe")
_NO_QUANTITY = "its quantity is negative or can't be read"
_UNREPORTED = payloads.ContainerStatus()


class _Given(NamedTuple):
    """A container's parts, still as JSON."""

    name: str
    role: Role
    spec: bytes
    allocated: bytes
    actual: bytes
    ports: bytes


def held(spec: payloads.PodSpec, status: payloads.PodStatus, resize: payloads.Condition | None) -> Packed:
    """`resize` is the condition PodResizePending."""
    given = []
    for init, containers, statuses in (
        (True, spec.init_containers, status.init_container_statuses),
        (False, spec.containers, status.container_statuses),
    ):
        reports = {reported.name: reported for reported in statuses or ()}
        for container in containers or ():
            reported = reports.get(container.name, _UNREPORTED)
            role = (Role.SIDECAR if container.restart_policy == "Always" else Role.INIT) if init else Role.MAIN
            parts = (container.resources, reported.allocated_resources, reported.resources, container.ports)
            given.append(_Given(container.name or "", role, *map(bytes, parts)))
    infeasible = (resize.reason if resize else status.resize) == "Infeasible"
    own = (spec.resources, status.allocated_resources, status.resources, spec.overhead)
    return _held(tuple(given), *map(bytes, own), bytes(status.extended_resource_claim_status), infeasible)


def offered(status: payloads.NodeStatus) -> list[Resource]:
    capacities, allocatable = mapping(status.capacity), mapping(status.allocatable)
    resources = []
    for name in sorted(capacities | allocatable):
        amount = quantity(allocatable.get(name, capacities.get(name)))
        capacity = quantity(capacities.get(name, allocatable.get(name)))
        if amount is None or capacity is None or min(amount, capacity) < 0:
            resources.append(flagged(_resource(name), _NO_QUANTITY))
        elif amount or capacity:
            resources.append(_resource(name, amount=amount, capacity=capacity))
    return resources


def _resource(name: str, **fields: Any) -> Resource:
    if name.endswith("/gpu") or name in _INTEL_GPUS:
        return Resource("gpu", Unit.COUNT, provider_id=name, **fields)
    name = "disk" if name == "ephemeral-storage" else name
    in_bytes = name in ("memory", "disk") or name.startswith("hugepages-")
    return Resource(name, Unit.CORES if name == "cpu" else Unit.BYTES if in_bytes else Unit.COUNT, **fields)


def _load(raw: bytes) -> Any:
    return msgspec.json.decode(raw) if raw else None


class _Reader:
    def __init__(self) -> None:
        self.invalid: dict[tuple[str | None, str], Resource] = {}

    def amounts(self, listed: object, task: str | None) -> Amounts:
        found = {}
        for name, text in mapping(listed).items():
            amount = quantity(text)
            if amount is None or amount < 0:
                self.invalid[task, name] = flagged(_resource(name, task=task), _NO_QUANTITY)
            else:
                found[name] = amount
        return found

    def stages(self, task: str | None, spec: bytes, allocated: bytes, actual: bytes) -> list[tuple[Amounts, Amounts]]:
        """Requests and limits as asked for, as admitted and as applied. They differ only during a resize."""
        asked, applied = mapping(_load(spec)), mapping(_load(actual))
        limits = self.amounts(asked.get("limits"), task)
        # The apiserver does this too, but a file may not have passed through one.
        requests = (limits if task is not None else {}) | self.amounts(asked.get("requests"), task)
        admitted = self.amounts(_load(allocated), task)
        in_force = self.amounts(applied.get("requests"), task)
        enforced = self.amounts(applied.get("limits"), task) or limits
        return [
            (requests, limits),
            (admitted or in_force or requests, enforced),
            (in_force or admitted or requests, enforced),
        ]


@lru_cache(maxsize=4096)
def _held(
    given: tuple[_Given, ...],
    spec: bytes,
    allocated: bytes,
    actual: bytes,
    extra: bytes,
    claim: bytes,
    infeasible: bool,
) -> Packed:
    """A row for each container that keeps running, and one with no task for what the pod holds beyond them."""
    reader, stages = _Reader(), range(infeasible, 3)
    tasks = [reader.stages(each.name, each.spec, each.allocated, each.actual) for each in given]
    whole, overhead = reader.stages(None, spec, allocated, actual), reader.amounts(_load(extra), None)
    names = {name for holder in (*tasks, whole) for stage in holder for side in stage for name in side}
    # An extended resource that DRA serves is counted by its devices.
    claimed = [each.get("resourceName") for each in mappings(mapping(_load(claim)).get("requestMappings"))]
    roles, resources = [each.role for each in given], []
    for name in sorted(name for name in names | overhead.keys() if name not in claimed):
        sides = []
        for side in (0, 1):
            options = [[task[stage][side].get(name, 0) for task in tasks] for stage in stages]
            shares = max(options, key=lambda option: peak(roles, option))
            total, added = peak(roles, shares), overhead.get(name, 0)
            if name in whole[0][side] and (name in ("cpu", "memory") or name.startswith("hugepages-")):
                # The pod's status, unlike its spec, includes the overhead.
                reported = [whole[stage][side].get(name, 0) - added for stage in (1, 2)]
                total = max(*reported, 0 if infeasible and actual else whole[0][side][name])
            total += added if total or side == 0 else 0
            shares = [0 if role is Role.INIT else share for role, share in zip(roles, shares, strict=True)]
            if sum(shares) > total:
                shares = [0] * len(shares)
            sides.append([*shares, max(total - sum(shares), 0)])
        for task, amount, limit in zip([*(each.name for each in given), None], *sides, strict=True):
            if amount or limit:
                resources.append(_resource(name, task=task, amount=plain(amount), limit=plain(limit) or None))
    return pack([*resources, *_host_ports(given), *reader.invalid.values()])


def peak(roles: Sequence[Role], amounts: Sequence[Amount]) -> Amount:
    """Init containers run one at a time, beside the sidecars declared before them."""
    most: Amount = 0
    running: Amount = 0
    for role, amount in zip(roles, amounts, strict=True):
        most = max(most, running + amount)
        running += 0 if role is Role.INIT else amount
    return most


def _host_ports(given: Sequence[_Given]) -> Iterator[Resource]:
    listed = (port for each in given if each.role is not Role.INIT for port in mappings(_load(each.ports)))
    if ports := ranges_of(filter(None, (count(port.get("hostPort")) for port in listed))):
        yield checked(Resource("ports", Unit.COUNT, ranges=ports))
