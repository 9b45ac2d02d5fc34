"""All that the follower needs to resume."""

import hashlib
from typing import Literal

import msgspec
from msgspec import Struct

from listener.streams.decoding import Document, encode, mappings
from listener.streams.intake import position_of


class Place(Struct, frozen=True, omit_defaults=True):
    """How far one subscription has come."""

    index: int = 0
    """Of the last frame, which is where to resume."""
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


class Witness(Struct, frozen=True, array_like=True):
    """An object as it was last seen. Only a restore or a wipe can make it older."""

    namespace: str
    id: str
    created: int
    modified: int

    @classmethod
    def of(cls, item: Document) -> "Witness":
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
    witnesses: dict[str, Witness] = {}
    """The newest object of each kind."""

    def text(self) -> str:
        return encode(msgspec.to_builtins(self)).decode()

    @classmethod
    def parse(cls, text: str | None) -> "Cursor | None":
        try:
            return msgspec.json.decode(text, type=cls) if text else None
        except msgspec.DecodeError:
            return None


def fingerprint(frame: Document) -> str:
    """Of what the frame is about. Its payloads may differ between servers of different versions."""
    subjects = sorted(f"{event.get('Topic')} {event.get('Key')}" for event in mappings(frame.get("Events")))
    return hashlib.blake2s(encode(subjects), digest_size=6).hexdigest()


def witness(witnesses: dict[str, Witness], kind: str, item: Document) -> None:
    """Keep the object if it is the newest of its kind."""
    known = witnesses.get(kind)
    if isinstance(item.get("ID"), str) and position_of(item.get("ModifyIndex")) > (known.modified if known else 0):
        witnesses[kind] = Witness.of(item)
