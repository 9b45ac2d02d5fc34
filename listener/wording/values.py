"""A value from the database as JSON, as a CSV cell, or as a cell of a table."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

import msgspec

from listener.wording.escaping import UNSAFE, escaped

_encode = msgspec.json.Encoder(decimal_format="number").encode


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
    if isinstance(value, timedelta):
        # A fraction of a second matters only if it is all there is.
        return str(value - timedelta(microseconds=value.microseconds) if value >= timedelta(seconds=1) else value)
    return escaped(_text(value).strip())
