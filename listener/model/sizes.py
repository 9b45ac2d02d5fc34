"""Sizes in bytes, as people write them in the config."""

import re

from listener.model.errors import UsageError

_SIZE = re.compile(r"\s*(\d{1,15}(?:\.\d+)?)\s*(?:([kmgt])(i)?)?b?\s*", re.IGNORECASE)


def parse_size(key: str, value: int | str) -> int:
    match = _SIZE.fullmatch(str(value))
    size = float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index((match[2] or " ").lower()) if match else 0
    if size < 1024:
        raise UsageError(f'{key} must be a size of at least 1KiB, such as "500MB" or "2GiB"')
    return int(size)
