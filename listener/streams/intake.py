"""What every source does to turn an object into a revision."""

import hashlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable

from listener.model import times
from listener.model.entries import RULES_VERSION, Entry, Form, Reject, Revision
from listener.model.times import Micros
from listener.streams.decoding import MAX_RECORD_BYTES, Document, UnreadableError, decode, encode, storable
from listener.streams.framing import Oversized
from listener.streams.masks import Masker, blanked

# Ids are index keys, and a PostgreSQL index entry must fit a third of a page.
_MAX_ID_BYTES = 1000
_MAX_POSITION = 2**63 - 1


def digest_of(payload: bytes) -> bytes:
    return hashlib.sha256(blanked(payload)).digest()[:8]


def position_of(value: object) -> int:
    """A scheduler's index or version as a position; 0 if it isn't one."""
    if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) < 20:
        value = int(value)
    return value if isinstance(value, int) and 0 <= value <= _MAX_POSITION else 0


def outline(length: int, digest: str) -> str:
    """All that is kept of a record that can't be masked."""
    return f"{length} bytes, sha256 {digest}"


class Intake(ABC):
    """Masks and stamps one scheduler's objects. Nothing that it is given can make it raise."""

    def __init__(self, masker: Masker, *, live: bool) -> None:
        self.masker = masker
        self._live = live
        self.now: Callable[[], Micros] = times.now
        """Dates live revisions. A follower sets it to its cluster's clock."""
        self.newest: Micros = 0
        """The newest time in any payload so far, by the cluster's clocks."""
        self.dropped: Counter[str] = Counter()
        """Objects of kinds that are not recorded."""

    @abstractmethod
    def saved(self, document: Document, list_kind: str | None = None) -> list[Entry] | None:
        """The entries for a record from a file, or None if it is not this scheduler's."""

    def parse(self, line: bytes | Oversized) -> Document | Reject:
        if isinstance(line, Oversized):
            error = f"longer than the limit of {MAX_RECORD_BYTES >> 20} MiB"
            return Reject(times.now(), error, outline(line.length, line.digest))
        try:
            document = decode(line)
        except UnreadableError as unreadable:
            error = str(unreadable)
        else:
            if isinstance(document, dict):
                return document
            error = "not a JSON object"
        return Reject(times.now(), error, outline(len(line), hashlib.sha256(line).hexdigest()))

    def reject(self, error: str, record: object) -> Reject:
        """No rule can be trusted to find the secrets in a record of the wrong shape, so every value is masked."""
        try:
            payload = encode(self.masker.value(record)).decode()
        except (UnreadableError, RecursionError):
            payload = "(too deeply nested to keep)"
        return Reject(times.now(), storable(error), payload)

    def _saw(self, *moments: Micros | None) -> None:
        for at in moments:
            if at is not None and at > self.newest:
                self.newest = at

    def _revision(self, kind: str, object_id: object, position: int, form: Form, masked: Document) -> Revision:
        if not isinstance(object_id, str) or not object_id:
            raise UnreadableError("it has no id")
        object_id = storable(object_id)
        if len(object_id.encode()) > _MAX_ID_BYTES:
            raise UnreadableError(f"its id is longer than the limit of {_MAX_ID_BYTES} bytes")
        payload = self.masker.finish(masked)
        observed_at = self.now() if self._live else self.newest
        return Revision(
            kind,
            object_id,
            position,
            form,
            digest_of(payload),
            observed_at,
            payload,
            live=self._live,
            rules=RULES_VERSION,
        )


class LastDigests:
    """Tells repeated objects. Discard it whenever something that it has seen may not have been spooled."""

    def __init__(self) -> None:
        self._digests: dict[str, bytes] = {}

    def repeats(self, object_id: str, digest: bytes) -> bool:
        known, self._digests[object_id] = self._digests.get(object_id), digest
        return known == digest

    def forget(self, object_id: str) -> None:
        self._digests.pop(object_id, None)
