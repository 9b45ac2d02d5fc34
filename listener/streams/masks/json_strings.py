"""Applies a rule to every string of an encoded payload, at a small part of the cost of a walk."""

import re
from collections.abc import Callable
from itertools import filterfalse, repeat

from listener.streams.decoding import decode, encode

_REMEMBERED_BYTES = 3 * 2**20
_BYTES_OF_AN_ENTRY = 100


class JsonStrings:
    """Revisions repeat nearly all of their parts, so it remembers the parts and strings that the rule left alone."""

    def __init__(self, rule: Callable[[str], str], inert: re.Pattern[bytes] | None) -> None:
        """The rule is known to change no string that `inert` matches."""
        self._rule = rule
        self._is_inert = (inert or re.compile(b"")).fullmatch
        self._harmless = {b""}
        self._changes: dict[bytes, bytes] = {}
        self._size = 0
        # Parts are many and cheap to check again, so they are forgotten on their own.
        self._harmless_parts: set[bytes] = set()
        self._size_of_parts = 0

    def masked(self, payload: bytes) -> bytes:
        """Keys stay as they are."""
        if self._size > _REMEMBERED_BYTES:
            self._harmless, self._changes, self._size = {b""}, {}, 0
        if self._size_of_parts > _REMEMBERED_BYTES:
            self._harmless_parts, self._size_of_parts = set(), 0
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
        # With a quote in front, every part starts within a string. It ends outside one, so a quote can join two.
        parts = list(filterfalse(self._harmless_parts.__contains__, (b'"' + flat).split(b'},"')))
        if not all(map((1).__and__, map(bytes.count, parts, repeat(b'"')))):  # A separator was the end of a string.
            return self._changed(flat.split(b'"')[1::2])
        joined = b'"'.join(parts)
        if not (changes := self._changed(joined.split(b'"')[::2])):
            self._harmless_parts.update(parts)
            self._size_of_parts += len(joined) + len(parts) * _BYTES_OF_AN_ENTRY
        return changes

    def _changed(self, strings: list[bytes]) -> dict[bytes, bytes]:
        unknown = filterfalse(self._is_inert, filterfalse(self._harmless.__contains__, strings))
        return {string: masked for string in unknown if (masked := self._masked(string)) is not None}

    def _masked(self, string: bytes) -> bytes | None:
        if string in self._changes:
            return self._changes[string]
        self._size += len(string) + _BYTES_OF_AN_ENTRY
        text = decode(b'"%b"' % _with_escapes(string))
        if (masked := self._rule(text)) != text:
            return self._changes.setdefault(string, encode(masked)[1:-1])
        self._harmless.add(string)
        return None


def _with_escapes(flat: bytes) -> bytes:
    return flat.replace(b"\1", b"\\\\").replace(b"\2", b'\\"')
