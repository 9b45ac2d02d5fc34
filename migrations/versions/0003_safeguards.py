"""Release 0.3.0. Earlier releases are refused, since they would go on writing secrets and old verdicts."""

from listener.store.schema.migrations import apply

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    apply(revision, oldest_release="0.3.0")
