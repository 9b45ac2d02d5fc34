"""How each table's rows come to an end. A test fails for a table that is not named here."""

OF_ALLOCATION = {
    "allocations": "id",
    "documents": "id",
    "runs": "allocation_id",
    "faults": "allocation_id",
    "sightings": "allocation_id",
    "events": "about",
    "logs": "allocation_id",
    "missing_logs": "allocation_id",
    "owed_logs": "allocation_id",
    "holdings": "allocation_id",
    "device_grants": "allocation_id",
    "device_reservations": "allocation_id",
}
"""By the column that names the allocation with which a row goes."""

OF_OBJECT = (
    "revisions",
    "dossiers",
    "archived_facts",
    "instances",
    "job_versions",
    "node_states",
    "offers",
    "device_publications",
    "device_offers",
    "device_marks",
    "topologies",
)
"""A row goes with the revision or the dossier that it was made from."""

BY_AGE = ("spans", "rejects", "tombstones", "dictionaries")

TALLIES = ("tallied", "failure_tallies", "usage_tallies", "node_tallies")
"""Triggers delete a row when anything that it sums is deleted."""

OF_CLUSTER = ("clusters", "cursors", "leases", "upgrades", "retention", "webhooks", "outbox", "webhook_folds")
"""Bounded by their own writers. Only `db forget` removes them."""
