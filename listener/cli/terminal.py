"""Standard error and standard input."""

import json
import sys

from listener.wording.escaping import escaped


def say(message: str) -> None:
    """To standard error, where all but results goes."""
    print(escaped(message), file=sys.stderr)


def read_input() -> str:
    data = sys.stdin.buffer.read()
    return data.decode(json.detect_encoding(data), errors="replace")
