"""The value of `--listen`."""

import re

from listener.model.errors import UsageError


def parse_address(listen: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[?(.*?)\]?:)?([0-9]{1,5})", listen)
    if not match or not 0 < int(match[2]) < 2**16:
        raise UsageError(f"cannot listen on {listen!r}: write HOST:PORT, such as 127.0.0.1:9464")
    return match[1] or "127.0.0.1", int(match[2])
