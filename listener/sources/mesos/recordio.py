"""RecordIO: a record's length in bytes, a newline, and the record."""

from listener.streams.limits import MAX_RECORD_BYTES

_MAX_DIGITS = 20


class FramingError(ValueError):
    """Nothing after this can be read."""


class RecordSplitter:
    def __init__(self) -> None:
        self._held = bytearray()
        self._length: int | None = None
        self._fault: str | None = None

    def feed(self, chunk: bytes) -> list[bytes]:
        """The records that this chunk completes. Those before a fault are returned, and `check` raises it."""
        held, records = self._held, []
        held += chunk
        while self._fault is None:
            if self._length is None and not self._read_length():
                break
            assert self._length is not None
            if len(held) < self._length:
                break
            if record := bytes(held[: self._length]):
                records.append(record)
            del held[: self._length]
            self._length = None
        return records

    def check(self) -> None:
        if self._fault:
            raise FramingError(self._fault)

    def _read_length(self) -> bool:
        digits, newline, _ = bytes(self._held[: _MAX_DIGITS + 1]).partition(b"\n")
        if (digits or newline) and (not digits.isdigit() or len(digits) > _MAX_DIGITS):
            self._fault = "something other than RecordIO"
        elif newline and int(digits) > MAX_RECORD_BYTES:
            self._fault = f"a record longer than the limit of {MAX_RECORD_BYTES >> 20} MiB"
        elif newline:
            self._length = int(digits)
            del self._held[: len(digits) + 1]
        return self._length is not None
