"""Checks on single values from a payload, on their way into typed columns."""

import ipaddress
from collections.abc import Iterable, Mapping
from functools import lru_cache

from listener.streams.decoding import encode

# Half of bigint's range, which leaves room for sums.
_LIMIT = 2**62
_MAX_COUNT = 2**40


def integer(value: object) -> int | None:
    if isinstance(value, str) and len(value) < 20 and value.isascii() and value.removeprefix("-").isdigit():
        value = int(value)
    return int(value) if isinstance(value, (int, float)) and -_LIMIT < value < _LIMIT else None


def count(value: object) -> int:
    if type(value) is int and 0 <= value <= _MAX_COUNT:
        return value
    return min(max(integer(value) or 0, 0), _MAX_COUNT)


def texts(labels: Mapping[str, object] | None) -> dict[str, str]:
    """Labels and meta are text, whatever a hand-written file makes of them."""
    return {name: value if isinstance(value, str) else encode(value).decode() for name, value in (labels or {}).items()}


def addresses(candidates: Iterable[str | None]) -> list[str]:
    """The distinct IP addresses among them."""
    return sorted({address for candidate in candidates if candidate and (address := _address(candidate))})


@lru_cache(maxsize=4096)
def _address(text: str) -> str | None:
    try:
        return str(ipaddress.ip_address(text.partition("%")[0]))
    except ValueError:
        return None
