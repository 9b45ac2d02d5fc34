"""Rows as a table, JSON or CSV."""

import csv
import shutil
import sys
from collections.abc import Collection, Mapping
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

import msgspec
from rich.cells import cell_len, set_cell_size

from listener.cli.text import UNSAFE, escaped
from listener.store.reading import Table

_encode = msgspec.json.Encoder(decimal_format="number").encode
_NARROWEST = 12


def plain(value: Any) -> Any:
    """As JSON has it. A duration is a number of seconds."""
    match value:
        case None | bool() | int() | float() | str():
            return value
        case Decimal():
            return Decimal(format(value, "f")) if value.is_finite() else str(value)
        case datetime():
            return value.astimezone(UTC).isoformat().replace("+00:00", "Z") if value.tzinfo else value.isoformat()
        case timedelta():
            return value.total_seconds()
        case bytes():
            return f"\\x{value.hex()}"
        case Mapping():
            return {name: plain(item) for name, item in value.items()}
        case list() | tuple():
            return [plain(item) for item in value]
    return [plain(item) for item in value] if type(value).__name__ == "Record" else str(value)


def to_json(value: object) -> str:
    return UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", _encode(plain(value)).decode())


def print_rows(table: Table, style: str, *, hide: Collection[str] = ()) -> None:
    """`hide` names the columns that only JSON and CSV have room for."""
    if style == "json":
        names = [name if name not in table.columns[:n] else f"{name}_{n + 1}" for n, name in enumerate(table.columns)]
        objects = ",\n".join(to_json(dict(zip(names, row, strict=True))) for row in table.rows)
        print(f"[\n{objects}\n]" if objects else "[]")
    elif style == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerows([csv_cell(value) for value in row] for row in (table.columns, *table.rows))
    else:
        shown = [n for n, name in enumerate(table.columns) if name not in hide]
        _print_table([[cell(row[n]) for n in shown] for row in (table.columns, *table.rows)])


def _text(value: object) -> str:
    value = plain(value)
    return "" if value is None else value if isinstance(value, str) else to_json(value)


def csv_cell(value: object) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    text = "\n".join(map(escaped, _text(value).split("\n")))
    is_text = not isinstance(value, int | float | Decimal | timedelta)
    return f"'{text}" if is_text and text.lstrip().startswith(tuple("=+-@\uff1d\uff0b\uff0d\uff20")) else text


def cell(value: object) -> str:
    if isinstance(value, datetime) and value.tzinfo:
        return f"{value.astimezone(UTC):%Y-%m-%d %H:%M:%S}Z"
    return str(value) if isinstance(value, timedelta) else escaped(_text(value).strip())


def _print_table(lines: list[list[str]]) -> None:
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    if sys.stdout.isatty() and len(widths) > 1:
        # Only the last column is cut to fit: it is where messages go. A pipe gets everything.
        room = shutil.get_terminal_size().columns - sum(width + 2 for width in widths[:-1])
        widths[-1] = min(widths[-1], max(room, _NARROWEST * 3))
    for line in lines:
        cells = (
            set_cell_size(text, width) if cell_len(text) <= width else set_cell_size(text, width - 1) + "…"
            for text, width in zip(line, widths, strict=True)
        )
        print("  ".join(cells).rstrip())
