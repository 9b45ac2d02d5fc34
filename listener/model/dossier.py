"""All facts about one subject.

A series can grow for months (a crash loop, a job deployed daily), so only its newest facts are kept at hand, and the
rest in an archive. Whatever needs an archived fact raises ArchivedError, and is tried again with the whole dossier.
So the result never depends on what was archived, and the everyday cost never on the subject's age.
"""

import struct
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Generic, NamedTuple, TypeVar

import msgspec

from listener.model.cluster_rules import NO_RULES, ClusterRules
from listener.model.entries import Form, Revision
from listener.model.rows import Row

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

    def __init__(self, revision: Revision, known: "Dossier | None" = None, own: ClusterRules = NO_RULES) -> None:
        self.revision = revision
        self.own = own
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


FORMAT = 1


class ArchivedError(Exception):
    def __init__(self, subject: str) -> None:
        self.subject = subject


class Archived(NamedTuple):
    series: str
    key: Key
    rank: bytes
    value: bytes


class _Series(msgspec.Struct, array_like=True, gc=False):
    keep: int
    facts: dict[Key, tuple[bytes, bytes]] = {}
    trimmed: bool = False


class _Stored(msgspec.Struct, array_like=True):
    format: int = FORMAT
    series: dict[str, _Series] = {}
    written: set[int] = set()
    """Fingerprints of the rows last stored, so that only changes are written."""
    faults: list[str] = []
    """The ids of the faults among them: later evidence can move a fault to the run that shows it."""
    sightings: int = 0
    """A fingerprint of the sightings among them, which are replaced together."""
    has_failed: bool = False
    """A failure was among them once, so a run that is written as none may have been one."""


_decode = msgspec.msgpack.Decoder(_Stored).decode


class Dossier:
    def __init__(self, subject: str, stored: bytes | None = None) -> None:
        self.subject = subject
        self.kind, _, self.id = subject.partition("/")
        self.stored = _decode(stored) if stored else _Stored()
        self._series = self.stored.series
        self.is_whole = not any([series.trimmed for series in self._series.values()])  # noqa: C419 - a list is faster
        self._fresh: dict[str, list[Key]] = {}
        self.linked: Dossier | None = None
        """The dossier behind its link `node`, if it is the owner in a diagnosis and one of `Rules.linked_owners`."""

    def get(self, slot: Slot[T], key: Key = (), part: str = "") -> T | None:
        series = self._series.get(slot.series(part) if part else slot.name)
        if series is None:
            return None
        if held := series.facts.get(key):
            return slot.decode(held[1])
        if series.trimmed and key < min(series.facts):
            raise ArchivedError(self.subject)
        return None

    def recent(self, slot: Slot[T], part: str = "") -> list[tuple[Key, T]]:
        """What is at hand, oldest first. What is not was at hand once, and nothing next to it has changed since."""
        series = self._find(slot, part)
        return [(key, slot.decode(held[1])) for key, held in sorted(series.facts.items())] if series else []

    def backwards(self, slot: Slot[T], start: Key | None = None, part: str = "") -> Iterator[tuple[Key, T]]:
        """From a key, or the newest, towards the oldest. Stop early: running on reaches into the archive."""
        if series := self._find(slot, part):
            for key in sorted(series.facts, reverse=True):
                if start is None or key <= start:
                    yield key, slot.decode(series.facts[key][1])
            if series.trimmed:
                raise ArchivedError(self.subject)

    def is_trimmed(self, slot: Slot[T], part: str = "") -> bool:
        series = self._find(slot, part)
        return series is not None and series.trimmed

    def fresh(self, slot: Slot[T], part: str = "") -> list[Key]:
        """The keys whose facts changed since the dossier was loaded."""
        return self._fresh.get(slot.series(part), [])

    def is_late(self, fact: Fact) -> bool:
        """Whether the fact falls in the archive or next to it, so that merging it needs the whole dossier."""
        series = self._series.get(fact.series)
        return series is not None and series.trimmed and fact.key[0:1] <= min(series.facts)[0:1]

    def merge(self, fact: Fact) -> bool:
        """True if the dossier now says something else."""
        series = self._series.get(fact.series)
        if series is None:
            series = self._series[fact.series] = _Series(fact.keep)
        held, offered = series.facts.get(fact.key), (fact.rank, fact.value)
        if held and held >= offered:
            return False
        series.facts[fact.key] = offered
        if held and held[1] == fact.value:
            return False
        self._fresh.setdefault(fact.series, []).append(fact.key)
        return True

    def restore(self, archive: Iterable[Archived]) -> None:
        for old in archive:
            self._series[old.series].facts.setdefault(old.key, (old.rank, old.value))
        for series in self._series.values():
            series.trimmed = False
        self.is_whole = True

    def mark_all_fresh(self) -> None:
        """Have the next diagnosis of a whole dossier give all its rows, as if every fact had just arrived."""
        self._fresh = {name: list(series.facts) for name, series in self._series.items()}

    def trim(self) -> list[Archived]:
        """Remove and return what belongs in the archive."""
        archive = []
        for name, series in self._series.items():
            if len(series.facts) > series.keep:
                floor = sorted({key[0:1] for key in series.facts})[-series.keep :][0]
                for key in [key for key in series.facts if key[0:1] < floor]:
                    archive.append(Archived(name, key, *series.facts.pop(key)))
                    series.trimmed, self.is_whole = True, False
        return archive

    def encode(self) -> bytes:
        return _encode(self.stored)

    def _find(self, slot: Slot[T], part: str) -> _Series | None:
        return self._series.get(slot.series(part))


FOREVER = 2**63 - 1


class Links(NamedTuple):
    """The two other subjects that a diagnosis may read, each with the highest `reach` that can still change it."""

    owner: str | None = None
    owner_until: int = FOREVER
    node: str | None = None
    """Or any other subject that it only reads. Unlike an owner, that has no say in when it is pruned."""
    node_until: int = FOREVER


class Rules(NamedTuple):
    extract: Callable[[Extraction], None]
    links: Callable[[Dossier], Links]
    diagnose: Callable[[Dossier, Dossier, Dossier], list[Row]]
    """From a subject's own dossier, its owner's and its node's. One that nothing is known of is empty."""
    linked_owners: tuple[str, ...] = ()
    """The kinds of owner that may have a link `node`, whose evidence then reaches all that they own."""
    unused_topics: tuple[str, ...] = ("workflows",)
    """The topics of an operator's rules that can't change this scheduler's rows."""
    own: ClusterRules = NO_RULES
    """The operator's rules for the cluster at hand."""
    about: Callable[[Revision], str] = attrgetter("id")
    """The id of the object that a revision tells most about. Deriving those of one together saves work."""
