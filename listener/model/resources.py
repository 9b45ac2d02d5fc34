"""What allocations hold and nodes offer, in one form for all schedulers, and the spans in which it was held."""

import zlib
from collections.abc import Iterable, Sequence
from decimal import ROUND_HALF_UP, Decimal
from enum import StrEnum
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from listener.model.dossier import ArchivedError, Dossier, Extraction, Slot
from listener.model.rows import Json, Row, Table
from listener.model.times import Micros

MEBIBYTE = 2**20

Amount = Decimal | int
Ranges = tuple[tuple[int, int], ...]


class Unit(StrEnum):
    CORES = "cores"
    MHZ = "mhz"
    BYTES = "bytes"
    COUNT = "count"


class Reservation(Struct, frozen=True, omit_defaults=True):
    type: str | None = None
    """`static` or `dynamic`."""
    role: str | None = None
    principal: str | None = None
    labels: Json | None = None


class Resource(Struct, frozen=True, omit_defaults=True):
    """No two of a holder's resources describe the same thing, so that their amounts add up."""

    name: str
    unit: Unit
    amount: Amount | None = None
    """What is held, or what a node can allocate. Of ranges and sets: how many values they hold."""
    limit: Amount | None = None
    task: str | None = None
    """None for what the allocation holds as a whole."""
    cores: Amount | None = None
    """For MHz that stand for whole cores."""
    capacity: Amount | None = None
    """What a node has, if that is more than it can allocate."""
    ranges: Ranges | None = None
    items: tuple[str, ...] | None = None
    reservations: tuple[Reservation, ...] = ()
    """The last is current."""
    allocation_role: str | None = None
    revocable: bool = False
    shared: bool = False
    provider_id: str | None = None
    disk: Json | None = None
    """A volume's `persistence`, `volume` and `source`."""
    problem: str | None = None
    """Why it is invalid. It then has no amount."""
    since: Micros | None = None
    """None: from the placement."""
    until: Micros | None = None
    """None: to the allocation's end."""


class Holdings(Row):
    """All that an allocation ever held. The view bounds it by the allocation's placement and end."""

    table = Table("holdings", ("allocation_id",))

    allocation_id: str
    resources: list[Resource]


class Offer(Row, kw_only=True):
    """What one revision shows a node to have. The NodeState of the same node and order dates it."""

    table = Table("offers", ("node_id", "order"))

    node_id: str
    order: bytes
    rank: bytes = b""
    observed_at: Micros | None = None
    mhz_per_core: Decimal | None = None
    """Turns the MHz of what is placed from `observed_at` on into cores."""
    resources: list[Resource]


def plain(amount: Amount) -> Amount:
    """One spelling for each value, and no integer too large for MessagePack."""
    whole = int(amount)
    if amount != whole:
        return Decimal(format(amount, "f").rstrip("0"))
    return whole if abs(whole) < 2**63 else Decimal(whole)


ROWS: tuple[type[Row], ...] = (Holdings, Offer)


STATIC, DYNAMIC = "static", "dynamic"
_LARGEST = 2**63 - 1


class InvalidResourceError(Exception):
    pass


def flagged(resource: Resource, problem: object) -> Resource:
    """It stays on record, but counts in no sum."""
    return replace(resource, amount=None, cores=None, capacity=None, problem=str(problem))


def checked(resource: Resource) -> Resource:
    """The resource, with the amount that its ranges or items make, or flagged if it breaks a rule."""
    try:
        _check_stack(resource.reservations)
        _check_disk(resource)
        if resource.ranges is not None:
            return replace(resource, amount=plain(_size(resource.ranges)))
        if resource.items is not None:
            _require(len(set(resource.items)) == len(resource.items), "its set holds an item twice")
            return replace(resource, amount=len(resource.items))
    except InvalidResourceError as problem:
        return flagged(resource, problem)
    return resource


def fixed_point(value: float) -> Decimal:
    """A scalar to three decimals. The product is rounded as a double, as the scheduler does it."""
    _require(0 <= value * 1000 <= _LARGEST, "its value is negative, too large or no number")
    thousandths = Decimal(value * 1000).to_integral_value(ROUND_HALF_UP)
    _require(thousandths > 0 or value == 0, "its value rounds to zero")
    return abs(thousandths) / 1000


def ranges_of(values: Iterable[int]) -> Ranges:
    ranges: list[tuple[int, int]] = []
    for value in sorted(set(values)):
        begin = ranges.pop()[0] if ranges and ranges[-1][1] == value - 1 else value
        ranges.append((begin, value))
    return tuple(ranges)


