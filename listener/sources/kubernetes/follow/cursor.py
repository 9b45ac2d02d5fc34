"""Where a stream resumes, with enough of its history to recognise that history again."""

import msgspec
from msgspec import Struct

from listener.sources.kubernetes.follow.api import version_of
from listener.streams.decoding import mapping, storable
from listener.streams.intake import position_of


class LastChange(Struct, frozen=True, omit_defaults=True):
    """The newest change seen in a stream. Without a name, it says only that nothing changed after this version."""

    version: int = 0
    namespace: str = ""
    name: str = ""
    uid: str = ""
    deleted: bool = False

    @classmethod
    def of(cls, item: object, *, deleted: bool = False) -> "LastChange":
        metadata = mapping(mapping(item).get("metadata"))
        namespace, name, uid = (storable(str(metadata.get(key) or "")) for key in ("namespace", "name", "uid"))
        return cls(position_of(version_of(item)), namespace, name, uid, deleted)


class Cursor(Struct, frozen=True, omit_defaults=True):
    version: str = ""
    last: LastChange | None = None
    """None after a change that could not be read."""
    listed: int = 0
    """The version of the last list. Objects may have been deleted unseen before it, but not after."""

    @property
    def last_change(self) -> LastChange:
        return self.last or LastChange(position_of(self.version))

    def text(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def parse(cls, text: str | None) -> "Cursor":
        """Release 0.2.0 stored the bare resource version."""
        if text and text.startswith("{"):
            return msgspec.json.decode(text, type=cls)
        return cls(text or "", LastChange(position_of(text)))
