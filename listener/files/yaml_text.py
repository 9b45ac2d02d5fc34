"""YAML documents one after another, of which any may be a huge List."""

import hashlib
import re
from collections.abc import Iterator
from typing import Any

import yaml

from listener.files.records import LOOSE, Damaged, DamageError, Holder, Record, may_be_list, unpack
from listener.files.window import SPAN, TOO_LONG, Window
from listener.files.yaml_values import YamlValues, put
from listener.streams.decoding import Document
from listener.streams.intake import outline
from listener.streams.limits import MAX_RECORD_BYTES

_SEPARATOR = re.compile(r"\n\ufeff?---\s")
# A directive belongs to the next document, and a fence to the Markdown that the text was pasted from.
_ASIDE = re.compile(r"\n(?:%YAML .*|```\w*(?=\n)|\ufeff)")
_LIST_KIND = re.compile(r"^kind: (\w*List)$", re.MULTILINE)
_PIECE = 2**14


def yaml_records(window: Window) -> Iterator[Record | Damaged]:
    """Each document has a parser of its own, because none can go on after an error."""
    while len(window):
        yield from _YamlDocument(window)
        window.fill()


class _YamlDocument:
    def __init__(self, window: Window) -> None:
        self._window = window
        self._first_line = self._line = window.line
        self._ended = self._tabs = False
        self._digest, self._length = hashlib.sha256(), 0
        self._length_at_record = 0
        # kubectl sorts keys, which puts a List's kind after its items.
        end = _SEPARATOR.search(window.text, window.start, window.start + SPAN)
        kind = _LIST_KIND.search(window.text, window.start, end.start() if end else window.start + SPAN)
        self._kind = kind[1] if kind else None

    def __iter__(self) -> Iterator[Record | Damaged]:
        try:
            yield from self._records(YamlValues(self))
            return
        except DamageError as damage:
            error = str(damage)
        except yaml.YAMLError as invalid:
            # The parser's own words may quote the text.
            mark = getattr(invalid, "problem_mark", None)
            cause = f"its syntax breaks at line {self._first_line + mark.line}" if mark else "it has control characters"
            error = f"not YAML: {cause}"
            if self._tabs:
                error += "; tabs can't indent YAML"
        while self._piece():
            pass
        yield Damaged(self._line, error, outline(self._length, self._digest.hexdigest()))

    def read(self, _size: int) -> str:
        if self._length - self._length_at_record > MAX_RECORD_BYTES:
            raise DamageError(TOO_LONG)
        before = " " if self._length else "\n"
        piece = self._piece()
        return _ASIDE.sub("\n", before + piece)[1:] or piece

    def _piece(self) -> str:
        if self._ended:
            return ""
        window = self._window
        window.fill()
        end = _SEPARATOR.search(window.text, window.start, window.start + _PIECE + len("\n\ufeff--- "))
        self._ended = end is not None
        piece = window.take(end.start() + 1 - window.start if end else _PIECE)
        self._tabs = self._tabs or "\n\t" in piece
        content = piece.encode(errors="replace")
        self._digest.update(content)
        self._length += len(content)
        return piece

    def _records(self, values: YamlValues) -> Iterator[Record | Damaged]:
        while (event := values.next()) is not None:
            if not isinstance(event, yaml.NodeEvent):
                continue
            self._begin(event)
            if isinstance(event, yaml.SequenceStartEvent):
                yield from self._items(values, LOOSE)
            elif isinstance(event, yaml.MappingStartEvent):
                yield from self._members(values)
            elif (value := values.value(event)) is not None:
                yield from unpack(value, self._line)

    def _members(self, values: YamlValues) -> Iterator[Record | Damaged]:
        members: Document = {}
        while (name := values.name()) is not None:
            event = values.next()
            # `cat *.yaml` puts no separator between objects, so each shows only by repeating the first key.
            if name == next(iter(members), None):
                yield from unpack(members, self._line)
                members = {}
                self._begin(event)
            if name == "items" and isinstance(event, yaml.SequenceStartEvent) and may_be_list(members):
                members[name] = None
                yield from self._items(values, Holder(members.get("kind", self._kind)))
            else:
                put(members, name, values.value(event, 1))
        yield from unpack(members, self._line)

    def _items(self, values: YamlValues, holder: Holder) -> Iterator[Record | Damaged]:
        while not isinstance(event := values.next(), yaml.SequenceEndEvent):
            self._begin(event)
            yield from unpack(values.value(event), self._line, holder)

    def _begin(self, event: Any) -> None:
        self._line = self._first_line + event.start_mark.line
        self._length_at_record = self._length
