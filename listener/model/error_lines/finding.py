"""What a search for the error gives, and the lines among which it searches."""

from dataclasses import dataclass
from typing import NamedTuple

MAX_ERROR = 500
MAX_EXCERPT_LINES = 5
GAP = " … "
"""Stands for the middle of a message that is too long."""


class Finding(NamedTuple):
    error: str | None
    """One line of at most 500 characters, without colour codes. Of a structured line, its message and error."""
    excerpt: str | None
    """At most five lines of the log, in the log's order."""
    is_real: bool
    """Whether the error names a fault. A line that was only the last, or says only that something failed, does not."""


NOTHING = Finding(None, None, False)


@dataclass(slots=True)
class Line:
    text: str
    """As in the log, but for colours and length."""
    shown: str
    """As an error."""
    message: str
    """Without its logger's prefix."""
    signs: set[str]
