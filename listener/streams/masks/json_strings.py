"""Applies a rule to every string of an encoded payload, at a small part of the cost of a walk."""

import re
from collections.abc import Callable
from itertools import filterfalse

from listener.streams.decoding import decode, encode

_REMEMBERED_BYTES = 8 * 2**20
_BYTES_OF_AN_ENTRY = 100


class JsonStrings:
    """Revisions repeat nearly all of their parts, so it remembers the parts and strings that the rule left alone."""

    def __init__(self, rule: Callable[[str], str], inert: re.Pattern[bytes] | None) -> None:
        """The rule is known to change no string that `inert` matches."""
        self._rule = rule
        self._is_inert = (inert or re.compile(b"")).fullmatch
        self._harmless: set[bytes] = set()
        self._harmless_parts: set[bytes] = set()
        self._changes: dict[bytes, bytes] = {}
        self._size = 0

    def masked(self, payload: bytes) -> bytes:
        """Keys stay as they are."""
        if self._size > _REMEMBERED_BYTES:
            self._harmless, self._harmless_parts, self._changes, self._size = set(), set(), {}, 0
        # JSON holds no control character, so two can stand for the escapes. Every quote then starts or ends a string.
        flat = payload.replace(b"\\\\", b"\1").replace(b'\\"', b"\2") if b"\\" in payload else payload
        if not (changes := self._changes_in(flat)):
            return payload
        pieces = flat.split(b'"')
        for index in range(1, len(pieces), 2):
            if pieces[index] in changes and not pieces[index + 1].startswith(b":"):
                pieces[index] = changes[pieces[index]]
        return _with_escapes(b'"'.join(pieces))

    def _changes_in(self, flat: bytes) -> dict[bytes, bytes]:
        changes: dict[bytes, bytes] = {}
        # With a quote in front, every part starts within a string.
        for part in filterfalse(self._harmless_parts.__contains__, (b'"' + flat).split(b'},"')):
            pieces = part.split(b'"')
            if len(pieces) % 2:  # The separator was the end of a string.
                return self._changed(flat.split(b'"')[1::2])
            if found := self._changed(pieces[::2]):
                changes |= found
            else:
                self._harmless_parts.add(part)
                self._size += len(part) + _BYTES_OF_AN_ENTRY
        return changes

    def _changed(self, strings: list[bytes]) -> dict[bytes, bytes]:
        unknown = filterfalse(self._harmless.__contains__, strings)
        return {string: masked for string in unknown if (masked := self._masked(string)) is not None}

    def _masked(self, string: bytes) -> bytes | None:
        if string in self._changes:
            return self._changes[string]
        self._size += len(string) + _BYTES_OF_AN_ENTRY
        if not self._is_inert(string):
            text = decode(b'"%b"' % _with_escapes(string))
            if (masked := self._rule(text)) != text:
                return self._changes.setdefault(string, encode(masked)[1:-1])
        self._harmless.add(string)
        return None


def _with_escapes(flat: bytes) -> bytes:
    return flat.replace(b"\1", b"\\\\").replace(b"\2", b'\\"')
