"""A bounded view of a text that may be gigabytes long."""

import hashlib
import re
from typing import IO

from listener.streams.intake import outline
from listener.streams.limits import MAX_RECORD_BYTES

SPAN = 2**20
TOO_LONG = f"longer than the limit of {MAX_RECORD_BYTES >> 20} MiB"


class Window:
    """`text[start:]` is what has been read and not yet consumed. Reading on replaces both."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream
        self.text = ""
        self.start = 0
        self.line = 1
        self.ended = False

    def __len__(self) -> int:
        return len(self.text) - self.start

    def fill(self, size: int = 0) -> None:
        """Hold a span, and at least this many characters, or all that are left."""
        if len(self.text) - self.start < max(size, SPAN) and not self.ended:
            wanted = max(size - len(self), SPAN)
            more = self._stream.read(wanted)
            self.ended = len(more) < wanted
            self.text, self.start = self.text[self.start :] + more, 0

    def consume(self, count: int) -> None:
        self.line += self.text.count("\n", self.start, self.start + count)
        self.start += count

    def take(self, count: int) -> str:
        taken = self.text[self.start : self.start + count]
        self.consume(len(taken))
        return taken

    def discard(self, boundary: re.Pattern[str]) -> str:
        """Consume up to the next boundary, or the end, and outline what went."""
        digest, length = hashlib.sha256(), 0
        while True:
            self.fill()
            found = boundary.search(self.text, self.start, self.start + SPAN)
            # Half of the span is seen again, in case the boundary lies across its end.
            content = self.take(found.start() - self.start if found else SPAN // 2).encode(errors="replace")
            digest.update(content)
            length += len(content)
            if found or not content:
                return outline(length, digest.hexdigest())
