"""The `[logs]` table of the config."""

from typing import Annotated

from msgspec import Meta, Struct


class LogSettings(Struct, forbid_unknown_fields=True, frozen=True):
    """The bounds hold for each cluster."""

    enabled: bool = True
    max_bytes: Annotated[int, Meta(ge=256, le=2**20)] = 16 * 2**10
    """Of each stream of a run."""
    rate: Annotated[float, Meta(ge=0.01, le=1000)] = 5
    """Runs fetched in a second, further tries included."""
    concurrency: Annotated[int, Meta(ge=1, le=64)] = 4
    queue_length: Annotated[int, Meta(ge=1, le=10_000)] = 1000
    """Runs that may wait for their turn."""
