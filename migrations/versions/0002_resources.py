"""Resources, devices and NUMA zones; compression dictionaries; retention; tallies. It only adds."""

from listener.store.schema.migrations import apply

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    apply(revision, oldest_release="0.1.0")
