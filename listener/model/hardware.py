"""Devices, their taints, and NUMA zones.

Slices, taint rules and topologies give rows for each revision, keyed by its order. The views make spans of them.
"""

from msgspec import field

from listener.model.rows import Json, Row, Table
from listener.model.times import Micros

GPU = "gpu"
MIG = "mig"
"""A partition of an NVIDIA GPU. Counting it as a GPU would count one card up to seven times."""


class Grant(Row, kw_only=True):
    """A device given to an allocation, as the first revision that shows this has it."""

    table = Table("device_grants", ("allocation_id", "id"))

    allocation_id: str
    id: bytes
    rank: bytes
    observed_at: Micros
    driver: str
    pool: str
    device: str
    resource: str
    task: str | None = None
    uuid: str | None = None
    model: str | None = None
    node: str | None = None
    claim_id: str | None = None
    result: bytes | None = None
    """Tells the claim's results apart: it gets a new one each time that it is allocated."""
    claim: str | None = None
    request: str | None = None
    device_class: str | None = None
    admin_access: bool = False
    shareable: bool = False
    """It is a share of the device's capacity, so other claims may hold the device at the same time."""
    tolerations: list[Json] = field(default_factory=list)
    requested_tolerations: list[Json] = field(default_factory=list)
    configs: list[Json] = field(default_factory=list)


class Reservation(Row, kw_only=True):
    """The last revision in which a claim was reserved for an allocation."""

    table = Table("device_reservations", ("allocation_id", "claim_id"))

    allocation_id: str
    claim_id: str
    rank: bytes
    result: bytes
    epoch: int
    position: int
    form: int


class Publication(Row, kw_only=True):
    """A revision of a slice or a taint rule."""

    table = Table("device_publications", ("id", "order"))

    id: str
    order: bytes
    rank: bytes
    at: Micros
    gone: bool
    created_at: Micros | None = None
    original: bool = False
    """It has not changed since it was created."""
    driver: str | None = None
    pool: str | None = None
    pool_generation: int | None = None


class Offer(Row, kw_only=True):
    """A device in a revision of a slice."""

    table = Table("device_offers", ("id", "order", "device"))

    id: str
    order: bytes
    device: str
    rank: bytes
    at: Micros
    driver: str
    pool: str
    node: str | None
    resource: str
    uuid: str | None
    model: str | None


class Taint(Row, kw_only=True):
    """A taint in a revision of a slice or a rule. A rule leaves out the names that it doesn't select by."""

    table = Table("device_marks", ("id", "order", "number"))

    id: str
    order: bytes
    number: int
    driver: str | None
    pool: str | None
    device: str | None
    node: str | None = None
    key: str
    value: str
    effect: str
    added_at: Micros | None
    rule: str | None = None
    selector: Json | None = None
    """What else a rule selects by: a class, or CEL expressions."""


class Topology(Row, kw_only=True):
    """A revision of a node's zones."""

    table = Table("topologies", ("node", "order"))

    node: str
    order: bytes
    rank: bytes
    id: str
    at: Micros
    original_at: Micros | None = None
    """When it was created, if it has not changed since."""
    policy: str | None = None
    scope: str | None = None
    attributes: Json | None = None
    zones: list[Json] | None = None
    """None once it is gone."""


ROWS: tuple[type[Row], ...] = (Grant, Reservation, Publication, Offer, Taint, Topology)
