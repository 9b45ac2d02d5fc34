"""Revisions and their differences as a table, JSON or CSV."""

from collections.abc import Iterator

import msgspec

from listener.analysis.history import Entry
from listener.cli.output import print_rows
from listener.sources import dialects
from listener.store.queries import Table
from listener.wording.phrases import describe, short_id

_FORMS = {"deleted": "deleted", "absent": "found gone"}


def print_history(entries: list[Entry], style: str) -> None:
    if style == "json":
        rows = [list(msgspec.to_builtins(entry).values()) for entry in entries]
        print_rows(Table(list(Entry.__struct_fields__), rows), style)
    elif style == "csv":
        rows = [[e.cluster, e.kind, e.id, e.version, e.form, e.observed_at, "\n".join(_told(e, True))] for e in entries]
        print_rows(Table(["cluster", "kind", "id", "version", "form", "observed_at", "changes"], rows), style)
    else:
        print_rows(Table(["observed_at", "object", "version", "change"], list(_table_rows(entries))), style)


def _table_rows(entries: list[Entry]) -> Iterator[list[object]]:
    """A row for each difference."""
    for entry in entries:
        name = _name(entry) if entry.first else None
        for n, change in enumerate(_told(entry, False)):
            yield [None, None, None, change] if n else [entry.observed_at, name, entry.version, change]


def _name(entry: Entry) -> str:
    payload = entry.payload or {}
    name = dialects().of(None, payload).name(payload)
    return f"{entry.kind} {short_id(entry.id)}" + (f" ({name})" if name and "/" not in entry.id else "")


def _told(entry: Entry, whole: bool) -> list[str]:
    lines = ["first seen"] * entry.first + ([_FORMS[entry.form]] if entry.form in _FORMS else [])
    lines += [describe(each, whole=whole).replace("Events added:", "Events:", 1) for each in entry.differences]
    return lines or ["only bookkeeping"]
