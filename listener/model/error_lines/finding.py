"""What a search for the error gives."""

from typing import NamedTuple

MAX_ERROR = 500
MAX_EXCERPT_LINES = 5


class Finding(NamedTuple):
    error: str | None
    """One line of at most 500 characters, without colour codes. Of a structured line, its message and error."""
    excerpt: str | None
    """At most five lines of the log, in the log's order."""
    is_real: bool
    """Whether the error names a fault. A line that was only the last, or says only that something failed, does not."""


NOTHING = Finding(None, None, False)
