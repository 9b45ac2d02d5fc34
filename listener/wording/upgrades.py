"""How far an upgrade of stored history is."""

from collections.abc import Mapping
from typing import Any

_DOING = {
    "revisions": "step 1 of 5, masking and reading old revisions again",
    "verdicts": "step 2 of 5, applying the new rules",
    "leftovers": "step 3 of 5, removing outdated rows",
    "rejects": "step 4 of 5, masking old rejects again",
    "excerpts": "step 4 of 5, masking and signing old excerpts again",
    "logs": "step 5 of 5, masking old logs again",
    "key": "old logs can hold their tasks' own secrets until `run` or `db upgrade` has the listeners' mask key",
}


def upgrade_progress(row: Mapping[str, Any]) -> str:
    """For a row of the view `upgrades`."""
    share = f", {min(row['done'] / row['total'], 1):.0%}" if row["total"] else ""
    return f"{_DOING.get(row['stage'], row['stage'])}{share}"
