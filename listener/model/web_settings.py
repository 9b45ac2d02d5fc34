"""The `[web]` table of the config."""

from typing import Annotated

from msgspec import Meta, Struct


class WebSettings(Struct, forbid_unknown_fields=True):
    listen: str = "127.0.0.1:8464"
    """For `serve`. `run` serves the pages beside its probes."""
    token_file: str | None = None
    behind_proxy: bool = False
    """A proxy in front does the sign-in, so no token is needed."""
    hosts: list[str] = []
    """The names by which it is reached, besides localhost and IP addresses."""
    query_seconds: Annotated[float, Meta(ge=0.001, le=600)] = 10
