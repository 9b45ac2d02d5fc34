"""What the pages say in the same words as the commands, which hand it in."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from listener.analysis.postmortem import Postmortem


@dataclass(frozen=True)
class Wording:
    moment: Callable[[str], datetime]
    """Reads a time as people type it."""
    escaped: Callable[[str], str]
    csv_cell: Callable[[object], str]
    facts: Callable[[Postmortem], Sequence[tuple[str, str]]]
    phrases: Mapping[str, Callable[..., object]]
    """Filters for the templates."""
