"""Work on stored history: retention, rebuilds, upgrades, redaction and retiring a cluster."""
