"""Compares a stored payload with the object that the scheduler wrote."""

import re
from typing import Any

_MASK = re.compile(r"\[masked[^\]]*\]")
# The listener drops these on purpose. etcd holds no resourceVersion, which is part of the key in any case.
_IGNORED = frozenset({"managedFields", "lastHeartbeatTime", "resourceVersion", "LastAllocUpdateIndex"})


def difference(written: Any, stored: Any, path: str = "") -> str | None:
    """The path of the first value that differs. A mask stands for any text, and an empty field for a missing one."""
    if isinstance(written, dict) and isinstance(stored, dict):
        names = sorted((written.keys() | stored.keys()) - _IGNORED)
        parts = [(written.get(name), stored.get(name), f"{path}.{name}") for name in names]
    elif isinstance(written, list) and isinstance(stored, list) and len(written) == len(stored):
        parts = [(*pair, f"{path}[{number}]") for number, pair in enumerate(zip(written, stored, strict=True))]
    elif isinstance(written, str) and isinstance(stored, str):
        pattern = ".*".join(map(re.escape, _MASK.split(stored)))
        return None if re.fullmatch(pattern, written, re.DOTALL) else path
    else:
        return None if written == stored or not (written or stored) else path
    return next(filter(None, (difference(*part) for part in parts)), None)
