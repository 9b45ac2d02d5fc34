"""What allocations hold and nodes offer, in one form for all schedulers."""

from decimal import Decimal
from enum import StrEnum

from msgspec import Struct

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
