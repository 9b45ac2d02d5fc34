"""Pages of rows, newest first. A cursor is the last row's key, so new rows don't shift the pages that follow."""

import base64
from datetime import datetime
from typing import Annotated, NamedTuple

import msgspec

from listener.model.errors import AlloclogError, UsageError

_Text = Annotated[str, msgspec.Meta(pattern=r"^[^\x00]*$")]
_DAMAGED = "the cursor is damaged; pass the `next` of an answer as it is"


class NotFoundError(AlloclogError):
    pass


class Cursor(NamedTuple):
    at: Annotated[datetime, msgspec.Meta(tz=True)] | None
    id: _Text = ""
    cluster: _Text = ""

    def encode(self) -> str:
        return base64.urlsafe_b64encode(msgspec.json.encode(self)).decode().rstrip("=")

    @staticmethod
    def decode(text: str | None) -> "Cursor | None":
        try:
            return msgspec.json.decode(base64.urlsafe_b64decode(text + "=="), type=Cursor) if text else None
        except ValueError:
            raise UsageError(_DAMAGED) from None


def number(cursor: str) -> int:
    """The cursor of a list that is paged by counting."""
    if not (cursor.isdecimal() and len(cursor) < 10):
        raise UsageError(_DAMAGED)
    return int(cursor)


class Arguments(list[object]):
    def bind(self, value: object) -> str:
        self.append(value)
        return f"${len(self)}"

    def after(self, cursor: Cursor | None, column: str) -> str:
        """The condition for the rows that follow in `newest_first`, where those without a time lead."""
        if cursor is None:
            return "true"
        rest = f"(id, cluster) < ({self.bind(cursor.id)}, {self.bind(cursor.cluster)})"
        if cursor.at is None:
            return f"({column} IS NOT NULL OR {rest})"
        at = self.bind(cursor.at)
        return f"{column} <= {at} AND ({column} < {at} OR {rest})"


def newest_first(column: str) -> str:
    return f"ORDER BY {column} DESC, id DESC, cluster DESC"
