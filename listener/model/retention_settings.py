"""The config's section `retention`."""

from msgspec import Struct


class RetentionSettings(Struct, forbid_unknown_fields=True):
    pass
