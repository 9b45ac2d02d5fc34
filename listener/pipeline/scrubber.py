"""The last guard before storing: it keeps redacted strings out, and gives older data today's masks."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from listener.model.entries import RULES_VERSION, Entry, Form, Listing, LogTail, Progress, Redaction, Reject, Revision
from listener.sources import Scheduler
from listener.streams.decoding import decode, encode
from listener.streams.masks import Masker, MaskSettings

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV


def spellings(secret: str) -> list[str]:
    """The string inside JSON that a JSON string holds, inside JSON, and as it is."""
    once = encode(secret)[1:-1].decode()
    return list(dict.fromkeys([encode(once)[1:-1].decode(), once, secret]))


class Scrubber:
    def __init__(self, key: bytes, settings: MaskSettings | None = None) -> None:
        self.masker = Masker(key, settings)
        self.key, self.settings = key, settings
        self.redactions: set[Redaction] = set()
        """All that it has learned of, those sealed with another key too."""
        self._masks: dict[str, str] = {}
        """By each spelling of a redacted string, the longest first."""

    def seal(self, secret: str) -> Redaction:
        return Redaction(self._cipher.encrypt(secret.encode(), None))

    def learn(self, redactions: Iterable[Redaction]) -> None:
        for redaction in set(redactions) - self.redactions:
            from cryptography.exceptions import InvalidTag

            self.redactions.add(redaction)
            try:
                secret = self._cipher.decrypt(redaction.sealed, None).decode()
            except InvalidTag:  # It was sealed with another key.
                continue
            masks = self._masks | dict.fromkeys(spellings(secret), self.masker.value(secret))
            self._masks = dict(sorted(masks.items(), key=lambda item: (-len(item[0]), item[0])))

    def redact(self, entries: Sequence[Entry]) -> Sequence[Entry]:
        return [self._redact_entry(entry) for entry in entries] if self._masks else entries

    def redact_revision(self, revision: Revision) -> Revision:
        """The digest stays, so that listeners which have yet to learn of the string agree on the revision."""
        if not any(found in revision.id or found.encode() in revision.payload for found in self._masks):
            return revision
        payload = encode(self._redact_value(decode(revision.payload)))
        return replace(revision, id=self.redact_text(revision.id), payload=payload)

    def redact_reject(self, reject: Reject) -> Reject:
        return Reject(reject.at, self.redact_text(reject.error), self.redact_text(reject.payload))

    def redact_text(self, text: str) -> str:
        for spelling, mask in self._masks.items():
            text = text.replace(spelling, mask)
        return text

    def remask(self, scheduler: Scheduler, revision: Revision) -> Revision:
        """A revision that an earlier release masked, as this one would have."""
        if revision.rules >= RULES_VERSION:
            return revision
        return replace(scheduler.remask(revision, self.masker), rules=RULES_VERSION)

    def remask_reject(self, scheduler: Scheduler, reject: Reject) -> Reject:
        """The reject of a revision holds its payload, and its error starts with the revision's kind."""
        revision = Revision(reject.error.partition(" ")[0], "", 0, Form.FULL, b"", reject.at, reject.payload.encode())
        return Reject(reject.at, self.masker.text(reject.error), self.remask(scheduler, revision).payload.decode())

    def remask_logs(self, tails: Iterable[LogTail], specs: Mapping[str, list[str]]) -> list[LogTail]:
        """`specs` are the masked documents of each allocation, by which a task's own secrets are found."""
        documents = {own: [decode(body.encode()) for body in bodies] for own, bodies in specs.items()}
        return [replace(t, text=self.masker.log(t.text, documents.get(t.allocation_id, ()))) for t in tails]

    @cached_property
    def _cipher(self) -> "AESSIV":
        """Deterministic, so that a string which is redacted twice is stored once. Most processes never import it."""
        from cryptography.hazmat.primitives.ciphers.aead import AESSIV

        return AESSIV(hashlib.sha512(b"redactions\0" + self.key).digest())

    def _redact_entry(self, entry: Entry) -> Entry:
        match entry:
            case Revision():
                return self.redact_revision(entry)
            case Reject():
                return self.redact_reject(entry)
            case LogTail():
                return replace(entry, text=self.redact_text(entry.text))
            case Listing():
                return replace(entry, ids=[self.redact_text(own) for own in entry.ids])
            case Progress(gap_reason=str(reason)):
                return replace(entry, gap_reason=self.redact_text(reason))
        return entry

    def _redact_value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.redact_text(name): self._redact_value(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self._redact_value(item) for item in value]
        return self.redact_text(value) if isinstance(value, str) else self._masks.get(str(value), value)
