"""Cuts a byte stream into lines. aiohttp's own reader stops at 512 KiB, and one Nomad frame can be megabytes."""

import hashlib
from dataclasses import dataclass

from listener.streams.decoding import MAX_RECORD_BYTES


@dataclass(frozen=True)
class Oversized:
    """Stands for a line that was past the limit, and so was never held in memory."""

    length: int
    digest: str


class LineSplitter:
    def __init__(self, limit: int = MAX_RECORD_BYTES) -> None:
        self._limit = limit
        self._parts: list[bytes] = []
        self._length = 0
        self._hash = hashlib.sha256()

    def feed(self, chunk: bytes) -> list[bytes | Oversized]:
        """The lines that this chunk completes, without blank ones."""
        *ends, start = chunk.split(b"\n")
        lines: list[bytes | Oversized] = []
        for end in ends:
            self._hold(end)
            if self._length > self._limit:
                lines.append(Oversized(self._length, self._hash.hexdigest()))
                self._hash = hashlib.sha256()
            elif line := self.unfinished:
                lines.append(line)
            self._parts, self._length = [], 0
        self._hold(start)
        return lines

    @property
    def unfinished(self) -> bytes:
        """What followed the last newline: half a record when a stream is cut, or a server's bare error text."""
        return b"".join(self._parts).strip()

    def _hold(self, part: bytes) -> None:
        if not part:
            return
        self._parts.append(part)
        self._length += len(part)
        if self._length > self._limit:
            for held in self._parts:
                self._hash.update(held)
            self._parts = []
