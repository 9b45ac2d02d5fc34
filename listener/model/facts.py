"""Facts: what one revision says about an allocation, a job or a node.

Of two facts in the same place the one of higher rank stands, so merging them in any order, any number of times,
gives the same result.
"""

import struct
from typing import TYPE_CHECKING, Generic, TypeVar

import msgspec

from listener.model.entries import Form, Revision
from listener.model.rows import Row

if TYPE_CHECKING:
    from listener.model.dossier import Dossier

T = TypeVar("T")
Key = tuple[int | str, ...]

_MAX = 2**63 - 1
_ORDER = struct.Struct(">IQB8s")
_NUMBER = struct.Struct(">Q")
_INVERT = bytes(range(255, -1, -1))
_encode = msgspec.msgpack.Encoder().encode


class Slot(Generic[T]):
    """A kind of fact. With keys it is a series, of which the newest `keep` (by a key's first part) stay at hand."""

    def __init__(self, name: str, shape: type[T], keep: int = 32) -> None:
        self.name = name
        self.keep = keep
        self.decode = msgspec.msgpack.Decoder(shape).decode

    def series(self, part: str) -> str:
        return f"{self.name}/{part}" if part else self.name


class Fact(msgspec.Struct, gc=False):
    subject: str
    series: str
    keep: int
    key: Key
    rank: bytes
    value: bytes
    reach: int | None
    """Set if the fact can change the diagnosis of what links to its subject: of each whose `until` is no lower."""


class Presence(msgspec.Struct, array_like=True):
    """Whether a complete listing should show an object."""

    kind: str
    id: str
    namespace: str | None
    name: str | None
    epoch: int
    position: int


PRESENCE: Slot[Presence | None] = Slot("presence", Presence | None)  # type: ignore[arg-type]


def highest(number: int) -> bytes:
    """A prefix for a rank, under which the highest number wins."""
    return _NUMBER.pack(0 if number < 0 else _MAX if number > _MAX else number)


def lowest(number: int) -> bytes:
    return highest(number).translate(_INVERT)


class Extraction:
    """Collects the facts and rows of one revision."""

    def __init__(self, revision: Revision, known: "Dossier | None" = None) -> None:
        self.revision = revision
        self.known = known
        """The object's dossier so far, if at hand. It may only save work: what it shows was noted need not be again."""
        self.subject = f"{revision.kind}/{revision.id}"
        self.facts: list[Fact] = []
        self.rows: list[Row] = []
        self.order = _ORDER.pack(revision.epoch, revision.position, revision.form, revision.digest)
        # Between two sightings of one revision, the earlier wins under either rank.
        sighting = lowest(revision.observed_at)
        self.last = self.order + sighting
        """The rank under which the newest revision wins."""
        self.first = self.order.translate(_INVERT) + sighting
        """The rank under which the oldest revision wins."""

    @property
    def first_in_epoch(self) -> bytes:
        """For what a restore can undo: the oldest revision of the newest epoch wins."""
        return highest(self.revision.epoch) + self.first

    def note(
        self,
        slot: Slot[T],
        value: T,
        rank: bytes,
        *,
        key: Key = (),
        part: str = "",
        about: str | None = None,
        reach: int | None = None,
    ) -> None:
        """Record a fact about this object, or another. `part` gives each task a series of its own."""
        series = slot.series(part) if part else slot.name
        self.facts.append(Fact(about or self.subject, series, slot.keep, key, rank, _encode(value), reach))

    def expect(self, namespace: str | None, name: str | None, *, listed: bool = True) -> None:
        """Ask to be told, by an absent revision, if a listing lacks this object."""
        revision = self.revision
        presence = Presence(revision.kind, revision.id, namespace, name, revision.epoch, revision.position)
        self.note(PRESENCE, presence if listed and revision.form < Form.DELETED else None, self.last)

    @property
    def absent_name(self) -> str | None:
        """The name that the object of an absent revision was expected under."""
        return msgspec.json.decode(self.revision.payload, type=dict[str, str | None]).get("name")
