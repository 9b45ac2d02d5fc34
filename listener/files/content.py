"""A file's bytes, decompressed if they are compressed."""

import io
import re
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import IO, Any

import zstandard

from listener.streams.decoding import UnreadableError
from listener.streams.limits import EXPANSION_ALLOWANCE_BYTES, MAX_EXPANSION

_CHUNK = 2**18
# zstandard's decompressor has no bound on its output, and turns this much input into 16 MiB at most.
_SIP = 512
_HEAD = 512
_GZIP = b"\x1f\x8b"
# pzstd begins with a skippable frame.
_ZSTD = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")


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
            yield from iter(partial(self._read, _CHUNK), b"")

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
