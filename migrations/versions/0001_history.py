"""The tables, and the public views over them."""

from listener.store.schema.migrations import apply

revision = "0001"
down_revision = None


def upgrade() -> None:
    apply(revision, oldest_release="0.1.0")
