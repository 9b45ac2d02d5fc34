"""The records of JSON values that follow each other: one on each line, indented, or in one huge array or List."""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from listener.files.records import LOOSE, Damaged, DamageError, Holder, Record, is_list, unpack
from listener.files.text import NOT_UTF8, SPAN, TOO_LONG, Outline, Text
from listener.streams.decoding import MAX_RECORD_BYTES, TOO_DEEP, lenient, mapping

# Between values: blanks, the byte-order marks of joined files, `jq --seq`'s separators, YAML's, and RecordIO's lengths.
_BETWEEN = re.compile(r"(?:[\s\ufeff]|---(?=\s|\Z)|\d{1,20}\n(?=\{|\Z))*+")
_ITEMS = re.compile(r'\[(?=\s*\{)|\{[^\[]{0,4096}?"items"\s*:\s*\[')
_COMMA = re.compile(r"\s*,?\s*")
_FRAGMENT = re.compile(r"[ \t]*[,\]}]")
# Indented lines and closing brackets belong to the damaged value above, unless they are JSON lines themselves.
_NEXT_VALUE = re.compile(r'\n(?=[^\s\]}]|[ \t]+\{".*\}[ \t]*\n)')
_UNDECODED = re.compile("[\udc80-\udcff]")
# A literal or an escape that the buffer's end cuts fails within this distance of the cut.
_SLACK = 16
_decode_line = msgspec.json.Decoder(dict[str, Any]).decode


def json_records(text: Text) -> Iterator[Record | Damaged]:
    tried = 0
    while _skip(text, _BETWEEN):
        line, end = text.line, text.buffer.find("\n", text.start)
        if line != tried and end > 0:
            try:  # The usual case, an object on a line, is decoded several times as fast by msgspec.
                value = _decode_line(text.buffer[text.start : end])
            except (msgspec.DecodeError, ValueError, RecursionError):
                tried = line
            else:
                text.start = end
                yield from unpack(value, line)
                continue
        try:
            yield from _outermost(text)
        except DamageError as error:
            line, lost = text.line, Outline()
            for piece in text.pieces(_NEXT_VALUE, SPAN // 2):
                lost.add(piece)
            yield Damaged(line, str(error), str(lost))


def _outermost(text: Text) -> Iterator[Record | Damaged]:
    """An array or a List is read an item at a time, which bounds the memory and keeps the items before a fault."""
    if text.buffer[text.start] not in "{[":
        raise DamageError("not a JSON object")
    opening = _ITEMS.match(text.buffer, text.start)
    if not opening or (holder := _holder(text, opening[0])) is None:
        value, end = _decode(text)
        if _FRAGMENT.match(text.buffer, end):
            raise DamageError("not JSON: the beginning of the record is missing")
        yield from _take(text, value, end, LOOSE)
        return
    text.take(opening.end())
    while _skip(text, _COMMA) != "]":
        yield from _take(text, *_decode(text), holder)
    # What follows the items is checked by putting their opening before it again.
    text.buffer, text.start = opening[0].replace("\n", " ") + text.buffer[text.start :], 0
    text.take(_decode(text)[1])


def _holder(text: Text, opening: str) -> Holder | None:
    """What the items inherit, if this is the opening of an array, a List, or a watch event of a List."""
    whole = _try_decode(text.buffer, text.start)
    if opening == "[":  # A line that was cut at its start can begin with an inner array.
        return None if whole and _FRAGMENT.match(text.buffer, whole[1]) else LOOSE
    # kubectl sorts keys, which puts a List's kind after its items. Of a huge or broken one, only the opening is known.
    for candidate in [whole] if whole else [_try_decode(opening + closing) for closing in ("]}", "]}}")]:
        value = mapping(candidate and candidate[0])
        if is_list(value):
            return Holder(value.get("kind"))
        if "type" in value and is_list(inner := mapping(value.get("object"))):
            return Holder(inner.get("kind"), value["type"])
    return None


def _try_decode(buffer: str, start: int = 0) -> tuple[Any, int] | None:
    try:
        return lenient.raw_decode(buffer, start)
    except (json.JSONDecodeError, RecursionError):
        return None


def _decode(text: Text) -> tuple[Any, int]:
    """The next value and the index of its end. Reads on for as long as the value may only be cut off."""
    while True:
        try:
            return lenient.raw_decode(text.buffer, text.start)
        except RecursionError:
            raise DamageError(TOO_DEEP) from None
        except json.JSONDecodeError as error:
            at = len(text.buffer) if error.msg.startswith("Unterminated") else error.pos
        if text.ended and at >= len(text.buffer):
            raise DamageError("not JSON: it is cut short")
        if text.ended or at + _SLACK <= len(text.buffer):
            line = text.line + text.buffer.count("\n", text.start, at)
            raise DamageError(f"not JSON: its syntax breaks at line {line}")
        if len(text) > MAX_RECORD_BYTES:
            raise DamageError(TOO_LONG)
        text.fill(min(2 * len(text), MAX_RECORD_BYTES) + 1)


def _take(text: Text, value: Any, end: int, holder: Holder) -> Iterator[Record | Damaged]:
    line, source = text.line, text.take(end)
    if source.isascii() or not _UNDECODED.search(source):
        return unpack(value, line, holder)
    return iter([Damaged(line, NOT_UTF8, str(Outline().add(source)))])


def _skip(text: Text, filler: re.Pattern[str]) -> str:
    """Consume what the pattern matches, and return the next character. Empty at the end."""
    while True:
        text.fill()
        found = filler.match(text.buffer, text.start)
        if not (found and text.take(found.end())):
            return text.buffer[text.start : text.start + 1]