def reservation_stack(
    role: str | None, reservation: Reservation | None, stack: Sequence[Reservation]
) -> tuple[Reservation, ...]:
    """One form for the old role and reservation, the new stack, and both together."""
    if not stack:
        if reservation is None:
            return () if role in (None, "*") else (Reservation(STATIC, role),)
        _require(reservation.type is None and reservation.role is None, "its old-style reservation has a type or role")
        _require(role not in (None, "*"), "it has a reservation but no role")
        return (replace(reservation, type=DYNAMIC, role=role),)
    if role is not None or reservation is not None:
        _require(len(stack) == 1, "it has an old-style role or reservation beside a refined stack")
        only = stack[0]
        _require(role in (None, only.role), "its role differs from that of its reservation")
        if only.type == DYNAMIC:
            _require(role is not None and reservation is not None, "it has only half of an old-style reservation")
            same = reservation and (reservation.principal, reservation.labels or {}) == (
                only.principal,
                only.labels or {},
            )
            _require(bool(same), "its old-style reservation differs from the new one")
        else:
            _require(reservation is None, "it is reserved both statically and dynamically")
    return tuple(stack)


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise InvalidResourceError(problem)


def _size(ranges: Ranges) -> int:
    _require(all(0 <= begin <= end < 2**64 for begin, end in ranges), "a range is backwards or out of bounds")
    _require(all(before[1] < after[0] for before, after in pairwise(sorted(ranges))), "its ranges overlap")
    return sum(end - begin + 1 for begin, end in ranges)


def _check_stack(stack: Sequence[Reservation]) -> None:
    for reservation in stack:
        _require(reservation.type in (STATIC, DYNAMIC), "a reservation has no type")
        _require(all(map(_is_segment, (reservation.role or "").split("/"))), "a reservation has no valid role")
    for outer, inner in pairwise(stack):
        _require(inner.type == DYNAMIC, "a refined reservation is static")
        _require((inner.role or "").startswith(f"{outer.role}/"), "a refined role is no descendant of the one before")


def _is_segment(text: str) -> bool:
    return text not in (".", "..", "*") and text.split() == [text] and not text.startswith("-")


def _check_disk(resource: Resource) -> None:
    disk = resource.disk or {}
    _require(resource.disk is None or resource.name == "disk", "only disk can have a volume or source")
    if disk.get("persistence") is None:
        _require(not resource.shared, "only a persistent volume can be shared")
    else:
        _require(bool(resource.reservations), "a persistent volume needs a reservation")
        _require(disk.get("volume") is not None, "a persistent volume needs a volume")
        _require(not resource.revocable, "a persistent volume can't be revocable")
    source = disk.get("source")
    if isinstance(source, dict) and source.get("type") in ("BLOCK", "RAW"):
        _require(source.get("path") is None and source.get("mount") is None, "a block or raw disk has a path or mount")


_encode = msgspec.msgpack.Encoder().encode
_decode = lru_cache(maxsize=1024)(msgspec.msgpack.Decoder(list[Resource]).decode)


class Packed(NamedTuple):
    """Resources in the form that a fact holds. A job's allocations share one, so it is worth caching."""

    body: bytes
    digest: int


class _Shown(Struct, array_like=True, order=True):
    order: bytes
    at: Micros
    body: bytes


_SHOWN = Slot("held", _Shown)


def pack(resources: Iterable[Resource]) -> Packed:
    body = _encode(list(resources))
    return Packed(body, zlib.crc32(body))


def note_held(out: Extraction, held: Packed, at: Micros, generation: int) -> None:
    """`generation` counts changes to the spec, or is 0 if unknown. Within one, only the first of equals is kept."""
    key = (generation or out.revision.position, out.revision.epoch, held.digest)
    out.note(_SHOWN, _Shown(out.order, at, held.body), out.first, key=key)


def holdings(allocation: Dossier) -> list[Holdings]:
    """Its row, if the latest revisions can have changed that."""
    fresh = allocation.fresh(_SHOWN)
    if not fresh:
        return []
    states = allocation.recent(_SHOWN)
    oldest, first = min(states, key=lambda state: state[1])
    steady = all(state.body == first.body for _, state in states)
    if steady and oldest not in fresh:
        return []
    if allocation.is_trimmed(_SHOWN):
        raise ArchivedError(allocation.subject)
    return [Holdings(allocation.id, _decode(first.body) if steady else _spans(sorted(state for _, state in states)))]


def _spans(states: list[_Shown]) -> list[Resource]:
    """A change starts a new span only for the resources that it touches."""
    closed: list[Resource] = []
    held: dict[bytes, Resource] = {_encode(resource): resource for resource in _decode(states[0].body)}
    at = 0
    for state in states[1:]:
        shown = {_encode(resource): resource for resource in _decode(state.body)}
        if shown.keys() != held.keys():
            at = max(at, state.at)
            closed += [replace(old, until=at) for key, old in held.items() if key not in shown and old.since != at]
            held = {key: held.get(key) or replace(new, since=at) for key, new in shown.items()}
    return [*closed, *held.values()]
