"""The records of YAML documents that follow each other, of which any may be a huge List."""

import math
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

import yaml

from listener.files.records import LOOSE, Damaged, DamageError, Holder, Record, may_be_list, unpack
from listener.files.text import NOT_UTF8, SPAN, TOO_LONG, Outline, Text
from listener.streams.decoding import (
    MAX_ALIAS_BYTES,
    MAX_NESTING,
    MAX_RECORD_BYTES,
    TOO_DEEP,
    Document,
    UnreadableError,
    decode,
    encode,
    mappings,
)

_SEPARATOR = re.compile(r"(?<=\n)---\s")
_LIST_KIND = re.compile(r"^kind: (\w*List)$", re.MULTILINE)
_PIECE = 2**14
_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
# YAML 1.2's words, since yq leaves the texts `yes` and `off` unquoted.
_WORDS = {
    spelling: value
    for word, value in {"": None, "~": None, "null": None, "true": True, "false": False}.items()
    for spelling in (word, word.title(), word.upper())
}
# A hash such as 5e78123 is no number, and a file mode such as 0644 is octal.
_TYPED = re.compile(
    r"(?P<integer>[-+]?(?:0|[1-9][0-9]{0,299}))|(?P<octal>0o?[0-7]{1,22})"
    r"|(?P<real>[-+]?[0-9]+(?:\.[0-9]+(?:[eE][-+]?[0-9]+)?|[eE][-+][0-9]+))"
    r"|(?P<time>(?P<day>\d{4}-\d\d-\d\d)[Tt ](?P<clock>\d\d:\d\d:\d\d(?:\.\d+)?) ?(?P<zone>Z|[-+]\d\d:\d\d)?)"
)
_TEXT_TAGS = ("!", "tag:yaml.org,2002:str", "tag:yaml.org,2002:binary")


def yaml_records(text: Text) -> Iterator[Record | Damaged]:
    """Each document has a parser of its own, because none can go on after an error."""
    while len(text):
        yield from _Document(text)
        text.fill()


