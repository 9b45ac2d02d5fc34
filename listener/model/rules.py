"""The two pure steps that a scheduler provides: no clock, no I/O."""

from collections.abc import Callable
from typing import NamedTuple

from listener.model.dossier import Dossier, Extraction
from listener.model.rows import Row

FOREVER = 2**63 - 1


class Links(NamedTuple):
    """The two other subjects that a diagnosis may read, each with the highest `reach` that can still change it."""

    owner: str | None = None
    owner_until: int = FOREVER
    node: str | None = None
    node_until: int = FOREVER


class Rules(NamedTuple):
    extract: Callable[[Extraction], None]
    links: Callable[[Dossier], Links]
    diagnose: Callable[[Dossier, Dossier, Dossier], list[Row]]
    """From a subject's own dossier, its owner's and its node's. One that nothing is known of is empty."""
