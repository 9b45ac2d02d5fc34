"""The schema: its migrations, its distribution over Citus, and the rights of readers."""
