"""What a file yields, and how arrays and Lists come apart into it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from listener.files.text import Outline
from listener.streams.decoding import Document, mapping


@dataclass(slots=True)
class Record:
    document: Document
    line: int
    list_kind: str | None = None
    """The `kind` of the List that held it, unless a very long List names it only after its items."""


@dataclass(slots=True)
class Damaged:
    """A stretch of a file that is no record. Nothing here quotes it, since it can't be masked."""

    line: int
    error: str
    outline: str


@dataclass(frozen=True, slots=True)
class Holder:
    """What an item inherits from the List, and the watch event, around it."""

    kind: str | None = None
    change: object = None


LOOSE = Holder()


class DamageError(Exception):
    """One value or document is lost, and the file goes on."""


def may_be_list(document: Document) -> bool:
    kind = document.get("kind")
    return kind is None or (isinstance(kind, str) and kind.endswith("List"))


def is_list(document: Document) -> bool:
    return "items" in document and isinstance(document["items"], list | None) and may_be_list(document)


def unpack(value: Any, line: int, holder: Holder = LOOSE) -> Iterator[Record | Damaged]:
    pending = [(value, holder)]
    while pending:
        value, holder = pending.pop()
        if isinstance(value, list):
            pending += [(item, holder) for item in reversed(value)]
        elif not isinstance(value, dict):
            yield Damaged(line, "not an object", str(Outline().add(str(value))))
        elif is_list(value):
            pending.append((value["items"] or [], Holder(value.get("kind"), holder.change)))
        elif "type" in value and is_list(mapping(value.get("object"))):
            pending.append((value["object"], Holder(change=value["type"])))
        else:
            yield Record({"type": holder.change, "object": value} if holder.change else value, line, holder.kind)
