"""Applies a rule to every string of a document, at a small part of the cost of a walk in Python."""

import gc
import re
from collections.abc import Callable
from itertools import filterfalse
from typing import Any

from listener.streams.decoding import MAX_NESTING, encode, storable

_REMEMBERED_BYTES = 3 * 2**20
_BYTES_OF_AN_ENTRY = 120


def _survey(document: object) -> tuple[set[str], int]:
    """The strings of a JSON value, and the depth of its deepest value, both as far as the limit on nesting."""
    values, level, depth = [document], [document], 0
    # The garbage collector lists the values of a whole level of objects and arrays in one call.
    while depth < MAX_NESTING and (level := gc.get_referents(*level)):
        values += level
        depth += 1
    return {value for value in values if type(value) is str}, depth


# CPython has always listed strings too, but promises only what can be part of a cycle. No secret may depend on that.
if _survey({"a": "b", "c": ["d", {"e": "f"}, ["g"]]}) != ({"b", "d", "f", "g"}, 3):
    raise ImportError("alloclog can't find the texts to mask on this implementation of Python")


class JsonStrings:
    """Revisions repeat nearly all of their strings, so it remembers what the rule made of each."""

    def __init__(self, rule: Callable[[str], str], inert: re.Pattern[str] | None) -> None:
        """The rule is known to change no string that `inert` matches."""
        self._rule = rule
        self._is_inert = (inert or re.compile("")).fullmatch
        self._harmless = {""}
        self._changes: dict[str, str] = {}
        self._size = 0

    def masked(self, document: object) -> bytes:
        """As JSON. Keys stay as they are."""
        strings, depth = _survey(document)
        payload = encode(document, is_shallow=depth < MAX_NESTING)
        if self._size > _REMEMBERED_BYTES:
            self._harmless, self._changes, self._size = {""}, {}, 0
        unknown = filterfalse(self._is_inert, strings - self._harmless)
        return encode(self._changed(document)) if list(filter(self._is_changed, unknown)) else payload

    def _is_changed(self, string: str) -> bool:
        if string in self._changes:
            return True
        self._size += len(string) + _BYTES_OF_AN_ENTRY
        text = storable(string)
        if (masked := self._rule(text)) == text:
            self._harmless.add(string)
            return False
        self._changes[string] = masked
        return True

    def _changed(self, value: Any) -> Any:
        """A copy, since parts of a document can be shared with others."""
        if isinstance(value, dict):
            return {name: self._changed(item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._changed(item) for item in value]
        return self._changes.get(value, value) if isinstance(value, str) else value
