"""The `[webhook]` table of the config."""

from typing import Annotated

from msgspec import Meta, Struct

from listener.model.words import Cause


class WebhookSettings(Struct, forbid_unknown_fields=True):
    url: str | None = None
    url_file: str | None = None
    """Read again for each message, so that the URL can be rotated."""
    causes: list[Cause] = []
    """Only failures with one of these; none for all."""
    namespaces: list[str] = []
    settle_seconds: Annotated[float, Meta(ge=0, le=3600)] = 5
    """How long a failure waits for late evidence, and how long work may wait without that being news."""
    fold_seconds: Annotated[float, Meta(ge=0, le=86_400)] = 300
    """For how long after a message the same job's failures with the same cause are gathered for the next."""
