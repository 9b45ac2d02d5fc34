"""The text of a saved file, which may be compressed and gigabytes long, without what was pasted around its data."""

import hashlib
import io
import json
import re
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import IO, Any

import zstandard

from listener.streams.decoding import EXPANSION_ALLOWANCE_BYTES, MAX_EXPANSION, MAX_RECORD_BYTES, UnreadableError
from listener.streams.intake import outline

SPAN = 2**20
TOO_LONG = f"longer than the limit of {MAX_RECORD_BYTES >> 20} MiB"
NOT_UTF8 = "not valid UTF-8; save the file as UTF-8"

# zstandard's decompressor has no bound on its output, and turns this much input into 16 MiB at most.
_SIP = 512
_HEAD = 512
_GZIP = b"\x1f\x8b"
# pzstd begins with a skippable frame.
_ZSTD = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")
# Whole lines that are no data. They are made blank, so that the others keep their numbers.
_ASIDE = re.compile(
    r"""\n\ufeff*(?:
        (?: \#\  | //\  | ``` | %YAML\        # a comment, a Markdown fence, a directive
        | W(?:arning|ARNING):\  | [IWE]\d{4}\ \d\d:\d\d: | Flag\ --\S+\ has\ been   # kubectl's standard error
        | To\ learn\ more,\ consult\          # the second line of its warnings about auth plugins
        | (?:\(\S+\)\ )?(?:[$%>\u276f\u279c](?=\s) | \[?[\w.-]+@[\w.-]+[:\ ] | PS\  | [A-Z]:\\)  # a shell's prompt
        | [\w~/][^\s{}":]*(?:\ [^\s{}":]+){0,3}?\ ?[$\#%>\u276f]\ (?:sudo|kubectl|k|oc|nomad|curl|cat)\   # any other
        ).*)?""",
    re.VERBOSE,
)


class Content(io.RawIOBase):
    """Damage to the compression ends the content and sets `fault`: an exception would lose what is buffered."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.position = 0
        self.fault: str | None = None
        self._chunks = self._plain()
        self._rest = memoryview(b"")

    def head(self) -> bytes:
        """The first bytes, which will still be read."""
        head = bytes(self._rest)
        while len(head) < _HEAD and (chunk := next(self._chunks, b"")):
            head += chunk
        self._rest = memoryview(head)
        return head[:_HEAD]

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count

    def _plain(self) -> Iterator[bytes]:
        first = self._read(_HEAD)
        if first.startswith(_GZIP):
            yield from self._expand(first, "gzip", partial(zlib.decompressobj, zlib.MAX_WBITS | 16))
        elif _ZSTD.match(first):
            yield from self._expand(first, "zstd", zstandard.ZstdDecompressor().decompressobj)
        else:
            yield first
            yield from iter(partial(self._read, SPAN), b"")

    def _read(self, size: int) -> bytes:
        chunk = self._file.read(size)
        self.position += len(chunk)
        return chunk

    def _expand(self, first: bytes, method: str, begin: Callable[[], Any]) -> Iterator[bytes]:
        frame, total = None, 0
        for data in chain([first], iter(partial(self._read, _SIP), b"")):
            # Tape and block devices pad the last frame with zeros.
            while data := data if frame else data.lstrip(b"\0"):
                frame = frame or begin()
                try:
                    chunk = frame.decompress(data)
                except (zlib.error, zstandard.ZstdError) as error:
                    self.fault = f"the {method} data can't be read from here on ({error})"
                    return
                total += len(chunk)
                if total > max(EXPANSION_ALLOWANCE_BYTES, self.position * MAX_EXPANSION):
                    raise UnreadableError(
                        f"expands past the limit of {MAX_EXPANSION} times its size; decompress it first if you trust it"
                    )
                if chunk:
                    yield chunk
                data, frame = (frame.unused_data, None) if frame.eof else (b"", frame)
        if frame:
            self.fault = f"the {method} data is cut short"


class Text:
    """`buffer[start:]` is what has been read and not yet consumed. A byte that is no UTF-8 becomes a surrogate."""

    def __init__(self, content: Content) -> None:
        encoding = json.detect_encoding(content.head())
        self._stream = io.TextIOWrapper(io.BufferedReader(content), encoding, "surrogateescape")
        self._last = "\n"
        self.buffer = ""
        self.start = 0
        self.line = 1
        self.ended = False

    def __len__(self) -> int:
        return len(self.buffer) - self.start

    def fill(self, size: int = 0) -> None:
        """Hold a span, and at least this many characters, or all that are left."""
        while len(self) < max(size, SPAN) and not self.ended:
            more = self._stream.read(max(size - len(self), SPAN)) + self._stream.readline(4096)
            self.buffer, self.start = self.buffer[self.start :] + _ASIDE.sub("\n", self._last + more)[1:], 0
            self._last, self.ended = more[-1:], not more

    def take(self, end: int) -> str:
        """Consume the buffer up to that index."""
        taken, self.start = self.buffer[self.start : end], min(end, len(self.buffer))
        self.line += taken.count("\n")
        return taken

    def pieces(self, boundary: re.Pattern[str], size: int) -> Iterator[str]:
        """Consume up to the next boundary, or the end."""
        while True:
            self.fill()
            # Twice the size is searched, in case the boundary lies across a piece's end.
            found = boundary.search(self.buffer, self.start, self.start + 2 * size)
            yield self.take(found.start() if found else self.start + size)
            if found or (self.ended and not len(self)):
                return


class Outline:
    """Measures text that can't be masked, and so must not be kept."""

    def __init__(self) -> None:
        self._digest, self.length = hashlib.sha256(), 0

    def add(self, *pieces: str) -> "Outline":
        for content in (piece.encode(errors="replace") for piece in pieces):
            self._digest.update(content)
            self.length += len(content)
        return self

    def __str__(self) -> str:
        return outline(self.length, self._digest.hexdigest())
