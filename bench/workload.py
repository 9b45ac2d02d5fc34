"""The bulk recordings, multiplied under fresh ids and interleaved."""

import json
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import zstandard

from listener.pipeline.batches import BATCH_ENTRIES

_RECORDINGS = Path(__file__).parents[1] / "tests/recordings"
_FILES = {"nomad": "nomad/bulk-1.11.ndjson.zst", "kubernetes": "kubernetes/bulk-1.34.ndjson.zst"}
_ALLOCATIONS = ("Allocation", "Pod")
_DISTANCE = 4000
"""So many events of a stream lie between two revisions of an allocation, or more."""
_VARYING = (
    rb"(?P<uuid>[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})|(?P<hex>(?<=://)[0-9a-f]{64})"
    rb"|(?P<dispatch>dispatch-\d+-[0-9a-f]{8})|(?P<nanos>\b\d{19}\b)|(?P<time>20\d\d-\d\d-\d\dT\d\d:\d\d:\d\d)"
    rb'|(?P<index>(?<=Index":)[1-9]\d*|(?<="resourceVersion":")\d+)'
)


class Line(NamedTuple):
    stream: str
    text: bytes
    events: int
    allocations: list[str]
    """The ids of those among them."""


class _Event(NamedTuple):
    kind: str
    id: str
    stream: str
    frame: int
    document: dict[str, Any]


@dataclass
class _Pattern:
    """A line of the recording, cut at all that differs from one copy to the next."""

    stream: str
    parts: list[bytes]
    events: int
    allocations: list[bytes]


def _compact(document: object) -> bytes:
    return json.dumps(document, separators=(",", ":")).encode()


@cache
def _recorded(scheduler: str) -> list[_Event]:
    with zstandard.open(_RECORDINGS / _FILES[scheduler], "rt") as file:
        lines = [json.loads(line) for line in file]
    if scheduler == "nomad":
        return [
            _Event(event["Topic"], event["Key"], "events", line["Index"], event)
            for line in lines
            for event in line.get("Events", [])
        ]
    changes = [(line["object"], line) for line in lines if line["type"] != "BOOKMARK"]
    return [_Event(o["kind"], o["metadata"]["uid"], f"{o['kind'].lower()}s", 0, line) for o, line in changes]


def _spread(events: list[_Event], distance: int) -> list[_Event]:
    """Each stream in its order, but with an allocation's next revision held back until so many events have passed."""
    counts: dict[str, int] = {}
    last: dict[str, int] = {}
    places = []
    for event in events:
        place = counts[event.stream] = counts.get(event.stream, 0) + 1
        if event.kind in _ALLOCATIONS:
            place = last[event.id] = max(place, last.get(event.id, -distance) + distance)
        places.append(place)
    shares = [place / counts[event.stream] for place, event in zip(places, events, strict=True)]
    return [events[number] for number in sorted(range(len(events)), key=shares.__getitem__)]


class Workload:
    """So many copies of a recording that run side by side, as the jobs of a large cluster do."""

    def __init__(self, scheduler: str, copies: int) -> None:
        self._copies = copies
        events = _recorded(scheduler)
        names = {_name(event) for event in events if event.kind in ("Job", "Node")}
        # A job that is dispatched keeps its name in every copy, and so grows large.
        names -= {name for name in names if "/" in name} | {name.partition("/")[0] for name in names if "/" in name}
        varying = re.compile(_VARYING + rb'|(?P<name>(?<=["/ ])(?:' + "|".join(sorted(names)).encode() + rb")\b)")
        self._sorts: dict[bytes, str] = {}
        frames: list[list[_Event]] = []
        for event in _spread(events, _DISTANCE // copies if copies > 1 else 0):
            if event.frame and frames and frames[-1][0].frame == event.frame:
                frames[-1].append(event)
            else:
                frames.append([event])
        self._patterns = [self._pattern(frame, varying) for frame in frames]

    def lines(self, wave: int = 0, mark: str | None = None) -> Iterator[Line]:
        """Each wave has ids of its own, and follows the one before. With a mark, all that is fresh holds it."""
        copies = [self._copy(wave, number, mark) for number in range(self._copies)]
        for pattern in self._patterns:
            for fresh in copies:
                parts = list(pattern.parts)
                parts[1::2] = map(fresh.__getitem__, parts[1::2])
                ids = [fresh[allocation].decode() for allocation in pattern.allocations]
                yield Line(pattern.stream, b"".join(parts), pattern.events, ids)

    def keep_last(self, sign: bytes) -> None:
        """Leave only each allocation's last line that holds the sign."""
        found = (pattern for pattern in self._patterns if pattern.allocations and sign in b"".join(pattern.parts))
        self._patterns = list({pattern.allocations[0]: pattern for pattern in found}.values())

    def _pattern(self, frame: list[_Event], varying: re.Pattern[bytes]) -> _Pattern:
        first = frame[0]
        whole = {"Index": first.frame, "Events": [event.document for event in frame]} if first.frame else first.document
        text, parts, done = _compact(whole) + b"\n", [], 0
        for match in varying.finditer(text):
            self._sorts[match[0]] = str(match.lastgroup)
            parts += [text[done : match.start()], match[0]]
            done = match.end()
        allocations = [event.id.encode() for event in frame if event.kind in _ALLOCATIONS]
        return _Pattern(first.stream, [*parts, text[done:]], len(frame), allocations)

    def _copy(self, wave: int, number: int, mark: str | None) -> dict[bytes, bytes]:
        """Ids, names, indexes and times all change, so that compression gains no more than on a real cluster's."""
        chance = random.Random(f"{wave}/{number}")
        own, earlier = mark or chance.randbytes(4).hex(), chance.randrange(3600)

        def fresh(old: str, sort: str) -> object:
            digits = (mark or "") + chance.randbytes(32).hex()
            match sort:
                case "uuid":
                    return "-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:32]))
                case "hex":
                    return digits[:64]
                case "dispatch":
                    return f"{old[:-8]}{own}{old[-4:]}"
                case "nanos":
                    return int(old) - earlier * 10**9 - int(own, 16) % 10**6
                case "time":
                    return (datetime.fromisoformat(old) - timedelta(seconds=earlier)).isoformat()
                case "index":
                    return (wave * 10_000 + int(old)) * self._copies + number
            return f"{old}-{own}"

        return {old: str(fresh(old.decode(), sort)).encode() for old, sort in self._sorts.items()}


def _name(event: _Event) -> str:
    if not event.frame:
        return str(event.document["object"]["metadata"]["name"])
    return str(event.document["Payload"][event.kind]["Name" if event.kind == "Node" else "ID"])


def repeats(lines: list[Line]) -> float:
    """The share of allocations' revisions that fall in one batch with an earlier one, if each stream is read alone."""
    seen: dict[tuple[str, int], set[str]] = {}
    counts: dict[str, int] = {}
    for line in lines:
        counts[line.stream] = counts.get(line.stream, 0) + line.events
        seen.setdefault((line.stream, counts[line.stream] // BATCH_ENTRIES), set()).update(line.allocations)
    return 1 - sum(map(len, seen.values())) / sum(len(line.allocations) for line in lines)
