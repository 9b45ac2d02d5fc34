"""The cursor from which the follower resumes, and the proof that a subscription has missed nothing."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

import msgspec
from msgspec import Struct

from listener.model.times import SECOND, Micros
from listener.sources.nomad.follow.api import Timing
from listener.streams.decoding import Document, encode, mappings
from listener.streams.intake import position_of


class Place(Struct, frozen=True, omit_defaults=True):
    """How far one subscription has come."""

    index: int = 0
    """The index of the last frame, which is where to resume."""
    frames: tuple[str, ...] = ()
    """The fingerprints of the frames seen at that index. There can be several."""
    settled: int = 0
    """Nothing up to this index is missing. Tables also change without frames: by collection, in other namespaces."""

    @property
    def reach(self) -> int:
        return max(self.index, self.settled)

    def after(self, index: int, fingerprint: str) -> "Place":
        if index > self.index:
            return Place(index, (fingerprint,), self.settled)
        if index == self.index and fingerprint not in self.frames:
            return Place(index, (*self.frames, fingerprint), self.settled)
        return self


class ObjectVersion(Struct, frozen=True, array_like=True):
    """An object as it was last seen. Only a restore or a wipe can make it older."""

    namespace: str
    id: str
    created: int
    modified: int

    @classmethod
    def of(cls, item: Document) -> "ObjectVersion":
        created, modified = position_of(item.get("CreateIndex")), position_of(item.get("ModifyIndex"))
        return cls(str(item.get("Namespace") or "default"), str(item.get("ID")), created, modified)


class Cursor(Struct, frozen=True):
    version: Literal[1] = 1
    places: dict[str, Place] = {}
    """By namespace, or one under `*`."""
    namespaces: int = 0
    """The index of the table of namespaces when `*` was last expanded."""
    owed: int | None = None
    """Set until a listing has put, in full, every object that changed after this index."""
    keys: tuple[str, ...] = ()
    """The ids of the cluster's signing keys."""
    witnesses: dict[str, ObjectVersion] = {}
    """The newest object of each kind."""
    namespace_count: int = 0
    namespaces_confirmed: int = 0
    """The table of namespaces is known not to have changed between `namespaces` and this index."""

    def text(self) -> str:
        return encode(msgspec.to_builtins(self)).decode()

    @classmethod
    def parse(cls, text: str | None) -> "Cursor | None":
        try:
            return msgspec.json.decode(text, type=cls) if text else None
        except msgspec.DecodeError:
            return None


def fingerprint(frame: Document) -> str:
    """A digest of the frame's topics and keys. Its payloads may differ between servers of different versions."""
    subjects = sorted(f"{event.get('Topic')} {event.get('Key')}" for event in mappings(frame.get("Events")))
    return hashlib.blake2s(encode(subjects), digest_size=6).hexdigest()


def note_newest(newest: dict[str, ObjectVersion], kind: str, item: Document) -> None:
    """Keep the object if it is the newest of its kind."""
    known = newest.get(kind)
    if isinstance(item.get("ID"), str) and position_of(item.get("ModifyIndex")) > (known.modified if known else 0):
        newest[kind] = ObjectVersion.of(item)


class Replay(Enum):
    """How the first frames of a subscription relate to the place where it resumed."""

    NOTHING = auto()
    BEHIND = auto()
    """Only older frames so far: the server has yet to catch up."""
    JOINED = auto()
    SKIPPED = auto()
    DIFFERENT = auto()
    """The index is there, with other events."""
    REWRITTEN = auto()
    """As DIFFERENT, but older frames came first, so the known frame can't merely have left the buffer."""


@dataclass(frozen=True)
class Probe:
    """At some moment between two times, no table had changed after `head`."""

    started: Micros
    finished: Micros
    head: int


class SubscriptionProof:
    """Judges from one subscription's frames and heartbeats, and from probes, how far it is complete."""

    def __init__(self, place: Place, requested_at: Micros, timing: Timing) -> None:
        self.place = place
        self.replay = Replay.NOTHING
        self.proven: Micros = 0
        """Everything since the subscription began has arrived, up to this time."""
        self.frames = 0
        self._resumed = place
        self._timing = timing
        self._earliest_send = requested_at
        self._last_heartbeat: Micros | None = None
        self._quiet_heartbeat: Micros | None = None

    @property
    def waiting(self) -> bool:
        return self.replay in (Replay.NOTHING, Replay.BEHIND)

    def frame(self, index: int, fingerprint: str) -> None:
        if self.waiting:
            self.replay = self._judge(index, fingerprint)
        self.place = self.place.after(index, fingerprint)
        self.frames += 1

    def heartbeat(self, now: Micros) -> None:
        """A heartbeat may arrive late, but the nth is sent no sooner than n intervals after the request."""
        self._earliest_send += int(self._timing.heartbeat * SECOND)
        self._last_heartbeat = min(self._earliest_send, now)

    @property
    def needs_heartbeat(self) -> bool:
        """Whether the next probe would take a heartbeat as proof."""
        return self._quiet_heartbeat is not None

    def discard_heartbeats(self) -> None:
        """Heartbeats overtake the frames that wait for a slow reader, so one counts only if silence follows."""
        self._last_heartbeat = self._quiet_heartbeat = None

    def settle(self, index: int) -> None:
        self.place = Place(self.place.index, self.place.frames, max(self.place.settled, index))

    def probed(self, probes: Sequence[Probe]) -> None:
        """Count the last heartbeat, now that a probe has shown a leader. A server without one sends heartbeats too."""
        if self._quiet_heartbeat:
            self.proven = max(self.proven, self._quiet_heartbeat)
            published = self._quiet_heartbeat - self._timing.settle * SECOND
            self.settle(max((probe.head for probe in probes if probe.finished <= published), default=0))
        self._quiet_heartbeat = self._last_heartbeat
        self.proven = max([self.proven, *(probe.started for probe in probes if probe.head <= self.place.reach)])

    def _judge(self, index: int, fingerprint: str) -> Replay:
        resumed = self._resumed
        if index < resumed.index:
            return Replay.BEHIND
        if index > resumed.index:
            # If a frame was seen, only that frame shows that this is the same history, and not one after a restore.
            return Replay.JOINED if index <= resumed.settled and not resumed.frames else Replay.SKIPPED
        if fingerprint in resumed.frames:
            return Replay.JOINED
        return Replay.REWRITTEN if self.replay is Replay.BEHIND else Replay.DIFFERENT
