"""The config's section `web`."""

from msgspec import Struct


class WebSettings(Struct, forbid_unknown_fields=True):
    pass
