"""Mesos's `Resource`, in its old and new formats, as the common one."""

import contextlib

from msgspec.structs import replace

from listener.model.resources import (
    MEBIBYTE,
    Amount,
    InvalidResourceError,
    Ranges,
    Reservation,
    Resource,
    Unit,
    checked,
    fixed_point,
    flagged,
    plain,
    reservation_stack,
)
from listener.sources.mesos.rules import fields
from listener.sources.mesos.rules.fields import text
from listener.streams.decoding import Document, mapping, mappings

_KNOWN = {
    "cpus": ("cpu", Unit.CORES),
    "mem": ("memory", Unit.BYTES),
    "disk": ("disk", Unit.BYTES),
    "gpus": ("gpu", Unit.COUNT),
}
_MEASURED = ("cpu", "memory", "disk")
_VALUES = {"SCALAR": "scalar", "RANGES": "ranges", "SET": "set"}


def read(listed: object, task: str | None = None) -> list[Resource]:
    return [_resource(mapping(item), task) for item in listed] if isinstance(listed, list) else []


def of_task(task: Document, name: str) -> list[Resource]:
    """With its limits, each on the first resource of its name, so that limits add up as amounts do."""
    held = read(task.get("resources"), name)
    for own_name, scalar in mapping(task.get("limits")).items():
        common, unit = _name_and_unit(own_name)
        # Infinity is no limit.
        with contextlib.suppress(InvalidResourceError):
            limit = _amount(scalar, unit)
            place = next((n for n, found in enumerate(held) if found.name == common and not found.problem), None)
            if place is None:
                held.append(Resource(common, unit, 0, limit, name))
            else:
                held[place] = replace(held[place], limit=limit)
    return held


def _name_and_unit(name: str, *, scalar: bool = True) -> tuple[str, Unit]:
    """An operator's own resource may have any name and type, but a count must not be summed with cores or bytes."""
    common, unit = _KNOWN.get(name, (name, Unit.COUNT))
    if common in _MEASURED and (unit is Unit.COUNT or not scalar):
        return f"custom/{name}", Unit.COUNT
    return common, unit


def _resource(item: Document, task: str | None) -> Resource:
    resource = Resource(
        *_name_and_unit(text(item.get("name")) or "", scalar=item.get("type") not in ("RANGES", "SET")),
        task=task,
        allocation_role=text(mapping(item.get("allocation_info")).get("role")),
        # Empty messages, whose presence is their meaning.
        revocable=item.get("revocable") is not None,
        shared=item.get("shared") is not None,
        provider_id=fields.value_of(item, "provider_id"),
        disk=mapping(item.get("disk")) or None,
    )
    try:
        if not resource.name:
            raise InvalidResourceError("it has no name")
        old = _reservation(item["reservation"]) if isinstance(item.get("reservation"), dict) else None
        stack = [_reservation(reservation) for reservation in mappings(item.get("reservations"))]
        resource = replace(resource, reservations=reservation_stack(text(item.get("role")), old, stack))
        return checked(_valued(resource, item))
    except InvalidResourceError as problem:
        return flagged(resource, problem)


def _reservation(info: Document) -> Reservation:
    kind = text(info.get("type"))
    return Reservation(
        kind.lower() if kind else None, text(info.get("role")), text(info.get("principal")), fields.labels(info) or None
    )


def _valued(resource: Resource, item: Document) -> Resource:
    field = _VALUES.get(text(item.get("type")) or "")
    if field is None or [name for name in _VALUES.values() if item.get(name) is not None] != [field]:
        raise InvalidResourceError("it does not have exactly the one value that its type names")
    if field == "scalar":
        return replace(resource, amount=_amount(item[field], resource.unit))
    if field == "ranges":
        return replace(resource, ranges=_ranges(mapping(item[field]).get("range", [])))
    items = mapping(item[field]).get("item", [])
    if not isinstance(items, list) or not all(isinstance(each, str) for each in items):
        raise InvalidResourceError("its set holds something other than text")
    return replace(resource, items=tuple(items))


def _amount(scalar: object, unit: Unit) -> Amount:
    if (value := fields.number(mapping(scalar).get("value"))) is None:
        raise InvalidResourceError("its value is no number")
    return plain(fixed_point(value) * (MEBIBYTE if unit is Unit.BYTES else 1))


def _ranges(listed: object) -> Ranges:
    if not isinstance(listed, list):
        raise InvalidResourceError("its ranges are no list")
    return tuple((_bound(mapping(each).get("begin")), _bound(mapping(each).get("end"))) for each in listed)


def _bound(value: object) -> int:
    bound = fields.number(value)
    if bound is None or not 0 <= bound < 2**64 or bound != int(bound):
        raise InvalidResourceError("a bound of a range is no whole number of 64 bits")
    return int(bound)
