"""From what each revision shows an allocation to hold, to the spans in which it held it."""

import zlib
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from listener.model.dossier import ArchivedError, Dossier, Extraction, Slot
from listener.model.resources import Holdings, Resource
from listener.model.times import Micros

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
