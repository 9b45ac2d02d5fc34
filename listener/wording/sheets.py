"""An answer of `why` before it is rendered, as text or as Markdown. Nothing in it is escaped yet."""

from collections.abc import Sequence
from typing import Literal, NamedTuple


class Section(NamedTuple):
    title: str
    rows: Sequence[Sequence[str]]
    """A row of one cell spans the columns."""
    verbatim: bool = False


class Sheet(NamedTuple):
    heading: str
    address: str
    summary: str
    tone: Literal["good", "doubtful", "bad"]
    facts: Sequence[tuple[str, str]]
    """Labelled lines."""
    sections: Sequence[Section]
