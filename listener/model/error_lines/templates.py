"""Reduces an error to what stays the same each time that its fault occurs."""

import re
from collections.abc import Iterable


def template(error: str, own_names: Iterable[str] = ()) -> str:
    for name in sorted(filter(None, own_names), key=lambda name: (-len(name), name)):
        error = re.sub(rf"\b{re.escape(name)}\b", "*", error)
    return re.sub(r"\b[0-9a-f]{8,}\b|\d+", "*", error)
