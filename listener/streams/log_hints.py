"""What a source tells the capture of logs about its scheduler."""

from collections.abc import Callable
from typing import NamedTuple

from listener.model.entries import Revision


class LogHints(NamedTuple):
    is_suspect: Callable[[Revision], bool]
    """Whether a revision may show or explain a failed run. It sees every one, so it must not decode the payload."""
    for_each_run: bool
    """Each run has a log of its own, rather than appending to its task's."""
    outlives_stop: bool
    """The log can still be read after the scheduler has stopped the allocation."""
