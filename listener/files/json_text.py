"""JSON values one after another: a line each, indented, or one huge array or List."""

import json
import re
from collections.abc import Generator, Iterator
from typing import Any

import msgspec

from listener.files.records import LOOSE, Damaged, DamageError, Holder, Record, is_list, may_be_list, unpack
from listener.files.window import TOO_LONG, Window
from listener.streams.decoding import TOO_DEEP, Document, lenient, mapping
from listener.streams.limits import MAX_RECORD_BYTES

# Joined files have byte-order marks within, and `jq --seq` writes record separators.
_BLANK = re.compile(r"[ \t\n\ufeff\x1e]*")
# Between values: a comment, YAML's separator, or the fence around a paste from Markdown.
_ASIDE = re.compile(r"(?:#|//) .*\n|(?:---|```\w*)(?:\n|\Z)")
# RecordIO puts each record's length before it, and nothing after it.
_LENGTH = re.compile(r"\d{1,20}\n(?=\{|\Z)")
_FRAGMENT = re.compile(r"[ \t]*[,\]}]")
# Indented lines and closing brackets belong to the damaged value above, unless they are JSON lines themselves.
_NEXT_VALUE = re.compile(r'\n(?=[^\s\]}]|[ \t]+\{".*\}[ \t]*\n)')
# A number, a literal or an escape that the window cuts fails, or seems complete, within this distance of the cut.
_SLACK = 16
_decode_line = msgspec.json.Decoder().decode


class JsonText:
    def __init__(self, window: Window) -> None:
        self._window = window
        self._framed = _LENGTH.match(window.text, window.start) is not None
        self._ahead = 0
        """How far parsing is past the window's start. After damage, the search for a record goes back to the start."""

    def __iter__(self) -> Iterator[Record | Damaged]:
        window, tried = self._window, 0
        while self._begin():
            line = window.line
            if line != tried and (value := self._whole_line()) is not None:
                yield from unpack(value, line)
                continue
            tried = line
            try:
                yield from self._outermost()
            except DamageError as error:
                self._ahead = 0
                yield Damaged(window.line, str(error), window.discard(_NEXT_VALUE))

    def _begin(self) -> bool:
        window = self._window
        while True:
            window.fill()
            if blanks := self._blanks(window.start):
                window.consume(blanks)
            elif aside := _ASIDE.match(window.text, window.start):
                window.consume(len(aside[0]))
            elif self._framed and (length := _LENGTH.match(window.text, window.start)):
                window.consume(len(length[0]))
            else:
                return len(window) > 0

    def _whole_line(self) -> Any:
        window = self._window
        end = window.text.find("\n", window.start)
        if end < 0:
            return None
        try:
            value = _decode_line(window.text[window.start : end])
        except (msgspec.DecodeError, ValueError, RecursionError):
            return None
        if not isinstance(value, dict | list):
            return None
        window.start, window.line = end + 1, window.line + 1
        return value

    def _outermost(self) -> Iterator[Record | Damaged]:
        window = self._window
        line, opening = window.line, self._peek()
        if opening not in "{[":
            raise DamageError("not a JSON object")
        try:
            value, end = lenient.raw_decode(window.text, window.start)
        except (json.JSONDecodeError, RecursionError):
            value = None
        else:
            if _FRAGMENT.match(window.text, end):
                raise DamageError("not JSON: the beginning of the record is missing")
            if opening == "{" and not is_list(value):
                window.consume(end - window.start)
                yield from unpack(value, line)
                return
        # Piece by piece: for each item's own line, for bounded memory, and to keep the items before a fault.
        if opening == "[":
            yield from self._items(LOOSE)
        elif (document := (yield from self._members(Holder(mapping(value).get("kind"))))) is not None:
            yield from unpack(document, line)
        self._commit()

    def _members(self, holder: Holder) -> Generator[Record | Damaged, None, Document | None]:
        """Yields the items if the object is a List, and else returns it."""
        members: Document = {}
        listed = False
        for _ in self._separated("}"):
            name = self._value()
            if not isinstance(name, str) or self._peek() != ":":
                raise self._unexpected()
            self._ahead += 1
            if name == "items" and self._peek() == "[" and may_be_list(members):
                listed = True
                yield from self._items(Holder(members.get("kind", holder.kind), holder.change))
            elif name == "object" and self._peek() == "{" and members.get("type") and not holder.change:
                members[name] = yield from self._members(Holder(change=members["type"]))
                listed = members[name] is None
            else:
                members[name] = self._value()
        return None if listed else members

    def _items(self, holder: Holder) -> Iterator[Record | Damaged]:
        for _ in self._separated("]"):
            if self._peek() == "{":
                self._commit()
            line, value = self._window.line, self._value()
            if not isinstance(value, dict):
                # "[2026-01-01 …] text" is one bad line, and no array.
                self._expect(",]")
            self._commit()
            yield from unpack(value, line, holder)

    def _separated(self, closing: str) -> Iterator[None]:
        """Step from an opening bracket past its closing one, stopping at each element."""
        self._ahead += 1
        if self._peek() != closing:
            yield
            while self._expect("," + closing) == ",":
                self._ahead += 1
                yield
        self._ahead += 1

    def _value(self) -> Any:
        window = self._window
        self._peek()
        while True:
            try:
                value, end = lenient.raw_decode(window.text, window.start + self._ahead)
            except RecursionError:
                raise DamageError(TOO_DEEP) from None
            except json.JSONDecodeError as error:
                cut = error.pos + _SLACK > len(window.text) or error.msg.startswith("Unterminated")
                if window.ended or not cut:
                    self._ahead = len(window) if error.msg.startswith("Unterminated") else error.pos - window.start
                    raise self._unexpected() from None
            else:
                if window.ended or end + _SLACK <= len(window.text):
                    self._ahead = end - window.start
                    return value
            self._grow()

    def _peek(self) -> str:
        """Move to the next character that is not blank. Empty at the end."""
        window = self._window
        while True:
            self._ahead += self._blanks(window.start + self._ahead)
            if self._ahead < len(window) or window.ended:
                at = window.start + self._ahead
                return window.text[at : at + 1]
            self._grow()

    def _expect(self, characters: str) -> str:
        if not (found := self._peek()) or found not in characters:
            raise self._unexpected()
        return found

    def _blanks(self, at: int) -> int:
        found = _BLANK.match(self._window.text, at)
        return found.end() - at if found else 0

    def _grow(self) -> None:
        if (held := len(self._window)) > MAX_RECORD_BYTES:
            raise DamageError(TOO_LONG)
        self._window.fill(min(2 * held, MAX_RECORD_BYTES + 1))

    def _commit(self) -> None:
        self._window.consume(self._ahead)
        self._ahead = 0

    def _unexpected(self) -> DamageError:
        window = self._window
        if self._ahead >= len(window):
            return DamageError("not JSON: it is cut short")
        line = window.line + window.text.count("\n", window.start, window.start + self._ahead)
        return DamageError(f"not JSON: its syntax breaks at line {line}")
