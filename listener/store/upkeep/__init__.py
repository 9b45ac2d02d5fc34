"""The SQL of upgrades, redaction, retiring and tallies."""
