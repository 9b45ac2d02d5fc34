"""The `[retention]` table of the config."""

import re
from datetime import timedelta

from msgspec import Struct

from listener.model.errors import UsageError
from listener.model.sizes import parse_size

_AGE = re.compile(r"\s*(\d{1,9})\s*(s|seconds?|min|minutes?|h|hours?|d|days?|w|weeks?)\s*")
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_LONGEST = 100 * 365 * 86_400


def parse_age(key: str, value: int | str) -> timedelta | None:
    """None for `forever`. A bare number, `m` and zero are refused: misread, each would delete too much."""
    if str(value).strip().lower() == "forever":
        return None
    match = _AGE.fullmatch(str(value).lower())
    seconds = int(match[1]) * _UNITS[match[2][0]] if match else 0
    if not 0 < seconds <= _LONGEST:
        raise UsageError(f'{key} must be an age of up to 100 years, such as "400d", "12h" or "30min", or "forever"')
    return timedelta(seconds=seconds)


class RetentionSettings(Struct, forbid_unknown_fields=True):
    history: int | str = "400d"
    """For how long ended work is kept after it was last stored."""
    logs: int | str = "14d"
    max_size: int | str | None = None
    """Of all clusters' rows and index entries together."""

    def __post_init__(self) -> None:
        _ = self.history_age, self.log_age, self.size_limit

    @property
    def history_age(self) -> timedelta | None:
        return parse_age("retention.history", self.history)

    @property
    def log_age(self) -> timedelta | None:
        return parse_age("retention.logs", self.logs)

    @property
    def size_limit(self) -> int | None:
        return None if self.max_size is None else parse_size("retention.max_size", self.max_size)
