"""Pages of rows, newest first. A cursor is the last row's key, so new rows don't shift the pages that follow."""

import base64
from datetime import datetime
from typing import Annotated, NamedTuple

import msgspec
from sqlalchemy import FromClause, or_, select, table, tuple_

from listener.model.errors import AlloclogError, UsageError
from listener.store.statements import Rows, column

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


def select_record(record: type[msgspec.Struct], source: str | FromClause) -> Rows:
    """The record's fields, from a view or a subquery."""
    return select(*map(column, record.__struct_fields__)).select_from(
        table(source) if isinstance(source, str) else source
    )


def newest_first(rows: Rows, time: str, after: Cursor | None = None) -> Rows:
    """The rows that follow the cursor, in the order of paging. Those without a time lead."""
    at, key = column(time), (column("id"), column("cluster"))
    if after:
        rest = tuple_(*key) < (after.id, after.cluster)
        rows = rows.where(
            or_(at.is_not(None), rest) if after.at is None else (at <= after.at) & or_(at < after.at, rest)
        )
    return rows.order_by(*(each.desc() for each in (at, *key)))