class _Document:
    """Builds JSON values from the parser's events. PyYAML's own loader holds a whole document, expands aliases without
    a limit, and crashes the process on deep nesting."""

    def __init__(self, text: Text) -> None:
        self._first_line = self._line = text.line
        opening = text.take(text.start + 1)  # It may belong to the separator that begins this document.
        # kubectl sorts keys, which puts a List's kind after its items.
        end = _SEPARATOR.search(text.buffer, text.start, text.start + SPAN)
        kind = _LIST_KIND.search(text.buffer, text.start - 1, end.start() if end else text.start + SPAN)
        self._kind = kind[1] if kind else None
        self._pieces = filter(None, chain([opening], text.pieces(_SEPARATOR, _PIECE)))
        self._read, self._record_start, self._has_tabs = Outline(), 0, False
        self._anchors: dict[str, bytes] = {}
        self._copied = 0

    def __iter__(self) -> Iterator[Record | Damaged]:
        try:
            self._next: Any = _Parser(self).get_event
            yield from self._records()
            return
        except (DamageError, UnreadableError) as damage:
            error = str(damage)
        except UnicodeError:
            error = NOT_UTF8
        except yaml.YAMLError as invalid:  # The parser's own words may quote the text.
            mark = getattr(invalid, "problem_mark", None)
            cause = f"its syntax breaks at line {self._first_line + mark.line}" if mark else "it has control characters"
            error = f"not YAML: {cause}" + "; tabs can't indent YAML" * self._has_tabs
        for piece in self._pieces:
            self._read.add(piece)
        yield Damaged(self._line, error, str(self._read))

    def read(self, _size: int = 0) -> str:
        """For the parser."""
        if self._read.length - self._record_start > MAX_RECORD_BYTES:
            raise DamageError(TOO_LONG)
        piece = next(self._pieces, "")
        self._read.add(piece)
        self._has_tabs |= "\n\t" in piece
        return piece

    def _records(self) -> Iterator[Record | Damaged]:
        while (event := self._next()) is not None:
            if isinstance(event, yaml.NodeEvent):
                self._begin(event)
                if isinstance(event, yaml.SequenceStartEvent):
                    yield from self._items(LOOSE)
                elif isinstance(event, yaml.MappingStartEvent):
                    yield from self._members()
                elif (value := self._value(event)) is not None:
                    yield from unpack(value, self._line)

    def _members(self) -> Iterator[Record | Damaged]:
        members: Document = {}
        while (name := self._name()) is not None:
            event = self._next()
            # `cat *.yaml` puts no separator between objects, so each shows only by repeating the first key.
            if name == next(iter(members), None):
                yield from unpack(members, self._line)
                members = {}
                self._begin(event)
            if name == "items" and isinstance(event, yaml.SequenceStartEvent) and may_be_list(members):
                members[name] = None
                yield from self._items(Holder(members.get("kind", self._kind)))
            else:
                _put(members, name, self._value(event, 1))
        yield from unpack(members, self._line)

    def _items(self, holder: Holder) -> Iterator[Record | Damaged]:
        while not isinstance(event := self._next(), yaml.SequenceEndEvent):
            self._begin(event)
            yield from unpack(self._value(event), self._line, holder)

    def _begin(self, event: Any) -> None:
        self._line, self._record_start = self._first_line + event.start_mark.line, self._read.length

    def _value(self, event: Any, depth: int = 0) -> Any:
        """The value that this event begins."""
        kind = type(event)
        if kind is yaml.ScalarEvent:
            value = _scalar(event)
        elif kind is yaml.AliasEvent:
            if event.anchor not in self._anchors:
                raise DamageError("not YAML: an alias has no anchor before it")
            # A copy, since masking changes documents in place.
            return decode(self._counted(self._anchors[event.anchor]))
        elif depth >= MAX_NESTING:
            raise DamageError(TOO_DEEP)
        elif kind is yaml.SequenceStartEvent:
            value = []
            while type(item := self._next()) is not yaml.SequenceEndEvent:
                value.append(self._value(item, depth + 1))
        else:
            value = {}
            while (name := self._name(depth)) is not None:
                _put(value, name, self._value(self._next(), depth + 1))
        if event.anchor:
            self._anchors[event.anchor] = self._counted(encode(value))
        return value

    def _name(self, depth: int = 0) -> str | None:
        """The mapping's next key, as it is spelled, or None at its end."""
        event = self._next()
        if type(event) is yaml.MappingEndEvent:
            return None
        if type(event) is yaml.ScalarEvent and not event.anchor:
            return str(event.value)
        key = self._value(event, depth + 1)
        if isinstance(key, dict | list):
            raise DamageError("not plain YAML: a key is a list or an object, as in a template")
        return key if isinstance(key, str) else encode(key).decode()

    def _counted(self, copy: bytes) -> bytes:
        self._copied += len(copy)
        if self._copied > MAX_ALIAS_BYTES:
            raise DamageError(f"its YAML aliases expand past the limit of {MAX_ALIAS_BYTES >> 20} MiB")
        return copy


def _put(members: Document, name: str, value: Any) -> None:
    if name == "<<" and isinstance(value, dict | list):
        for merged in mappings(value if isinstance(value, list) else [value]):
            members.update(merged | members)
    else:
        members[name] = value


def _scalar(event: Any) -> Any:
    text = event.value
    if event.tag in _TEXT_TAGS or (event.style and not event.tag):
        return text
    if text in _WORDS:
        return _WORDS[text]
    if not (typed := _TYPED.fullmatch(text)):
        return text
    if typed["time"]:
        zone = "Z" if typed["zone"] in (None, "+00:00") else typed["zone"]
        return f"{typed['day']}T{typed['clock']}{zone}"
    if typed["real"]:
        return number if math.isfinite(number := float(text)) else text
    return int(text, 8 if typed["octal"] else 10)
